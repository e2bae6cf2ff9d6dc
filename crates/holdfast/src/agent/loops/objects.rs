//! Follows this node's NodeInventory and NodeVolumes, and writes their status.

use crate::agent::state::agent::Agent;
use crate::cluster::{ApiError, Cluster, Collection, Seen};
use holdfast_plan::api::{NodeInventory, NodeVolume};
use holdfast_plan::base::object::{Key, Kind};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::collections::BTreeSet;
use std::sync::Arc;
use tokio::sync::oneshot;

/// Ends once both are known, and goes on in the background.
pub async fn follow(node: &Arc<Agent>, cluster: &Cluster) {
    let (inventory_known, inventory) = oneshot::channel();
    let (volumes_known, volumes) = oneshot::channel();
    tokio::spawn(follow_inventory(
        node.clone(),
        cluster.clone(),
        inventory_known,
    ));
    tokio::spawn(follow_volumes(node.clone(), cluster.clone(), volumes_known));
    tracing::info!(
        node = node.name,
        "waiting for this node's NodeInventory, which the controller makes"
    );
    let _ = tokio::join!(inventory, volumes);
}

async fn follow_inventory(node: Arc<Agent>, cluster: Cluster, known: oneshot::Sender<()>) {
    let collection =
        Collection::with_fields(Kind::NodeInventory, &format!("metadata.name={}", node.name));
    let mut known = Some(known);
    let mut report = |seen: Seen| match seen {
        Seen::Present(text) => {
            let Some(mut inventory) = parse::<NodeInventory>(text) else {
                return;
            };
            inventory.metadata = essentials(inventory.metadata);
            let mut state = node.state();
            let old = state.inventory.as_ref().map(|old| &old.metadata);
            if old.is_some_and(|old| is_older(&inventory.metadata, old)) {
                return;
            }
            if old.is_none_or(|old| !same_spec(old, &inventory.metadata)) {
                node.survey_wanted.notify_one();
                node.discovery.scan_wanted.notify_one();
            }
            state.settings = inventory.spec.clone();
            state.inventory = Some(inventory);
            known.take();
        }
        Seen::Deleted(_) => node.state().inventory = None,
        Seen::ListStarted => node
            .state()
            .inventory
            .iter_mut()
            .for_each(|old| old.metadata.resource_version = None),
        Seen::ListEnded => {}
    };
    cluster.watch(&collection, &mut report).await;
}

async fn follow_volumes(node: Arc<Agent>, cluster: Cluster, known: oneshot::Sender<()>) {
    let collection = Collection::with_fields(Kind::NodeVolume, &format!("spec.node={}", node.name));
    let mut known = Some(known);
    let mut unlisted = BTreeSet::new();
    let mut report = |seen: Seen| match seen {
        Seen::ListStarted => {
            // After a restore of the cluster, versions may have gone back.
            let objects = &mut node.state().objects;
            objects
                .values_mut()
                .for_each(|object| Arc::make_mut(object).metadata.resource_version = None);
            unlisted = objects.keys().cloned().collect();
        }
        Seen::Present(text) => {
            let Some(object) = parse::<NodeVolume>(text) else {
                return;
            };
            let id = object.metadata.name.clone().unwrap_or_default();
            unlisted.remove(&id);
            if absorb(&node, object) {
                node.wake(&id);
            }
        }
        Seen::Deleted(text) => parse::<Header>(text)
            .and_then(|gone| gone.metadata.name)
            .iter()
            .for_each(|id| drop_object(&node, id)),
        Seen::ListEnded => {
            std::mem::take(&mut unlisted)
                .iter()
                .for_each(|id| drop_object(&node, id));
            known.take();
        }
    };
    cluster.watch(&collection, &mut report).await;
}

fn drop_object(node: &Agent, id: &str) {
    if node
        .state()
        .objects
        .remove(id)
        .is_some_and(|object| object.spec.disk.is_some())
    {
        node.discovery.scan_wanted.notify_one();
    }
    node.survey_wanted.notify_one();
}

/// Takes in a NodeVolume from any source, and says whether its spec is news.
pub fn absorb(node: &Agent, mut object: NodeVolume) -> bool {
    object.metadata = essentials(object.metadata);
    let id = object.metadata.name.clone().unwrap_or_default();
    let mut state = node.state();
    let old = state.objects.get(&id).map(|old| &old.metadata);
    if old.is_some_and(|old| is_older(&object.metadata, old)) {
        return false;
    }
    let news = old.is_none_or(|old| !same_spec(old, &object.metadata));
    if !state
        .survey
        .configured
        .iter()
        .any(|pool| pool.id == object.spec.pool)
        && news
    {
        node.survey_wanted.notify_one();
    }
    if news && object.spec.disk.is_some() {
        node.discovery.scan_wanted.notify_one();
    }
    state.objects.insert(id, Arc::new(object));
    news
}

/// Replaces the whole status of the object that has `metadata`'s UID, and gives the object as it then is.
pub async fn write_status<T: DeserializeOwned>(
    cluster: &Cluster,
    kind: Kind,
    metadata: &ObjectMeta,
    status: &impl Serialize,
) -> Result<Option<T>, ApiError> {
    let patch = json!([
        {"op": "test", "path": "/metadata/uid", "value": metadata.uid},
        {"op": "add", "path": "/status", "value": status},
    ]);
    let key = Key::global(metadata.name.as_deref().unwrap_or_default());
    Ok(parse(&cluster.patch(kind, &key, "status", &patch).await?))
}

pub fn parse<T: DeserializeOwned>(text: &str) -> Option<T> {
    serde_json::from_str(text)
        .inspect_err(|error| tracing::warn!(%error, text, "ignoring an object that cannot be read"))
        .ok()
}

#[derive(Deserialize)]
struct Header {
    metadata: ObjectMeta,
}

fn essentials(metadata: ObjectMeta) -> ObjectMeta {
    let ObjectMeta {
        name,
        uid,
        generation,
        resource_version,
        ..
    } = metadata;
    ObjectMeta {
        name,
        uid,
        generation,
        resource_version,
        ..ObjectMeta::default()
    }
}

fn same_spec(one: &ObjectMeta, other: &ObjectMeta) -> bool {
    (&one.uid, one.generation) == (&other.uid, other.generation)
}

/// The answer to a write can overtake the watch.
fn is_older(one: &ObjectMeta, other: &ObjectMeta) -> bool {
    let version = |metadata: &ObjectMeta| metadata.resource_version.as_ref()?.parse::<u128>().ok();
    one.uid == other.uid
        && version(one)
            .zip(version(other))
            .is_some_and(|(one, other)| one < other)
}

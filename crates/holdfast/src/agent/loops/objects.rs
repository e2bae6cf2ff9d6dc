//! Follows this node's NodeInventory and NodeVolumes.

use super::status::parse;
use crate::agent::backends::Backends;
use crate::agent::state::{Objects, Pools, Signals};
use crate::cluster::{Cluster, Collection, Seen};
use holdfast_plan::api::{NodeInventory, NodeVolume};
use holdfast_plan::base::object::Kind;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use std::collections::BTreeSet;
use std::sync::Arc;
use tokio::sync::oneshot;

#[derive(Clone)]
pub struct ObjectWatcher {
    pub node: String,
    pub objects: Arc<Objects>,
    pub pools: Arc<Pools>,
    pub signals: Arc<Signals>,
    pub backends: Arc<Backends>,
}

#[derive(Deserialize)]
struct Header {
    metadata: ObjectMeta,
}

impl ObjectWatcher {
    /// Ends once both are known, and goes on in the background.
    pub async fn start(&self, cluster: &Cluster) {
        // Each watch says that its objects are known by dropping its sender.
        let (inventory_known, inventory) = oneshot::channel();
        let (volumes_known, volumes) = oneshot::channel();
        tokio::spawn(
            self.clone()
                .follow_inventory(cluster.clone(), inventory_known),
        );
        tokio::spawn(self.clone().follow_volumes(cluster.clone(), volumes_known));
        tracing::info!(
            node = self.node,
            "waiting for this node's NodeInventory, which the controller makes"
        );
        let _ = tokio::join!(inventory, volumes);
    }

    async fn follow_inventory(self, cluster: Cluster, known: oneshot::Sender<()>) {
        let selector = format!("metadata.name={}", self.node);
        let collection = Collection::with_fields(Kind::NodeInventory, &selector);
        let mut known = Some(known);
        let mut report = |seen: Seen| match seen {
            Seen::ListStarted => self.objects.forget_inventory_version(),
            Seen::Present(text) => {
                let Some(inventory) = parse::<NodeInventory>(text) else {
                    return;
                };
                if self.objects.absorb_inventory(inventory) {
                    self.signals.pool_scan.raise();
                    self.signals.disk_scan.raise();
                    self.signals.device_scan.raise();
                    self.signals.backup_access.raise();
                }
                known.take();
            }
            Seen::Deleted(_) => self.objects.remove_inventory(),
            Seen::ListEnded => {}
        };
        cluster.watch(&collection, &mut report).await;
    }

    async fn follow_volumes(self, cluster: Cluster, known: oneshot::Sender<()>) {
        let selector = format!("spec.node={}", self.node);
        let collection = Collection::with_fields(Kind::NodeVolume, &selector);
        let mut known = Some(known);
        let mut unlisted = BTreeSet::new();
        let mut report = |seen: Seen| match seen {
            Seen::ListStarted => {
                self.objects.forget_volume_versions();
                unlisted = self.objects.volume_ids();
            }
            Seen::Present(text) => {
                let Some(object) = parse::<NodeVolume>(text) else {
                    return;
                };
                unlisted.remove(object.metadata.name.as_deref().unwrap_or_default());
                self.absorb(object);
            }
            Seen::Deleted(text) => {
                if let Some(gone) = parse::<Header>(text)
                    && let Some(id) = gone.metadata.name
                {
                    self.remove(&id);
                }
            }
            Seen::ListEnded => {
                for id in std::mem::take(&mut unlisted) {
                    self.remove(&id);
                }
                known.take();
            }
        };
        cluster.watch(&collection, &mut report).await;
    }

    /// Takes in a NodeVolume from any source, and has a new spec acted on.
    pub(super) fn absorb(&self, object: NodeVolume) {
        let Some(object) = self.objects.absorb_volume(object) else {
            return;
        };
        if !self.pools.is_configured(&object.spec.pool) {
            self.signals.pool_scan.raise();
        }
        self.backends.of(&object.spec).note_object_changed();
        self.objects
            .wake(object.metadata.name.as_deref().unwrap_or_default());
    }

    fn remove(&self, id: &str) {
        if let Some(object) = self.objects.remove_volume(id) {
            self.backends.of(&object.spec).note_object_changed();
        }
        self.signals.pool_scan.raise();
    }
}

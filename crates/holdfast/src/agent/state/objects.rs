//! This node's NodeInventory and NodeVolumes as last seen, and which volumes need looking at again.

use super::signals::Signal;
use holdfast_plan::api::backup::BackupAccess;
use holdfast_plan::api::devices::{DeviceSurvey, DevicesSpec};
use holdfast_plan::api::discovery::DiscoverySpec;
use holdfast_plan::api::transfer::Grant;
use holdfast_plan::api::{NodeInventory, NodeInventorySpec, NodeVolume, PoolSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use parking_lot::Mutex;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

#[derive(Default)]
pub struct Objects {
    known: Mutex<Known>,
    woken: Signal,
}

#[derive(Default)]
struct Known {
    inventory: Option<Arc<NodeInventory>>,
    /// The last settings seen, which outlive a deleted NodeInventory.
    settings: NodeInventorySpec,
    /// Each has the newest status known.
    volumes: BTreeMap<String, Arc<NodeVolume>>,
    stale: BTreeSet<String>,
}

/// The NodeInventory and its settings.
impl Objects {
    pub fn inventory(&self) -> Option<Arc<NodeInventory>> {
        self.known.lock().inventory.clone()
    }

    /// Read it before the settings, so that a status never claims a newer spec than the one used.
    pub fn generation(&self) -> i64 {
        let generation = self.inventory().and_then(|it| it.metadata.generation);
        generation.unwrap_or(0)
    }

    pub fn pool_specs(&self) -> Vec<PoolSpec> {
        self.known.lock().settings.pools.clone()
    }

    pub fn pool_spec_at(&self, path: &str) -> Option<PoolSpec> {
        let known = self.known.lock();
        let spec = known.settings.pools.iter().find(|spec| spec.path == path);
        spec.cloned()
    }

    pub fn discovery_spec(&self) -> Option<DiscoverySpec> {
        self.known.lock().settings.discovery.clone()
    }

    pub fn devices_spec(&self) -> Option<DevicesSpec> {
        self.known.lock().settings.devices.clone()
    }

    pub fn device_surveys(&self) -> BTreeMap<String, DeviceSurvey> {
        self.known.lock().settings.device_surveys.clone()
    }

    pub fn backup_access(&self) -> Option<BackupAccess> {
        self.known.lock().settings.backup.clone()
    }

    /// For an agent that has no API server.
    pub fn set_settings(&self, settings: NodeInventorySpec) {
        self.known.lock().settings = settings;
    }

    /// Says whether its spec is news.
    pub fn absorb_inventory(&self, mut inventory: NodeInventory) -> bool {
        inventory.metadata = essentials(inventory.metadata);
        let mut known = self.known.lock();
        let old = known.inventory.as_ref().map(|old| &old.metadata);
        if old.is_some_and(|old| is_older(&inventory.metadata, old)) {
            return false;
        }
        let is_news = old.is_none_or(|old| !same_spec(old, &inventory.metadata));
        known.settings = inventory.spec.clone();
        known.inventory = Some(Arc::new(inventory));
        is_news
    }

    /// Takes only the status, so that a new spec still comes as news through the watch.
    pub fn absorb_inventory_status(&self, written: NodeInventory) {
        if let Some(inventory) = &mut self.known.lock().inventory
            && inventory.metadata.uid == written.metadata.uid
        {
            Arc::make_mut(inventory).status = written.status;
        }
    }

    pub fn remove_inventory(&self) {
        self.known.lock().inventory = None;
    }

    /// For a new list: after a restore of the cluster, versions may have gone back.
    pub fn forget_inventory_version(&self) {
        if let Some(inventory) = &mut self.known.lock().inventory {
            Arc::make_mut(inventory).metadata.resource_version = None;
        }
    }
}

/// The NodeVolumes.
impl Objects {
    pub fn volume(&self, id: &str) -> Option<Arc<NodeVolume>> {
        self.known.lock().volumes.get(id).cloned()
    }

    /// The source's leave for the target to read it.
    pub fn grant(&self, source: &str, target: &str) -> Option<Grant> {
        let source = self.volume(source)?;
        source
            .spec
            .grants()
            .iter()
            .find(|grant| grant.target == target)
            .cloned()
    }

    pub fn has_volume(&self, id: &str) -> bool {
        self.known.lock().volumes.contains_key(id)
    }

    pub fn volumes(&self) -> BTreeMap<String, Arc<NodeVolume>> {
        self.known.lock().volumes.clone()
    }

    pub fn volume_ids(&self) -> BTreeSet<String> {
        self.known.lock().volumes.keys().cloned().collect()
    }

    /// The ids of the pools that volumes name.
    pub fn named_pools(&self) -> BTreeSet<String> {
        let known = self.known.lock();
        let volumes = known.volumes.values();
        volumes.map(|volume| volume.spec.pool.clone()).collect()
    }

    /// Takes in a NodeVolume from any source, and gives it back if its spec is news.
    pub fn absorb_volume(&self, mut volume: NodeVolume) -> Option<Arc<NodeVolume>> {
        volume.metadata = essentials(volume.metadata);
        let id = volume.metadata.name.clone().unwrap_or_default();
        let mut known = self.known.lock();
        let old = known.volumes.get(&id).map(|old| &old.metadata);
        if old.is_some_and(|old| is_older(&volume.metadata, old)) {
            return None;
        }
        let is_news = old.is_none_or(|old| !same_spec(old, &volume.metadata));
        let volume = Arc::new(volume);
        known.volumes.insert(id, volume.clone());
        is_news.then_some(volume)
    }

    pub fn remove_volume(&self, id: &str) -> Option<Arc<NodeVolume>> {
        self.known.lock().volumes.remove(id)
    }

    /// For a new list: after a restore of the cluster, versions may have gone back.
    pub fn forget_volume_versions(&self) {
        for volume in self.known.lock().volumes.values_mut() {
            Arc::make_mut(volume).metadata.resource_version = None;
        }
    }
}

/// The volume loop's queue.
impl Objects {
    /// Has the volume reconciled and its status brought up to date.
    pub fn wake(&self, id: &str) {
        let mut known = self.known.lock();
        if known.volumes.contains_key(id) {
            known.stale.insert(id.into());
            self.woken.raise();
        }
    }

    pub fn wake_after(self: &Arc<Self>, id: &str, delay: Duration) {
        let objects = self.clone();
        let id = id.to_owned();
        tokio::spawn(async move {
            tokio::time::sleep(delay).await;
            objects.wake(&id);
        });
    }

    pub fn wake_all(&self) {
        let mut known = self.known.lock();
        known.stale = known.volumes.keys().cloned().collect();
        self.woken.raise();
    }

    pub async fn woken(&self) {
        self.woken.raised().await;
    }

    /// Takes the woken volumes off the queue, except those that are busy.
    pub fn take_woken(&self, is_busy: impl Fn(&str) -> bool) -> Vec<String> {
        let mut known = self.known.lock();
        known.stale.extract_if(.., |id| !is_busy(id)).collect()
    }
}

fn essentials(metadata: ObjectMeta) -> ObjectMeta {
    ObjectMeta {
        name: metadata.name,
        uid: metadata.uid,
        generation: metadata.generation,
        resource_version: metadata.resource_version,
        ..ObjectMeta::default()
    }
}

/// What a new list brings is always news, as a restore of etcd can give one generation to two specs.
fn same_spec(old: &ObjectMeta, new: &ObjectMeta) -> bool {
    old.resource_version.is_some() && old.uid == new.uid && old.generation == new.generation
}

/// The answer to a write can overtake the watch.
fn is_older(one: &ObjectMeta, other: &ObjectMeta) -> bool {
    let version = |metadata: &ObjectMeta| metadata.resource_version.as_ref()?.parse::<u128>().ok();
    match (version(one), version(other)) {
        (Some(this), Some(that)) => one.uid == other.uid && this < that,
        _ => false,
    }
}

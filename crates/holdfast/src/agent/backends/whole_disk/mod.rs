//! Discovered disks, each of which is all one tenant's: keeping track of the tenants, and wiping between them.

pub mod inspector;
pub mod ledger;
mod mounts;
mod reconcile;
mod source;
mod wipe;

use self::inspector::DiskInspector;
use self::ledger::Ledger;
use super::backend::{Backend, Figures, Publication, Source};
use crate::agent::state::{DiskMetrics, Machine, Objects, Operations, Pools, Signals};
use holdfast_disk::{Error, Result, mount};
use holdfast_plan::agent::volume::{Found, Outcome};
use holdfast_plan::api::{Health, NodeVolume, NodeVolumeSpec, VolumeKind};
use std::path::Path;
use std::sync::Arc;

pub const ID_PREFIX: &str = "disk-";

pub fn serves(spec: &NodeVolumeSpec) -> bool {
    spec.kind == VolumeKind::Disk
}

pub struct WholeDisks {
    pub machine: Arc<Machine>,
    pub objects: Arc<Objects>,
    /// A disk that overlaps a pool is neither offered nor wiped.
    pub pools: Arc<Pools>,
    pub signals: Arc<Signals>,
    pub operations: Operations,
    pub metrics: DiskMetrics,
}

impl WholeDisks {
    pub fn inspector(&self) -> Result<DiskInspector<'_>> {
        DiskInspector::new(&self.machine, &self.objects, &self.pools)
    }

    pub fn ledger(&self) -> Result<Ledger<'_>> {
        Ledger::open(&self.machine, &self.signals.disk_scan)
    }
}

impl Backend for WholeDisks {
    fn step(&self, id: &str, object: &NodeVolume) -> (Found, Outcome) {
        self.reconcile(id, object).unwrap_or_else(|error| {
            let health = match error {
                Error::Damaged(_) => Health::Damaged,
                _ => Health::Offline,
            };
            let found = Found::Unreachable(health, error.to_string());
            (found, Outcome::Failed(error.to_string()))
        })
    }

    fn finish_erase(&self, id: &str) -> Result<()> {
        self.wipe(id)
    }

    fn publish(&self, id: &str, publication: &Publication) -> Result<()> {
        self.mount(id, publication)
    }

    fn unpublish(&self, _: &str, target: &Path) -> Result<()> {
        mount::unmount(target)
    }

    fn figures(&self, id: &str, path: &Path) -> Result<Figures> {
        self.figures_at(id, path)
    }

    fn open_source(&self, id: &str) -> Result<Box<dyn Source + '_>> {
        Ok(Box::new(source::HeldDisk::open(self, id)?))
    }

    fn pods(&self, id: &str) -> Result<holdfast_disk::Pods> {
        let Some(entry) = self.ledger()?.read(id)? else {
            return Ok(holdfast_disk::Pods::default());
        };
        self.inspector()?
            .locate(&entry.description, inspector::Search::AsPublished)?
            .disk
            .pods()
    }

    fn has_slow_steps(&self, _: &NodeVolumeSpec) -> bool {
        false
    }

    /// Its wipe may take hours, and must keep no other erase waiting.
    fn shares_its_disk(&self) -> bool {
        false
    }

    fn note_object_changed(&self) {
        self.signals.disk_scan.raise();
    }
}

//! Discovered disks: finding them, keeping track of their tenants, and wiping them.

pub mod inspector;
pub mod ledger;
mod mounts;
pub mod reconcile;
mod source;

pub use crate::agent::state::disk_metrics::Metrics;
pub use mounts::{figures, publish};
pub use reconcile::{finish_erase, step};
pub use source::HeldDisk;

use crate::agent::state::agent::Agent;
use holdfast_plan::api::discovery::DiscoveryStatus;
use holdfast_plan::api::{UnownedVolume, VolumeKind};
use tokio::sync::Notify;

pub const ID_PREFIX: &str = "disk-";

#[derive(Default)]
pub struct Discovery {
    pub scan_wanted: Notify,
    pub metrics: Metrics,
}

/// What the last scan adds to the NodeInventory's status.
#[derive(Default)]
pub struct Report {
    pub status: Option<DiscoveryStatus>,
    pub unowned: Vec<UnownedVolume>,
}

pub fn is_disk(node: &Agent, id: &str) -> bool {
    let known = node
        .state()
        .objects
        .get(id)
        .map(|object| object.spec.kind == VolumeKind::Disk);
    known.unwrap_or_else(|| id.starts_with(ID_PREFIX))
}

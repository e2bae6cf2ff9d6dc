//! Discovered disks: finding them, keeping track of their tenants, and wiping them.

mod ledger;
mod metrics;
mod mounts;
mod scan;
mod sight;
mod source;
mod tenancy;
#[cfg(test)]
mod tests;

pub use metrics::Metrics;
pub use mounts::{figures, publish};
pub use scan::start;
pub use source::HeldDisk;
pub use tenancy::{finish_erase, step};

use super::node::Node;
use holdfast_plan::api::discovery::DiscoveryStatus;
use holdfast_plan::api::{UnownedVolume, VolumeKind};
use tokio::sync::Notify;

const ID_PREFIX: &str = "disk-";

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

pub fn is_disk(node: &Node, id: &str) -> bool {
    let known = node
        .state()
        .objects
        .get(id)
        .map(|object| object.spec.kind == VolumeKind::Disk);
    known.unwrap_or_else(|| id.starts_with(ID_PREFIX))
}

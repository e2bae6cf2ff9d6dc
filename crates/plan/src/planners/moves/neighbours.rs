//! What else would leave with the disk of pools that have been emptied.

use crate::api::{PoolState, PoolStatus};
use crate::base::paths;
use crate::model::{By, View, World};
use crate::rules::agents;
use crate::rules::discovery::foreign_pvs;

/// Why it cannot be said that their disk may be pulled, as the end of a sentence.
pub fn caution(world: &World, node: &str, pools: &[PoolStatus]) -> Option<String> {
    if pools.iter().any(|pool| pool.on_root_disk) {
        return Some("it lies on the node's root disk, which must stay".into());
    }
    if let Some(other) = other_pool(world, node, pools) {
        return Some(format!(
            "its disk also has the pool at {}. Before you pull it, drain --disk {}",
            other.path, other.device
        ));
    }
    if let Some(path) = other_volume(world, node, pools) {
        return Some(format!(
            "its disk also has the volume at {path}. Move that before you pull it"
        ));
    }
    if let Some(pool) = pools.iter().find(|pool| !is_whole_drive(&pool.device)) {
        return Some(format!(
            "{} is not a whole drive. Before you pull one, see with lsblk what else is on it, as the data may have gone there",
            pool.device
        ));
    }
    // After a restore of etcd, only the agent knows of the volumes that were made since.
    let inventory = world.inventories.named(node);
    let is_served = |pool: &PoolStatus| inventory.and_then(|it| it.served_pool(&pool.id)).is_some();
    let is_seen = agents::is_live(world, node) && pools.iter().all(is_served);
    (!is_seen).then(|| "only by the cluster's records, as no agent can read its disk now".into())
}

fn other_pool<'a>(world: &'a World, node: &str, pools: &[PoolStatus]) -> Option<&'a PoolStatus> {
    let is_same = |one: &str, other: &str| !one.is_empty() && one == other;
    // A pool that hangs or cannot be read reports no filesystem.
    let shares = |pool: &PoolStatus, other: &PoolStatus| {
        is_same(&pool.filesystem, &other.filesystem)
            || is_same(&pool.mount_point, &other.mount_point)
    };
    let status = world.inventories.named(node)?.status.as_ref()?;
    status.pools.iter().find(|other| {
        !other.id.is_empty()
            && other.state != PoolState::Replaced
            && pools.iter().all(|pool| pool.id != other.id)
            && pools.iter().any(|pool| shares(pool, other))
    })
}

/// The path of a discovered folder, or of another provisioner's PV.
fn other_volume<'a>(world: &'a World, node: &str, pools: &[PoolStatus]) -> Option<&'a str> {
    let node = world.nodes.named(node)?;
    let volumes = world.volumes.find(By::Node, node.name());
    let discovered = volumes.filter_map(|volume| Some(volume.spec.disk.as_ref()?.path.as_str()));
    let foreign = foreign_pvs(world, node).filter_map(|pv| pv.path());
    let mounted = || pools.iter().filter(|pool| !pool.mount_point.is_empty());
    let mut all = discovered.chain(foreign);
    all.find(|path| mounted().any(|pool| paths::contains(&pool.mount_point, path)))
}

/// False for a partition, and for LVM, RAID or anything else that lies on other devices.
fn is_whole_drive(device: &str) -> bool {
    let Some(name) = device.strip_prefix("/dev/") else {
        return false;
    };
    let is_digit = |c: char| c.is_ascii_digit();
    let after = |kinds: &[&str]| kinds.iter().find_map(|kind| name.strip_prefix(kind));
    let is_lettered = after(&["sd", "vd", "xvd"]).is_some_and(|rest| !rest.contains(is_digit));
    let is_numbered = after(&["nvme", "mmcblk", "loop"]).is_some_and(|rest| !rest.contains('p'));
    is_lettered || is_numbered
}

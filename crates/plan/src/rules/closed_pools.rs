//! Pools that a person has closed to new volumes, in order to empty their disks and pull them.

use crate::api::{NodeInventorySpec, NodeVolumeSpec, PoolStatus, TrashReason, is_served};
use crate::base::paths;
use crate::model::{Volume, World};

/// Whether the volume lies in a closed pool.
pub fn holds(world: &World, volume: &Volume) -> bool {
    let inventory = world.inventories.named(&volume.spec.node);
    inventory.is_some_and(|inventory| inventory.spec.is_closed(&volume.spec.pool))
}

/// Whether the volume lies in a closed pool whose disk is away. One that only hangs is still there.
pub fn was_pulled_with(world: &World, volume: &Volume) -> bool {
    let pool = &volume.spec.pool;
    let inventory = world.inventories.named(&volume.spec.node);
    inventory.is_some_and(|it| {
        it.spec.is_closed(pool) && it.served_pool(pool).is_none() && !it.is_unresponsive(pool)
    })
}

/// All else in the trash is the only copy of its data.
pub fn is_left_by_a_move(volume: &NodeVolumeSpec) -> bool {
    let entry = volume.fate().trash();
    entry.is_some_and(|entry| entry.reason == TrashReason::Moved) && !volume.salvage
}

/// A closed pool that has only old copies and purged trash. Nobody misses it, whatever becomes of its disk.
pub fn is_emptied<'a>(
    node: &NodeInventorySpec,
    pool: &PoolStatus,
    mut volumes: impl Iterator<Item = &'a NodeVolumeSpec>,
) -> bool {
    let is_spare = |volume: &NodeVolumeSpec| {
        is_left_by_a_move(volume) || volume.fate().is_in_trash() && volume.fate().is_doomed()
    };
    node.is_closed(&pool.id) && volumes.all(|volume| volume.pool != pool.id || is_spare(volume))
}

/// The pools that a person means by a path, a mount point, a device or an id.
///
/// A pool that is away remembers a path and a device that another may have by now, so one that is here wins.
pub fn named<'a>(
    pools: impl IntoIterator<Item = &'a PoolStatus>,
    disk: &str,
) -> Vec<&'a PoolStatus> {
    let path = disk.starts_with('/').then(|| paths::clean(disk));
    let disk = path.as_deref().unwrap_or(disk);
    let is_named = |pool: &&PoolStatus| {
        let names = [&pool.path, &pool.mount_point, &pool.device, &pool.id];
        !pool.id.is_empty() && !disk.is_empty() && names.iter().any(|name| *name == disk)
    };
    let mut found: Vec<&PoolStatus> = pools.into_iter().filter(is_named).collect();
    if found.iter().any(|pool| is_served(pool)) {
        found.retain(|pool| is_served(pool));
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::PoolState;

    #[test]
    fn a_disk_goes_by_any_of_its_names_and_one_that_is_here_wins() {
        let pool = |id: &str, path: &str, mount_point: &str, state| PoolStatus {
            id: id.into(),
            path: path.into(),
            mount_point: mount_point.into(),
            device: "/dev/sdb".into(),
            state,
            ..PoolStatus::default()
        };
        let pools = [
            pool("one", "/mnt/a/one", "/mnt/a", PoolState::Ready),
            pool("two", "/mnt/a/two", "/mnt/a", PoolState::Ready),
            pool("away", "/mnt/b", "/mnt/b", PoolState::Offline),
            pool("", "/mnt/c", "", PoolState::Offline),
        ];
        let ids = |disk| Vec::from_iter(named(&pools, disk).iter().map(|pool| pool.id.as_str()));
        assert_eq!(ids("/mnt/a/one/"), ["one"]);
        assert_eq!(ids("/mnt/a"), ["one", "two"]);
        assert_eq!(ids("/dev/sdb"), ["one", "two"]);
        assert_eq!(ids("/mnt/b"), ["away"]);
        assert_eq!(ids("two"), ["two"]);
        assert!(ids("/mnt/c").is_empty() && ids("").is_empty() && ids("/mnt").is_empty());
    }
}

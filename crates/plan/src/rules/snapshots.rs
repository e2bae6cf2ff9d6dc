//! Which copies a snapshot's handle stands for, and which objects hold on to them.
//!
//! A snapshot never changes, so any whole copy of it is as good as another. It has two while it moves.

use super::agents;
use crate::api::Health;
use crate::base::names;
use crate::base::object::ObjectRef;
use crate::engine::{Guard, Write};
use crate::model::{By, View, Volume, World, of_snapshot};
use serde_json::json;

/// A handle that names an ordinary volume must neither expose nor erase it, and so has no copies.
pub fn copies<'a>(world: &'a World, handle: &str) -> Vec<&'a Volume> {
    let first = world.volumes.named(handle);
    let moved = world.volumes.find(By::Mark, &of_snapshot(handle));
    let is_copy = |volume: &&Volume| {
        volume.snapshot_handle() == Some(handle) && world.pv_naming(volume).is_none()
    };
    first.into_iter().chain(moved).filter(is_copy).collect()
}

/// The copy to report on and to restore from.
pub fn best_copy<'a>(world: &'a World, handle: &str) -> Option<&'a Volume> {
    copies(world, handle).into_iter().min_by_key(|copy| {
        (
            copy.spec.fate().has_erase_order(),
            copy.spec.filling().is_some(),
            loss(world, copy).is_some(),
            copy.spec.is_superseded(),
            is_leaving(copy),
        )
    })
}

/// Why nothing can be restored from this copy. A node or a pool that is only offline is waited for.
pub fn loss(world: &World, copy: &Volume) -> Option<String> {
    let node = &copy.spec.node;
    if agents::is_gone(world, node) {
        return Some(format!("node {node}, which holds the snapshot, is gone"));
    }
    let is_ruined = copy.health().is_gone() || copy.health() == Health::Damaged;
    is_ruined.then(|| format!("{node}: {}", copy.message()))
}

/// It has an order to move to another node.
pub fn is_leaving(copy: &Volume) -> bool {
    copy.annotation(names::MOVE_TO).is_some()
}

/// The volume is a copy of a snapshot that an object names, or that is on its way to another node.
pub fn is_wanted(world: &World, volume: &Volume) -> bool {
    let Some(handle) = volume.snapshot_handle() else {
        return false;
    };
    let is_held = !holders(world, handle).is_empty();
    !volume.spec.is_superseded() && (is_held || copies(world, handle).into_iter().any(is_leaving))
}

/// A VolumeSnapshotContent or a VolumeGroupSnapshotContent that names a snapshot.
pub struct Holder {
    pub object: ObjectRef,
    /// A person has deleted it, and its policy is Delete.
    pub gives_up: bool,
    pub unchanged: Guard,
    /// Sets its policy to Retain.
    pub retain: Write,
}

impl Holder {
    fn new(object: &impl View, is_released: bool, policy: &str) -> Self {
        Self {
            object: object.reference(),
            gives_up: is_released && policy == "Delete",
            unchanged: Guard::unchanged(object),
            retain: Write::patch(object, json!({"spec": {"deletionPolicy": "Retain"}})),
        }
    }
}

pub fn holders(world: &World, handle: &str) -> Vec<Holder> {
    let contents = world.contents.find(By::Volume, handle);
    let groups = world.group_contents.find(By::Volume, handle);
    contents
        .map(|it| Holder::new(it, it.is_released(), &it.spec.deletion_policy))
        .chain(groups.map(|it| Holder::new(it, it.is_released(), &it.spec.deletion_policy)))
        .collect()
}

/// None for a volume that is no snapshot.
pub fn holders_of(world: &World, volume: &Volume) -> Vec<Holder> {
    let handle = volume.snapshot_handle();
    handle.map_or_else(Vec::new, |handle| holders(world, handle))
}

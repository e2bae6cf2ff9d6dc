//! Lets a deleted content go, once each snapshot that nothing else keeps has its order to erase.

use crate::api::EraseReason;
use crate::engine::{Step, Write};
use crate::model::{View, Volume, World};
use crate::rules::ownership::is_being_read;
use crate::rules::{erasure, snapshots};
use jiff::Timestamp;

/// The order to erase outlives the content, so a node that is away holds nothing up.
pub fn release(
    world: &World,
    content: &impl View,
    finalizer: &str,
    handles: &[String],
    now: Timestamp,
) -> Step {
    let is_given_up = |handle: &&String| {
        let holders = snapshots::holders(world, handle);
        holders.iter().all(|holder| holder.gives_up)
    };
    let doomed: Vec<&Volume> = handles
        .iter()
        .filter(is_given_up)
        .flat_map(|handle| snapshots::copies(world, handle))
        .filter(|copy| !copy.spec.fate().has_erase_order())
        .collect();
    match doomed.iter().find(|copy| !is_being_read(world, copy)) {
        Some(copy) => erase(world, copy, now),
        None if doomed.is_empty() && content.meta().has_finalizer(finalizer) => {
            Write::remove_finalizer(content, finalizer).into()
        }
        None => Step::idle(),
    }
}

fn erase(world: &World, copy: &Volume, now: Timestamp) -> Step {
    let message = format!(
        "its VolumeSnapshot is gone; erasing it from {}",
        copy.spec.node
    );
    let announce = |step: Step| step.inform(copy, "SnapshotErasing", message);
    erasure::order(world, copy, EraseReason::SnapshotDeleted, now, announce).unwrap_or_default()
}

//! What happens to a volume once it exists: its PV's reclaim policy, the trash, and rebuilding our own objects.

pub mod cleanup;
pub mod inventory;
pub mod reclaim;
pub mod restore;

use crate::api::{EraseOrder, Trash, TrashReason};
use crate::engine::Write;
use crate::world::{By, Claim, View, Volume, World};
use crate::{duration, names};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::json;
use std::time::Duration;

pub fn erase(volume: &Volume) -> Write {
    order_erase(volume, false)
}

pub fn erase_if_unused(volume: &Volume) -> Write {
    order_erase(volume, true)
}

fn order_erase(volume: &Volume, only_if_unused: bool) -> Write {
    Write::patch(
        volume,
        json!({"spec": {"erase": EraseOrder { volume: volume.name().into(), only_if_unused }}}),
    )
}

pub fn trash_entry(reason: TrashReason, now: Timestamp, keep: Option<Duration>) -> Trash {
    Trash {
        reason,
        since: Time(now),
        until: keep.map(|keep| Time(crate::engine::after(now, keep))),
    }
}

/// Without `keep`, the volume stays until someone purges it.
pub fn trash(
    volume: &Volume,
    reason: TrashReason,
    now: Timestamp,
    keep: Option<Duration>,
) -> Write {
    let entry = trash_entry(reason, now, keep);
    let entry = json!({"reason": entry.reason, "since": entry.since, "until": entry.until});
    Write::patch(volume, json!({"spec": {"trash": entry, "erase": null}}))
}

/// The longer of the claim's `keep-deleted` and its class's. `noted` stands in for a class that is gone.
pub fn keep_deleted<'a>(
    world: &'a World,
    claim: &'a Claim,
    noted: Option<&'a str>,
) -> Option<&'a str> {
    let of_class = world
        .class_of(claim)
        .map_or(noted, |class| class.annotation(names::KEEP_DELETED));
    longer_keep(of_class, claim.annotation(names::KEEP_DELETED))
}

/// A value that cannot be read counts as for ever: whoever wrote it wanted the data kept.
fn longer_keep<'a>(one: Option<&'a str>, other: Option<&'a str>) -> Option<&'a str> {
    one.into_iter()
        .chain(other)
        .max_by_key(|text| duration::parse(text).unwrap_or(Duration::MAX))
}

/// Whether an unfinished VolumeMove covers the claim.
pub fn is_being_moved(world: &World, claim: &Claim) -> bool {
    world
        .moves
        .find(By::Claim, &claim.key().to_string())
        .next()
        .is_some()
}

/// Whether the volume is one side of a PV swap or of a copy, a snapshot, or being handed back, and so in another planner's care.
pub fn is_in_transit(world: &World, volume: &Volume) -> bool {
    volume.spec.replaces.is_some()
        || world.successor_of(volume).is_some()
        || crate::copies::is_needed(world, volume)
        || crate::adoption::disposal::is_being_handed_back(volume)
}

//! Every change to a NodeVolume's fate, role and content. No planner writes those fields itself.

use crate::api::adoption::Disposal;
use crate::api::transfer::{Grant, Receive, TransferSpec};
use crate::api::{ClaimRef, EraseOrder, NodeVolumeSpec, Trash, TrashReason};
use crate::base::names;
use crate::engine::{Step, Write, after};
use crate::model::{View, Volume};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::json;
use std::time::Duration;

// Fate

pub fn erase(volume: &Volume) -> Write {
    Write::patch(
        volume,
        json!({"spec": {"erase": erase_order(volume, false)}}),
    )
}

pub fn erase_if_unused(volume: &Volume) -> Write {
    Write::patch(
        volume,
        json!({"spec": {"erase": erase_order(volume, true)}}),
    )
}

fn erase_order(volume: &Volume, only_if_unused: bool) -> EraseOrder {
    EraseOrder {
        volume: volume.name().into(),
        only_if_unused,
    }
}

pub fn withdraw_erase(volume: &Volume) -> Write {
    Write::patch(volume, json!({"spec": {"erase": null}}))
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

fn trash_entry(reason: TrashReason, now: Timestamp, keep: Option<Duration>) -> Trash {
    Trash {
        reason,
        since: Time(now),
        until: keep.map(|keep| Time(after(now, keep))),
    }
}

pub fn keep_until_purged(volume: &Volume) -> Write {
    Write::patch(volume, json!({"spec": {"trash": {"until": null}}}))
}

pub fn take_out_of_trash(volume: &Volume) -> Step {
    edit(volume, |spec, _| spec.trash = None)
}

/// Makes the volume live, as its PV is. `binding` is that PV's name and claim, if it is bound.
pub fn revive(volume: &Volume, binding: Option<(&str, ClaimRef)>) -> Step {
    edit(volume, |spec, _| {
        spec.trash = None;
        spec.erase = None;
        if let Some((pv, claim)) = binding {
            spec.persistent_volume = Some(pv.into());
            spec.claim = Some(claim);
        }
    })
}

pub fn set_disposal(volume: &Volume, disposal: Option<Disposal>) -> Write {
    Write::patch(volume, json!({"spec": {"folder": {"disposal": disposal}}}))
}

/// Has the agent drop its record of an adopted folder, and leave the folder.
pub fn disown(volume: &Volume) -> Write {
    let order = erase_order(volume, false);
    let spec = json!({"erase": order, "trash": null, "folder": {"disposal": Disposal::Disown}});
    Write::patch(volume, json!({"spec": spec}))
}

// Role

pub fn fence(volume: &Volume) -> Step {
    edit(volume, |_, transfer| transfer.fenced = true)
}

pub fn unfence(volume: &Volume) -> Step {
    edit(volume, |_, transfer| transfer.fenced = false)
}

/// Makes a move's new copy the volume.
pub fn promote(copy: &Volume) -> Step {
    edit(copy, |spec, transfer| {
        spec.existing = true;
        spec.replaces = None;
        transfer.receive = None;
    })
}

/// Puts a move's old copy in the trash.
pub fn retire(old: &Volume, now: Timestamp, keep: Option<Duration>) -> Step {
    edit(old, |spec, transfer| {
        spec.trash
            .get_or_insert(trash_entry(TrashReason::Moved, now, keep));
        transfer.fenced = false;
    })
}

/// Erases a move's new copy.
pub fn discard(copy: &Volume) -> Step {
    edit(copy, |spec, _| {
        spec.erase = Some(erase_order(copy, false));
        spec.replaces = None;
    })
}

/// Puts a move's new copy in the trash.
pub fn set_aside(copy: &Volume, now: Timestamp) -> Step {
    edit(copy, |spec, _| {
        spec.replaces = None;
        spec.trash
            .get_or_insert(trash_entry(TrashReason::Moved, now, None));
    })
}

/// Makes a volume that was placed again the claim's own.
pub fn settle_placement(new: &Volume) -> Write {
    end_placement(new, json!({"replaces": null}))
}

pub fn cancel_placement(new: &Volume) -> Write {
    end_placement(
        new,
        json!({"replaces": null, "erase": erase_order(new, true)}),
    )
}

fn end_placement(new: &Volume, spec: serde_json::Value) -> Write {
    let metadata = json!({"annotations": {names::SAVED_PV: null}});
    Write::patch(new, json!({"metadata": metadata, "spec": spec}))
}

// Content

pub fn mark_existing(volume: &Volume) -> Write {
    Write::patch(volume, json!({"spec": {"existing": true}}))
}

/// Ends the order that filled a clone or a snapshot.
pub fn finish_copy(copy: &Volume, taken_at: Time) -> Step {
    edit(copy, |spec, transfer| {
        spec.existing = true;
        transfer.receive = None;
        if let Some(snapshot) = &mut transfer.snapshot {
            snapshot.taken_at = Some(taken_at);
        }
    })
}

/// Changes the details of the order that fills the volume.
pub fn amend_filling(copy: &Volume, change: impl FnOnce(&mut Receive)) -> Step {
    edit(copy, |_, transfer| {
        if let Some(order) = &mut transfer.receive {
            change(order);
        }
    })
}

/// Changes who may read the volume.
pub fn amend_grants(source: &Volume, change: impl FnOnce(&mut Vec<Grant>)) -> Step {
    edit(source, |_, transfer| change(&mut transfer.send))
}

// The first state of data that is older than its NodeVolume

/// The spec for data that a PV or a disk's record describes.
pub fn existing(described: NodeVolumeSpec) -> NodeVolumeSpec {
    NodeVolumeSpec {
        existing: true,
        replaces: None,
        trash: None,
        erase: None,
        ..described
    }
}

/// The same, for data that no PV names.
pub fn unowned(described: NodeVolumeSpec, now: Timestamp) -> NodeVolumeSpec {
    NodeVolumeSpec {
        trash: Some(trash_entry(TrashReason::Unowned, now, None)),
        ..existing(described)
    }
}

/// Changes a volume's spec, if the change is one.
fn edit(volume: &Volume, change: impl FnOnce(&mut NodeVolumeSpec, &mut TransferSpec)) -> Step {
    let mut wanted = volume.spec.clone();
    let mut transfer = wanted.transfer.take().unwrap_or_default();
    change(&mut wanted, &mut transfer);
    if *transfer != TransferSpec::default() {
        wanted.transfer = Some(transfer);
    }
    if wanted == volume.spec {
        return Step::idle();
    }
    Write::replace_spec(volume, &volume.spec, &wanted).into()
}

//! Every change to a NodeVolume's state.

use crate::api::adoption::Disposal;
use crate::api::transfer::TransferSpec;
use crate::api::{EraseOrder, NodeVolumeSpec, Trash, TrashReason};
use crate::engine::{Step, Write, after};
use crate::model::{View, Volume};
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
        until: keep.map(|keep| Time(after(now, keep))),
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

/// Changes a volume's spec, if the change is one.
pub fn edit(volume: &Volume, change: impl FnOnce(&mut NodeVolumeSpec, &mut TransferSpec)) -> Step {
    let mut wanted = volume.spec.clone();
    let mut transfer = wanted.transfer.take().unwrap_or_default();
    change(&mut wanted, &mut transfer);
    wanted.transfer = Some(transfer).filter(|transfer| **transfer != TransferSpec::default());
    if wanted == volume.spec {
        Step::idle()
    } else {
        Write::replace_spec(volume, &volume.spec, &wanted).into()
    }
}

pub fn set_disposal(volume: &Volume, disposal: Option<Disposal>) -> Write {
    Write::patch(volume, json!({"spec": {"folder": {"disposal": disposal}}}))
}

//! How a volume becomes a standby, and ceases to be one.

use super::{advance, annotated, edit, lineage_of, successor, unfinished_entry};
use crate::api::lineage::{Lineage, Source};
use crate::api::standby::HeldInstant;
use crate::api::transfer::{Goal, Receive};
use crate::api::{Trash, TrashReason, Unfinished};
use crate::base::names;
use crate::base::object::Key;
use crate::engine::Step;
use crate::model::{View, Volume};
use jiff::Timestamp;
use serde_json::json;

/// Has the primary's disk record the standby, which it asks after a restart.
pub fn enlist(primary: &Volume, standby: &Volume) -> Step {
    advance(primary, |spec, _| {
        Lineage::note_in(&mut lineage_of(spec).standbys, standby.name())
    })
}

pub fn strike_off(primary: &Volume, is_kept: impl Fn(&String) -> bool) -> Step {
    if primary.spec.lineage().standbys.iter().all(&is_kept) {
        return Step::idle();
    }
    advance(primary, |spec, _| lineage_of(spec).standbys.retain(is_kept))
}

/// Keeps the standby in line with its primary. `change` amends its order.
pub fn follow(
    standby: &Volume,
    primary: &Volume,
    size_bytes: u64,
    change: impl FnOnce(&mut Receive),
) -> Step {
    edit(standby, |spec, transfer| {
        spec.size_bytes = spec.size_bytes.max(size_bytes);
        spec.claim_details.clone_from(&primary.spec.claim_details);
        change(transfer.receive.get_or_insert_default());
    })
}

/// The primary has moved, and `primary` is its successor.
pub fn retarget(standby: &Volume, primary: &Volume) -> Step {
    advance(standby, |spec, transfer| {
        let order = transfer.receive.get_or_insert_default();
        order.source = primary.name().into();
        order.peer = None;
        lineage_of(spec).source = Some(source(primary));
    })
}

fn source(primary: &Volume) -> Source {
    Source {
        volume: primary.name().into(),
        epoch: None,
    }
}

/// It is erased from the trash once its primary is shown to be whole.
pub fn retire(standby: &Volume, now: Timestamp) -> Step {
    advance(standby, |spec, transfer| {
        transfer.receive = None;
        spec.trash = Some(trash_entry(standby.instant(), now));
    })
}

pub(super) fn trash_entry(instant: Option<&HeldInstant>, now: Timestamp) -> Trash {
    let taken_at = instant.and_then(|instant| instant.taken_at.clone());
    unfinished_entry(
        Unfinished {
            passed_at: taken_at.clone(),
            taken_at,
            ..Unfinished::default()
        },
        now,
    )
}

/// Makes the standby a move's new copy.
pub fn begin_move(standby: &Volume, order: &Key) -> Step {
    let step = advance(standby, |spec, transfer| {
        let order = transfer.receive.get_or_insert_default();
        order.standby.get_or_insert_default().moving = true;
        spec.replaces = Some(order.source.clone());
    });
    annotated(standby, step, json!({names::MOVE: order.to_string()}))
}

pub(super) fn call_off_move(standby: &Volume) -> Step {
    advance(standby, |spec, transfer| {
        spec.replaces = None;
        let order = transfer.receive.get_or_insert_default();
        order.goal = Goal::Draft;
        let settings = order.standby.get_or_insert_default();
        settings.moving = false;
        settings.last_pass_of = None;
        if let Some(source) = &mut lineage_of(spec).source {
            source.epoch = None;
        }
    })
}

/// Makes a move's old copy, which is fenced, the standby of the new one.
pub fn demote(old: &Volume, new: &Volume, order: Receive) -> Step {
    advance(old, |spec, transfer| {
        spec.existing = false;
        spec.salvage = false;
        transfer.fenced = false;
        transfer.send.clear();
        transfer.receive = Some(order);
        let lineage = lineage_of(spec);
        lineage.id = new.spec.lineage_id(new.name()).into();
        lineage.source = Some(source(new));
        lineage.successor = None;
        lineage.standbys.clear();
    })
}

/// Commits to a failover: the primary goes to the trash with its last writes, until someone purges it.
pub fn give_up(primary: &Volume, standby: &Volume, now: Timestamp) -> Step {
    advance(primary, |spec, transfer| {
        spec.trash
            .get_or_insert(super::trash_entry(TrashReason::GivenUp, now, None));
        transfer.send.clear();
        lineage_of(spec).successor = Some(successor(standby, true));
    })
}

/// Makes the standby the volume, in place of a primary that was given up.
pub fn take_over(standby: &Volume, primary: &Volume) -> Step {
    advance(standby, |spec, transfer| {
        spec.existing = true;
        transfer.receive = None;
        let lineage = lineage_of(spec);
        lineage.source = None;
        lineage
            .displaced
            .clone_from(&primary.spec.lineage().displaced);
        Lineage::note_in(&mut lineage.displaced, primary.name());
    })
}

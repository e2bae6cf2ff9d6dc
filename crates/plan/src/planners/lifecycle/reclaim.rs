//! Keeps one of our PVs and its NodeVolume in step, and carries out the reclaim policy.

use crate::api::adoption::Disposal;
use crate::api::{NodeVolumeSpec, TrashReason};
use crate::base::object::{Key, Kind};
use crate::base::{duration, names};
use crate::engine::{Guard, Planner, Step, Write};
use crate::model::{By, Pv, PvPhase, View, Volume, World};
use crate::rules::ownership::is_in_transit;
use crate::rules::pv::volume_for;
use crate::rules::retention::{keep_deleted, longer_keep};
use crate::rules::transitions::{self, erase, trash};
use jiff::Timestamp;
use serde_json::json;
use std::time::Duration;

pub const PLANNER: Planner = Planner {
    name: "reclaim",
    subjects: &[Kind::Pv],
    applies: |world, key| {
        world
            .pvs
            .get(key)
            .is_some_and(|pv| pv.volume_id().is_some())
    },
    plan,
    delay: Duration::ZERO,
};

fn plan(world: &World, key: &Key, now: Timestamp) -> Step {
    let Some((pv, id)) = world
        .pvs
        .get(key)
        .and_then(|pv| Some((pv, pv.volume_id()?)))
    else {
        return Step::idle();
    };
    let held = pv.meta.has_finalizer(names::DATA_FINALIZER);
    if held && (!pv.deletes || pv.meta.deleting && pv.claim.is_none()) {
        return Write::remove_finalizer(pv, names::DATA_FINALIZER).into();
    }
    if pv.annotation(names::GIVEN_UP).is_some() || pv.meta.deleting && !held {
        return Step::idle();
    }
    let Some(volume) = world.volumes.named(id) else {
        return rebuild(pv, id);
    };
    if !held && pv.deletes && !pv.meta.deleting {
        return Write::add_finalizer(pv, names::DATA_FINALIZER).into();
    }
    if is_in_transit(world, volume) {
        return Step::idle();
    }
    let claim_is_gone = pv.is_released() && world.claim_of(pv).is_none();
    if claim_is_gone && (pv.deletes || volume.is_erased()) {
        return reclaim(world, pv, volume, now);
    }
    if claim_is_gone || pv.meta.deleting {
        return Step::idle();
    }
    follow_claim(world, pv, volume)
}

fn rebuild(pv: &Pv, id: &str) -> Step {
    let noted = pv
        .annotation(names::VOLUME_SPEC)
        .and_then(|text| serde_json::from_str::<NodeVolumeSpec>(text).ok());
    let Some(noted) = noted else {
        let message = format!(
            "no NodeVolume is named {id}, and no agent has reported one; check the volume handle"
        );
        return Step::idle().warn(pv, "VolumeUnknown", message);
    };
    Step::from(volume_for(pv, id, noted)).guard(Guard::unchanged(pv))
}

/// The PV is in use or on offer.
fn follow_claim(world: &World, pv: &Pv, volume: &Volume) -> Step {
    let claim = world.claim_of(pv);
    let is_only_pv = world.pvs.find(By::Volume, volume.name()).count() == 1;
    if is_only_pv && !volume.spec.fate().is_doomed() && !volume.is_erased() {
        let is_bound = pv.phase == PvPhase::Bound && claim.is_some();
        let binding = pv
            .claim_ref()
            .filter(|_| is_bound)
            .map(|claim| (pv.name(), claim));
        let revival = transitions::revive(volume, binding);
        if !revival.writes.is_empty() {
            return revival.guard(Guard::unchanged(pv));
        }
    }
    let Some(claim) = claim else {
        return Step::idle();
    };
    let noted = pv.annotation(names::KEEP_DELETED);
    let keep = keep_deleted(world, claim, noted);
    let step = if keep == noted {
        Step::idle()
    } else {
        Write::annotate(pv, json!({names::KEEP_DELETED: keep})).into()
    };
    match keep.map(duration::parse) {
        Some(Err(error)) => {
            let message = format!(
                "{}: {error}. As it is, the deleted volume would stay until purged",
                names::KEEP_DELETED
            );
            step.warn(claim, "BadAnnotation", message)
        }
        _ => step,
    }
}

/// The claim is gone and the policy is Delete: first the data, then the PV.
fn reclaim(world: &World, pv: &Pv, volume: &Volume, now: Timestamp) -> Step {
    let node = &volume.spec.node;
    let ordered = volume.spec.fate().is_doomed();
    if let Some(other) = world
        .pvs
        .find(By::Volume, volume.name())
        .find(|other| other.name() != pv.name())
    {
        let message = format!(
            "PV {} names the same volume, so its data stays",
            other.name()
        );
        return remove(pv)
            .guard(Guard::unchanged(other))
            .inform(pv, "VolumeDelete", message);
    }
    if volume.is_erased() {
        let fate = if volume.spec.disposal() == Some(Disposal::Keep) {
            "its folder stays on"
        } else {
            "erased from"
        };
        return remove(pv).inform(pv, "VolumeDelete", format!("{fate} {node}"));
    }
    if ordered && pv.lost_since().is_some() {
        return remove(pv).inform(
            pv,
            "VolumeDelete",
            format!("{node} is lost; the data will be erased if it returns"),
        );
    }
    if ordered {
        return match volume.answer().and_then(|status| status.message.as_deref()) {
            Some(cause) => Step::idle().warn(pv, "VolumeFailedDelete", format!("{node}: {cause}")),
            None => Step::idle(),
        };
    }
    if volume.spec.fate().is_in_trash() {
        return remove(pv).guard(Guard::unchanged(volume));
    }
    let of_class = pv
        .class
        .as_deref()
        .and_then(|class| world.classes.named(class)?.annotation(names::KEEP_DELETED));
    let keep = longer_keep(of_class, pv.annotation(names::KEEP_DELETED))
        .map_or(Ok(Duration::ZERO), duration::parse)
        .ok();
    let claim_is_gone = pv
        .claim
        .iter()
        .map(|(key, _)| Guard::as_cached(&world.claims, key));
    let step = Step::idle()
        .guard(Guard::unchanged(pv))
        .guards(claim_is_gone);
    if keep == Some(Duration::ZERO) {
        return step.write(erase(volume)).inform(
            pv,
            "VolumeErasing",
            format!("its claim is gone; erasing it from {node}"),
        );
    }
    let stay = keep.map_or("until it is purged".into(), |keep| {
        format!("for {}", duration::format(keep))
    });
    let message = format!(
        "kept on {node} {stay}; `kubectl holdfast trash restore {}` brings it back",
        volume.name()
    );
    step.write(trash(volume, TrashReason::Deleted, now, keep))
        .inform(pv, "VolumeTrashed", message)
}

/// Deletes the PV, and on the next round lets it go. In the other order it would be seen live without its finalizer.
fn remove(pv: &Pv) -> Step {
    if pv.meta.deleting {
        Write::remove_finalizer(pv, names::DATA_FINALIZER).into()
    } else {
        Write::delete(pv).into()
    }
}

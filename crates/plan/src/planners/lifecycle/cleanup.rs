//! Looks after NodeVolumes that no PV names: the abandoned, the trashed and the erased.

use crate::api::{Fate, Health, TrashReason, VolumePhase};
use crate::base::object::{Key, Kind};
use crate::engine::{Guard, Planner, Step, Write, after};
use crate::model::{Pv, Volume, World};
use crate::rules::ownership::is_in_transit;
use crate::rules::provision::is_attempt_for;
use crate::rules::transitions::{self, erase, erase_if_unused, trash};
use jiff::Timestamp;
use std::time::Duration;

/// A failed try keeps its claim off that node for this long.
const COOLING_OFF: Duration = Duration::from_secs(10);
/// Most volumes are mounted by now, and then need no write to say that they had a PV.
const USUALLY_MOUNTED: Duration = Duration::from_secs(15);

pub const PLANNER: Planner = Planner {
    name: "cleanup",
    subjects: &[Kind::NodeVolume],
    applies: |world, key| {
        world
            .volumes
            .get(key)
            .is_some_and(|volume| !volume.meta.uid.is_empty())
    },
    plan,
    delay: Duration::ZERO,
};

fn plan(world: &World, key: &Key, now: Timestamp) -> Step {
    let Some(volume) = world
        .volumes
        .get(key)
        .filter(|volume| !is_in_transit(world, volume))
    else {
        return Step::idle();
    };
    if let Some(pv) = world.pv_naming(volume) {
        return remember_pv(volume, pv, now);
    }
    let spec = &volume.spec;
    let pv_key = spec.persistent_volume.as_deref().map(Key::global);
    let unnamed = Step::idle().guards(pv_key.map(|key| Guard::as_cached(&world.pvs, &key)));
    let waiting = world
        .claim_behind(volume)
        .filter(|claim| claim.is_pending() && world.pv_of(claim).is_none());
    if volume.is_erased() {
        let cooled = after(volume.meta.created, COOLING_OFF);
        return if waiting.is_some() && now < cooled {
            Step::until(cooled)
        } else {
            unnamed.write(Write::delete(volume))
        };
    }
    if is_needless_offer(world, volume) {
        return unnamed.write(Write::delete(volume));
    }
    if spec.fate().has_erase_order() && !volume.erase_was_declined() {
        return Step::idle();
    }
    if let Fate::Trashed(entry) = spec.fate() {
        return match &entry.until {
            // If the data does come back, the agent reports it and it returns to the trash.
            _ if volume
                .answer()
                .is_some_and(|status| status.health.is_gone()) =>
            {
                unnamed.write(Write::delete(volume))
            }
            Some(until) if now < until.0 => Step::until(until.0),
            Some(_) => unnamed.write(erase(volume)).inform(
                volume,
                "TrashExpired",
                format!("erasing it from {}", spec.node),
            ),
            None => Step::idle(),
        };
    }
    if !spec.fate().has_erase_order() && waiting.is_some_and(|claim| is_attempt_for(volume, claim))
    {
        return Step::idle();
    }
    let claim_key = spec
        .claim
        .as_ref()
        .map(|claim| Key::new(&claim.namespace, &claim.name));
    let step = unnamed.guards(claim_key.map(|key| Guard::as_cached(&world.claims, &key)));
    // A disk has a PV from the start. Its agent never wipes on the order below: it lets a blank disk go, or declines.
    let had_claim = if spec.rules().outlives_its_claims() {
        spec.claim.is_some()
    } else {
        spec.is_existing()
    };
    if had_claim || volume.was_handed_out() {
        let message =
            "no PV names this volume; it stays in the trash until it is restored or purged";
        step.write(trash(volume, TrashReason::Unowned, now, None))
            .warn(volume, "VolumeUnowned", message)
    } else {
        let message = format!(
            "its claim no longer needs it; erasing it from {} if it was never mounted",
            spec.node
        );
        step.write(erase_if_unused(volume))
            .inform(volume, "Abandoned", message)
    }
}

/// A disk that never had a tenant, and that no agent can look at. If it returns, it is judged as any new disk is.
fn is_needless_offer(world: &World, volume: &Volume) -> bool {
    let spec = &volume.spec;
    let unused = spec.claim.is_none() && !spec.fate().is_in_trash() && !volume.was_handed_out();
    spec.rules().outlives_its_claims()
        && unused
        && !spec.fate().is_doomed()
        && (volume.health() == Health::Offline || world.nodes.named(&spec.node).is_none())
}

/// Once a volume has had a PV, losing that PV must not look like a claim that was deleted half-way.
fn remember_pv(volume: &Volume, pv: &Pv, now: Timestamp) -> Step {
    let spec = &volume.spec;
    if spec.is_existing()
        || spec.fate().has_erase_order()
        || volume.was_handed_out()
        || volume.phase() != VolumePhase::Ready
    {
        return Step::idle();
    }
    let due = after(pv.meta.created, USUALLY_MOUNTED);
    let at_risk = pv.meta.deleting || pv.is_released();
    if now >= due || at_risk && !pv.deletes {
        return transitions::mark_existing(volume).into();
    }
    Step::until(due)
}

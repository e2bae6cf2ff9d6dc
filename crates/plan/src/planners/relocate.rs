//! Places volumes that were never mounted again, when their pod cannot be scheduled beside them.
//!
//! The PV is deleted first, which keeps every pod off the claim. Only the agent's record can prove that the old
//! volume is unused, so the new PV is made after the agent has erased it; if it declines, the old PV comes back.

use crate::api::{VolumeKind, VolumePhase};
use crate::base::names;
use crate::base::object::{Key, Kind};
use crate::engine::{Guard, Planner, Step, Write, after};
use crate::model::{By, Claim, Node, Pod, Pv, PvSource, View, Volume, World};
use crate::rules::ownership::is_being_moved;
use crate::rules::placement::{NodeCapacity, Slot, Suitability};
use crate::rules::provision::{Request, new_volume};
use crate::rules::pv::repoint_pv;
use crate::rules::transitions::erase_if_unused;
use jiff::Timestamp;
use serde_json::{Value, json};
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(15);

pub const START: Planner = Planner {
    name: "relocate",
    subjects: &[Kind::Pod],
    applies: |world, key| {
        world.pods.get(key).is_some_and(|pod| {
            pod.awaits_scheduling() && pod.unschedulable_since.is_some() && !pod.claims.is_empty()
        })
    },
    plan: start,
    delay: Duration::from_secs(1),
};

pub const SWAP: Planner = Planner {
    name: "swap",
    subjects: &[Kind::NodeVolume],
    applies: |world, key| {
        world
            .volumes
            .get(key)
            .is_some_and(|volume| volume.annotation(names::SAVED_PV).is_some())
    },
    plan: swap,
    delay: Duration::ZERO,
};

/// A claim that can go wherever its pod can: it has no volume yet, or an unused one.
struct Free<'a> {
    request: Request<'a>,
    unused: Option<(&'a Pv, &'a Volume)>,
}

fn free<'a>(world: &'a World, claim: &'a Claim) -> Option<Free<'a>> {
    let request = Request::of(world, claim)?.ok()?;
    if claim.is_pending() {
        return Some(Free {
            request,
            unused: None,
        });
    }
    let pv = world
        .pv_of(claim)
        .filter(|pv| matches!(pv.source, PvSource::Holdfast { .. }) && !pv.meta.deleting)?;
    let volume = world.volume_of(pv)?;
    let plain = volume.spec.kind != VolumeKind::Disk
        && volume.spec.folder.is_none()
        && claim.source.is_none();
    let unused = volume.phase() == VolumePhase::Ready
        && !volume.was_handed_out()
        && volume.spec.erase.is_none();
    let answers = world
        .nodes
        .named(&volume.spec.node)
        .is_some_and(|node| node.ready)
        && volume.health() == Default::default();
    let alone = world.pods_using(claim.key()).count() == 1
        && !claim.meta.deleting
        && !is_being_moved(world, claim);
    (plain && unused && answers && alone).then_some(Free {
        request,
        unused: Some((pv, volume)),
    })
}

fn start(world: &World, key: &Key, now: Timestamp) -> Step {
    let Some((pod, since)) = world
        .pods
        .get(key)
        .and_then(|pod| Some((pod, pod.unschedulable_since?)))
    else {
        return Step::idle();
    };
    let claims: Vec<&Claim> = pod
        .claim_keys()
        .filter_map(|key| world.claims.get(&key))
        .collect();
    let swapping = |claim: &&Claim| {
        world
            .volumes
            .find(By::Claim, &claim.key().to_string())
            .any(|volume| volume.spec.replaces.is_some())
    };
    let free: Vec<Free> = claims
        .iter()
        .filter_map(|claim| free(world, claim))
        .collect();
    let Some((_, newest)) = free
        .iter()
        .filter_map(|free| free.unused)
        .max_by_key(|(_, volume)| volume.meta.created)
    else {
        return Step::idle();
    };
    if claims.iter().any(swapping) {
        return Step::idle();
    }
    // Each try waits as long as all before it, in case the scheduler objects to something that we do not model.
    let tried_for = newest
        .meta
        .created
        .duration_since(since)
        .try_into()
        .unwrap_or_default();
    let due = after(since.max(newest.meta.created), PATIENCE.max(tried_for));
    if now < due {
        return Step::until(due);
    }
    let step = world.unwatched(|| {
        let keys: Vec<&Key> = free.iter().map(|free| free.request.claim.key()).collect();
        let suitability = Suitability::of(world, pod, &keys);
        let mut nodes = world
            .nodes
            .after(&newest.spec.node)
            .filter(|node| suitability.check(node).is_ok());
        nodes.find_map(|node| gather_on(world, pod, &free, node, now))
    });
    step.unwrap_or_else(|| Step::until(after(now, PATIENCE)))
}

fn gather_on(world: &World, pod: &Pod, free: &[Free], node: &Node, now: Timestamp) -> Option<Step> {
    let coming: Vec<&Free> = free
        .iter()
        .filter(|free| {
            free.unused
                .is_none_or(|(_, old)| old.spec.node != node.name())
        })
        .collect();
    let needs: Vec<_> = coming.iter().map(|free| &free.request.need).collect();
    let slots: Vec<Slot> = NodeCapacity::on(world, node, now).ok()?.fit(&needs).ok()?;
    let mut step = Step::idle();
    for (free, slot) in coming.iter().zip(&slots) {
        let Some((pv, old)) = free.unused else {
            continue;
        };
        let mut volume = new_volume(world, &free.request, node, slot).ok()?;
        volume["spec"]["replaces"] = old.name().into();
        volume["spec"]["persistentVolume"] = pv.name().into();
        volume["metadata"]["annotations"] = json!({names::SAVED_PV: pv.manifest().to_string()});
        let from = &old.spec.node;
        let to = node.name();
        let pod = pod.name();
        let message = format!(
            "pod {pod} cannot be scheduled on {from}; placing this volume, never mounted, on {to}"
        );
        step = step.write(Write::create(Kind::NodeVolume, volume)).inform(
            free.request.claim,
            "PlacingAgain",
            message,
        );
    }
    (!step.writes.is_empty()).then_some(step)
}

fn swap(world: &World, key: &Key, now: Timestamp) -> Step {
    let Some(new) = world.volumes.get(key) else {
        return Step::idle();
    };
    let mut done =
        json!({"metadata": {"annotations": {names::SAVED_PV: null}}, "spec": {"replaces": null}});
    let pv_key = Key::global(new.spec.persistent_volume.as_deref().unwrap_or_default());
    let pv = world.pvs.get(&pv_key);
    if pv.is_some_and(|pv| pv.volume_id() == Some(new.name())) {
        return Step::from(Write::patch(new, done)).guard(Guard::as_cached(&world.pvs, &pv_key));
    }
    done["spec"]["erase"] = json!({"volume": new.name(), "onlyIfUnused": true});
    let cancel = Step::from(Write::patch(new, done)).guard(Guard::as_cached(&world.pvs, &pv_key));
    let saved = new
        .annotation(names::SAVED_PV)
        .and_then(|text| serde_json::from_str::<Value>(text).ok());
    let old = new
        .spec
        .replaces
        .as_deref()
        .and_then(|id| world.volumes.named(id));
    let (Some(claim), Some(saved)) = (world.claim_behind(new), saved.filter(Value::is_object))
    else {
        return cancel;
    };
    let scheduled = world.pods_using(claim.key()).any(|pod| pod.node.is_some());
    let pods_unchanged = || world.pods_using(claim.key()).map(Guard::unchanged);
    let target = world.nodes.named(&new.spec.node).and_then(Node::hostname);
    match (pv, old) {
        (Some(pv), _) if pv.meta.deleting => {
            Write::patch(pv, json!({"metadata": {"finalizers": null}})).into()
        }
        (Some(pv), Some(old))
            if !scheduled && !old.was_handed_out() && target.is_some() && !claim.meta.deleting =>
        {
            match (new.phase(), new.answer_deadline()) {
                (VolumePhase::Ready, _) => Step::from(Write::delete(pv))
                    .guards([Guard::unchanged(old), Guard::unchanged(new)])
                    .guards(pods_unchanged()),
                (VolumePhase::Pending, Some(deadline)) if now < deadline => Step::until(deadline),
                _ => cancel,
            }
        }
        (Some(_), _) => cancel,
        (None, Some(old)) if old.is_erased() => {
            let pv = repoint_pv(
                saved,
                new.name(),
                &new.spec,
                target.unwrap_or(&new.spec.node),
            );
            let message = format!("the volume is now on {}", new.spec.node);
            Step::from(Write::create(Kind::Pv, pv))
                .guard(Guard::unchanged(new))
                .inform(claim, "PlacedAgain", message)
        }
        (None, Some(old)) if old.erase_was_declined() => {
            Write::patch(old, json!({"spec": {"erase": null}})).into()
        }
        (None, Some(old)) if old.spec.erase.is_some() => Step::idle(),
        (None, Some(old)) if !scheduled && !old.was_handed_out() => {
            let gone = Guard::as_cached(&world.pvs, &pv_key);
            Step::from(erase_if_unused(old))
                .guards([gone, Guard::unchanged(new)])
                .guards(pods_unchanged())
        }
        (None, old) => Step::from(Write::create(Kind::Pv, saved))
            .guard(Guard::unchanged(new))
            .guards(old.map(Guard::unchanged)),
    }
}

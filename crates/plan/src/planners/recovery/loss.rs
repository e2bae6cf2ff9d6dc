//! Says on its PV, claim and pods that a volume is lost.

use super::policy::Policy;
use crate::base::object::{Key, Kind};
use crate::base::{duration, names};
use crate::engine::{Planner, Step, Write, after};
use crate::model::{Claim, Pv, View, World};
use crate::rules::backup::catalog;
use crate::rules::failover;
use crate::rules::loss::{self, Loss, is_node_local, judge};
use crate::rules::standby;
use jiff::Timestamp;
use serde_json::json;
use std::time::Duration;

pub const PLANNER: Planner = Planner {
    name: "loss",
    subjects: &[Kind::Pv],
    applies: |world, key| world.pvs.get(key).is_some_and(is_node_local),
    plan,
    delay: Duration::from_millis(200),
};

fn plan(world: &World, key: &Key, now: Timestamp) -> Step {
    let Some(pv) = world
        .pvs
        .get(key)
        .filter(|pv| pv.annotation(names::GIVEN_UP).is_none())
    else {
        return Step::idle();
    };
    let claim = world.claim_of(pv);
    let Some(loss) = judge(world, pv) else {
        let step = claim
            .map(|claim| check_policy(world, claim))
            .unwrap_or_default();
        let stale_request =
            pv.annotation(names::RECOVER_REQUESTED).is_some() && !loss::is_requested(world, pv);
        if pv.annotation(names::LOST_SINCE).is_none() && !stale_request {
            return step;
        }
        let marks = json!({names::LOST_SINCE: null, names::LOST_REASON: null, names::RECOVER_REQUESTED: null});
        let step = step.write(Write::annotate(pv, marks));
        let Some(claim) = claim else {
            return step;
        };
        return step.inform(
            claim,
            "VolumeFound",
            "the volume is back; nothing was changed",
        );
    };
    let Some(since) = pv
        .lost_since()
        .filter(|_| pv.annotation(names::LOST_REASON) == Some(loss.reason))
    else {
        let since = pv.lost_since().unwrap_or(now).to_string();
        let mark = Write::annotate(
            pv,
            json!({names::LOST_SINCE: since, names::LOST_REASON: loss.reason}),
        );
        return Step::from(mark).guards(loss.evidence);
    };
    let Some(claim) = claim else {
        return retire(world, pv, loss, since, now);
    };
    let remedy = match Policy::of(world, claim) {
        Ok(Policy {
            recreate: true,
            grace,
            ..
        }) => {
            format!(
                "The claim is replaced once it has been lost for {}",
                duration::format(grace)
            )
        }
        Ok(Policy {
            restore: true,
            grace,
            ..
        }) => format!(
            "Its newest whole copy takes over once it has been lost for {}",
            duration::format(grace)
        ),
        _ if failover::plan(world, claim).is_ok() => format!(
            "Bring the data back, or go to its standby with `kubectl holdfast failover {} -n {}`",
            claim.name(),
            claim.key().namespace
        ),
        _ if catalog::newest_whole(world, claim).is_some() => format!(
            "Bring the data back, or go to its backup with `kubectl holdfast backup restore --in-place {} -n {}`",
            claim.name(),
            claim.key().namespace
        ),
        _ => format!(
            "Bring the data back, or give it up with `kubectl holdfast recover {} -n {}`",
            claim.name(),
            claim.key().namespace
        ),
    };
    let message = format!(
        "the volume of claim {} is lost: {}. {remedy}",
        claim.name(),
        loss.cause.trim_end_matches('.')
    );
    let step = check_policy(world, claim).warn(claim, "VolumeLost", &message);
    world
        .pods_using(claim.key())
        .fold(step, |step, pod| step.warn(pod, "VolumeLost", &message))
}

fn check_policy(world: &World, claim: &Claim) -> Step {
    let lacks_standby = || {
        world
            .annotation_for(claim, names::UNREACHABLE_GRACE)
            .is_some()
            && world.annotation_for(claim, names::STANDBY).is_none()
            && standby::of_claim(world, claim).next().is_none()
    };
    match Policy::of(world, claim) {
        Ok(_) if lacks_standby() => Step::idle().warn(
            claim,
            "BadAnnotation",
            format!(
                "{} has no effect without {}; set that, or remove it",
                names::UNREACHABLE_GRACE,
                names::STANDBY
            ),
        ),
        Ok(_) => Step::idle(),
        Err(cause) => Step::idle().warn(
            claim,
            "BadAnnotation",
            format!("{cause}. Until then, a lost volume is only waited for"),
        ),
    }
}

/// Deletes a lost PV that nobody has claimed or asked to keep. Another provisioner's goes only if its class opted in.
fn retire(world: &World, pv: &Pv, loss: Loss, since: Timestamp, now: Timestamp) -> Step {
    let class = pv
        .class
        .as_deref()
        .and_then(|class| world.classes.named(class));
    let Ok(policy) = Policy::read(|key| class?.annotation(key)) else {
        return Step::idle();
    };
    let ours = pv.volume_id().is_some();
    let litter = match &pv.claim {
        None => ours || policy.recreate,
        Some(_) => !ours && policy.recreate && pv.deletes && pv.is_released(),
    };
    let due = after(since, policy.grace);
    if !litter || pv.meta.deleting {
        return Step::idle();
    }
    if now < due {
        return Step::until(due);
    }
    let message = format!("unclaimed, and {}", loss.cause);
    Step::from(Write::delete(pv))
        .guards(loss.evidence)
        .inform(pv, "VolumeRetired", message)
}

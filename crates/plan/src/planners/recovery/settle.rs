//! Lifts the brake on a workload once its recovered member is Ready.

use crate::base::names;
use crate::base::object::{Key, Kind};
use crate::engine::{Planner, Step, Write, after};
use crate::model::{View, World};
use crate::rules::workload::{has_ready_pod, is_wanted};
use jiff::Timestamp;
use serde_json::json;
use std::time::Duration;

/// How long a new claim may have no pod before we take it that none is coming.
const POD_PATIENCE: Duration = Duration::from_secs(300);

pub const PLANNER: Planner = Planner {
    name: "settle",
    subjects: &[Kind::Claim],
    applies: |world, key| {
        world
            .claims
            .get(key)
            .is_some_and(|claim| claim.annotation(names::RECOVERING).is_some())
    },
    plan,
    delay: Duration::ZERO,
};

fn plan(world: &World, key: &Key, now: Timestamp) -> Step {
    let Some(claim) = world.claims.get(key) else {
        return Step::idle();
    };
    let lift = Step::from(Write::annotate(claim, json!({names::RECOVERING: null})));
    let deadline = after(claim.meta.created, POD_PATIENCE);
    if claim.bound && has_ready_pod(world, claim) {
        lift.inform(
            claim,
            "RecoveryFinished",
            "the pod is Ready on its new volume",
        )
    } else if is_wanted(world, claim) {
        Step::idle()
    } else if now < deadline {
        Step::until(deadline)
    } else {
        lift
    }
}

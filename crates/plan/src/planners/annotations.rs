//! Says so when a claim, a class or a PV has an annotation under our prefix that we do not know.

use crate::base::object::{Key, Kind};
use crate::engine::{Planner, Step};
use crate::model::{View, World};
use crate::rules::annotations::unknown;
use std::time::Duration;

pub const PLANNER: Planner = Planner {
    name: "annotations",
    subjects: &[Kind::Claim, Kind::Class, Kind::Pv],
    applies: |world, key| !check_all(world, key).notices.is_empty(),
    plan: |world, key, _| check_all(world, key),
    delay: Duration::ZERO,
};

fn check_all(world: &World, key: &Key) -> Step {
    check(world.claims.get(key))
        .and(check(world.classes.get(key)))
        .and(check(world.pvs.get(key)))
}

fn check(object: Option<&impl View>) -> Step {
    let mut step = Step::idle();
    let Some(object) = object else {
        return step;
    };
    for found in unknown(object.meta().annotations.keys()) {
        step = step.warn(
            object,
            "UnknownAnnotation",
            format!("{}; {}", found.cause(), found.remedy()),
        );
    }
    step
}

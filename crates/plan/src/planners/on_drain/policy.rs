//! The `on-drain` annotation, and the Events for one that cannot be honoured.

use super::guard_pod::Template;
use crate::base::names::ON_DRAIN;
use crate::base::object::{Key, Kind};
use crate::base::refusal::Refusal;
use crate::engine::{Planner, Step};
use crate::model::{By, Claim, View, World};
use crate::refusal;
use crate::rules::claim_details::is_ephemeral;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OnDrain {
    Stay,
    Move,
}

impl OnDrain {
    fn read(annotation: Option<&str>) -> Result<Self, Refusal> {
        match annotation.map(str::trim) {
            None => Ok(Self::Stay),
            Some(word) if word.eq_ignore_ascii_case("stay") => Ok(Self::Stay),
            Some(word) if word.eq_ignore_ascii_case("move") => Ok(Self::Move),
            Some(word) => Err(refusal!("{ON_DRAIN} is {word:?}; write stay or move")),
        }
    }

    pub fn of(world: &World, claim: &Claim) -> Result<Self, Refusal> {
        Self::read(world.annotation_for(claim, ON_DRAIN))
    }
}

/// Whether any claim or class has the annotation. Only the first use wakes the caller, and not each later one.
pub fn is_in_use(world: &World) -> bool {
    let look = || {
        let is_on_a_claim = world.claims.find(By::Mark, ON_DRAIN).next().is_some();
        let mut classes = world.classes.all();
        is_on_a_claim || classes.any(|class| class.annotation(ON_DRAIN).is_some())
    };
    world.unwatched(look) || look()
}

pub const ANNOTATIONS: Planner = Planner {
    name: "on-drain-annotation",
    subjects: &[Kind::Claim, Kind::Class],
    applies: |world, key| !check_all(world, key).notices.is_empty(),
    plan: |world, key, _| check_all(world, key),
    delay: Duration::ZERO,
};

fn check_all(world: &World, key: &Key) -> Step {
    let of_claim = world.claims.get(key).map(|claim| check_claim(world, claim));
    let of_class = world.classes.get(key).map(|class| check(world, class));
    of_claim.or(of_class).unwrap_or_default()
}

fn check(world: &World, object: &impl View) -> Step {
    match OnDrain::read(object.annotation(ON_DRAIN)) {
        Ok(OnDrain::Stay) => Step::idle(),
        Ok(OnDrain::Move) => match Template::of(world) {
            Ok(_) => Step::idle(),
            Err(why) => Step::idle().warn(object, "DrainNotGuarded", why),
        },
        Err(why) => {
            let message = format!("{why}. Until then a drain waits and moves nothing");
            Step::idle().warn(object, "BadAnnotation", message)
        }
    }
}

fn check_claim(world: &World, claim: &Claim) -> Step {
    let step = check(world, claim);
    if OnDrain::read(claim.annotation(ON_DRAIN)) != Ok(OnDrain::Move) {
        return step;
    }
    let is_foreign = world
        .pv_of(claim)
        .is_some_and(|pv| pv.volume_id().is_none());
    let why = if is_ephemeral(claim) {
        "an ephemeral volume ends with its pod; remove the annotation"
    } else if is_foreign {
        "this is not a Holdfast volume; adopt or discover it first"
    } else {
        return step;
    };
    step.warn(
        claim,
        "DrainNotGuarded",
        format!("{ON_DRAIN} has no effect, as {why}"),
    )
}

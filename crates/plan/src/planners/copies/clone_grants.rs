//! Takes a grant off a claim once the clone in another namespace has its data, or is gone.

use crate::base::names;
use crate::base::object::{Key, Kind};
use crate::engine::{Guard, Planner, Step};
use crate::model::{View, World};
use crate::rules::clone_grant::{CloneGrant, grants, set_grants};
use jiff::Timestamp;
use std::time::Duration;

pub const CLONE_GRANTS: Planner = Planner {
    name: "clone-grants",
    subjects: &[Kind::Claim],
    applies: |world, key| {
        let claim = world.claims.get(key);
        claim.is_some_and(|claim| claim.annotation(names::CLONE_TO).is_some())
    },
    plan,
    delay: Duration::ZERO,
};

fn plan(world: &World, key: &Key, _: Timestamp) -> Step {
    let Some(source) = world.claims.get(key) else {
        return Step::idle();
    };
    let is_awaited = |grant: &CloneGrant| {
        let clone = world.claims.get(&grant.claim);
        clone.is_some_and(|clone| clone.meta.uid == grant.uid && clone.is_pending())
    };
    let (open, spent): (Vec<_>, Vec<_>) = grants(source).into_iter().partition(is_awaited);
    if open.is_empty() && spent.is_empty() {
        let message = format!(
            "{} names no claim as namespace/name/uid; remove it, and use `kubectl holdfast clone`",
            names::CLONE_TO
        );
        return Step::idle().warn(source, "BadAnnotation", message);
    }
    if spent.is_empty() {
        return Step::idle();
    }
    let as_seen = |grant: &CloneGrant| Guard::as_cached(&world.claims, &grant.claim);
    Step::from(set_grants(source, &open)).guards(spent.iter().map(as_seen))
}

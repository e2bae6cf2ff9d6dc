//! Clears up after a VolumeMove that went away, or ended, without the chance to do so itself.

use crate::api::transfer::Goal;
use crate::base::names;
use crate::base::object::{Key, Kind};
use crate::engine::{Guard, Planner, Step};
use crate::model::{By, View, Volume, World};
use crate::rules::transitions;
use jiff::Timestamp;
use std::time::Duration;

pub const LEFTOVERS: Planner = Planner {
    name: "move-leftovers",
    subjects: &[Kind::NodeVolume],
    applies: |world, key| world.volumes.get(key).and_then(move_of).is_some(),
    plan,
    delay: Duration::ZERO,
};

/// The move that a new copy still waits for.
fn move_of(target: &Volume) -> Option<Key> {
    let (namespace, name) = target.annotation(names::MOVE)?.split_once('/')?;
    target.spec.filling().map(|_| Key::new(namespace, name))
}

fn plan(world: &World, key: &Key, now: Timestamp) -> Step {
    let Some((target, order)) = world
        .volumes
        .get(key)
        .and_then(|it| Some((it, move_of(it)?)))
    else {
        return Step::idle();
    };
    if target.meta.uid.is_empty() || world.moves.find(By::Volume, target.name()).next().is_some() {
        return Step::idle();
    }
    let source = target
        .spec
        .predecessor()
        .and_then(|id| world.volumes.named(id));
    let is_switched = world.pv_naming(target).is_some();
    let source =
        source.filter(|source| world.moves.find(By::Volume, source.name()).next().is_none());
    let release = match source {
        Some(source) if is_switched && source.spec.is_fenced() => {
            transitions::retire(source, target, now, None)
        }
        Some(source) => transitions::unfence(source),
        None => Step::idle(),
    };
    let end = match target.spec.receive().map(|order| order.goal) {
        _ if is_switched => transitions::promote(target),
        Some(Goal::Draft) => transitions::set_aside(target, now),

        _ => {
            let message =
                format!("move {order} was removed during its switch; this copy is set aside");
            transitions::set_aside(target, now).warn(target, "MoveAbandoned", message)
        }
    };
    release
        .and(end)
        .guard(Guard::as_cached(&world.moves, &order))
}

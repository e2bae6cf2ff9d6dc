//! Clears up after a VolumeMove that went away, or ended, without the chance to do so itself.

use super::undo::discard;
use crate::api::transfer::Goal;
use crate::api::{Trash, TrashReason};
use crate::base::names;
use crate::base::object::{Key, Kind};
use crate::engine::{Guard, Planner, Step};
use crate::model::{By, View, Volume, World};
use crate::rules::transitions::edit;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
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
        .replaces
        .as_ref()
        .and_then(|id| world.volumes.named(id));
    let is_switched = world.pv_naming(target).is_some();
    let set_aside = |trash: &mut Option<Trash>| {
        trash.get_or_insert(Trash {
            reason: TrashReason::Moved,
            since: Time(now),
            until: None,
        });
    };
    let release = source
        .filter(|source| world.moves.find(By::Volume, source.name()).next().is_none())
        .map(|source| {
            edit(source, |spec, transfer| {
                transfer.fenced = false;
                if is_switched {
                    set_aside(&mut spec.trash);
                }
            })
        });
    let end = match target.spec.receive().map(|order| order.goal) {
        _ if is_switched => edit(target, |spec, it| {
            (spec.existing, spec.replaces, it.receive) = (true, None, None)
        }),
        Some(Goal::Draft) => discard(target),
        // Nothing says any more which copy is the volume, so both are kept.
        _ => edit(target, |spec, _| {
            spec.replaces = None;
            set_aside(&mut spec.trash);
        })
        .warn(
            target,
            "MoveAbandoned",
            format!("move {order} was removed during its switch; this copy is set aside"),
        ),
    };
    release
        .unwrap_or_default()
        .and(end)
        .guard(Guard::as_cached(&world.moves, &order))
}

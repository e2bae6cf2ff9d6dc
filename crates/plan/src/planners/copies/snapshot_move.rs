//! Carries out a snapshot's `move-to`: a second copy under the same handle, and then the first goes to the trash.
//!
//! From there it is erased as any move's old copy is, once the new copy's agent has answered that it exists.

use super::progress::{self, Progress};
use crate::base::names;
use crate::base::object::{Key, Kind};
use crate::base::refusal::Refusal;
use crate::engine::{Guard, Planner, Step, Write, after};
use crate::model::{View, Volume, World};
use crate::refusal;
use crate::rules::ownership::is_being_read;
use crate::rules::snapshot_move::{SnapshotMove, check_source, is_worth_moving};
use crate::rules::snapshots::is_leaving;
use crate::rules::transitions;
use jiff::Timestamp;
use serde_json::json;
use std::time::Duration;

/// A copy that stays stuck for this long is given up.
const STALL: Duration = Duration::from_secs(5 * 60);

pub const SNAPSHOT_MOVES: Planner = Planner {
    name: "snapshot-move",
    subjects: &[Kind::NodeVolume],
    applies: |world, key| {
        let volume = world.volumes.get(key);
        volume.is_some_and(|volume| is_leaving(volume) || volume.is_arriving_snapshot())
    },
    plan,
    delay: Duration::ZERO,
};

fn plan(world: &World, key: &Key, now: Timestamp) -> Step {
    match world.volumes.get(key) {
        Some(volume) if volume.is_ahead() || volume.spec.lineage().unread => Step::idle(),
        Some(old) if is_leaving(old) => {
            advance(world, old, now).unwrap_or_else(|why| fail(old, why))
        }
        Some(new) => abandon_if_unordered(world, new),
        None => Step::idle(),
    }
}

fn advance(world: &World, old: &Volume, now: Timestamp) -> Result<Step, Refusal> {
    let order = SnapshotMove::on(old).ok_or(refusal!("{} cannot be read", names::MOVE_TO))?;
    if !is_worth_moving(world, old) {
        return Err("it is no snapshot, or has been deleted or replaced".into());
    }
    let name = order.target(old);
    let Some(new) = world.volumes.named(&name) else {
        return begin(world, old, &order, now);
    };
    if !new.spec.is_existing() && !new.is_filled() {
        check_source(world, old)?;
    }
    match progress::of_copy(world, new) {
        Progress::Whole(_) if new.answer().is_none() || new.is_ahead() => Ok(Step::idle()),
        // A restore that reads the old copy would find it in the trash.
        Progress::Whole(_) if is_being_read(world, old) => Ok(Step::idle()),
        Progress::Whole(_) => Ok(switch(old, new, now)),
        Progress::Underway(next) => Ok(next),
        Progress::Held(hitch) if now < after(hitch.due(), STALL) => {
            Ok(Step::until(after(hitch.due(), STALL)))
        }
        Progress::Held(hitch) => Err(hitch.why().into()),
    }
}

fn begin(
    world: &World,
    old: &Volume,
    order: &SnapshotMove,
    now: Timestamp,
) -> Result<Step, Refusal> {
    check_source(world, old)?;
    let spec = world.unwatched(|| order.new_copy(world, old, now))?;
    // An agent reads nothing that is in the trash.
    if old.spec.fate().is_in_trash() {
        return Ok(transitions::revive(old, None));
    }
    let creation = Write::create_volume(&order.target(old), &spec);
    Ok(Step::from(creation).guard(Guard::unchanged(old)))
}

fn switch(old: &Volume, new: &Volume, now: Timestamp) -> Step {
    let retirement = transitions::retire(old, new, now, Some(Duration::ZERO));
    let message = format!(
        "the snapshot is now in volume {} on {}",
        new.name(),
        new.spec.node
    );
    transitions::annotated(old, retirement, json!({names::MOVE_TO: null}))
        .guard(Guard::unchanged(new))
        .inform(old, "SnapshotMoved", message)
}

fn fail(old: &Volume, why: Refusal) -> Step {
    let outcome = json!({names::MOVE_TO: null, names::MOVE_FAILED: why.as_str()});
    let message = format!("it stays on {}: {why}", old.spec.node);
    Step::from(Write::annotate(old, outcome)).warn(old, "SnapshotNotMoved", message)
}

fn abandon_if_unordered(world: &World, new: &Volume) -> Step {
    let Some(filling) = new.spec.filling().filter(|_| !new.is_filled()) else {
        return Step::idle();
    };
    let source = Key::global(&filling.source);
    let target_of = |old: &Volume| Some(SnapshotMove::on(old)?.target(old));
    if world.volumes.get(&source).and_then(target_of).as_deref() == Some(new.name()) {
        return Step::idle();
    }
    let message = "the snapshot's move has ended; erasing this unfinished copy";
    Step::from(transitions::erase_if_unused(new))
        .guard(Guard::as_cached(&world.volumes, &source))
        .inform(new, "Abandoned", message)
}

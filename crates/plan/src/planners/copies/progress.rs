//! How far a snapshot has come, and what its clients are told of that.
//!
//! Some versions of Velero and CloudNativePG fail a backup at the first `status.error`, and both end their hooks when
//! they see the handle or the creation time. So mere waiting is no error, and nothing is reported before the copy is whole.

use crate::api::transfer::ReceiveState;
use crate::api::{ClaimRef, Feature, Health, VolumePhase};
use crate::base::duration;
use crate::base::object::{Kind, Notice, ObjectRef};
use crate::engine::{Step, Write, after, stamp};
use crate::model::{Readiness, View, Volume, World};
use crate::rules::copies::{has_been_replaced, trouble_with};
use crate::rules::{agents, snapshots, transitions};
use jiff::Timestamp;
use serde_json::{Value, json};
use std::time::Duration;

/// How long a snapshot is stuck before that is an error.
const PATIENCE: Duration = Duration::from_secs(30);
/// The search for room is not watched.
const TRY_AGAIN: Duration = Duration::from_secs(10);
const LATE: Duration = Duration::from_secs(10 * 60);
pub const MOVED_ON: &str =
    "its claim moved or failed over before it was taken; delete it, and ask for another";

/// What keeps a snapshot from being ready.
pub struct Hitch {
    why: String,
    /// Nothing if waiting will not help.
    since: Option<Timestamp>,
}

impl Hitch {
    pub fn lasting(why: impl Into<String>) -> Self {
        Self {
            why: why.into(),
            since: None,
        }
    }

    pub fn since(time: Timestamp, why: impl Into<String>) -> Self {
        Self {
            why: why.into(),
            since: Some(time),
        }
    }

    /// When it counts as an error.
    pub fn due(&self) -> Timestamp {
        self.since
            .map_or(Timestamp::MIN, |since| after(since, PATIENCE))
    }

    pub fn is_lasting(&self) -> bool {
        self.since.is_none()
    }

    pub fn why(&self) -> &str {
        &self.why
    }
}

pub enum Progress<'a> {
    Whole(&'a Volume),
    /// All is well, and this is the next step, if it is the controller's.
    Underway(Step),
    Held(Hitch),
}

pub fn of_handle<'a>(world: &'a World, handle: &str) -> Progress<'a> {
    match snapshots::best_copy(world, handle) {
        Some(copy) => of_copy(world, copy),
        None => Progress::Held(Hitch::lasting(format!("no node holds a snapshot {handle}"))),
    }
}

pub fn of_copy<'a>(world: &'a World, copy: &'a Volume) -> Progress<'a> {
    if copy.spec.fate().has_erase_order() {
        return Progress::Held(Hitch::lasting("the snapshot is being erased"));
    }
    if let Some(loss) = snapshots::loss(world, copy) {
        return Progress::Held(Hitch::lasting(loss));
    }
    if copy.spec.fate().is_in_trash() {
        return Progress::Underway(transitions::revive(copy, None));
    }
    if copy.phase() == VolumePhase::Ready && copy.spec.filling().is_none() {
        return Progress::Whole(copy);
    }
    hitch(world, copy).map_or(Progress::Underway(Step::idle()), Progress::Held)
}

fn hitch(world: &World, copy: &Volume) -> Option<Hitch> {
    let node = &copy.spec.node;
    let ordered = copy.meta.created;
    if copy.phase() == VolumePhase::Refused {
        return Some(Hitch::lasting(format!("{node}: {}", copy.message())));
    }
    if let Some(down) = world.nodes.named(node).filter(|node| !node.ready) {
        let since = down.down_since.map_or(ordered, |since| since.max(ordered));
        return Some(Hitch::since(since, format!("node {node} is not Ready")));
    }
    let source = copy
        .spec
        .filling()
        .filter(|_| !copy.is_filled())
        .and_then(|order| world.volumes.named(&order.source));
    if source.is_some_and(has_been_replaced) {
        return Some(Hitch::lasting(MOVED_ON));
    }
    if copy.status.is_none() {
        let why = format!("waiting for the agent on {node} to answer");
        return Some(Hitch::since(ordered, why));
    }
    if copy.health() == Health::Offline {
        return Some(Hitch::since(ordered, format!("{node}: {}", copy.message())));
    }
    let reception = copy.reception()?;
    let why = reception.message.as_deref()?;
    match &reception.stuck_since {
        _ if reception.state == ReceiveState::Failed => Some(Hitch::lasting(why)),
        Some(since) => Some(Hitch::since(since.0, why)),
        None if agents::has_feature(world, node, Feature::Pause) == Some(true) => None,
        // An older agent does not say for how long it has tried.
        None => trouble_with(copy).map(|why| Hitch::since(ordered, why)),
    }
}

/// The instant that the copy holds.
pub fn instant(copy: &Volume) -> Timestamp {
    let taken_at = copy.spec.snapshot().and_then(|it| it.taken_at.as_ref());
    taken_at.map_or(copy.meta.created, |time| time.0)
}

pub fn nanoseconds(time: Timestamp) -> i64 {
    i64::try_from(time.as_nanosecond()).unwrap_or(0)
}

/// Takes back the error of a snapshot that goes on again.
pub fn carry_on(content: &impl View, said: &Readiness, next: Step) -> Step {
    if said.error().is_some() && next.writes.is_empty() {
        return Write::patch_status(content, json!({"error": null})).into();
    }
    next
}

/// `status` has the other fields to be set along with the error.
pub fn report_hitch(
    content: &impl View,
    said: &Readiness,
    hitch: &Hitch,
    status: Value,
    now: Timestamp,
) -> Step {
    if said.ready_to_use && !hitch.is_lasting() {
        return Step::idle();
    }
    let mut step = Step::until(after(now, TRY_AGAIN));
    if now < hitch.due() {
        return carry_on(content, said, step.again_at(hitch.due()));
    }
    if said.ready_to_use || said.error() != Some(hitch.why()) {
        step = step.write(mark_unready(content, hitch.why(), status, now));
    }
    step.warn(content, "SnapshotNotReady", hitch.why())
}

pub fn mark_unready(object: &impl View, why: &str, mut status: Value, now: Timestamp) -> Write {
    status["readyToUse"] = false.into();
    status["error"] = json!({"message": why, "time": stamp(now)});
    Write::patch_status(object, status)
}

/// Warns on the user's object, which is of this kind, if the instant is not the one that was asked for.
pub fn warn_if_late(
    step: Step,
    kind: Kind,
    asked: &ClaimRef,
    requested: Timestamp,
    taken: Timestamp,
) -> Step {
    if taken <= after(requested, LATE) {
        return step;
    }
    let delay = Duration::from_secs(requested.duration_until(taken).as_secs().unsigned_abs());
    let message = format!(
        "it was taken {} after it was requested, and holds the data of {}",
        duration::format(delay),
        stamp(taken)
    );
    let about = ObjectRef::new(kind, &asked.namespace, &asked.name, &asked.uid);
    step.notice(Notice::warning(about, "SnapshotTakenLate", message))
}

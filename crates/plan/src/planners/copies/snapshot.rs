//! Does for a VolumeSnapshotContent what the snapshotter sidecar would.

use super::progress::{self, Hitch, Progress};
use super::release::release;
use super::taking::Request;
use crate::api::transfer::{Goal, Receive};
use crate::base::names;
use crate::base::object::{Key, Kind};
use crate::config::parameters::Parameters;
use crate::engine::{Guard, Planner, Step, Write};
use crate::model::{SnapshotContent, View, Volume, World};
use crate::rules::copies::class_allows_live_copy;
use crate::rules::snapshots;
use jiff::Timestamp;
use serde_json::json;
use std::time::Duration;

const FINALIZER: &str = "snapshot.storage.kubernetes.io/volumesnapshotcontent-bound-protection";

pub const SNAPSHOTS: Planner = Planner {
    name: "snapshot",
    subjects: &[Kind::SnapshotContent],
    applies: |world, key| {
        world
            .contents
            .get(key)
            .is_some_and(|content| content.spec.driver == names::DRIVER)
    },
    plan,
    delay: Duration::ZERO,
};

fn plan(world: &World, key: &Key, now: Timestamp) -> Step {
    let Some(content) = world.contents.get(key) else {
        return Step::idle();
    };
    let handle = content.handle();
    if content.is_released() {
        return release(world, content, FINALIZER, &[handle], now);
    }
    if !content.meta.has_finalizer(FINALIZER) && !content.meta.deleting {
        return Write::add_finalizer(content, FINALIZER).into();
    }
    let progress = match content.source_to_take() {
        // The snapshot-controller is about to give it the handle that its group took.
        Some(_) if content.is_group_member() => return Step::idle(),
        Some(source) if snapshots::copies(world, &handle).is_empty() => {
            take(world, content, source, now).map_or_else(Progress::Held, Progress::Underway)
        }
        _ => progress::of_handle(world, &handle),
    };
    let said = &content.status.readiness;
    match progress {
        Progress::Whole(_) if said.ready_to_use => Step::idle(),
        Progress::Whole(copy) => report_ready(content, copy),
        Progress::Underway(next) => progress::carry_on(content, said, next),
        Progress::Held(hitch) => progress::report_hitch(content, said, &hitch, json!({}), now)
            .and(withdraw_snapshot(world, content, &hitch, now)),
    }
}

fn take(
    world: &World,
    content: &SnapshotContent,
    source: &str,
    now: Timestamp,
) -> Result<Step, Hitch> {
    let request = Request {
        content: content.name(),
        asked: &content.spec.volume_snapshot_ref,
        at: content.meta.created,
    };
    let source = request.source(world, source)?;
    let allows_live = snapshot_class_allows_live_copy(world, content, &request)?
        || class_allows_live_copy(world, source);
    let pool = request.pools(world, &source.spec.node, &[source], now)?;
    let receive = Receive {
        source: source.name().into(),
        goal: if allows_live {
            Goal::BestEffort
        } else {
            Goal::Consistent
        },
        ..Receive::default()
    };
    let spec = request.spec(source, pool.concat(), receive);
    Ok(Step::from(Write::create_volume(&content.handle(), &spec)).guard(Guard::unchanged(content)))
}

fn snapshot_class_allows_live_copy(
    world: &World,
    content: &SnapshotContent,
    request: &Request,
) -> Result<bool, Hitch> {
    let Some(name) = &content.spec.volume_snapshot_class_name else {
        return Ok(false);
    };
    let class = world
        .snapshot_classes
        .named(name)
        .ok_or_else(|| request.waits(format!("there is no VolumeSnapshotClass {name}")))?;
    let faulty = |why: String| Hitch::lasting(format!("VolumeSnapshotClass {name}: {why}"));
    if let Some(key) = class.parameters.keys().find(|key| *key != "allowLiveCopy") {
        return Err(faulty(format!(
            "parameter {key:?} is unknown; the only one is allowLiveCopy"
        )));
    }
    Ok(Parameters::parse(&class.parameters)
        .map_err(|error| faulty(error.0))?
        .allow_live_copy)
}

fn report_ready(content: &SnapshotContent, copy: &Volume) -> Step {
    let taken_at = progress::instant(copy);
    let status = json!({
        "snapshotHandle": content.handle(),
        "readyToUse": true,
        "restoreSize": copy.spec.size_bytes,
        "creationTime": progress::nanoseconds(taken_at),
        "error": null,
    });
    let step = Step::from(Write::patch_status(content, status));
    if content.source_to_take().is_none() {
        return step;
    }
    let asked = &content.spec.volume_snapshot_ref;
    progress::warn_if_late(step, Kind::Snapshot, asked, content.meta.created, taken_at)
}

/// The snapshot-controller does not look at the content of a VolumeSnapshot that is ready. It does again after this.
fn withdraw_snapshot(
    world: &World,
    content: &SnapshotContent,
    hitch: &Hitch,
    now: Timestamp,
) -> Step {
    let asked = &content.spec.volume_snapshot_ref;
    let snapshot = world
        .snapshots
        .get(&Key::new(&asked.namespace, &asked.name))
        .filter(|snapshot| snapshot.meta.uid == asked.uid && snapshot.ready);
    let Some(snapshot) = snapshot.filter(|_| hitch.is_lasting()) else {
        return Step::idle();
    };
    // It would take a member that has been parted from its group for a new request, and snapshot the claim afresh.
    if content.is_group_member() && snapshot.meta.owners.is_empty() {
        return Step::idle().warn(snapshot, "SnapshotNotReady", hitch.why());
    }
    let withdrawal = progress::mark_unready(snapshot, hitch.why(), json!({}), now);
    Step::from(withdrawal).warn(snapshot, "SnapshotNotReady", hitch.why())
}

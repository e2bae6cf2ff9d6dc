//! Does for a VolumeGroupSnapshotContent what the snapshotter sidecar would.
//!
//! The snapshot-controller makes a VolumeSnapshot and a content for each member that the status lists.

use super::progress::{self, Hitch, Progress};
use super::release::release;
use super::taking::Request;
use crate::api::Feature;
use crate::api::transfer::{Goal, Receive};
use crate::base::names;
use crate::base::object::{Key, Kind};
use crate::base::text::some_of;
use crate::engine::{Guard, Planner, Step, Write, stamp};
use crate::model::{GroupContent, MemberInfo, View, Volume, World};
use crate::rules::{agents, snapshots};
use jiff::Timestamp;
use serde_json::json;
use std::time::Duration;

const FINALIZER: &str =
    "groupsnapshot.storage.kubernetes.io/volumegroupsnapshotcontent-bound-protection";

pub const GROUPS: Planner = Planner {
    name: "group-snapshot",
    subjects: &[Kind::GroupContent],
    applies: |world, key| {
        let group = world.group_contents.get(key);
        group.is_some_and(|group| group.spec.driver == names::DRIVER)
    },
    plan,
    delay: Duration::ZERO,
};

fn plan(world: &World, key: &Key, now: Timestamp) -> Step {
    let Some(group) = world.group_contents.get(key) else {
        return Step::idle();
    };
    let handles = group.member_handles();
    if group.is_released() {
        return release(world, group, FINALIZER, &handles, now);
    }
    if !group.meta.has_finalizer(FINALIZER) && !group.meta.deleting {
        return Write::add_finalizer(group, FINALIZER).into();
    }
    if handles.is_empty() {
        return report_hitch(
            world,
            group,
            &Hitch::lasting("the group has no member"),
            now,
        );
    }
    if is_to_be_taken(world, group, &handles) {
        return take(world, group, &handles, now)
            .unwrap_or_else(|hitch| report_hitch(world, group, &hitch, now));
    }
    let mut whole = Vec::new();
    let mut hitches = Vec::new();
    let mut next = Step::idle();
    for handle in &handles {
        match progress::of_handle(world, handle) {
            Progress::Whole(copy) => whole.push(copy),
            Progress::Underway(step) => next = next.and(step),
            Progress::Held(hitch) => hitches.push(hitch),
        }
    }
    match hitches.iter().min_by_key(|hitch| hitch.due()) {
        Some(hitch) => report_hitch(world, group, hitch, now).and(next),
        None if whole.len() < handles.len() => {
            progress::carry_on(group, &group.status.readiness, next)
        }
        None if group.status.readiness.ready_to_use => Step::idle(),
        None => report_ready(group, &whole),
    }
}

fn is_new(group: &GroupContent) -> bool {
    group.spec.source.group_snapshot_handles.is_none()
        && group.status.volume_group_snapshot_handle.is_none()
}

/// Once a member holds its instant, one that is missing can never join it.
fn is_to_be_taken(world: &World, group: &GroupContent, handles: &[String]) -> bool {
    let members: Vec<&Volume> = handles
        .iter()
        .filter_map(|handle| snapshots::best_copy(world, handle))
        .collect();
    let is_empty = |member: &&Volume| member.spec.filling().is_some() && !member.is_filled();
    is_new(group) && members.len() < handles.len() && members.iter().all(is_empty)
}

/// Orders the members that have no NodeVolume yet.
fn take(
    world: &World,
    group: &GroupContent,
    handles: &[String],
    now: Timestamp,
) -> Result<Step, Hitch> {
    let request = Request {
        content: group.name(),
        asked: &group.spec.volume_group_snapshot_ref,
        at: group.meta.created,
    };
    let sources = group.spec.source.volume_handles.iter();
    let sources = sources.map(|id| request.source(world, id));
    let sources = sources.collect::<Result<Vec<_>, _>>()?;
    let node = common_node(world, &sources)?;
    check_class(world, group, &request)?;
    let (missing, sources): (Vec<&String>, Vec<&Volume>) = handles
        .iter()
        .zip(sources)
        .filter(|(handle, _)| world.volumes.named(handle).is_none())
        .unzip();
    let pools = request.pools(world, node, &sources, now)?;
    let mut members = handles.to_vec();
    members.sort();
    let mut step = Step::idle().guard(Guard::unchanged(group));
    for ((handle, source), pool) in missing.into_iter().zip(sources).zip(pools) {
        let receive = Receive {
            source: source.name().into(),
            goal: Goal::Consistent,
            group: members.clone(),
            ..Receive::default()
        };
        let spec = request.spec(source, pool, receive);
        step = step.write(Write::create_volume(handle, &spec));
    }
    Ok(step)
}

/// One instant is one pause, which one agent makes.
fn common_node<'a>(world: &World, sources: &[&'a Volume]) -> Result<&'a str, Hitch> {
    let node = sources.first().map_or("", |first| &first.spec.node);
    if sources.iter().any(|source| source.spec.node != node) {
        let places: Vec<String> = sources.iter().map(|source| place(source)).collect();
        return Err(Hitch::lasting(format!(
            "a group's claims must be on one node, but {}; select the claims of one pod, or move them together",
            some_of(&places)
        )));
    }
    // An older agent would ignore the group, and copy each member at an instant of its own.
    if agents::has_feature(world, node, Feature::Pause) == Some(false) {
        return Err(Hitch::lasting(format!(
            "the agent on {node} is too old to copy several volumes at one instant; upgrade it"
        )));
    }
    Ok(node)
}

fn place(source: &Volume) -> String {
    let claim = source.spec.claim.as_ref();
    let name = claim.map_or(source.name(), |claim| &claim.name);
    format!("{name} is on {}", source.spec.node)
}

fn check_class(world: &World, group: &GroupContent, request: &Request) -> Result<(), Hitch> {
    let Some(name) = &group.spec.volume_group_snapshot_class_name else {
        return Ok(());
    };
    let class = world
        .group_classes
        .named(name)
        .ok_or_else(|| request.waits(format!("there is no VolumeGroupSnapshotClass {name}")))?;
    match class.0.parameters.keys().next() {
        Some(key) => Err(Hitch::lasting(format!(
            "VolumeGroupSnapshotClass {name}: parameter {key:?} is unknown; a group takes none"
        ))),
        None => Ok(()),
    }
}

/// `members` are in the order of the group's handles.
fn report_ready(group: &GroupContent, members: &[&Volume]) -> Step {
    let instants = members.iter().map(|member| progress::instant(member));
    let taken_at = instants.min().unwrap_or(group.meta.created);
    let info = |(source, member): (&String, &&Volume)| MemberInfo {
        volume_handle: source.clone(),
        snapshot_handle: member.snapshot_handle().unwrap_or_default().into(),
        creation_time: progress::nanoseconds(taken_at),
        ready_to_use: true,
        restore_size: member.spec.size_bytes,
    };
    let sources = group.spec.source.volume_handles.iter();
    let list: Vec<MemberInfo> = sources.zip(members).map(info).collect();
    let status = json!({
        "volumeGroupSnapshotHandle": group.handle(),
        "volumeSnapshotInfoList": (!list.is_empty()).then_some(list),
        "readyToUse": true,
        "creationTime": stamp(taken_at),
        "error": null,
    });
    let step = Step::from(Write::patch_status(group, status));
    if !is_new(group) {
        return step;
    }
    let asked = &group.spec.volume_group_snapshot_ref;
    progress::warn_if_late(
        step,
        Kind::GroupSnapshot,
        asked,
        group.meta.created,
        taken_at,
    )
}

fn report_hitch(world: &World, group: &GroupContent, hitch: &Hitch, now: Timestamp) -> Step {
    // The snapshot-controller copies this list into the members of a group that is not ready, again and again.
    let mut list = group.status.volume_snapshot_info_list.clone();
    for info in &mut list {
        let progress = progress::of_handle(world, &info.snapshot_handle);
        info.ready_to_use = matches!(progress, Progress::Whole(_));
    }
    let status = json!({"volumeSnapshotInfoList": (!list.is_empty()).then_some(list)});
    let step = progress::report_hitch(group, &group.status.readiness, hitch, status, now);

    let asked = &group.spec.volume_group_snapshot_ref;
    let snapshot = world
        .group_snapshots
        .get(&Key::new(&asked.namespace, &asked.name))
        .filter(|snapshot| snapshot.meta.uid == asked.uid && snapshot.readiness.ready_to_use);
    match snapshot.filter(|_| hitch.is_lasting()) {
        Some(snapshot) => step.write(progress::mark_unready(
            snapshot,
            hitch.why(),
            json!({}),
            now,
        )),
        None => step,
    }
}

//! Does for a VolumeSnapshotContent what the snapshotter sidecar would. A snapshot is a copy beside its source.

use crate::api::transfer::{Goal, Receive, SnapshotRef, TransferSpec};
use crate::api::{EraseReason, Health, NodeVolumeSpec, TrashReason, VolumePhase};
use crate::base::names;
use crate::base::object::{Key, Kind};
use crate::base::refusal::Refusal;
use crate::config::parameters::Parameters;
use crate::engine::{Guard, Planner, Step, Write, after, stamp};
use crate::model::{By, SnapshotContent, View, Volume, World};
use crate::refusal;
use crate::rules::copies::{class_allows_live_copy, shaped_like, trouble_with};
use crate::rules::erasure;
use crate::rules::ownership::is_being_read;
use crate::rules::placement::{self, Need, NodeCapacity};
use crate::rules::transitions;
use jiff::Timestamp;
use serde_json::json;
use std::time::Duration;

const FINALIZER: &str = "snapshot.storage.kubernetes.io/volumesnapshotcontent-bound-protection";
const BEING_DELETED: &str = "snapshot.storage.kubernetes.io/volumesnapshot-being-deleted";
const TRY_AGAIN: Duration = Duration::from_secs(10);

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
    let volume = world.volumes.named(&content.volume_id());
    // A handle that names an ordinary volume must neither expose nor erase it.
    let volume = volume
        .filter(|volume| volume.spec.snapshot().is_some() && world.pv_naming(volume).is_none());
    let is_unbound = content.spec.source.snapshot_handle.is_some()
        && content.spec.volume_snapshot_ref.uid.is_empty();
    if content.meta.deleting && (content.annotation(BEING_DELETED).is_some() || is_unbound) {
        return delete(world, content, volume, now);
    }
    if !content.meta.has_finalizer(FINALIZER) && !content.meta.deleting {
        return Write::add_finalizer(content, FINALIZER).into();
    }
    let outcome = match (volume, &content.spec.source.volume_handle) {
        (Some(volume), _) => report(world, content, volume),
        (None, Some(source)) if content.status.snapshot_handle.is_none() => {
            take(world, content, source, now)
        }
        (None, _) => Err(refusal!("no node holds a snapshot {}", content.volume_id())),
    };
    outcome.unwrap_or_else(|why| report_error(content, why.as_str(), now))
}

fn report_error(content: &SnapshotContent, why: &str, now: Timestamp) -> Step {
    let is_said = content.status.error.message.as_deref() == Some(why);
    let mut step = Step::until(after(now, TRY_AGAIN));
    if !is_said || content.status.ready_to_use {
        let status = json!({"readyToUse": false, "error": {"message": why, "time": stamp(now)}});
        step = step.write(Write::patch_status(content, status));
    }
    step.warn(content, "SnapshotNotReady", why)
}

fn take(
    world: &World,
    content: &SnapshotContent,
    source: &str,
    now: Timestamp,
) -> Result<Step, Refusal> {
    let source = world
        .volumes
        .named(source)
        .filter(|source| !source.spec.fate().has_erase_order() && !source.health().is_gone());
    let source = source.ok_or("the volume is lost or erased")?;
    if source.spec.is_superseded() || source.is_ahead() {
        return Err("waiting for the claim to have its newest data again".into());
    }
    let old = &source.spec;
    let kind = old
        .copied_as()
        .ok_or("a whole raw device cannot be copied")?;
    let allows_live =
        snapshot_class_allows_live_copy(world, content)? || class_allows_live_copy(world, source);
    let pool = world
        .unwatched(|| pool_for(world, source, now))
        .map_err(|why| format!("{}: {why}", old.node))?;
    let receive = Receive {
        source: source.name().into(),
        goal: if allows_live {
            Goal::BestEffort
        } else {
            Goal::Consistent
        },
        ..Receive::default()
    };
    let asked = &content.spec.volume_snapshot_ref;
    let snapshot = SnapshotRef {
        content: content.name().into(),
        namespace: asked.namespace.clone(),
        name: asked.name.clone(),
        taken_at: None,
    };
    let spec = NodeVolumeSpec {
        node: old.node.clone(),
        kind,
        pool,
        size_bytes: old.size_bytes,
        block: old.block,
        fs_type: old.sealed_fs_type(),
        root: old.root,
        transfer: Some(
            TransferSpec {
                snapshot: Some(snapshot),
                receive: Some(receive),
                ..TransferSpec::default()
            }
            .into(),
        ),
        ..NodeVolumeSpec::default()
    };
    Ok(
        Step::from(Write::create_volume(&content.volume_id(), &spec))
            .guard(Guard::unchanged(content)),
    )
}

/// The source's own disk if it has room, since only there can blocks be shared; or else another of that pool's name.
fn pool_for(world: &World, source: &Volume, now: Timestamp) -> Result<String, Refusal> {
    let old = &source.spec;
    let room = NodeCapacity::named(world, &old.node, now)?;
    if old.rules().lies_in_pool() && room.free_in(&old.pool) >= source.promised_bytes().max(1) {
        return Ok(old.pool.clone());
    }
    let pool = placement::pool_name(world, source)
        .unwrap_or("default")
        .into();
    let parameters = shaped_like(
        old,
        Parameters {
            pool,
            ..Parameters::default()
        },
    );
    let need = Need {
        parameters,
        block: old.block,
        bytes: old.size_bytes,
        ..Need::default()
    };
    let slots = room
        .fit(&[&need])
        .map_err(|why| format!("{why}; a snapshot takes its volume's whole size"))?;
    Ok(slots.into_iter().map(|slot| slot.pool).collect())
}

fn snapshot_class_allows_live_copy(
    world: &World,
    content: &SnapshotContent,
) -> Result<bool, Refusal> {
    let Some(name) = &content.spec.volume_snapshot_class_name else {
        return Ok(false);
    };
    let class = world
        .snapshot_classes
        .named(name)
        .ok_or(format!("there is no VolumeSnapshotClass {name}"))?;
    let faulty = |why: String| refusal!("VolumeSnapshotClass {name}: {why}");
    if let Some(key) = class.parameters.keys().find(|key| *key != "allowLiveCopy") {
        return Err(faulty(format!(
            "parameter {key:?} is unknown; the only one is allowLiveCopy"
        )));
    }
    Ok(Parameters::parse(&class.parameters)
        .map_err(|error| faulty(error.0))?
        .allow_live_copy)
}

fn report(world: &World, content: &SnapshotContent, volume: &Volume) -> Result<Step, Refusal> {
    let node = &volume.spec.node;
    if volume.spec.fate().has_erase_order() {
        return Err("the snapshot is being erased".into());
    }
    if volume
        .spec
        .fate()
        .trash()
        .is_some_and(|trash| trash.reason == TrashReason::Unowned)
    {
        return Ok(transitions::revive(volume, None));
    }
    if world.nodes.named(node).is_none() {
        return Err(refusal!("node {node}, which holds the snapshot, is gone"));
    }
    if volume.phase() == VolumePhase::Refused
        || volume.health().is_gone()
        || volume.health() == Health::Damaged
    {
        return Err(refusal!("{node}: {}", volume.message()));
    }
    if volume.phase() != VolumePhase::Ready || volume.spec.filling().is_some() {
        return trouble_with(volume).map_or(Ok(Step::idle()), |why| Err(why.into()));
    }
    if content.status.ready_to_use {
        return Ok(Step::idle());
    }
    let taken_at = volume
        .spec
        .snapshot()
        .and_then(|it| it.taken_at.as_ref())
        .map_or(volume.meta.created, |time| time.0);
    let status = json!({
        "snapshotHandle": volume.name(), "readyToUse": true, "restoreSize": volume.spec.size_bytes,
        "creationTime": i64::try_from(taken_at.as_nanosecond()).unwrap_or(0), "error": null,
    });
    Ok(Write::patch_status(content, status).into())
}

/// The order to erase outlives the content, so a node that is away holds nothing up.
fn delete(
    world: &World,
    content: &SnapshotContent,
    volume: Option<&Volume>,
    now: Timestamp,
) -> Step {
    let doomed = volume.filter(|volume| {
        content.spec.deletion_policy == "Delete" && !volume.spec.fate().has_erase_order()
    });
    let is_shared = |volume: &&Volume| world.contents.find(By::Volume, volume.name()).count() > 1;
    match doomed.filter(|volume| !is_shared(volume)) {
        Some(volume) if is_being_read(world, volume) => Step::idle(),
        Some(volume) => {
            let message = format!(
                "its VolumeSnapshot is gone; erasing it from {}",
                volume.spec.node
            );
            let announce = |step: Step| step.inform(volume, "SnapshotErasing", message);
            erasure::order(world, volume, EraseReason::SnapshotDeleted, now, announce)
                .unwrap_or_default()
        }
        None if content.meta.has_finalizer(FINALIZER) => {
            Write::remove_finalizer(content, FINALIZER).into()
        }
        None => Step::idle(),
    }
}

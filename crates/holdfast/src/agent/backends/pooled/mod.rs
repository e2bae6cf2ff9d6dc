//! Looks for one volume on disk, and does what the planner says. All of it blocks, under the volume's lock.

use crate::agent::backends::whole_disk;
use crate::agent::state::agent::Agent;
use holdfast_disk::filesystem::Filesystem;
use holdfast_disk::{Error, Filling, Kind, Record, Result, Root, Stage, Volume};
use holdfast_plan::agent::volume::{self as plan, Action, Facts, Found, Outcome};
use holdfast_plan::api::kinds::footprint;
use holdfast_plan::api::{FsType, Health, NodeVolume, NodeVolumeSpec, PoolState, VolumeKind};

/// One step toward the spec. It begins an erase, and leaves the long part to `finish_erase`.
pub fn step(node: &Agent, id: &str, object: &NodeVolume) -> (Found, Outcome) {
    let spec = &object.spec;
    if spec.kind == VolumeKind::Disk {
        return whole_disk::step(node, id, object);
    }
    let (found, volume) = match crate::agent::backends::adopted::prepare(node, id, object) {
        Some(answer) => return answer,
        None => look(node, id, spec),
    };
    let Some(mut volume) = volume else {
        return (found, Outcome::Done);
    };
    let outcome = match plan::decide(object, &found) {
        Action::Nothing => return (found, Outcome::Done),
        Action::Create => {
            volume.record.description = serde_json::json!(plan::description(spec));
            match create(node, &mut volume, spec.enforce_size) {
                Ok(outcome) => {
                    outcome.map_or_else(|why| Outcome::Refused(why.to_string()), |()| Outcome::Done)
                }
                Err(error) => Outcome::Failed(error.to_string()),
            }
        }
        Action::Align => align(node, &mut volume, spec),
        Action::Erase => match volume.begin_erase() {
            Ok(()) => return (Found::Recorded(facts(node, &volume)), Outcome::Done),
            Err(error) => Outcome::Failed(error.to_string()),
        },
    };
    (look(node, id, spec).0, outcome)
}

pub fn finish_erase(node: &Agent, id: &str) -> Result<()> {
    if whole_disk::is_disk(node, id) {
        return whole_disk::finish_erase(node, id);
    }
    let erased = match node.open_volume(id) {
        Err(Error::Missing(_)) => Ok(()),
        volume => volume.and_then(|volume| volume.finish_erase()),
    };
    node.operations.count("erase", &erased);
    erased?;
    tracing::info!(volume = id, "erased");
    node.forget(id);
    Ok(())
}

/// With no record on disk, the volume comes with the record that the spec asks for.
pub fn look(node: &Agent, id: &str, spec: &NodeVolumeSpec) -> (Found, Option<Volume>) {
    let try_look = || {
        let pool = node.open_pool(&spec.pool)?;
        if pool.records.read::<Record>(id)?.is_some() {
            let volume = Volume::open(pool, id)?
                .ok_or_else(|| Error::Offline("its record has just gone".into()))?;
            let mut facts = facts(node, &volume);
            // Someone on the node may have put files in a folder that no pod has had.
            if spec
                .erase
                .as_ref()
                .is_some_and(|order| order.only_if_unused)
                && !facts.handed_out
            {
                let Record { kind, filling, .. } = volume.record;
                facts.handed_out =
                    kind == Kind::Directory && filling.is_none() && volume.has_data()?;
            }
            return Ok((Found::Recorded(facts), Some(volume)));
        }
        let volume = Volume {
            pool,
            record: new_record(node, id, spec)?,
        };
        Ok((
            Found::Unrecorded {
                has_data: volume.has_data()?,
            },
            Some(volume),
        ))
    };
    try_look().unwrap_or_else(|error: Error| (unreachable(node, spec, &error), None))
}

pub fn unreachable(node: &Agent, spec: &NodeVolumeSpec, error: &Error) -> Found {
    let replaced = node
        .state()
        .pool(&spec.pool)
        .is_some_and(|pool| pool.state == PoolState::Replaced);
    Found::Unreachable(
        if replaced {
            Health::Replaced
        } else {
            health_of(error)
        },
        error.to_string(),
    )
}

fn health_of(error: &Error) -> Health {
    match error {
        Error::Missing(_) => Health::Missing,
        Error::Damaged(_) | Error::Invalid(_) => Health::Damaged,
        _ => Health::Offline,
    }
}

fn facts(node: &Agent, volume: &Volume) -> Facts {
    let record = &volume.record;
    let checked = volume.check();
    let state = node.state();
    let usage = state.stock.get(&record.id).and_then(|item| item.usage);
    let pool = state
        .pool(&volume.pool.id)
        .filter(|pool| pool.state == PoolState::ReadOnly);
    let stopped = || {
        "its filesystem takes no writes after an error; check the disk, then restart the pod".into()
    };
    let read_only = pool.and_then(|pool| pool.message.clone());
    let read_only = read_only.or_else(|| {
        usage
            .filter(|usage| usage.read_only && record.kind == Kind::Image)
            .map(|_| stopped())
    });
    let trouble = match &checked {
        _ if record.stage == Stage::Erasing => None,
        Err(error) => Some((health_of(error), error.to_string())),
        Ok(_) => record
            .damage
            .clone()
            .map(|why| (Health::Damaged, why))
            .or(read_only.map(|why| (Health::ReadOnly, why))),
    };
    Facts {
        stage: match record.stage {
            Stage::Creating => plan::Stage::Creating,
            Stage::Made => plan::Stage::Made,
            Stage::Erasing => plan::Stage::Erasing,
        },
        size_bytes: record.size_bytes,
        used_bytes: usage
            .map(|usage| usage.used_bytes)
            .or((!record.handed_out && !is_block(record)).then_some(0)),
        enforced: checked.unwrap_or(false),
        handed_out: record.handed_out,
        trashed: record.trashed,
        is_partial_copy: record.filling == Some(Filling::Partial),
        is_whole_copy: record.filling == Some(Filling::Whole),
        path: volume.path().to_string_lossy().into(),
        trouble,
    }
}

pub fn is_block(record: &Record) -> bool {
    record.kind == Kind::Image && record.filesystem.is_none()
}

pub fn new_record(node: &Agent, id: &str, spec: &NodeVolumeSpec) -> Result<Record> {
    let (kind, filesystem) = match (spec.kind, spec.fs_type.unwrap_or_default()) {
        (VolumeKind::Directory, _) if !spec.block => (Kind::Directory, None),
        (VolumeKind::Image, _) if spec.block => (Kind::Image, None),
        (VolumeKind::Image, FsType::Ext4) => (Kind::Image, Some(Filesystem::Ext4)),
        (VolumeKind::Image, FsType::Xfs) => (Kind::Image, Some(Filesystem::Xfs)),
        (other, _) => {
            return Err(Error::Invalid(format!(
                "a pool cannot hold this {} volume",
                other.as_str()
            )));
        }
    };
    let mut record = Record {
        id: id.into(),
        kind,
        filesystem,
        size_bytes: spec.size_bytes,
        root: Root {
            uid: spec.root.uid,
            gid: spec.root.gid,
            mode: spec.root.mode,
        },
        sparse: kind == Kind::Image
            && node
                .state()
                .pool_spec(&spec.pool)
                .is_some_and(|pool| pool.overcommit > 1.0),
        folder: spec.folder.as_ref().map(|folder| folder.path.clone()),
        parent_mode: spec.folder.as_ref().and_then(|folder| folder.parent_mode),
        unbounded: spec.unbounded,
        filling: spec.receive().map(|_| Filling::Partial),
        ..Record::default()
    };
    record.footprint_bytes = footprint_at(&record, spec.size_bytes);
    Ok(record)
}

fn footprint_at(record: &Record, size: u64) -> u64 {
    match (record.kind, record.filesystem) {
        (Kind::Image, Some(Filesystem::Ext4)) => {
            footprint(VolumeKind::Image, Some(FsType::Ext4), size)
        }
        (Kind::Image, Some(Filesystem::Xfs)) => {
            footprint(VolumeKind::Image, Some(FsType::Xfs), size)
        }
        _ => size,
    }
}

/// The inner error is a refusal, which left nothing on the disk. After the outer one, something may be there.
pub fn create(node: &Agent, volume: &mut Volume, enforce_size: bool) -> Result<Result<()>> {
    let id = volume.record.id.clone();
    let began = node.state().stock.contains_key(&volume.record.id);
    let admit = || {
        if enforce_size && volume.record.kind == Kind::Directory && !volume.pool.has_quotas()? {
            let path = volume.pool.base.path().display();
            return Err(Error::Invalid(format!(
                "the pool at {path} has no quotas; turn them on, or use kind: image"
            )));
        }
        node.reserve(&volume.pool, &volume.record)
    };
    let admitted = admit();
    let touched = began || admitted.is_ok();
    let created = admitted.and_then(|()| volume.create());
    node.operations.count("create", &created);
    match &created {
        Ok(()) => {
            tracing::info!(volume = id, path = ?volume.path(), bytes = volume.record.size_bytes, "created");
            node.note(volume);
            node.change_item(&id, |item| {
                (item.tended, item.measured_at) = (true, Some(std::time::Instant::now()))
            });
            if volume.record.kind == Kind::Image {
                node.survey_wanted.notify_one();
            }
        }
        Err(error) => {
            tracing::warn!(volume = id, %error, "refused");
            // Only what this volume's own record, or an empty place, vouches for is taken back.
            if touched
                && (volume.pool.records.read::<Record>(&id)?.is_some() || !volume.has_data()?)
            {
                // A pool that is read-only cannot be cleaned, and needs no cleaning if nothing was written.
                volume.abandon().or_else(|error| {
                    if began || !volume.pool.space()?.read_only {
                        Err(error)
                    } else {
                        Ok(())
                    }
                })?;
            }
            node.forget(&id);
        }
    }
    Ok(created)
}

pub fn grow(node: &Agent, volume: &mut Volume, size_bytes: u64) -> Result<()> {
    if size_bytes <= volume.record.size_bytes {
        return Ok(());
    }
    let footprint_bytes = footprint_at(&volume.record, size_bytes);
    let wanted = Record {
        size_bytes,
        footprint_bytes,
        ..volume.record.clone()
    };
    let grown = node
        .reserve(&volume.pool, &wanted)
        .and_then(|()| volume.grow(size_bytes, footprint_bytes));
    node.note(volume);
    node.operations.count("grow", &grown);
    if grown.is_ok() {
        tracing::info!(volume = volume.record.id, bytes = size_bytes, "grew");
        node.change_item(&volume.record.id, |item| item.measured_at = None);
        node.survey_wanted.notify_one();
    }
    grown
}

fn align(node: &Agent, volume: &mut Volume, spec: &NodeVolumeSpec) -> Outcome {
    let described = volume.update(|record| {
        record.trashed = spec.trash.is_some();
        record.fence = spec.is_fenced().then(|| plan::FENCE.into());
        record.description = serde_json::json!(plan::description(spec));
    });
    node.note(volume);
    match (grow(node, volume, spec.size_bytes), described) {
        (Err(error), _) => Outcome::NotGrown(error.to_string()),
        (_, Err(error)) => Outcome::Failed(error.to_string()),
        _ => Outcome::Done,
    }
}

//! Adopted folders: looks for those that are sought, takes them over, and lets them go.

use crate::agent::backends::pooled;
use crate::agent::state::agent::Agent;
use holdfast_disk::kinds::directory;
use holdfast_disk::{Error, Pool, Record, Result, Stage, Volume};
use holdfast_plan::agent::folder::{Action, ObservedFolder, decide};
use holdfast_plan::agent::pools::PoolScan;
use holdfast_plan::agent::volume::{Found, Outcome, description};
use holdfast_plan::api::is_served;
use holdfast_plan::api::{EraseOrder, NodeVolume, PoolSpec, PoolState};
use std::path::Path;

/// Notes which of the sought folders each base has.
pub fn search(node: &Agent, specs: &[PoolSpec], survey: &mut PoolScan) {
    for (spec, status) in specs
        .iter()
        .zip(&mut survey.configured)
        .filter(|(_, status)| is_served(status))
    {
        let Some(base) = spec
            .adopted
            .as_ref()
            .filter(|base| !base.sought_folders.is_empty())
        else {
            continue;
        };
        match Pool::open(&node.host, Path::new(&status.path), &status.id) {
            Ok(pool) => {
                status.found_folders = base
                    .sought_folders
                    .iter()
                    .filter(|path| pool.has_entry(path))
                    .cloned()
                    .collect()
            }
            // An empty list would say that they are not here.
            Err(error) => {
                (status.state, status.message) = (PoolState::Offline, Some(error.to_string()))
            }
        }
    }
}

/// What comes before the usual step. With an answer, that step must not be taken.
pub fn prepare(node: &Agent, id: &str, object: &NodeVolume) -> Option<(Found, Outcome)> {
    object.spec.folder.as_ref()?;
    try_prepare(node, id, object).unwrap_or_else(|error| {
        Some((
            pooled::unreachable(node, &object.spec, &error),
            Outcome::Done,
        ))
    })
}

/// The kubelet gives a pod a `hostPath` without a mount that this process could see.
fn is_mounted(node: &Agent, volume: &Volume) -> Result<bool> {
    match directory::open(volume) {
        Err(Error::Missing(_)) => Ok(false),
        folder => node.host.is_mounted_by_a_process(&folder?),
    }
}

fn must_wait_for_pods(node: &Agent, object: &NodeVolume, volume: &Volume) -> Result<bool> {
    let is_declined = |order: &EraseOrder| order.only_if_unused && volume.record.handed_out;
    let is_due = object
        .spec
        .erase
        .as_ref()
        .is_some_and(|order| !is_declined(order))
        && volume.record.stage != Stage::Erasing;
    Ok(is_due && is_mounted(node, volume)?)
}

fn try_prepare(node: &Agent, id: &str, object: &NodeVolume) -> Result<Option<(Found, Outcome)>> {
    let spec = &object.spec;
    let pool = node.open_pool(&object.spec.pool)?;
    let recorded = pool.records.read::<Record>(id)?.is_some();
    let mut volume = match recorded {
        true => Volume::open(pool, id)?
            .ok_or_else(|| Error::Offline("its record has just gone".into()))?,
        false => Volume {
            pool,
            record: pooled::new_record(node, id, spec)?,
        },
    };
    let mut sight = ObservedFolder {
        recorded,
        handed_out: volume.record.handed_out,
        exists: volume
            .record
            .folder
            .as_ref()
            .is_some_and(|path| volume.pool.has_entry(path)),
        // What cannot be examined counts as data.
        has_data: volume.has_data().unwrap_or(true),
    };
    loop {
        match decide(object, sight) {
            Action::Proceed if must_wait_for_pods(node, object, &volume)? => {
                let why = "a pod still has its folder mounted; the erase goes on once that pod has stopped";
                return Ok(Some((
                    pooled::look(node, id, spec).0,
                    Outcome::Failed(why.into()),
                )));
            }
            Action::Proceed => break,
            Action::Wait => return Ok(Some((pooled::look(node, id, spec).0, Outcome::Done))),
            Action::MarkHandedOut => volume.update(|record| record.handed_out = true)?,
            Action::TakeOver { handed_out } => {
                volume.record.description = serde_json::json!(description(spec));
                let taken = volume.take_over(handed_out);
                node.operations.count("adopt", &taken);
                taken?;
                tracing::info!(volume = id, path = ?volume.path(), "took the folder over");
                node.note(&volume);
            }
            last @ (Action::Forget | Action::Discard) => {
                if last == Action::Forget {
                    volume.disown()?;
                } else if !sight.has_data && !is_mounted(node, &volume)? {
                    volume.discard_if_empty()?;
                }
                tracing::info!(volume = id, path = ?volume.path(), "let the folder go, and erased no data");
                node.forget(id);
                return Ok(Some((
                    Found::Unrecorded { has_data: false },
                    Outcome::Erased,
                )));
            }
        }
        sight.recorded = true;
        sight.handed_out = volume.record.handed_out;
    }
    // No mount will announce its pods, so it is measured as if it always had one.
    if spec.folder.as_ref().is_some_and(|folder| folder.direct) {
        node.change_item(id, |item| item.published = spec.trash.is_none());
    }
    Ok(None)
}

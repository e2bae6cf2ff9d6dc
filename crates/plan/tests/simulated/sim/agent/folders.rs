//! The glue between an adopted folder and the agent's rules about it.

use super::pooled;
use super::pools::Pools;
use super::release::Release;
use crate::sim::disk::{Record, Storage};
use holdfast_plan::agent::folder::{Action, ObservedFolder, decide};
use holdfast_plan::agent::lineage;
use holdfast_plan::agent::volume::{Found, Outcome};
use holdfast_plan::api::NodeVolume;

/// What comes before the usual step. With an answer, that step must not be taken.
pub fn prepare(
    id: &str,
    object: &NodeVolume,
    release: Release,
    pools: &Pools,
    storage: &mut Storage,
) -> Option<(Found, Outcome)> {
    let spec = &object.spec;
    let path = spec.folder.as_ref()?.path_on_node();
    pools.open(&spec.pool, storage).ok()?;
    let place = pooled::place(id, spec);
    let let_go = (Found::Unrecorded { has_data: false }, Outcome::Erased);
    loop {
        let record = storage.record(&spec.pool, id);
        let copy = record.and_then(|record| release.read_copy(id, record));
        let observed = ObservedFolder {
            is_ahead: copy.is_some_and(|copy| lineage::is_ahead(&copy, object)),
            recorded: record.is_some(),
            handed_out: record.is_some_and(|record| record.handed_out),
            exists: storage.folders.contains_key(&path),
            has_data: storage.has_data(&place),
        };
        match decide(object, observed) {
            Action::Proceed => return None,
            Action::Wait => {
                return Some((
                    pooled::look(id, spec, release, pools, storage),
                    Outcome::Done,
                ));
            }
            Action::MarkHandedOut => storage.record_mut(&spec.pool, id).unwrap().handed_out = true,
            Action::TakeOver { handed_out } => {
                let record = Record {
                    handed_out,
                    ..pooled::new_record(object, release)
                };
                storage.create(&spec.pool, id, record);
            }
            Action::Forget => {
                storage.disown(&spec.pool, id);
                return Some(let_go);
            }
            Action::Discard => {
                if !observed.has_data && !storage.is_in_use(&place) {
                    storage.folders.remove(&path);
                }
                return Some(let_go);
            }
        }
    }
}

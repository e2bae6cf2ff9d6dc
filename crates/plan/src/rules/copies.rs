//! What clones, snapshots and moves have in common.

use super::placement::{self, Need};
use crate::api::NodeVolumeSpec;
use crate::api::transfer::ReceiveState;
use crate::config::parameters::Parameters;
use crate::model::{Volume, World};

/// Why a copy is not advancing, if its agent has said.
pub fn trouble_with(copy: &Volume) -> Option<&str> {
    let stuck = copy
        .reception()
        .filter(|it| matches!(it.state, ReceiveState::Waiting | ReceiveState::Failed))?;
    stuck.message.as_deref()
}

/// The parameters for a copy of `source`.
pub fn shaped_like(source: &NodeVolumeSpec, mut parameters: Parameters) -> Parameters {
    parameters.kind = Some(source.copied_as().unwrap_or_default());
    if source.rules().is_sealed() {
        parameters.fs_type = source.fs_type.unwrap_or_default();
    }
    parameters
}

/// The room for a snapshot of `source`: in the pool of this name, or else in one named as the source's is.
pub fn need_for_snapshot(world: &World, source: &Volume, pool: Option<&str>) -> Need {
    let pool = pool.or(placement::pool_name(world, source));
    let parameters = Parameters {
        pool: pool.unwrap_or("default").into(),
        ..Parameters::default()
    };
    Need {
        parameters: shaped_like(&source.spec, parameters),
        block: source.spec.block,
        bytes: source.spec.size_bytes,
        ..Need::default()
    }
}

pub fn class_allows_live_copy(world: &World, volume: &Volume) -> bool {
    let class = volume
        .spec
        .storage_class
        .as_deref()
        .and_then(|class| world.classes.named(class));
    class
        .and_then(|class| Parameters::parse(&class.parameters).ok())
        .is_some_and(|it| it.allow_live_copy)
}

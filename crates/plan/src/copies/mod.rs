//! Copies of volumes: clones, snapshots and restores, and what they share with moves.

mod origin;
mod relay;
mod snapshot;

pub use origin::{ResolvedDataSource, resolve_data_source, trouble_with};
pub use relay::PEERING;
pub use snapshot::SNAPSHOTS;

use crate::api::transfer::TransferSpec;
use crate::api::{NodeVolumeSpec, VolumeKind};
use crate::engine::{Step, Write};
use crate::parameters::Parameters;
use crate::world::{By, View, Volume, World, filled_from};

/// Changes a volume's spec, if the change is one.
pub(crate) fn edit(
    volume: &Volume,
    change: impl FnOnce(&mut NodeVolumeSpec, &mut TransferSpec),
) -> Step {
    let mut wanted = volume.spec.clone();
    let mut transfer = wanted.transfer.take().unwrap_or_default();
    change(&mut wanted, &mut transfer);
    wanted.transfer = Some(transfer).filter(|transfer| **transfer != TransferSpec::default());
    if wanted == volume.spec {
        Step::idle()
    } else {
        Write::replace_spec(volume, &volume.spec, &wanted).into()
    }
}

/// An image is copied as an image, and anything else as a directory.
pub(crate) fn shaped_like(source: &NodeVolumeSpec, parameters: Parameters) -> Parameters {
    match source.kind {
        VolumeKind::Image => Parameters {
            kind: Some(VolumeKind::Image),
            fs_type: source.fs_type.unwrap_or_default(),
            ..parameters
        },
        VolumeKind::Directory | VolumeKind::Disk => Parameters {
            kind: Some(VolumeKind::Directory),
            ..parameters
        },
    }
}

/// A copy still needs this volume, so it outlives its claim or its snapshot object until then.
fn is_being_read(world: &World, volume: &Volume) -> bool {
    world
        .volumes
        .find(By::Mark, &filled_from(volume.name()))
        .any(|reader| !reader.is_filled())
}

/// The volume is not to be reclaimed or tidied away: a copy reads it, or it is a snapshot that has its object.
pub fn is_needed(world: &World, volume: &Volume) -> bool {
    let is_snapshot = || {
        volume.spec.snapshot().is_some()
            && world
                .contents
                .find(By::Volume, volume.name())
                .next()
                .is_some()
    };
    volume.spec.erase.is_none() && (is_being_read(world, volume) || is_snapshot())
}

fn class_allows_live_copy(world: &World, volume: &Volume) -> bool {
    let class = volume
        .spec
        .storage_class
        .as_deref()
        .and_then(|class| world.classes.named(class));
    class
        .and_then(|class| Parameters::parse(&class.parameters).ok())
        .is_some_and(|it| it.allow_live_copy)
}

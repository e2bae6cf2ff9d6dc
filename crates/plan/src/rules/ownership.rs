//! Which planner has a volume in its care, so that the others leave it alone.

use super::snapshots;
use crate::api::Role;
use crate::api::adoption::Disposal;
use crate::base::names;
use crate::model::{By, Claim, View, Volume, World, filled_from};

/// Whether an unfinished VolumeMove covers the claim.
pub fn is_being_moved(world: &World, claim: &Claim) -> bool {
    world
        .moves
        .find(By::Claim, &claim.key().to_string())
        .next()
        .is_some()
}

/// Whether a volume is being filled from a backup, to take this bound claim.
pub fn is_being_restored(world: &World, claim: &Claim) -> bool {
    let mut volumes = world.volumes.find(By::Claim, &claim.key().to_string());
    volumes.any(|volume| volume.spec.takeover().is_some())
}

/// Whether the volume is in another planner's care: as one side of a PV swap or of a copy, as a
/// snapshot, or while it is handed back.
pub fn is_in_transit(world: &World, volume: &Volume) -> bool {
    matches!(volume.spec.role(), Role::Successor { .. } | Role::Standby)
        || world.successor_of(volume).is_some()
        || volume.spec.takeover().is_some()
        || is_needed(world, volume)
        || is_being_handed_back(volume)
        || is_getting_another_pv(volume)
        || volume.annotation(names::IMPORT).is_some()
}

pub fn is_getting_another_pv(volume: &Volume) -> bool {
    volume.annotation(names::NEXT_PV).is_some()
}

/// Whether a move, a new placement or another swap may withdraw or create the volume's PV.
pub fn is_changing_pv(world: &World, volume: &Volume) -> bool {
    volume.spec.predecessor().is_some()
        || world.successor_of(volume).is_some()
        || is_getting_another_pv(volume)
        || world.moves.find(By::Volume, volume.name()).next().is_some()
}

/// A copy still needs this volume, so it outlives its claim or its snapshot object until then.
pub fn is_being_read(world: &World, volume: &Volume) -> bool {
    world
        .volumes
        .find(By::Mark, &filled_from(volume.name()))
        .any(|reader| !reader.is_filled() && reader.spec.standby().is_none())
}

/// The volume is not to be reclaimed or tidied away: a copy reads it, or it is a snapshot that is wanted.
pub fn is_needed(world: &World, volume: &Volume) -> bool {
    !volume.spec.fate().has_erase_order()
        && (is_being_read(world, volume) || snapshots::is_wanted(world, volume))
}

pub fn is_disowned(volume: &Volume) -> bool {
    volume.spec.disposal() == Some(Disposal::Disown)
}

/// Its PV is being handed back, so neither is to be reclaimed or tidied away.
pub fn is_being_handed_back(volume: &Volume) -> bool {
    is_disowned(volume) && !volume.spec.fate().has_erase_order()
}

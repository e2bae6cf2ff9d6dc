//! What an agent does about one whole disk's volume, from its offer to its wipe.

use super::eligibility::Found;
use crate::agent::volume::{self, Facts};
use crate::api::discovery::{DiscoveryConfig, DiscoveryStatus, EntryReason, EntryState, PublishAs};
use crate::api::{NodeVolume, NodeVolumeSpec};
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Nothing,
    /// Record that the disk may hold the volume's data.
    Hold,
    /// Record the order to wipe it.
    Wipe,
    /// It was never used, so it counts as erased without a wipe.
    Release,
}

/// For a disk that is there.
pub fn decide(object: &NodeVolume, facts: &Facts) -> Action {
    let found = volume::Found::Recorded(facts.clone());
    match volume::decide(object, &found) {
        _ if found.ahead_of(object).is_some() => Action::Nothing,
        volume::Action::Erase if object.spec.fate().is_abandoned() => Action::Release,
        volume::Action::Erase => Action::Wipe,
        _ if facts.handed_out => Action::Hold,
        _ => Action::Nothing,
    }
}

/// With no pod to mount it by its path, the disk may be under any name.
pub fn may_be_at_any_entry(spec: &NodeVolumeSpec) -> bool {
    !spec.fate().is_live()
}

/// What the object alone says, without the node's record or a look at the disk.
pub fn may_have_been_used(object: &NodeVolume) -> bool {
    object.spec.claim.is_some() || object.spec.fate().is_in_trash() || was_handed_out(object)
}

/// Whether a volume with no record gets one though its disk is away. One that was handed out must wait for a look
/// at the disk, which may be a blank twin.
pub fn must_record_while_away(object: &NodeVolume) -> bool {
    may_have_been_used(object) && !was_handed_out(object)
}

fn was_handed_out(object: &NodeVolume) -> bool {
    object
        .status
        .as_ref()
        .is_some_and(|status| status.handed_out)
}

/// The class's command as it is now, so that one that fails can be corrected.
pub fn cleaner_command(config: &DiscoveryConfig, spec: &NodeVolumeSpec) -> Vec<String> {
    if let Some(name) = &spec.storage_class
        && let Some(class) = config.storage_class_map.get(name)
    {
        return class.block_cleaner_command.clone();
    }
    match &spec.disk {
        Some(disk) => disk.block_cleaner_command.clone(),
        None => Vec::new(),
    }
}

/// The ids that a status offers for the disks' next tenancies, by identity.
pub fn offers_in(status: &DiscoveryStatus) -> BTreeMap<String, String> {
    let mut offers = BTreeMap::new();
    for entry in &status.entries {
        let is_offer =
            entry.state == EntryState::Free || entry.reason == Some(EntryReason::ForeignVolume);
        if is_offer
            && let Some(identity) = &entry.identity
            && let Some(id) = &entry.volume
        {
            offers.insert(identity.clone(), id.clone());
        }
    }
    offers
}

/// The spec for a tenancy that has lost its NodeVolume, if its disk is among those found.
pub fn rebuilt_spec(
    description: NodeVolumeSpec,
    node: &str,
    found: &[Found],
) -> Option<NodeVolumeSpec> {
    let mut spec = NodeVolumeSpec {
        node: node.into(),
        existing: true,
        ..description
    };
    let entry = found.iter().find(|it| it.disk_of(&spec.pool).is_some())?;
    let mount_point = entry.disk_of(&spec.pool)?.mount_point.clone();
    let disk = spec.disk.get_or_insert_default();
    disk.path = entry.path.clone();
    disk.mount_point = mount_point;
    // Whatever PV it gets from here is a CSI one.
    disk.publish_as = PublishAs::Csi;
    Some(spec)
}

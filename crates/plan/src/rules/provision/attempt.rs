//! A NodeVolume made for a claim that has no PV yet.

use crate::api::{Health, VolumePhase};
use crate::model::{By, Claim, View, Volume, World};
use jiff::Timestamp;

/// The claim's volumes that have not been given up, oldest first. There is more than one only after a race.
pub fn attempts<'a>(world: &'a World, claim: &Claim) -> Vec<&'a Volume> {
    let made = world.volumes.find(By::Claim, &claim.key().to_string());
    let mut open: Vec<&Volume> = made
        .filter(|volume| is_attempt_for(volume, claim) && !volume.spec.fate().has_erase_order())
        .collect();
    open.sort_by_key(|volume| volume.meta.created);
    open
}

pub fn is_attempt_for(volume: &Volume, claim: &Claim) -> bool {
    let spec = &volume.spec;
    spec.claim
        .as_ref()
        .is_some_and(|made_for| made_for.uid == claim.meta.uid)
        && !spec.fate().is_in_trash()
        && spec.predecessor().is_none()
        && spec.standby().is_none()
        && spec.takeover().is_none()
        && !spec.is_existing()
}

pub fn has_failed(world: &World, volume: &Volume, now: Timestamp) -> bool {
    volume.phase() == VolumePhase::Refused
        || !matches!(volume.health(), Health::Healthy | Health::OverSize)
        || volume
            .answer_deadline()
            .is_some_and(|deadline| deadline <= now)
        || world
            .nodes
            .named(&volume.spec.node)
            .and_then(|node| node.hostname())
            .is_none()
}

pub fn why_failed(volume: &Volume) -> String {
    match &volume.status {
        None => "the node or its Holdfast agent does not answer (check the agent's pod)".into(),
        Some(status) => status
            .message
            .clone()
            .unwrap_or_else(|| "a try there has just been given up".into()),
    }
}

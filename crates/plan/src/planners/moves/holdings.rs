//! What a disk that is being emptied still holds, and so whether it can be pulled.

use crate::api::{EraseReason, Health, Trash, VolumePhase};
use crate::model::{By, View, Volume, World};
use crate::rules::claim_details::is_ephemeral;
use crate::rules::copies::trouble_with;
use crate::rules::{agents, closed_pools, erasure, standby};
use jiff::Timestamp;

pub struct Holding<'a> {
    pub volume: &'a Volume,
    pub standing: Standing,
    /// What it is, and what would take it off the disk.
    pub remark: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// It is in the trash, and a whole copy elsewhere stands in for it.
    Spare,
    /// The controller is at work on it.
    Leaving,
    /// The controller should take it up at any moment, or else cannot.
    Awaited,
    /// It stays until a person acts.
    Kept,
}

/// All that lies in these pools of the node.
pub fn holdings<'a>(
    world: &'a World,
    node: &str,
    pools: &[String],
    now: Timestamp,
) -> Vec<Holding<'a>> {
    let is_there = |volume: &&Volume| pools.contains(&volume.spec.pool) && !volume.is_erased();
    let holding = |volume| {
        let (standing, remark) = judge(world, volume, now);
        Holding {
            volume,
            standing,
            remark,
        }
    };
    let volumes = world.volumes.find(By::Node, node);
    volumes.filter(is_there).map(holding).collect()
}

fn judge(world: &World, volume: &Volume, now: Timestamp) -> (Standing, String) {
    let spec = &volume.spec;
    if volume.is_ahead() {
        let it = format!("volume {}{}", volume.name(), of_claim(volume));
        let remark = format!("{it} is newer on its disk than in the API server");
        return (Standing::Awaited, remark);
    }
    if spec.fate().has_erase_order() {
        return judge_erase(volume);
    }
    if let Some(entry) = spec.fate().trash() {
        return judge_trash(world, volume, entry, now);
    }
    if spec.standby().is_some() {
        return judge_standby(world, volume);
    }
    (Standing::Kept, describe_live(world, volume))
}

fn judge_erase(volume: &Volume) -> (Standing, String) {
    let standing = if volume.spec.fate().is_in_trash() && volume.health() == Health::Offline {
        Standing::Spare
    } else if volume.phase() == VolumePhase::Erasing {
        Standing::Leaving
    } else {
        Standing::Awaited
    };
    (
        standing,
        format!("volume {} is being erased", volume.name()),
    )
}

fn judge_trash(
    world: &World,
    volume: &Volume,
    entry: &Trash,
    now: Timestamp,
) -> (Standing, String) {
    let it = format!("volume {}{}", volume.name(), of_claim(volume));
    if !closed_pools::is_left_by_a_move(&volume.spec) {
        let until = entry.until.as_ref();
        let until = until.map_or(String::new(), |time| format!(" until {:.0}", time.0));
        let remedy = "restore or purge it with `kubectl holdfast trash`";
        let remark = format!("{it} is in the trash{until}, and has no other copy; {remedy}");
        return (Standing::Kept, remark);
    }
    match erasure::grounds(world, volume, EraseReason::Redundant, now) {
        Ok(_) => (Standing::Spare, format!("{it} is an old copy")),
        Err(why) => (
            Standing::Awaited,
            format!("{it} is an old copy, but {why}; see `kubectl holdfast trash list`"),
        ),
    }
}

fn judge_standby(world: &World, old: &Volume) -> (Standing, String) {
    let it = format!("the standby{}", of_claim(old));
    let claim = world.claim_behind(old).into_iter();
    let mut standbys = claim.flat_map(|claim| standby::of_claim(world, claim));
    let Some(new) = standbys.find(|other| !closed_pools::holds(world, other)) else {
        let remedy = "the claim's Events say why no other disk takes it";
        return (
            Standing::Awaited,
            format!("{it} has no replacement yet; {remedy}"),
        );
    };
    let node = &new.spec.node;
    if let Some(why) = trouble_with(new) {
        let remark = format!("{it} waits for its replacement on {node}: {why}");
        return (Standing::Awaited, remark);
    }
    let is_filling = !standby::is_whole(new.into())
        && new.health() == Health::Healthy
        && agents::is_live(world, node);
    let standing = if is_filling {
        Standing::Leaving
    } else {
        Standing::Awaited
    };
    (standing, format!("{it} is being made again on {node}"))
}

fn describe_live(world: &World, volume: &Volume) -> String {
    const AGAIN: &str = "drain the disk again";
    if let Some(snapshot) = volume.spec.snapshot() {
        let name = &snapshot.name;
        return format!("snapshot {}/{name} has not moved", snapshot.namespace);
    }
    let Some(pv) = world.pv_naming(volume) else {
        let it = format!("volume {}{}", volume.name(), of_claim(volume));
        return format!("{it} is being made or moved; {AGAIN} afterwards");
    };
    match world.claim_of(pv) {
        None => format!(
            "PV {} has no claim; bind it to one and {AGAIN}, or delete it and purge it from the trash",
            pv.name()
        ),
        Some(claim) if is_ephemeral(claim) => {
            format!("claim {} is ephemeral; delete its pod", claim.key())
        }
        Some(claim) => format!("claim {} has not moved", claim.key()),
    }
}

fn of_claim(volume: &Volume) -> String {
    let claim = volume.spec.claim.as_ref();
    claim.map_or(String::new(), |claim| {
        format!(" of claim {}/{}", claim.namespace, claim.name)
    })
}

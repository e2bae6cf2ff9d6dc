//! The end of a disk's drain: waits for what the controller still takes off it, and says whether it can be pulled.

use crate::cli::{Exit, decide, terminal};
use crate::cluster::Cluster;
use holdfast_plan::api::PoolStatus;
use holdfast_plan::base::object::Kind;
use holdfast_plan::base::quantity;
use holdfast_plan::model::{Inventory, View, Volume, World};
use holdfast_plan::planners::moves::holdings::{Holding, Standing, holdings};
use holdfast_plan::planners::moves::neighbours;
use holdfast_plan::rules::claim_details::is_ephemeral;
use jiff::Timestamp;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_secs(2);
/// How long something may show no sign of leaving before it counts as staying.
const PATIENCE: Duration = Duration::from_secs(40);
const KINDS: [Kind; 5] = [
    Kind::NodeVolume,
    Kind::NodeInventory,
    Kind::Node,
    Kind::Pv,
    Kind::Claim,
];

/// What no move will take, as far as can be told beforehand.
pub fn what_would_stay(world: &World, node: &str, pools: &[String]) -> Vec<String> {
    let is_no_cargo = |volume: &Volume| match world.pv_naming(volume) {
        Some(pv) => world.claim_of(pv).is_none_or(is_ephemeral),
        None => volume.spec.fate().is_in_trash() && volume.spec.snapshot().is_none(),
    };
    let mut all = holdings(world, node, pools, Timestamp::now());
    all.retain(|it| it.standing == Standing::Kept && is_no_cargo(it.volume));
    all.into_iter().map(|it| it.remark).collect()
}

/// Fine if pulling the disk now loses nothing.
pub async fn await_verdict(
    cluster: &Cluster,
    node: &str,
    pools: &[PoolStatus],
    deadline: Option<Instant>,
) -> anyhow::Result<Exit> {
    let ids: Vec<String> = pools.iter().map(|pool| pool.id.clone()).collect();
    let mut advanced = Instant::now();
    let mut told = BTreeSet::new();
    loop {
        // Also before the first look: the controller may have been placing a volume there as the pool closed.
        tokio::time::sleep(POLL).await;
        let world = decide::observe(cluster, &KINDS, "").await?.world;
        let inventory = world.inventories.named(node);
        let Some(inventory) = inventory.filter(|it| ids.iter().all(|id| it.spec.is_closed(id)))
        else {
            return Err(Exit::Failed.because("the disk was opened again; do not pull it"));
        };
        let all = holdings(&world, node, &ids, Timestamp::now());
        let is_under_way =
            |it: &&Holding| matches!(it.standing, Standing::Leaving | Standing::Awaited);
        let under_way: Vec<&Holding> = all.iter().filter(is_under_way).collect();
        for leaving in under_way
            .iter()
            .filter(|it| it.standing == Standing::Leaving)
        {
            advanced = Instant::now();
            if told.insert(leaving.remark.clone()) {
                terminal::note(&format!("Waiting: {}.", leaving.remark));
            }
        }
        if under_way.is_empty() || advanced.elapsed() > PATIENCE {
            return Ok(pronounce(&world, inventory, pools, &all));
        }
        if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            return Err(Exit::TimedOut.because(
                "stopped waiting; the disk is not empty yet, and the same command follows it again",
            ));
        }
    }
}

fn pronounce(world: &World, inventory: &Inventory, pools: &[PoolStatus], all: &[Holding]) -> Exit {
    let (spare, staying): (Vec<&Holding>, Vec<&Holding>) =
        all.iter().partition(|it| it.standing == Standing::Spare);
    if !spare.is_empty() {
        terminal::note(&describe_spare(&spare));
    }
    let mut reasons = Vec::from_iter(staying.iter().map(|it| it.remark.clone()));
    let unowned = inventory.status.iter().flat_map(|status| &status.unowned);
    for found in unowned.filter(|it| pools.iter().any(|pool| pool.id == it.spec.pool)) {
        reasons.push(format!("volume {} has just been found there", found.id));
    }
    for reason in &reasons {
        terminal::note(&format!("Still on the disk: {reason}."));
    }
    if !reasons.is_empty() {
        terminal::note("Do not pull the disk yet. The same command goes on, and looks again.");
        return Exit::Failed;
    }
    terminal::note(&describe_empty(world, inventory.name(), pools));
    Exit::Fine
}

fn describe_spare(spare: &[&Holding]) -> String {
    let sizes = spare.iter().map(|it| it.volume.promised_bytes());
    let size = quantity::human(sizes.fold(0, u64::saturating_add));
    let expiry = |it: &&Holding| Some(it.volume.spec.fate().trash()?.until.as_ref()?.0);
    let until = spare.iter().filter_map(expiry).max();
    let until = until.map_or(String::new(), |time| format!(", until {time:.0}"));
    format!(
        "The trash there holds old copies ({}, of {size}){until}. Each has a whole copy elsewhere, and leaves with the disk unerased.",
        spare.len()
    )
}

fn describe_empty(world: &World, node: &str, pools: &[PoolStatus]) -> String {
    if let Some(caution) = neighbours::caution(world, node, pools) {
        return format!("The pool is empty, but {caution}.");
    }
    let devices = BTreeSet::from_iter(pools.iter().map(|pool| pool.device.as_str()));
    let devices = Vec::from_iter(devices).join(" and ");
    format!("The disk {devices} can be pulled now.")
}

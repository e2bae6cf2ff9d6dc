//! `drain --disk`: closes a disk's pools and empties them, or opens them again.

use super::cargo::Cargo;
use super::follow::follow;
use super::{Aside, Flags, Narrowing, failed, pulling};
use crate::cli::table::Table;
use crate::cli::{Exit, terminal};
use crate::cluster::Cluster;
use holdfast_plan::api::PoolStatus;
use holdfast_plan::api::transfer::MovePhase;
use holdfast_plan::base::object::{Key, Kind};
use holdfast_plan::base::{names, quantity};
use holdfast_plan::engine::Engine;
use holdfast_plan::model::{By, Inventory, Move, View, Volume, World};
use holdfast_plan::rules::closed_pools;
use holdfast_plan::rules::snapshot_move::SnapshotMove;
use serde_json::{Value, json};

pub(super) async fn empty(
    cluster: &Cluster,
    mut engine: Engine,
    node: &str,
    disk: &str,
    narrowing: &Narrowing,
    flags: &Flags,
) -> anyhow::Result<Exit> {
    let pools = find(&engine.world, node, disk, |_| true)?;
    let ids: Vec<String> = pools.iter().map(|pool| pool.id.clone()).collect();
    let standbys = standbys_in(&engine.world, node, &ids);
    let stays = pulling::what_would_stay(&engine.world, node, &ids);
    let cargo = Cargo::plan(&mut engine, node, &ids, narrowing, flags)?;
    cargo.show(flags, Some(aside(&pools, standbys, &stays)))?;
    for remark in &stays {
        terminal::note(&format!("Staying on the disk: {remark}."));
    }
    let it = format!("{} on {node}", paths(&pools));
    let question = format!("Close {it} and start {} moves?", cargo.count());
    if !flags.confirmation.ask(&question)? {
        let is_whole = stays.is_empty() && cargo.outlook() == Exit::Fine;
        return Ok(if is_whole { Exit::Fine } else { Exit::Failed });
    }
    close(cluster, node, &pools).await?;
    terminal::note(&format!("Closed {it} to new volumes."));
    let deadline = flags.deadline();
    let outcome = cargo.send(cluster, flags, deadline).await?;
    if flags.no_wait {
        terminal::note("The same command without --no-wait says when the disk can be pulled.");
        return Ok(outcome);
    }
    pulling::await_verdict(cluster, node, &pools, deadline).await
}

pub(super) async fn reopen(
    cluster: &Cluster,
    world: &World,
    node: &str,
    disk: &str,
    flags: &Flags,
) -> anyhow::Result<Exit> {
    let inventory = world.inventories.named(node);
    let is_closed = |pool: &PoolStatus| inventory.is_some_and(|it| it.spec.is_closed(&pool.id));
    // A blank disk may have the closed one's path by now.
    let pools =
        find(world, node, disk, is_closed).or_else(|_| find(world, node, disk, |_| true))?;
    let leaves = |ids: &[String]| pools.iter().any(|pool| ids.contains(&pool.id));
    let can_be_undone = |order: &&Move| {
        let phase = order.status.phase;
        leaves(&order.spec.from_pools) && !phase.is_finished() && phase != MovePhase::Switching
    };
    let moves: Vec<&Move> = world.moves.all().filter(can_be_undone).collect();
    let is_departing =
        |volume: &&Volume| SnapshotMove::on(volume).is_some_and(|it| leaves(&it.from_pools));
    let snapshots = Vec::from_iter(world.volumes.find(By::Node, node).filter(is_departing));

    let it = format!("{} on {node}", paths(&pools));
    let count = moves.len() + snapshots.len();
    if count == 0 && !pools.iter().any(is_closed) {
        return Err(Exit::Failed.because(format!("{it} is not being drained")));
    }
    terminal::note(&format!("Unfinished moves from {it}: {count}."));
    if !flags.confirmation.ask("Open it again, and cancel those?")? {
        return Ok(Exit::Fine);
    }
    let opened = Value::from_iter(pools.iter().map(|pool| (pool.id.clone(), Value::Null)));
    set_closed(cluster, node, opened).await?;
    terminal::note(&format!("Opened {it}. What has moved stays where it is."));
    for order in &moves {
        let patch = json!({"metadata": {"uid": order.meta.uid}, "spec": {"cancel": true}});
        amend(cluster, *order, &patch).await?;
    }
    for snapshot in snapshots {
        let metadata = json!({"uid": snapshot.meta.uid, "annotations": {names::MOVE_TO: null}});
        amend(cluster, snapshot, &json!({"metadata": metadata})).await?;
    }
    let keys: Vec<Key> = moves.iter().map(|order| order.key().clone()).collect();
    follow(cluster, &keys, MovePhase::Cancelled, flags).await
}

/// The pools that `disk` names, among those that `is_meant` allows.
fn find(
    world: &World,
    node: &str,
    disk: &str,
    is_meant: impl Fn(&PoolStatus) -> bool,
) -> anyhow::Result<Vec<PoolStatus>> {
    let inventory = world.inventories.named(node);
    let status = inventory.and_then(|inventory| inventory.status.as_ref());
    let all = status.map_or(&[][..], |status| &status.pools);
    let found = closed_pools::named(all.iter().filter(|pool| is_meant(pool)), disk);
    if !found.is_empty() {
        return Ok(found.into_iter().cloned().collect());
    }
    let set_up = all.iter().filter(|pool| !pool.id.is_empty());
    let known = Vec::from_iter(set_up.map(|pool| format!("{} ({})", pool.path, pool.device)));
    let remedy = if known.is_empty() {
        "it has none; see `kubectl holdfast nodes`".into()
    } else {
        format!("give one of {}", known.join(", "))
    };
    Err(Exit::BadInput.because(format!("{node} has no pool at {disk:?}; {remedy}")))
}

fn paths(pools: &[PoolStatus]) -> String {
    Vec::from_iter(pools.iter().map(|pool| pool.path.as_str())).join(" and ")
}

fn standbys_in(world: &World, node: &str, pools: &[String]) -> Vec<Value> {
    let is_there =
        |volume: &&Volume| pools.contains(&volume.spec.pool) && volume.spec.standby().is_some();
    let describe = |standby: &Volume| {
        let claim = standby.spec.claim.clone().unwrap_or_default();
        let size = standby.spec.size_bytes;
        json!({"namespace": claim.namespace, "claim": claim.name, "sizeBytes": size})
    };
    let volumes = world.volumes.find(By::Node, node);
    volumes.filter(is_there).map(describe).collect()
}

/// The standbys need no order: the controller makes them again once their pool is closed.
fn aside(pools: &[PoolStatus], standbys: Vec<Value>, stays: &[String]) -> Aside {
    let mut table = Table::new(&["NAMESPACE", "STANDBY-OF", "SIZE"]);
    for standby in &standbys {
        let text = |field: &str| standby[field].as_str().unwrap_or_default();
        let size = quantity::human(standby["sizeBytes"].as_u64().unwrap_or(0));
        table.row(vec![
            text("namespace").into(),
            text("claim").into(),
            size.into(),
        ]);
    }
    let describe =
        |pool: &PoolStatus| json!({"id": pool.id, "path": pool.path, "device": pool.device});
    let pools: Vec<Value> = pools.iter().map(describe).collect();
    Aside {
        table: (!standbys.is_empty()).then_some(table),
        data: json!({"pools": pools, "standbys": standbys, "staying": stays}),
    }
}

async fn close(cluster: &Cluster, node: &str, pools: &[PoolStatus]) -> anyhow::Result<()> {
    let closed = Value::from_iter(pools.iter().map(|it| (it.id.clone(), it.path.clone())));
    let inventory = set_closed(cluster, node, closed).await?;
    // An older definition drops the field without a word.
    if !pools.iter().all(|pool| inventory.spec.is_closed(&pool.id)) {
        return Err(Exit::Failed
            .because("the cluster's Holdfast is too old to close a pool; upgrade its chart"));
    }
    Ok(())
}

/// `pools` maps ids to paths, or to null to open them.
async fn set_closed(cluster: &Cluster, node: &str, pools: Value) -> anyhow::Result<Inventory> {
    let patch = json!({"spec": {"closedPools": pools}});
    let json = cluster
        .patch(Kind::NodeInventory, &Key::global(node), "", &patch)
        .await
        .map_err(|error| failed("changing the node's NodeInventory", error))?;
    Ok(Inventory::parse(&json)?)
}

/// An object that has gone meanwhile needs no cancelling.
async fn amend<T: View>(cluster: &Cluster, object: &T, patch: &Value) -> anyhow::Result<()> {
    match cluster.patch(T::KIND, object.key(), "", patch).await {
        Err(error) if error.code() != Some(404) => Err(failed("cancelling", error)),
        _ => Ok(()),
    }
}

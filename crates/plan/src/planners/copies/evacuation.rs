//! Plans where the snapshots of a node or a disk that is being drained go, each with the room that the earlier ones will take.

use crate::base::object::{Key, Kind};
use crate::base::refusal::Refusal;
use crate::base::selector::untolerated;
use crate::engine::{Engine, Write, stamp};
use crate::model::{By, Node, View, Volume, World};
use crate::refusal;
use crate::rules::placement;
use crate::rules::snapshot_move::{SnapshotMove, check_source, is_worth_moving};
use jiff::Timestamp;
use serde_json::json;

/// What the drain's flags say.
#[derive(Default)]
pub struct Wishes {
    /// Only the snapshots that were taken in this namespace.
    pub namespace: Option<String>,
    /// Only those in the pools with these ids, which may go to the node's other disks.
    pub from_pools: Vec<String>,
    pub to: Option<String>,
    pub pool: Option<String>,
    pub bytes_per_second: Option<u64>,
}

pub struct Departure {
    /// The VolumeSnapshot or VolumeGroupSnapshot that it was taken for.
    pub snapshot: Key,
    pub handle: String,
    /// The old copy and the new one.
    pub volume: String,
    pub target: String,
    pub size_bytes: u64,
    pub from: String,
    pub to: String,
    /// Nothing if it is on its way already.
    pub order: Option<Write>,
}

/// The departures, and why each of the other snapshots cannot go. The engine's world then has the planned copies too.
pub fn plan(
    engine: &mut Engine,
    node: &str,
    wishes: &Wishes,
    now: Timestamp,
) -> (Vec<Departure>, Vec<String>) {
    let mut departures = Vec::new();
    let mut left = Vec::new();
    for (id, snapshot) in snapshots_on(&engine.world, node, wishes) {
        match depart(engine, &id, snapshot.clone(), wishes, now) {
            Ok(departure) => departures.push(departure),
            Err(why) => left.push(format!("snapshot {snapshot}: {why}")),
        }
    }
    (departures, left)
}

fn snapshots_on(world: &World, node: &str, wishes: &Wishes) -> Vec<(String, Key)> {
    let named = |volume: &Volume| {
        let snapshot = volume.spec.snapshot()?;
        let key = Key::new(&snapshot.namespace, &snapshot.name);
        Some((volume.name().to_owned(), key))
    };
    let namespace = wishes.namespace.as_ref();
    let pools = &wishes.from_pools;
    world
        .volumes
        .find(By::Node, node)
        .filter(|volume| pools.is_empty() || pools.contains(&volume.spec.pool))
        .filter(|volume| is_worth_moving(world, volume))
        .filter_map(named)
        .filter(|(_, key)| namespace.is_none_or(|only| *only == key.namespace))
        .collect()
}

fn depart(
    engine: &mut Engine,
    id: &str,
    snapshot: Key,
    wishes: &Wishes,
    now: Timestamp,
) -> Result<Departure, Refusal> {
    let world = &engine.world;
    let old = world.volumes.named(id).ok_or("it is gone")?;
    let departure = |order: &SnapshotMove, write| Departure {
        snapshot,
        handle: old.snapshot_handle().unwrap_or(id).into(),
        volume: id.into(),
        target: order.target(old),
        size_bytes: old.spec.size_bytes,
        from: old.spec.node.clone(),
        to: order.node.clone(),
        order: write,
    };
    if let Some(running) = SnapshotMove::on(old) {
        return Ok(departure(&running, None));
    }
    check_source(world, old)?;
    let mut order = SnapshotMove {
        node: wishes.to.clone().unwrap_or(old.spec.node.clone()),
        from_pools: wishes.from_pools.clone(),
        pool: wishes.pool.clone(),
        bytes_per_second: wishes.bytes_per_second,
        ordered_at: now,
    };
    if wishes.to.is_none() && order.new_copy(world, old, now).is_err() {
        order.node = choose_node(world, old, &order, now)?.name().into();
    }
    let spec = order.new_copy(world, old, now)?;
    let departure = departure(&order, Some(order.order(old)));
    let version = u64::MAX.to_string();
    let metadata = json!({"name": departure.target, "resourceVersion": version, "creationTimestamp": stamp(now)});
    let planned = json!({"metadata": metadata, "spec": spec});
    engine.written(Kind::NodeVolume, &planned.to_string(), now);
    Ok(departure)
}

/// A tainted node is the last resort, as it may be meant for other work.
fn choose_node<'a>(
    world: &'a World,
    old: &Volume,
    order: &SnapshotMove,
    now: Timestamp,
) -> Result<&'a Node, Refusal> {
    let need = order.need(world, old);
    let accept = |node: &Node| {
        order.check_target(world, old, node.name())?;
        if node.cordoned {
            return Err("the node is cordoned".into());
        }
        Ok(())
    };
    let accept_untainted = |node: &Node| match untolerated(&node.taints, &[]) {
        Some(taint) => Err(refusal!("the node has taint {}", taint.key)),
        None => accept(node),
    };
    let found = placement::search(world, &[&need], old.name(), now, accept_untainted)
        .or_else(|_| placement::search(world, &[&need], old.name(), now, accept));
    let found = found.map_err(|why| refusal!("no node can take it: {why}"))?;
    Ok(found.node)
}

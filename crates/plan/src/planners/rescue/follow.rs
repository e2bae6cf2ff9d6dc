//! Gives volumes to the node where their pool has turned up, unless the pool may be a clone.

use crate::api::Health;
use crate::base::names;
use crate::base::object::{Key, Kind};
use crate::engine::{Guard, Planner, Step, Write};
use crate::model::{Inventory, View, Volume, World};
use crate::rules::failover;
use crate::rules::lineage::DataCopy;
use crate::rules::ownership::is_changing_pv;
use crate::rules::pv_swap::NextPv;
use crate::rules::{agents, transitions};
use jiff::Timestamp;
use serde_json::json;
use std::collections::BTreeSet;
use std::time::Duration;

pub const PLANNER: Planner = Planner {
    name: "follow-pool",
    subjects: &[Kind::NodeInventory],
    applies: |world, key| {
        let has_news = |inventory: &Inventory| {
            let has_unowned = inventory
                .status
                .as_ref()
                .is_some_and(|status| !status.unowned.is_empty());
            has_unowned || inventory.annotation(names::CLONED_POOLS).is_some()
        };
        world.inventories.get(key).is_some_and(has_news)
    },
    plan,
    delay: Duration::ZERO,
};

fn plan(world: &World, key: &Key, _: Timestamp) -> Step {
    let Some(inventory) = world
        .inventories
        .get(key)
        .filter(|_| agents::is_live(world, &key.name))
    else {
        return Step::idle();
    };
    let noted = inventory
        .annotation(names::CLONED_POOLS)
        .unwrap_or_default();
    let known: BTreeSet<&str> = noted.split(',').filter(|id| !id.is_empty()).collect();
    let mut clones = known.clone();
    clones.retain(|id| inventory.served_pool(id).is_some() || inventory.is_unresponsive(id));
    let mut step = Step::idle().guard(Guard::unchanged(inventory));
    let mut asked = BTreeSet::new();
    for volume in arrivals(world, inventory) {
        let pool = volume.spec.pool.as_str();
        if clones.contains(pool) {
            step = step.and(warn_of_clone(world, inventory, volume));
        } else if has_left_its_node(world, volume) {
            step = step.and(follow(world, inventory, volume).unwrap_or_default());
        } else if !agents::is_live(world, &volume.spec.node) {
            step = step.and(announce(world, inventory, volume).unwrap_or_default());
        } else if asked.insert(pool) {
            match is_still_at_home(inventory, volume) {
                Ok(()) => drop(clones.insert(pool)),
                Err(question) => step = step.and(question),
            }
        }
    }
    if clones == known {
        return step;
    }
    let noted = Some(Vec::from_iter(clones).join(",")).filter(|ids| !ids.is_empty());
    Write::annotate(inventory, json!({names::CLONED_POOLS: noted})).into()
}

/// The volumes whose records this node has, and whose NodeVolumes name another node.
fn arrivals<'a>(world: &'a World, inventory: &'a Inventory) -> impl Iterator<Item = &'a Volume> {
    let found = inventory.status.iter().flat_map(|status| &status.unowned);
    found.filter_map(|found| {
        let volume = world.volumes.named(&found.id)?;
        let is_elsewhere =
            volume.spec.node != inventory.name() && volume.spec.pool == found.spec.pool;
        (is_elsewhere && inventory.served_pool(&volume.spec.pool).is_some()).then_some(volume)
    })
}

fn has_left_its_node(world: &World, volume: &Volume) -> bool {
    let node = &volume.spec.node;
    if agents::is_gone(world, node) {
        return true;
    }
    let pool = &volume.spec.pool;
    // A disk that hangs is still there, and its pods write on when it answers.
    let is_there = world
        .inventories
        .named(node)
        .is_none_or(|old| old.served_pool(pool).is_some() || old.is_unresponsive(pool));
    let is_missed =
        matches!(volume.health(), Health::Offline | Health::Replaced) && !volume.is_ahead();
    agents::is_live(world, node) && !is_there && is_missed
}

/// A node that has just died or lost the disk still looks as if it had it, so its agent is asked afresh.
fn is_still_at_home(arrived_at: &Inventory, volume: &Volume) -> Result<(), Step> {
    let started_at = arrived_at
        .status
        .as_ref()
        .map(|status| &status.agent.started_at);
    let probe = names::digest(&[
        &arrived_at.meta.uid,
        &volume.epoch(),
        &json!(started_at).to_string(),
    ]);
    if !volume.spec.probes.contains(&probe) {
        return Err(transitions::probe(volume, &probe, |_| true));
    }
    let is_there = volume
        .answer()
        .is_some_and(|status| !matches!(status.health, Health::Offline | Health::Replaced));
    if is_there { Ok(()) } else { Err(Step::idle()) }
}

/// The old node is silent, and may still be writing to a pool of which this is a clone.
fn announce(world: &World, inventory: &Inventory, volume: &Volume) -> Option<Step> {
    let copy = DataCopy::from(volume);
    let claim = world.claims.get(&copy.claim_key()?)?;
    if volume.spec.is_superseded() || volume.spec.was_deleted_on_purpose() {
        return None;
    }
    let is_its_volume = world
        .pv_of(claim)
        .is_some_and(|pv| pv.volume_id() == Some(volume.name()));
    let reason = if is_its_volume {
        "PoolFound"
    } else {
        "OtherDataFound"
    };
    let old = &volume.spec.node;
    let message = format!(
        "the pool of volume {} has turned up on {}. If {old} is off, delete its Node or taint it out of service, \
      and the volume follows",
        volume.name(),
        inventory.name()
    );
    Some(Step::idle().warn(claim, reason, message))
}

fn warn_of_clone(world: &World, inventory: &Inventory, volume: &Volume) -> Step {
    let here = inventory.name();
    let home = &volume.spec.node;
    let mut message = format!(
        "pool {} was on {home} and {here} at once, so one is a clone, and no claim follows it",
        volume.spec.pool
    );
    if has_left_its_node(world, volume) {
        message += &format!(
            ". To use the one on {here}, which may be old, run `kubectl annotate nodeinventory {here} {}-`",
            names::CLONED_POOLS
        );
    }
    Step::idle().warn(inventory, "PoolCloned", message)
}

fn follow(world: &World, inventory: &Inventory, volume: &Volume) -> Option<Step> {
    if is_changing_pv(world, volume) {
        return None;
    }
    let node = inventory.name();
    let old = &volume.spec.node;
    let host = world.nodes.named(node)?.hostname()?;
    let path = &inventory.served_pool(&volume.spec.pool)?.path;
    let step = transitions::follow_pool(volume, node, path)
        .guard(Guard::as_cached(&world.nodes, &Key::global(old)));
    let message = format!(
        "the pool of volume {} has turned up on {node}, so it follows from {old}",
        volume.name()
    );
    let Some(pv) = world.pv_naming(volume).filter(|pv| !pv.meta.deleting) else {
        return Some(step.inform(volume, "FollowedPool", message));
    };
    // A recovery or a failover that has begun goes on, and its volume follows into the trash afterwards.
    let is_failing_over = world
        .claim_of(pv)
        .is_some_and(|claim| failover::is_under_way(world, claim));
    if pv.annotation(names::GIVEN_UP).is_some() || is_failing_over {
        return None;
    }
    let spec = transitions::on_node(&volume.spec, node, path);
    let step = NextPv::instead_of(pv, volume.name(), &spec, host)
        .order(volume, step)
        .guard(Guard::unchanged(pv));
    Some(match world.claim_of(pv) {
        Some(claim) => step.warn(claim, "FollowedPool", message),
        None => step.inform(volume, "FollowedPool", message),
    })
}

//! Plans the moves that empty a node or one of its disks, each with the room that the earlier ones will take.

use super::MovePlan;
use super::preflight;
use crate::api::transfer::VolumeMoveSpec;
use crate::base::object::{Key, Kind};
use crate::engine::{Engine, stamp};
use crate::model::{By, View, Volume, World};
use crate::rules::claim_details::is_ephemeral;
use crate::rules::workload::volume_of;
use jiff::Timestamp;
use serde_json::json;

/// The claims whose volumes are on the node, or are leaving it now.
pub fn claims_on(world: &World, node: &str) -> Vec<Key> {
    claims_in(world, node, &[])
}

/// The same for the node's pools with these ids, or with none for all that it has.
pub fn claims_in(world: &World, node: &str, pools: &[String]) -> Vec<Key> {
    let live = world
        .volumes
        .find(By::Node, node)
        .filter(|volume| pools.is_empty() || pools.contains(&volume.spec.pool))
        .filter(|volume| !volume.spec.fate().is_in_trash());
    let held = |volume: &Volume| match world.pv_naming(volume) {
        Some(pv) => world.claim_of(pv),
        None => world.claim_behind(world.successor_of(volume)?),
    };
    let mut claims: Vec<Key> = live
        .filter_map(held)
        .filter(|claim| !is_ephemeral(claim))
        .map(|claim| claim.key().clone())
        .collect();
    claims.sort();
    claims
}

/// The moves, and why each of the other claims cannot move. The engine's world then has the planned copies too.
pub fn plan(
    engine: &mut Engine,
    claims: &[Key],
    template: &VolumeMoveSpec,
    now: Timestamp,
) -> (Vec<MovePlan>, Vec<String>) {
    let mut plans = Vec::new();
    let mut left = Vec::new();
    for key in claims {
        let world = &engine.world;
        let volume = world
            .claims
            .get(key)
            .and_then(|claim| volume_of(world, claim));
        if volume
            .and_then(|volume| world.successor_of(volume))
            .is_some()
        {
            continue;
        }
        match preflight::preflight(
            world,
            &key.namespace,
            &VolumeMoveSpec {
                claim: key.name.clone(),
                ..template.clone()
            },
            "",
            now,
        ) {
            Err(obstacle) => left.push(format!("{key}: {}", obstacle.into_text())),
            Ok(plan) => {
                assume(engine, &plan, now);
                plans.push(plan);
            }
        }
    }
    (plans, left)
}

/// Adds the plan's new copies to the engine's world, so that later plans count their room.
pub(super) fn assume(engine: &mut Engine, plan: &MovePlan, now: Timestamp) {
    for (moved, spec) in &plan.volumes {
        let version = u64::MAX.to_string();
        let metadata = json!({"name": moved.target, "resourceVersion": version, "creationTimestamp": stamp(now)});
        let planned = json!({"metadata": metadata, "spec": spec});
        engine.written(Kind::NodeVolume, &planned.to_string(), now);
    }
}

/// The data that no move takes, which whoever retires the node must know of. `departing` names the snapshots that go.
pub fn remarks(world: &World, node: &str, departing: &[&str]) -> Vec<String> {
    let count = |test: &dyn Fn(&Volume) -> bool| {
        world
            .volumes
            .find(By::Node, node)
            .filter(|volume| test(volume) && !departing.contains(&volume.name()))
            .count()
    };
    let host = world
        .nodes
        .named(node)
        .and_then(|node| node.hostname())
        .unwrap_or(node);
    let counts = [
        (
            count(&|volume| volume.spec.snapshot().is_some() && !volume.spec.fate().is_in_trash()),
            "snapshots",
        ),
        (
            count(&|volume| volume.spec.fate().is_in_trash()),
            "volumes in the trash",
        ),
        (
            count(&|volume| world.pv_naming(volume).is_some_and(|pv| pv.is_released())),
            "released volumes",
        ),
        (
            world
                .pvs
                .find(By::Host, host)
                .filter(|pv| pv.volume_id().is_none())
                .count(),
            "local PVs that are not Holdfast's",
        ),
    ];
    let staying = counts.into_iter().filter(|(count, _)| *count > 0);
    staying
        .map(|(count, what)| format!("Staying on {node}: {what} ({count})."))
        .collect()
}

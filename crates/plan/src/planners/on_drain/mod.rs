//! Makes a plain drain wait until a node's `on-drain: move` data has left.
//!
//! A drain evicts a node's pods and waits until they are gone. So such a node has a guard pod, whose eviction tells us
//! of the drain. The guard runs on through a long grace period, until we remove it. For a drain that shortens that
//! period, the chart's admission policy keeps the kubelet from removing the pod.

mod cargo;
mod departures;
mod guard_pod;
mod policy;

pub use policy::ANNOTATIONS;

use crate::base::object::{Key, Kind};
use crate::engine::{Guard, Planner, Step};
use crate::model::{Node, Pod, View, World};
use jiff::Timestamp;
use std::time::Duration;

pub const NODES: Planner = Planner {
    name: "on-drain",
    subjects: &[Kind::Node, Kind::NodeInventory],
    applies: |world, key| world.nodes.get(key).is_some() || world.inventories.get(key).is_some(),
    plan,
    delay: Duration::from_millis(100),
};

fn plan(world: &World, key: &Key, now: Timestamp) -> Step {
    let guards = guard_pod::on(world, &key.name);
    let node = world.nodes.get(key);
    let step = match node.filter(|node| !node.is_out_of_service()) {
        Some(node) => tend(world, node, &guards, now),
        None => guard_pod::dismiss(&guards),
    };
    // The eviction can reach us before the cordon that preceded it.
    step.guard(Guard::as_cached(&world.nodes, key))
}

fn tend(world: &World, node: &Node, guards: &[&Pod], now: Timestamp) -> Step {
    let cargo = cargo::what_must_leave(world, node.name());
    if !node.is_closed() {
        let call_off = departures::call_off(world, node);
        if cargo.is_empty() {
            return call_off.and(guard_pod::dismiss(guards));
        }
        return call_off.and(guard_pod::keep_one(world, node, guards, now));
    }
    // A drain with --disable-eviction deletes the guard, and means the same.
    let evicted = guards.iter().find(|guard| guard.meta.deleting);
    if cargo.is_empty() {
        return release(node, guards, evicted.is_some());
    }
    if let Some(guard) = evicted {
        // A guard that we removed ourselves looks evicted for a moment.
        let is_still_there = Guard::unchanged(*guard);
        return departures::send_off(world, node, &cargo, now).guard(is_still_there);
    }
    let keep = guard_pod::keep_one(world, node, guards, now);
    // Karpenter deletes the Node first, and evicts a critical pod such as the guard only after all others. Their
    // budgets may be waiting for a member whose data is still here.
    if node.meta.deleting {
        return keep.and(departures::send_off(world, node, &cargo, now));
    }
    keep
}

fn release(node: &Node, guards: &[&Pod], is_evicted: bool) -> Step {
    let step = guard_pod::dismiss(guards);
    let was_holding = is_evicted || node.meta.deleting && !guards.is_empty();
    if !was_holding {
        return step;
    }
    let message = "no data with on-drain: move is left to carry away, so the drain may end";
    step.inform(node, "DrainReleased", message)
}

//! Tells of disks that hang or fail, and replaces an agent that one of them keeps from ending.

use crate::base::object::{Key, Kind};
use crate::engine::{Guard, Planner, Step, Write, after};
use crate::model::{By, View, World};
use crate::rules::closed_pools;
use jiff::Timestamp;
use std::time::Duration;

/// The kubelet's time to remove a pod that it had to kill.
const AFTER_THE_GRACE: Duration = Duration::from_secs(5);

pub const WARNINGS: Planner = Planner {
    name: "bad-disks",
    subjects: &[Kind::NodeInventory],
    applies: |world, key| {
        let status = world.inventories.get(key).and_then(|it| it.status.as_ref());
        let mut pools = status.into_iter().flat_map(|status| &status.pools);
        pools.any(|pool| pool.unresponsive || pool.failing().is_some())
    },
    plan: warn,
    delay: Duration::ZERO,
};

pub const STUCK_AGENTS: Planner = Planner {
    name: "stuck-agents",
    subjects: &[Kind::Pod],
    applies: |world, key| {
        let is_ours = key.namespace == world.settings.namespace;
        is_ours
            && world
                .pods
                .get(key)
                .is_some_and(|pod| pod.agent_grace_ends.is_some())
    },
    plan: replace_agent,
    delay: Duration::ZERO,
};

fn warn(world: &World, key: &Key, _: Timestamp) -> Step {
    let Some((node, inventory)) = world.nodes.get(key).zip(world.inventories.get(key)) else {
        return Step::idle();
    };
    let mut step = Step::idle();
    for pool in inventory.status.iter().flat_map(|status| &status.pools) {
        // Only a closed pool's volumes are watched.
        if inventory.spec.is_closed(&pool.id) {
            let volumes = world.volumes.find(By::Node, &key.name);
            if closed_pools::is_emptied(&inventory.spec, pool, volumes.map(|it| &it.spec)) {
                continue;
            }
        }
        let name = &pool.name;
        if pool.unresponsive {
            let why = pool.message.as_deref().unwrap_or_default();
            let message = format!("pool {name} is unresponsive: {why}");
            step = step.warn(node, "PoolUnresponsive", message);
        }
        if let Some(why) = pool.failing() {
            let message = format!(
                "the disk of pool {name} at {} is failing, and takes no new volume: {why}; move its volumes away",
                pool.path
            );
            step = step.warn(node, "DiskFailing", message);
        }
    }
    step
}

/// A thread that is stuck in a disk keeps the pod Terminating, and the DaemonSet from making another. The agents' own
/// locks keep the two apart.
fn replace_agent(world: &World, key: &Key, now: Timestamp) -> Step {
    let Some(pod) = world.pods.get(key) else {
        return Step::idle();
    };
    let node = pod.node.as_deref().and_then(|node| world.nodes.named(node));
    let ready = node.filter(|node| node.ready);
    let Some((node, grace_ends)) = ready.zip(pod.agent_grace_ends.as_deref()) else {
        return Step::idle();
    };
    // No deletion would remove it.
    if !pod.meta.finalizers.is_empty() {
        return Step::idle();
    }
    let due = after(*grace_ends, AFTER_THE_GRACE);
    if now < due {
        return Step::until(due);
    }
    let message = format!(
        "the agent's pod {} outlived its grace period, as when a disk hangs, and was deleted by force so that another can start",
        pod.name()
    );
    Step::from(Write::delete_within(pod, 0))
        .guard(Guard::unchanged(node))
        .warn(node, "AgentStuck", message)
}

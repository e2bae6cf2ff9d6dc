//! Replaces a pod that the scheduler sent to a moved volume's old node, by a PV that it had not yet seen go.
//!
//! The kubelet refuses to mount the volume there, and nothing else would ever remove the pod.

use crate::base::names;
use crate::base::object::{Key, Kind};
use crate::engine::{Guard, Planner, Step, Write, after};
use crate::model::{Pod, Pv, View, Volume, World};
use jiff::Timestamp;
use std::time::Duration;

/// After the API server restarts, a watch can back off for a minute. A pod made later than this after the switch names
/// that node itself, and so would its successor.
const SCHEDULER_LAG: Duration = Duration::from_secs(120);

pub const STRANDED: Planner = Planner {
    name: "move-stranded",
    subjects: &[Kind::Pod],
    applies: |world, key| world.pods.get(key).is_some_and(is_starting),
    plan,
    // Until the scheduler catches up, it sends each successor the same way.
    delay: Duration::from_secs(2),
};

fn is_starting(pod: &Pod) -> bool {
    pod.node.is_some()
        && !pod.claims.is_empty()
        && !pod.ready
        && !pod.finished
        && !pod.meta.deleting
}

fn plan(world: &World, key: &Key, _: Timestamp) -> Step {
    let will_be_replaced = |pod: &&Pod| pod.meta.owner().is_some();
    let Some(pod) = world.pods.get(key).filter(will_be_replaced) else {
        return Step::idle();
    };
    let left_behind = pod.claim_keys().find_map(|claim| {
        let pv = world.pv_of(world.claims.get(&claim)?)?;
        let volume = world
            .volume_of(pv)
            .filter(|volume| has_changed_node(volume, pv))?;
        let is_elsewhere = pod.node.as_ref() != Some(&volume.spec.node);
        (is_elsewhere && pod.meta.created <= after(pv.meta.created, SCHEDULER_LAG))
            .then_some((pv, volume))
    });
    let Some((pv, volume)) = left_behind else {
        return Step::idle();
    };
    let message = format!(
        "evicted, as it cannot start here: its volume has moved to {}",
        volume.spec.node
    );
    Step::from(Write::Evict {
        target: pod.reference(),
    })
    .guard(Guard::unchanged(pv))
    .inform(pod, "EvictedForMove", message)
}

/// A PV of our driver is for one node alone, and a claim gets another only along with a new epoch.
fn has_changed_node(volume: &Volume, pv: &Pv) -> bool {
    let was_moved = volume.annotation(names::MOVE).is_some();
    was_moved || pv.path().is_none() && volume.spec.lineage.is_some()
}

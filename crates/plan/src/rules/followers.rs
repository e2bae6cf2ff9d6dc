//! Which nodes the pods that follow a move or a failover could run on, also while those pods do not exist.

use crate::base::object::Key;
use crate::base::refusal::Refusal;
use crate::model::View;
use crate::model::{Claim, Node, Pod, World, derived};
use crate::refusal;
use crate::rules::placement::Suitability;
use crate::rules::workload::stateful_set_of;

/// What the next pods will ask of a node, once the claims in `going` are there. Empty if nothing tells.
pub fn demands<'a>(
    world: &'a World,
    claim: &Claim,
    pods: &[&'a Pod],
    going: &[&Key],
) -> Vec<Suitability<'a>> {
    let mut models = pods.to_vec();
    // A pod that is stopping is all that there is to show of its successor.
    if models.iter().any(|pod| !pod.meta.deleting) {
        models.retain(|pod| !pod.meta.deleting);
    }
    if models.is_empty() {
        return Vec::from_iter(demands_of_sibling(world, claim));
    }
    models
        .iter()
        .map(|pod| Suitability::of(world, pod, going))
        .collect()
}

/// A StatefulSet makes no pod while an earlier one is down, but all its pods are alike.
fn demands_of_sibling<'a>(world: &'a World, claim: &Claim) -> Option<Suitability<'a>> {
    let (set, ordinal) = stateful_set_of(world, claim)?;
    if !set.ordinals.contains(&ordinal) {
        return None;
    }
    let first = derived::with_ordinal(set.name(), set.ordinals.start);
    let sibling = world.pods.get(&Key::new(&set.key().namespace, &first))?;
    let own_claims: Vec<Key> = sibling.claim_keys().collect();
    Some(Suitability::of(
        world,
        sibling,
        &Vec::from_iter(&own_claims),
    ))
}

/// For a claim with no pod to judge by: whatever ran on `from` may tolerate no taint but that node's.
pub fn check_taints(from: Option<&Node>, to: &Node) -> Result<(), Refusal> {
    let known = from.map_or(&[][..], |from| &from.taints);
    let mut barring = to
        .taints
        .iter()
        .filter(|taint| taint.effect != "PreferNoSchedule");
    match barring.find(|taint| known.iter().all(|other| other.key != taint.key)) {
        Some(taint) => Err(refusal!(
            "the claim has no pod to show that taint {} is tolerated; start its pod, or name the node in a move",
            taint.key
        )),
        None => Ok(()),
    }
}

//! Pins an adopted PV by its node's label, where it is pinned by `matchFields`, which the scheduler ignores.

use crate::base::object::{Key, Kind};
use crate::base::{names, selector};
use crate::engine::{Guard, Planner, Step};
use crate::model::{Pv, View, World};
use crate::rules::ownership::{is_changing_pv, is_in_transit};
use crate::rules::pv_swap::{NextPv, SavedPv};
use jiff::Timestamp;
use std::time::Duration;

pub const PLANNER: Planner = Planner {
    name: "repin",
    subjects: &[Kind::Pv],
    applies: |world, key| world.pvs.get(key).is_some_and(is_loosely_pinned),
    plan,
    delay: Duration::ZERO,
};

fn is_loosely_pinned(pv: &Pv) -> bool {
    let is_ours = pv.path().is_some() && pv.volume_id().is_some();
    is_ours
        && !pv.meta.deleting
        && pv
            .affinity()
            .is_some_and(|affinity| selector::is_pinned_by_field(&affinity))
}

fn plan(world: &World, key: &Key, _: Timestamp) -> Step {
    repin(world, key).unwrap_or_default()
}

fn repin(world: &World, key: &Key) -> Option<Step> {
    let pv = world
        .pvs
        .get(key)
        .filter(|pv| !pv.is_released() && pv.annotation(names::GIVEN_UP).is_none())?;
    let volume = world
        .volume_of(pv)
        .filter(|volume| volume.spec.fate().is_live())?;
    if is_in_transit(world, volume) || is_changing_pv(world, volume) {
        return None;
    }
    let node = &volume.spec.node;
    let host = world.nodes.named(node)?.hostname()?;
    let claim = world.claim_of(pv);
    let mut pods = claim
        .into_iter()
        .flat_map(|claim| world.pods_using(claim.key()));
    // What such a pod has written is in a folder that nothing else knows of, and a person must see to it.
    if let Some(pod) = pods.find(|pod| pod.node.as_ref().is_some_and(|other| other != node)) {
        let message = format!(
            "pod {} is on {}, and the data is on {node}: PV {} is pinned by matchFields, which the scheduler ignores. \
             Save what the pod has written and stop it, and the PV is then pinned properly",
            pod.name(),
            pod.node.as_deref()?,
            pv.name()
        );
        return Some(Step::idle().warn(claim?, "PodOnWrongNode", &message).warn(
            pod,
            "PodOnWrongNode",
            message,
        ));
    }
    let pinned = SavedPv::exactly(pv).with_affinity(&selector::pin(names::HOSTNAME_LABEL, host));
    let message = format!(
        "making it again, pinned to {node} by label, as the scheduler ignores its matchFields"
    );
    Some(
        NextPv::new(pv, pinned)
            .order(volume, Step::idle())
            .guard(Guard::unchanged(pv))
            .inform(pv, "Repinning", message),
    )
}

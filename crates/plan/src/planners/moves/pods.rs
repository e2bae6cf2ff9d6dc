//! What a move would do to the pods that it stops.

use super::gates;
use super::obstacle::Obstacle;
use crate::api::transfer::VolumeMoveSpec;
use crate::model::{Claim, Pod, Pv, PvSource, View, World};

/// Fails if an eviction would be the end of a pod's work.
pub fn check_replaceable(pod: &Pod) -> Result<(), Obstacle> {
    let name = pod.name();
    match pod.meta.owner() {
        None => Err(Obstacle::Lasting(format!(
            "pod {name} has no controller to create it again; delete it first, or allow its eviction with --force"
        ))),
        Some(owner) if &*owner.kind == "Job" => Err(Obstacle::Passing(format!(
            "Job {} would count the eviction of pod {name} as a failure; let it finish, or allow that with --force",
            owner.name
        ))),
        Some(_) => Ok(()),
    }
}

/// A budget that allows too few evictions now may never allow more, as when it covers a single replica.
pub fn budget_warning(world: &World, pods: &[&Pod], spec: &VolumeMoveSpec) -> Option<String> {
    let why = gates::budget_refusal(world, pods)?;
    Some(if spec.ignore_budgets {
        format!("its pods will be deleted, where it would otherwise be {why}")
    } else {
        format!("after its first copy it will be {why}. If that is for good, use --ignore-budgets")
    })
}

/// The kubelet applies `fsGroup` to every volume but a `hostPath`, and a moved volume is none.
pub fn fs_group_warning(world: &World, claim: &Claim, pv: &Pv) -> Option<String> {
    if !matches!(pv.source, PvSource::HostPath { .. }) {
        return None;
    }
    let pod = world.pods_using(claim.key()).find(|pod| pod.has_fs_group)?;
    Some(format!(
        "the fsGroup of pod {} will start to apply to claim {}, and turn modes such as 700 and 600 into ones that \
         PostgreSQL refuses; remove fsGroup first, or have the pod set its modes as it starts",
        pod.name(),
        claim.name()
    ))
}

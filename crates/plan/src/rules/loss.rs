//! Whether a volume is lost. In doubt, it is not.

use super::silence;
use crate::api::Health;
use crate::base::names;
use crate::base::object::Key;
use crate::base::selector::node_matches;
use crate::engine::Guard;
use crate::model::{By, Node, Pv, View, World};

/// Why the volume cannot be used now, lost or not. Nothing if it is fine, and then it is never given up.
pub fn trouble(world: &World, pv: &Pv) -> Option<String> {
    if let Some(loss) = judge(world, pv) {
        return Some(loss.cause);
    }
    let holders = holders(world, pv);
    match world.volume_of(pv) {
        _ if !holders.iter().any(|node| node.ready) => Some(format!(
            "node {} is NotReady, and may still be writing",
            holders.first()?.name()
        )),
        Some(volume) if volume.spec.is_superseded() => {
            Some("another copy has taken its place".into())
        }
        Some(volume) if !matches!(volume.health(), Health::Healthy | Health::OverSize) => {
            Some(format!("it is {:?}: {}", volume.health(), volume.message()))
        }
        _ => None,
    }
}

/// The order names the claim's UID, so that it cannot outlive the claim.
pub fn is_requested(world: &World, pv: &Pv) -> bool {
    let order = pv.annotation(names::RECOVER_REQUESTED);
    order.is_some()
        && order == pv.claim.as_ref().map(|(_, uid)| uid.as_str())
        && trouble(world, pv).is_some()
}

pub struct Loss {
    pub reason: &'static str,
    pub cause: String,
    /// What the API server must confirm before anything is done about it.
    pub evidence: Vec<Guard>,
}

pub fn is_node_local(pv: &Pv) -> bool {
    pv.volume_id().is_some() || pv.path().is_some() && pv.host.is_some()
}

/// The nodes that may have the data: those that the affinity matches, the agent's, and any where a pod has the claim.
pub fn holders<'a>(world: &'a World, pv: &Pv) -> Vec<&'a Node> {
    let mut nodes: Vec<&Node> = world
        .volume_of(pv)
        .and_then(|volume| world.nodes.named(&volume.spec.node))
        .into_iter()
        .collect();
    // This is the usual case, and reading no more than this keeps a pod's changes from waking us.
    if nodes.iter().any(|node| node.ready) {
        return nodes;
    }
    if let Some(affinity) = pv.affinity() {
        let candidates: Vec<&Node> = match &pv.host {
            Some(host) => world
                .nodes
                .find(By::Host, host)
                .chain(world.nodes.named(host))
                .collect(),
            None => world.nodes.all().collect(),
        };
        nodes.extend(
            candidates
                .into_iter()
                .filter(|node| node_matches(&affinity, node.name(), &node.labels)),
        );
    }
    let pods = world
        .claim_of(pv)
        .into_iter()
        .flat_map(|claim| world.pods_using(claim.key()));
    nodes.extend(pods.filter_map(|pod| world.nodes.named(pod.node.as_deref()?)));
    nodes
}

pub fn judge(world: &World, pv: &Pv) -> Option<Loss> {
    let volume = world.volume_of(pv);
    if let Some(volume) = volume.filter(|volume| volume.health().is_gone()) {
        let reason = if volume.health() == Health::Replaced {
            "DiskReplaced"
        } else {
            "VolumeMissing"
        };
        let cause = format!(
            "the agent on {} reports: {}",
            volume.spec.node,
            volume.message()
        );
        return Some(Loss {
            reason,
            cause,
            evidence: vec![Guard::unchanged(volume)],
        });
    }
    if let Some(witnesses) = silence::proven(world, pv) {
        let cause = format!(
            "node {} has been unreachable for longer than its {}",
            witnesses.node,
            names::UNREACHABLE_GRACE
        );
        return Some(Loss {
            reason: "NodeUnreachable",
            cause,
            evidence: witnesses.guards,
        });
    }
    let holders = holders(world, pv);
    match holders.first() {
        _ if !holders.iter().all(|node| node.is_out_of_service()) => None,
        Some(node) => Some(Loss {
            reason: "NodeOutOfService",
            cause: format!("node {} is NotReady and marked out of service", node.name()),
            evidence: holders.iter().map(|node| Guard::unchanged(*node)).collect(),
        }),
        None => {
            let name = volume.map(|volume| volume.spec.node.as_str());
            let absent = name.map(|name| Guard::as_cached(&world.nodes, &Key::global(name)));
            Some(Loss {
                reason: "NodeGone",
                cause: format!("its node {} is gone", name.or(pv.host.as_deref())?),
                evidence: absent
                    .into_iter()
                    .chain(pv.affinity().map(Guard::NoNodeMatches))
                    .collect(),
            })
        }
    }
}

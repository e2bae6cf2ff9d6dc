//! Which workload a claim belongs to, which member of it, and who would make the claim again.

use crate::base::names;
use crate::base::object::Key;
use crate::model::{By, Claim, Owner, Pod, StatefulSet, View, World};
use std::collections::BTreeMap;

/// Strimzi's claims have no owner unless they are to be deleted with their cluster.
const STRIMZI_CLUSTER: &str = "strimzi.io/cluster";
const CNPG_INSTANCE: &str = "cnpg.io/instanceName";

/// Members of one workload are recovered and moved one at a time. Both names hold within the claim's namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Membership {
    pub workload: String,
    pub ordinal: u64,
    pub member: String,
}

/// The StatefulSet whose template the claim is made from, with the claim's ordinal.
pub fn stateful_set_of<'a>(world: &'a World, claim: &Claim) -> Option<(&'a StatefulSet, u64)> {
    let (stem, ordinal) = claim.name().rsplit_once('-')?;
    let ordinal = ordinal.parse().ok()?;
    Some((
        world
            .stateful_sets
            .find(By::Claim, &format!("{}/{stem}", claim.key().namespace))
            .next()?,
        ordinal,
    ))
}

pub fn membership(world: &World, claim: &Claim) -> Membership {
    let set = stateful_set_of(world, claim);
    let pod = world.pods_using(claim.key()).next();
    let of_set = set.map(|(set, ordinal)| format!("{}-{ordinal}", set.name()));
    let member = of_set.or(claim
        .meta
        .labels
        .get(CNPG_INSTANCE)
        .or(pod.map(Pod::name))
        .map(String::from));
    let member = member.unwrap_or_else(|| claim.name().into());
    let named = world
        .annotation_for(claim, names::WORKLOAD)
        .map(String::from);
    let workload = named
        .or_else(|| {
            claim
                .meta
                .labels
                .get(STRIMZI_CLUSTER)
                .map(|cluster| format!("Kafka/{cluster}"))
        })
        .or_else(|| set.map(|(set, _)| top_of_set(set)))
        .or_else(|| {
            claim
                .meta
                .owner()
                .filter(|owner| &*owner.kind != "Pod")
                .map(describe)
        })
        .or_else(|| top_of_pod(world, pod?))
        .unwrap_or_else(|| format!("Pod/{member}"));
    let ordinal = member
        .rsplit('-')
        .next()
        .and_then(|last| last.parse().ok())
        .unwrap_or(0);
    Membership {
        workload,
        ordinal,
        member,
    }
}

fn describe(owner: &Owner) -> String {
    format!("{}/{}", owner.kind, owner.name)
}

/// Some operators make one StatefulSet for each member.
fn top_of_set(set: &StatefulSet) -> String {
    set.meta
        .owner()
        .map_or_else(|| format!("StatefulSet/{}", set.name()), describe)
}

fn top_of_pod(world: &World, pod: &Pod) -> Option<String> {
    let owner = pod.meta.owner()?;
    let deployment = || {
        owner
            .name
            .strip_suffix(pod.meta.labels.get("pod-template-hash")?)?
            .strip_suffix('-')
    };
    let set = || {
        world
            .stateful_sets
            .get(&Key::new(&pod.key().namespace, &owner.name))
    };
    match &*owner.kind {
        "ReplicaSet" => deployment().map(|name| format!("Deployment/{name}")),
        "StatefulSet" => set().map(top_of_set),
        _ => None,
    }
    .or_else(|| Some(describe(owner)))
}

/// Whether a StatefulSet, a pod or an operator will make the claim again.
pub fn has_maker(world: &World, claim: &Claim) -> bool {
    let makes_claims = |owner: &Owner| {
        !matches!(
            &*owner.kind,
            "Deployment" | "ReplicaSet" | "DaemonSet" | "Job" | "CronJob" | "ConfigMap"
        )
    };
    stateful_set_of(world, claim).is_some()
        || claim.meta.owner().is_some_and(makes_claims)
        || claim.meta.labels.get(STRIMZI_CLUSTER).is_some()
}

/// Whether some pod is, or will be, waiting for the claim.
pub fn is_wanted(world: &World, claim: &Claim) -> bool {
    world.pods_using(claim.key()).next().is_some()
        || stateful_set_of(world, claim)
            .is_some_and(|(set, ordinal)| set.ordinals.contains(&ordinal))
}

pub fn has_ready_pod(world: &World, claim: &Claim) -> bool {
    let on_ready_node = |pod: &Pod| {
        pod.node
            .as_deref()
            .and_then(|node| world.nodes.named(node))
            .is_some_and(|node| node.ready)
    };
    world
        .pods_using(claim.key())
        .any(|pod| pod.ready && !pod.meta.deleting && on_ready_node(pod))
}

/// For each workload in a namespace, its members and whether each is healthy.
pub type Census = BTreeMap<String, BTreeMap<String, bool>>;

pub fn census(world: &World, namespace: &str) -> Census {
    world.unwatched(|| {
        let mut census = Census::new();
        for claim in world.claims.in_namespace(namespace) {
            // What a scale-down left behind is no member.
            if stateful_set_of(world, claim).is_some() && !is_wanted(world, claim) {
                continue;
            }
            let Membership {
                workload, member, ..
            } = membership(world, claim);
            let intact = world.pv_of(claim).is_some_and(|pv| {
                pv.lost_since().is_none() && pv.annotation(names::GIVEN_UP).is_none()
            });
            *census
                .entry(workload)
                .or_default()
                .entry(member)
                .or_insert(true) &= intact && has_ready_pod(world, claim);
        }
        census
    })
}

pub fn healthy_members(census: &Census, workload: &str) -> usize {
    census.get(workload).map_or(0, |members| {
        members.values().filter(|healthy| **healthy).count()
    })
}

//! Whether the scheduler would put a pod on a node. Host ports and spread constraints are not modelled.

use crate::base::names;
use crate::base::object::Key;
use crate::base::refusal::Refusal;
use crate::base::selector::{self, has_labels, labels_match, node_matches, untolerated};
use crate::model::{By, Constraints, Node, Pod, Resources, View, World};
use crate::refusal;
use k8s_openapi::api::core::v1::{NodeSelector, PodAffinityTerm};
use std::collections::BTreeSet;

/// What a pod asks of a node, worked out once for many nodes.
pub struct Suitability<'a> {
    world: &'a World,
    pod: &'a Pod,
    constraints: Constraints,
    /// The claims that stay where they are, and where that is.
    anchors: Vec<(Key, NodeSelector)>,
    /// For each term: its topology key, and the values where a matching pod runs.
    attracted: Vec<(String, BTreeSet<&'a str>)>,
    repelled: Vec<(String, BTreeSet<&'a str>)>,
}

/// Whether the pod could run on the node if the claims in `moving` were there. The error is the cause.
pub fn pod_could_run(
    world: &World,
    pod: &Pod,
    node: &Node,
    moving: &[&Key],
) -> Result<(), Refusal> {
    world.unwatched(|| Suitability::of(world, pod, moving).check(node))
}

impl<'a> Suitability<'a> {
    pub fn of(world: &'a World, pod: &'a Pod, moving: &[&Key]) -> Self {
        let constraints = pod.constraints();
        let anchor = |key: Key| {
            let claim = world.claims.get(&key)?;
            let chosen = || world.nodes.named(claim.selected_node()?)?.hostname();
            let affinity = match world.pv_of(claim) {
                Some(pv) => pv.affinity()?,
                None => selector::pin(names::HOSTNAME_LABEL, chosen()?),
            };
            Some((key, affinity))
        };
        let anchors = pod
            .claim_keys()
            .filter(|key| !moving.contains(&key))
            .filter_map(anchor)
            .collect();
        let domains = |term: &PodAffinityTerm| {
            let matching = world
                .unwatched(|| world.pods.all())
                .filter(|other| is_rival(pod, other) && selects(term, pod, other));
            let nodes = matching.filter_map(|other| world.nodes.named(other.node.as_deref()?));
            let values: BTreeSet<&str> = nodes
                .filter_map(|node| Some(node.labels.get(&term.topology_key)?.as_str()))
                .collect();
            (term.topology_key.clone(), values)
        };
        let wanted = constraints.affinity.pod_affinity.iter();
        let wanted = wanted.flat_map(|rules| {
            rules
                .required_during_scheduling_ignored_during_execution
                .iter()
                .flatten()
        });
        // The first pod of a group that is drawn to itself may go anywhere.
        let attracted = wanted
            .map(|term| (selects(term, pod, pod), domains(term)))
            .filter_map(|(itself, found)| (!itself || !found.1.is_empty()).then_some(found))
            .collect();
        let repelled = repulsions(&constraints).map(domains).collect();
        Self {
            world,
            pod,
            constraints,
            anchors,
            attracted,
            repelled,
        }
    }

    pub fn check(&self, node: &Node) -> Result<(), Refusal> {
        let Constraints {
            node_selector,
            affinity,
            tolerations,
        } = &self.constraints;
        let matches = |selector: &NodeSelector| node_matches(selector, node.name(), &node.labels);
        let required = affinity.node_affinity.as_ref();
        let required = required.and_then(|rules| {
            rules
                .required_during_scheduling_ignored_during_execution
                .as_ref()
        });
        let within = |(key, values): &(String, BTreeSet<&str>)| {
            node.labels
                .get(key)
                .is_some_and(|value| values.contains(value.as_str()))
        };
        let neighbours = self.world.pods.find(By::Node, node.name());
        let neighbours: Vec<&Pod> = neighbours
            .filter(|other| is_rival(self.pod, other))
            .collect();
        let shuns_us = |other: &&Pod| {
            repulsions(&other.constraints()).any(|term| selects(term, other, self.pod))
        };
        if node.cordoned || !node.ready {
            Err("the node is cordoned or not Ready".into())
        } else if !has_labels(&node.labels, node_selector) || !required.is_none_or(matches) {
            Err("the pod's node selector or affinity leaves the node out".into())
        } else if let Some(taint) = untolerated(&node.taints, tolerations) {
            Err(refusal!("the pod does not tolerate taint {}", taint.key))
        } else if let Some((claim, _)) =
            self.anchors.iter().find(|(_, affinity)| !matches(affinity))
        {
            Err(refusal!(
                "the pod's claim {} is on another node",
                claim.name
            ))
        } else if !self.attracted.iter().all(within)
            || self.repelled.iter().any(within)
            || neighbours.iter().any(shuns_us)
        {
            Err("pod affinity or anti-affinity leaves the node out".into())
        } else if let Some(resource) = self.shortage(node, &neighbours) {
            Err(refusal!(
                "the node has too little {resource} left for the pod"
            ))
        } else {
            Ok(())
        }
    }

    fn shortage(&self, node: &Node, neighbours: &[&Pod]) -> Option<String> {
        if (neighbours.len() as u64 + 1) * 1000 > node.allocatable.get("pods") {
            return Some("room for pods".into());
        }
        let mut taken = Resources::default();
        for pod in neighbours.iter().chain([&self.pod]) {
            taken.merge(&pod.requests, u64::saturating_add);
        }
        let mut requests = self.pod.requests.0.iter();
        let short = requests
            .find(|(name, amount)| *amount > 0 && taken.get(name) > node.allocatable.get(name));
        short.map(|(name, _)| name.to_string())
    }
}

fn is_rival(pod: &Pod, other: &Pod) -> bool {
    !other.finished && other.meta.uid != pod.meta.uid
}

fn repulsions(constraints: &Constraints) -> impl Iterator<Item = &PodAffinityTerm> {
    let rules = constraints.affinity.pod_anti_affinity.iter();
    rules.flat_map(|rules| {
        rules
            .required_during_scheduling_ignored_during_execution
            .iter()
            .flatten()
    })
}

/// Whether `owner`'s term covers `other`. Namespaces' labels are unknown here, so a namespace selector covers all.
fn selects(term: &PodAffinityTerm, owner: &Pod, other: &Pod) -> bool {
    let namespace = &other.key().namespace;
    let in_scope = match term.namespaces.as_deref().unwrap_or_default() {
        _ if term.namespace_selector.is_some() => true,
        [] => *namespace == owner.key().namespace,
        listed => listed.contains(namespace),
    };
    in_scope
        && term
            .label_selector
            .as_ref()
            .is_some_and(|selector| labels_match(selector, &other.meta.labels.to_map()))
}

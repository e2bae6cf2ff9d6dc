//! What could give a pod other data than its own.

use super::Finding;
use super::Severity::{Error, Warning};
use crate::api::{Feature, NodeInventoryStatus, is_served};
use crate::base::names;
use crate::base::object::Key;
use crate::base::selector::is_pinned_by_field;
use crate::diagnosis::judge::Judge;
use std::collections::{BTreeMap, BTreeSet};

/// What the agents of the nodes that are up have reported.
pub(super) fn reports<'a>(
    judge: &Judge<'a>,
) -> impl Iterator<Item = (&'a Key, &'a NodeInventoryStatus)> {
    let facts = judge.facts;
    let is_up = |key: &Key| facts.nodes.get(key).is_some_and(|node| !node.down);
    let inventories = facts.inventories.iter().filter(move |(key, _)| is_up(key));
    inventories.filter_map(|(key, inventory)| Some((key, inventory.status.as_ref()?)))
}

pub fn old_agents(judge: &Judge) -> Vec<Finding> {
    let message = "Its agent keeps no history of its volumes, so it cannot tell an order from before a restore of etcd.";
    let old = reports(judge).filter(|(_, status)| !status.agent.has(Feature::Lineage));
    old.map(|(node, _)| {
        Warning.finding(
            "AgentOutdated",
            &format!("node/{node}"),
            message,
            "Upgrade that node's agent.",
        )
    })
    .collect()
}

pub fn cloned_pools(judge: &Judge) -> Vec<Finding> {
    let mut holders: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    for (node, status) in reports(judge) {
        for pool in status
            .pools
            .iter()
            .filter(|pool| is_served(pool) && !pool.id.is_empty())
        {
            holders.entry(&pool.id).or_default().insert(&node.name);
        }
    }
    let mut findings = Vec::new();
    for (pool, nodes) in holders.into_iter().filter(|(_, nodes)| nodes.len() > 1) {
        let nodes = Vec::from_iter(nodes).join(" and ");
        let message = format!(
            "The same pool is on {nodes}, as after a machine or a disk was cloned. No claim follows it, and nothing on it is erased."
        );
        let remedy = format!(
            "Unmount or wipe the clone; the {} annotation on a NodeInventory marks the node that has it.",
            names::CLONED_POOLS
        );
        findings.push(Error.finding("PoolCloned", &format!("pool/{pool}"), message, remedy));
    }
    findings
}

pub fn loose_pins(judge: &Judge) -> Vec<Finding> {
    let message = "It is pinned by matchFields, which the scheduler ignores, so a pod may start on another node with an empty folder.";
    let remedy =
        "Holdfast pins it properly once it has adopted it and no pod has it on another node.";
    let on_a_node = judge.facts.pvs.values().filter(|pv| !pv.path.is_empty());
    let loose = on_a_node.filter(|pv| pv.affinity.as_ref().is_some_and(is_pinned_by_field));
    loose
        .map(|pv| {
            Warning.finding(
                "PinnedByField",
                &format!("pv/{}", pv.meta.name()),
                message,
                remedy,
            )
        })
        .collect()
}

pub fn other_data(judge: &Judge) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (key, claim) in &judge.facts.claims {
        if let Some(found) = judge.other_data(claim) {
            findings.push(Warning.finding(
                "OtherDataFound",
                &format!("claim/{key}"),
                found.message,
                found.remedy,
            ));
        }
    }
    findings
}

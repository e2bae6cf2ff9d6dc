//! Nodes that cannot tell which blocks of a volume changed.

use super::Finding;
use super::Severity::Warning;
use crate::api::NodeInventoryStatus;
use crate::diagnosis::{Judge, quoted};

pub fn refusals(judge: &Judge) -> Vec<Finding> {
    let inventories = judge.facts.inventories.iter();
    inventories
        .filter_map(|(key, inventory)| examine(&key.name, inventory.status.as_ref()?))
        .collect()
}

fn examine(node: &str, status: &NodeInventoryStatus) -> Option<Finding> {
    let refusal = status.agent.tracker_refusal.as_deref()?;
    // btrfs needs no help from BPF.
    let is_needed =
        status.discovery.is_some() || status.pools.iter().any(|pool| pool.fs_type != "btrfs");
    let message = format!(
        "A move from here reads each changed file whole while its pod is down, as {}.",
        quoted(refusal)
    );
    let remedy = "Use Linux 6.3 or newer with BTF, and let the agent load BPF programs: no lockdown=confidentiality, \
                  and no seccomp or SELinux rule against bpf().";
    is_needed.then(|| Warning.finding("TrackerRefused", &format!("node/{node}"), message, remedy))
}

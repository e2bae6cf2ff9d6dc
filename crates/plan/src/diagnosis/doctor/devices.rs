//! Devices that the values select, and that have not become pools.

use super::Finding;
use super::Severity::{Error, Note, Warning};
use crate::api::devices::{DeviceEntry, DeviceReason};
use crate::api::{Feature, NodeInventory};
use crate::diagnosis::{Judge, quoted};

pub fn unused(judge: &Judge) -> Vec<Finding> {
    let inventories = judge.facts.inventories.iter();
    inventories
        .flat_map(|(key, inventory)| examine_node(&format!("node/{}", key.name), inventory))
        .collect()
}

fn examine_node(subject: &str, inventory: &NodeInventory) -> Vec<Finding> {
    let Some(status) = &inventory.status else {
        return Vec::new();
    };
    let entries = status.devices.iter();
    let mut findings: Vec<_> = entries.filter_map(|it| examine(subject, it)).collect();
    for pool in inventory.spec.devices.iter().flat_map(|spec| &spec.pools) {
        let name = &pool.name;
        let mut entries = status.devices.iter();
        let finding = if !status.agent.has(Feature::Devices) {
            let message = format!("The agent is too old to make pool {name} from devices.");
            Warning.finding("AgentOutdated", subject, message, "Upgrade it.")
        } else if !entries.any(|entry| entry.pool.as_ref() == Some(name)) {
            let message = format!("Pool {name} selects no device here.");
            let remedy = "`kubectl holdfast disks` lists the devices. If none is meant to be here, give the pool a nodeSelector.";
            Note.finding("NoDeviceSelected", subject, message, remedy)
        } else {
            continue;
        };
        if !findings.contains(&finding) {
            findings.push(finding);
        }
    }
    findings
}

fn examine(subject: &str, entry: &DeviceEntry) -> Option<Finding> {
    let device = entry.link.as_ref().unwrap_or(&entry.device);
    let cause = quoted(entry.message.as_deref()?);
    let message = format!("{device} is not a pool: {cause}.");
    let severity = match entry.reason? {
        DeviceReason::Failed => {
            let remedy = "Look for disk errors in the kernel's log. The agent keeps trying.";
            return Some(Error.finding("DeviceFailed", subject, message, remedy));
        }
        // A broad pattern is expected to match the system's disk and its partitions.
        DeviceReason::InUse | DeviceReason::Unfit => Note,
        _ => Warning,
    };
    let remedy = "If it is not meant to be one, narrow the pool's devices in the chart's values.";
    Some(severity.finding("DeviceSkipped", subject, message, remedy))
}

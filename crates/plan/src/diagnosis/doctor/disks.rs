//! Discovered disks.

use super::Finding;
use super::Severity::{Error, Note, Warning};
use crate::api::discovery::{DiskEntry, EntryReason};
use crate::diagnosis::{Judge, quoted};

pub fn discovery(judge: &Judge) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (key, inventory) in &judge.facts.inventories {
        let subject = format!("node/{}", key.name);
        if let Some(problem) = inventory
            .spec
            .discovery
            .as_ref()
            .and_then(|spec| spec.problem.as_deref())
        {
            let message = format!(
                "The discovery configuration is not in use: {}.",
                quoted(problem)
            );
            let remedy = "Correct it; `kubectl holdfast check-config FILE` checks it offline.";
            findings.push(Error.finding("BadDiscoveryConfig", &subject, message, remedy));
        }
        let status = inventory
            .status
            .as_ref()
            .and_then(|status| status.discovery.as_ref());
        for entry in status.iter().flat_map(|status| &status.entries) {
            findings.extend(examine(entry, &subject));
        }
    }
    findings
}

fn examine(entry: &DiskEntry, subject: &str) -> Option<Finding> {
    let path = quoted(&entry.path);
    let cause = quoted(entry.message.as_deref()?);
    let severity = match entry.reason? {
        // These are as the operator meant, or are reported with their volume.
        EntryReason::NameNotMatched | EntryReason::SetAside | EntryReason::Wiping => return None,
        EntryReason::SharedFilesystem => {
            let remedy = "Give each entry a partition or a disk of its own.";
            return Some(Warning.finding(
                "DisksShareFilesystem",
                subject,
                format!("{path} is published, but {cause}."),
                remedy,
            ));
        }
        EntryReason::NoFolder | EntryReason::NotADisk | EntryReason::ForeignVolume => Note,
        _ => Warning,
    };
    let message = format!(
        "{path} of class {} has no PV from Holdfast: {cause}.",
        entry.class
    );
    Some(severity.finding(
        "DiskSkipped",
        subject,
        message,
        "Mend the entry on the node, or leave it out with namePattern.",
    ))
}

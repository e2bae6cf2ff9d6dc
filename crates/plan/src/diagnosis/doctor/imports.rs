//! Imports that have yet to end.

use super::{Finding, Severity};
use crate::diagnosis::import::{import_on, remedy};
use crate::diagnosis::judge::Judge;
use crate::rules::import::Phase;

pub fn unfinished(judge: &Judge) -> Vec<Finding> {
    let mut findings = Vec::new();
    for volume in judge.facts.volumes.values() {
        let Some(import) = import_on(volume) else {
            continue;
        };
        let (severity, effect) = match import.phase {
            Phase::Copying => (Severity::Note, "Its pods run meanwhile."),
            _ => (Severity::Warning, "Its pods may be down until that ends."),
        };
        findings.push(severity.finding(
            "ImportUnfinished",
            &format!("claim/{}", import.claim_key()),
            format!("It is being imported ({:?}). {effect}", import.phase),
            remedy(&import, volume),
        ));
    }
    findings
}

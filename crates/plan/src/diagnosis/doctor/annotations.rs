//! Annotations under our prefix that mean nothing to us.

use super::Finding;
use super::Severity::Warning;
use crate::diagnosis::judge::Judge;
use crate::rules::annotations;

pub fn unknown(judge: &Judge) -> Vec<Finding> {
    let facts = judge.facts;
    let classes = facts.classes.values().map(|class| ("class", &class.meta));
    let claims = facts.claims.values().map(|claim| ("claim", &claim.meta));
    let pvs = facts.pvs.values().map(|pv| ("pv", &pv.meta));
    let mut findings = Vec::new();
    for (kind, meta) in classes.chain(claims).chain(pvs) {
        for found in annotations::unknown(meta.annotations.keys().map(String::as_str)) {
            let subject = format!("{kind}/{}", meta.key);
            let message = format!("The {}.", found.cause());
            let remedy = match found.meant {
                Some(meant) => format!("Did you mean {meant}?"),
                None => format!("Correct the annotation: {}.", found.remedy()),
            };
            findings.push(Warning.finding("UnknownAnnotation", &subject, message, remedy));
        }
    }
    findings
}

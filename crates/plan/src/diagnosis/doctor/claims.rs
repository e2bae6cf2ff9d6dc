//! Classes, and the claims that are blocked.

use super::{Finding, Severity};
use crate::base::names;
use crate::base::object::Kind;
use crate::diagnosis::pending::invalid_class;
use crate::diagnosis::{Judge, Judgement, State};

fn finding(severity: Severity, subject: &str, judgement: Judgement) -> Finding {
    severity.finding(
        &format!("{:?}", judgement.reason),
        subject,
        judgement.message,
        judgement.remedy,
    )
}

pub fn classes(judge: &Judge) -> Vec<Finding> {
    let mut findings = Vec::new();
    for class in judge.facts.classes.values() {
        if let Some(invalid) = invalid_class(class) {
            let subject = format!("class/{}", class.meta.name());
            findings.push(finding(Severity::Error, &subject, invalid));
        }
    }
    if let Some(several) = judge.several_defaults() {
        findings.push(finding(Severity::Warning, "cluster", several));
    }
    if judge.defaults.is_empty() && judge.facts.sees(Kind::Class) {
        findings.push(Severity::Note.finding(
            "NoDefaultClass",
            "cluster",
            "No class is the default, so a claim that names none gets no volume made for it.",
            format!(
                "If you want one, annotate it with {}=true.",
                names::DEFAULT_CLASS
            ),
        ));
    }
    findings
}

pub fn blocked(judge: &Judge) -> Vec<Finding> {
    let judgements = judge.facts.claims.keys().map(|key| (key, judge.claim(key)));
    let blocked = judgements.filter(|(_, judgement)| judgement.state() == State::Blocked);
    blocked
        .map(|(key, judgement)| finding(Severity::Error, &format!("claim/{key}"), judgement))
        .collect()
}

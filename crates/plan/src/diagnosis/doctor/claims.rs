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
    let invalid = judge.facts.classes.values().filter_map(|class| {
        Some(finding(
            Severity::Error,
            &format!("class/{}", class.meta.name()),
            invalid_class(class)?,
        ))
    });
    let mut findings: Vec<Finding> = invalid.collect();
    findings.extend(
        judge
            .several_defaults()
            .map(|several| finding(Severity::Warning, "cluster", several)),
    );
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

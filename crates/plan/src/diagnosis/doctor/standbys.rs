//! Claims that would lose more than their owners think.

use super::Finding;
use super::Severity::Warning;
use crate::base::object::Kind;
use crate::base::{duration, names};
use crate::diagnosis::judge::Judge;
use crate::diagnosis::reason::quoted;
use crate::diagnosis::views::Claim;
use crate::rules::standby::is_late;

pub fn missing_or_late(judge: &Judge) -> Vec<Finding> {
    if !judge.facts.sees(Kind::NodeVolume) {
        return Vec::new();
    }
    judge
        .facts
        .claims
        .values()
        .filter_map(|claim| examine(judge, claim))
        .collect()
}

fn examine<'a>(judge: &Judge<'a>, claim: &'a Claim) -> Option<Finding> {
    let subject = format!("claim/{}", claim.meta.key);
    let remedy = "See the claim's Events for the cause and the remedy.";
    let Some(standby) = judge.standby(claim) else {
        judge
            .facts
            .pv(&claim.volume)?
            .meta
            .annotation(names::STANDBY_INTERVAL)?;
        return Some(Warning.finding(
            "StandbyMissing",
            &subject,
            "It asks for a standby, and has none.",
            remedy,
        ));
    };
    let trouble = standby
        .reception
        .and_then(|reception| reception.message.as_deref());
    let cause = trouble
        .map(|why| format!(": {}", quoted(why)))
        .unwrap_or_default();
    let node = standby.node;
    let Some(age) = standby.age else {
        return Some(Warning.finding(
            "StandbyMissing",
            &subject,
            format!("Its standby on {node} is not whole{cause}."),
            remedy,
        ));
    };
    let message = format!(
        "Its standby on {node} is {} old{cause}.",
        duration::format(age)
    );
    is_late(age, standby.interval)
        .then(|| Warning.finding("StandbyLate", &subject, message, remedy))
}

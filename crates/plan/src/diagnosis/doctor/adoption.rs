//! The provisioners that Holdfast stands in for: still at work, badly configured, or with PVs not yet adopted.

use super::Severity::{Error, Warning};
use super::{Finding, installation};
use crate::base::names;
use crate::base::reasons::{NOT_ADOPTED, WAITING};
use crate::config::adopt::{IN_TREE, is_host_path};
use crate::diagnosis::views::{Class, Pv};
use crate::diagnosis::{Judge, quoted};
use crate::model;
use crate::rules::adoption::class::LocalPathClass;
use jiff::{SignedDuration, Timestamp};
use std::collections::{BTreeMap, BTreeSet};

/// How long a PV stands as a sign that its provisioner still runs.
const RECENT: SignedDuration = SignedDuration::from_hours(1);

/// Each provisioner, and since when Holdfast has served its classes.
type Adopted<'a> = BTreeMap<&'a str, Timestamp>;

pub fn provisioners(judge: &Judge) -> Vec<Finding> {
    let facts = judge.facts;
    // The inventory of a node that is gone keeps its last settings, as do all after an uninstall.
    if installation::is_installed(facts) == Some(false) {
        return Vec::new();
    }
    let live = facts
        .inventories
        .iter()
        .filter(|(key, _)| facts.nodes.contains_key(key));
    let mut adopted = Adopted::new();
    let mut problems = BTreeSet::new();
    for spec in live.filter_map(|(_, inventory)| inventory.spec.adoption.as_ref()) {
        for (name, since) in &spec.provisioners {
            adopted
                .entry(name)
                .and_modify(|first| *first = since.0.min(*first))
                .or_insert(since.0);
        }
        problems.extend(spec.problem.as_deref());
    }
    let mut findings = Vec::new();
    for problem in problems {
        let message = format!("local-path's settings are refused: {}.", quoted(problem));
        let remedy = "Correct them; `kubectl holdfast check-config FILE` checks them offline.";
        findings.push(Error.finding("BadLocalPathConfig", "cluster", message, remedy));
    }
    for class in facts.classes.values() {
        if adopted.contains_key(&*class.provisioner) {
            findings.extend(invalid_class(class));
        }
    }
    for (name, since) in &adopted {
        findings.extend(still_running(judge, name, *since));
    }
    for pv in facts.pvs.values() {
        findings.extend(not_adopted(judge, &adopted, pv));
    }
    findings
}

fn maker(pv: &Pv) -> Option<&str> {
    pv.meta
        .annotation(names::ADOPTED_FROM)
        .or(pv.meta.annotation(names::PROVISIONED_BY))
}

fn still_running(judge: &Judge, name: &str, since: Timestamp) -> Vec<Finding> {
    let facts = judge.facts;
    let (code, remedy) = match name {
        IN_TREE => (
            "HostPathProvisionerOn",
            "Remove --enable-hostpath-provisioner from kube-controller-manager's flags.",
        ),
        _ => (
            "OldProvisionerRunning",
            "Stop it, and keep its ConfigMap and classes.",
        ),
    };
    let pods = facts
        .pods
        .values()
        .filter(|pod| pod.is_active() && pod.provisioner.as_deref() == Some(name));
    let message =
        format!("It provisions for {name}, as Holdfast does, so the two race for each claim.");
    let running: Vec<Finding> = pods
        .map(|pod| Error.finding(code, &format!("pod/{}", pod.meta.key), &message, remedy))
        .collect();
    if !running.is_empty() {
        return running;
    }
    // A controller manager need not be a pod. A PV may have been made again by an undone move, so its claim's age tells.
    let is_new = |pv: &&Pv| {
        let claim = pv
            .claim
            .as_ref()
            .and_then(|(key, _)| facts.claims.get(key))
            .map(|claim| claim.meta.created);
        claim.is_some_and(|made| made > since) && judge.now.duration_since(pv.meta.created) < RECENT
    };
    let message = format!(
        "{name} made it within the last hour, although \
         Holdfast had taken over, so that may still run."
    );
    let made = facts
        .pvs
        .values()
        .filter(|pv| maker(pv) == Some(name))
        .filter(is_new);
    made.map(|pv| Warning.finding(code, &format!("pv/{}", pv.meta.name()), &message, remedy))
        .collect()
}

fn invalid_class(class: &Class) -> Option<Finding> {
    if is_host_path(&class.provisioner) {
        return None;
    }
    let meta = model::Meta {
        key: class.meta.key.clone(),
        annotations: class.meta.annotations.clone().into(),
        ..Default::default()
    };
    let read = LocalPathClass::read(&model::Class {
        meta,
        parameters: class.parameters.clone(),
        ..Default::default()
    });
    let cause = read.and_then(|class| class.rehearse()).err()?;
    let remedy =
        "To change a parameter, delete the class and create it again; its volumes are not touched.";
    Some(Error.finding(
        "InvalidClass",
        &format!("class/{}", class.meta.name()),
        format!("Its {cause}."),
        remedy,
    ))
}

fn not_adopted(judge: &Judge, adopted: &Adopted, pv: &Pv) -> Option<Finding> {
    if !adopted.contains_key(maker(pv)?) || pv.node_volume.is_some() || pv.path.is_empty() {
        return None;
    }
    let cause = judge
        .latest(&pv.meta.uid, &[WAITING, NOT_ADOPTED])
        .map(|event| format!(": {}", quoted(&event.message)));
    let message = format!(
        "It is not adopted, so Holdfast neither measures nor erases it{}.",
        cause.unwrap_or_default()
    );
    Some(Warning.finding(
        NOT_ADOPTED,
        &format!("pv/{}", pv.meta.name()),
        message,
        "See the PV's Events.",
    ))
}

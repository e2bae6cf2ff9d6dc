//! The controller and the agents: running, registered, and of one version.

use super::Finding;
use super::Severity::{Error, Note, Warning};
use crate::base::names;
use crate::base::object::{Key, Kind};
use crate::diagnosis::views::{Node, Pod};
use crate::diagnosis::{Facts, Judge, quoted};
use std::collections::{BTreeMap, BTreeSet};

const OWN_VERSION: &str = env!("CARGO_PKG_VERSION");

/// Nothing if our pods may lie outside what was read.
fn pods<'a>(facts: &'a Facts, component: &str) -> Option<Vec<&'a Pod>> {
    let has = |pod: &Pod, key: &str, value: &str| {
        pod.meta.labels.get(key).is_some_and(|label| label == value)
    };
    let ours = |pod: &&Pod| {
        has(pod, "app.kubernetes.io/name", "holdfast")
            && has(pod, names::COMPONENT_LABEL, component)
    };
    (facts.all_namespaces && facts.sees(Kind::Pod)).then(|| {
        facts
            .pods
            .values()
            .filter(|pod| pod.is_active())
            .filter(ours)
            .collect()
    })
}

/// Inventories and volumes outlive an uninstall, and the CSIDriver does not.
pub(super) fn is_installed(facts: &Facts) -> Option<bool> {
    facts
        .sees(Kind::CsiDriver)
        .then(|| facts.drivers.contains_key(&Key::global(names::DRIVER)))
}

/// Why a pod is not ready, as well as can be told.
fn trouble(judge: &Judge, pod: &Pod) -> String {
    let mount = judge
        .latest(&pod.meta.uid, &["FailedMount"])
        .filter(|_| !pod.mounted)
        .map(|event| &event.message);
    let cause = mount
        .or(pod.unschedulable.as_ref())
        .or(pod.waiting.as_ref());
    format!(
        "pod {} is not ready ({})",
        pod.meta.key,
        quoted(cause.unwrap_or(&pod.phase))
    )
}

pub fn controller(judge: &Judge) -> Vec<Finding> {
    let facts = judge.facts;
    if is_installed(facts) == Some(false) {
        let (severity, message) = match facts.pvs.values().any(|pv| pv.driver == names::DRIVER) {
            true => (
                Error,
                "Holdfast is not installed, so its volumes cannot be mounted.",
            ),
            false => (
                Note,
                "Holdfast is not installed, so only classes and claims were checked.",
            ),
        };
        return vec![severity.finding(
            "NotInstalled",
            "cluster",
            message,
            "Install the chart to use Holdfast's volumes.",
        )];
    }
    let stopped = pods(facts, "controller")
        .filter(|pods| is_installed(facts).is_some() && !pods.iter().any(|pod| pod.ready));
    let finding = stopped.map(|pods| {
        let cause = pods
            .first()
            .map_or("it has no pod".into(), |pod| trouble(judge, pod));
        let message =
            format!("No volume is made, grown or deleted, as the controller is down: {cause}.");
        Error.finding(
            "ControllerDown",
            "cluster",
            message,
            "Check its Deployment, and its pod's Events and log.",
        )
    });
    finding.into_iter().collect()
}

pub fn agents(judge: &Judge) -> Vec<Finding> {
    let facts = judge.facts;
    if is_installed(facts) != Some(true) {
        return Vec::new();
    }
    let pods = pods(facts, "agent");
    let by_node: Option<BTreeMap<&str, &Pod>> =
        pods.map(|pods| pods.into_iter().map(|pod| (&*pod.node, pod)).collect());
    let holding: BTreeSet<&str> = facts
        .volumes
        .values()
        .map(|volume| &*volume.spec.node)
        .collect();
    let examine = |node: &Node| {
        let name = node.meta.name();
        let subject = format!("node/{}", node.meta.name());
        let inventory = facts.inventories.get(&node.meta.key);
        let agent = inventory
            .and_then(|inventory| inventory.status.as_ref())
            .map(|status| &status.agent);
        let pod = by_node.as_ref().map(|pods| pods.get(name).copied());
        let registered = facts
            .has_registered(name, names::DRIVER)
            .or(agent.map(|agent| agent.registered));
        if node.down {
            let message = "The node is not ready, so its agent cannot report.";
            return Some(Warning.finding(
                "NodeNotReady",
                &subject,
                message,
                "Bring the node back, or delete it if it is gone for good.",
            ));
        }
        match pod {
            Some(None) => {
                let unused = inventory.is_some_and(|inventory| {
                    inventory.spec.pools.is_empty() && inventory.spec.discovery.is_none()
                });
                let set_apart = !node.taints.is_empty()
                    || node
                        .meta
                        .labels
                        .get("kubernetes.io/os")
                        .is_some_and(|os| os != "linux");
                let severity = if !holding.contains(name) && (unused || set_apart) {
                    Note
                } else {
                    Error
                };
                let remedy = "Check the agent DaemonSet's Events, and its nodeSelector and tolerations in the chart's values.";
                Some(severity.finding(
                    "AgentMissing",
                    &subject,
                    "No agent runs here, so no volume can be made or mounted.",
                    remedy,
                ))
            }
            _ if registered == Some(false)
                && pod
                    .flatten()
                    .is_none_or(|pod| pod.mounted && pod.waiting.is_none()) =>
            {
                let folder = agent
                    .map(|agent| &*agent.kubelet_dir)
                    .filter(|folder| !folder.is_empty());
                let message = format!(
                    "The kubelet has not registered the agent, which listens under {}.",
                    folder.unwrap_or("kubeletDir")
                );
                Some(Error.finding(
                    "AgentUnregistered",
                    &subject,
                    message,
                    "Set the chart's kubeletDir to the kubelet's --root-dir.",
                ))
            }
            Some(Some(pod)) if !pod.ready => {
                let message = format!("The agent is down: {}.", trouble(judge, pod));
                Some(Error.finding(
                    "AgentDown",
                    &subject,
                    message,
                    "Check the pod's Events and log, and that kubeletDir is the kubelet's --root-dir.",
                ))
            }
            _ => None,
        }
    };
    facts.nodes.values().filter_map(examine).collect()
}

pub fn versions(judge: &Judge) -> Vec<Finding> {
    let facts = judge.facts;
    let live = facts
        .inventories
        .iter()
        .filter(|(key, _)| facts.nodes.get(key).is_none_or(|node| !node.down));
    let live = live.filter(|(key, _)| facts.nodes.contains_key(key) || !facts.sees(Kind::Node));
    let agents = live
        .filter_map(|(_, inventory)| Some(("agent", &inventory.status.as_ref()?.agent.version)));
    let controllers = pods(facts, "controller").into_iter().flatten();
    let controllers = controllers.filter_map(|pod| {
        Some((
            "controller",
            pod.meta.labels.get("app.kubernetes.io/version")?,
        ))
    });
    let running: BTreeSet<(&str, &String)> = agents
        .chain(controllers)
        .filter(|(_, version)| !version.is_empty())
        .collect();
    let Some((_, first)) = running
        .first()
        .filter(|_| is_installed(facts) != Some(false))
    else {
        return Vec::new();
    };
    if running.iter().any(|(_, version)| version != first) {
        let all: Vec<String> = running
            .iter()
            .map(|(component, version)| format!("{component} {version}"))
            .collect();
        let remedy =
            "Finish the upgrade; `kubectl holdfast nodes -o wide` shows each agent's version.";
        return vec![Warning.finding(
            "VersionSkew",
            "cluster",
            format!("Versions differ: {}.", all.join(", ")),
            remedy,
        )];
    }
    let message = format!("This plugin is version {OWN_VERSION}, and the cluster runs {first}.");
    let finding = (*first != OWN_VERSION).then(|| {
        Warning.finding(
            "VersionSkew",
            "plugin",
            message,
            "Use the plugin of the cluster's version.",
        )
    });
    finding.into_iter().collect()
}

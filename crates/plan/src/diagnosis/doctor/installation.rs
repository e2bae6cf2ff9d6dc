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
pub(super) fn pods<'a>(facts: &'a Facts, component: &str) -> Option<Vec<&'a Pod>> {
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
    let finding = match is_installed(judge.facts) {
        Some(true) => controller_down(judge),
        Some(false) => Some(not_installed(judge.facts)),
        None => None,
    };
    Vec::from_iter(finding)
}

fn not_installed(facts: &Facts) -> Finding {
    let remedy = "Install the chart to use Holdfast's volumes.";
    if facts.pvs.values().any(|pv| pv.driver == names::DRIVER) {
        let message = "Holdfast is not installed, so its volumes cannot be mounted.";
        Error.finding("NotInstalled", "cluster", message, remedy)
    } else {
        let message = "Holdfast is not installed, so only classes and claims were checked.";
        Note.finding("NotInstalled", "cluster", message, remedy)
    }
}

fn controller_down(judge: &Judge) -> Option<Finding> {
    let pods = pods(judge.facts, "controller")?;
    if pods.iter().any(|pod| pod.ready) {
        return None;
    }
    let cause = match pods.first() {
        Some(pod) => trouble(judge, pod),
        None => "it has no pod".into(),
    };
    let message =
        format!("No volume is made, grown or deleted, as the controller is down: {cause}.");
    let remedy = "Check its Deployment, and its pod's Events and log.";
    Some(Error.finding("ControllerDown", "cluster", message, remedy))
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
    let mut findings = Vec::new();
    for node in facts.nodes.values() {
        let name = node.meta.name();
        let subject = format!("node/{name}");
        let pod = by_node.as_ref().and_then(|pods| pods.get(name).copied());
        if node.down {
            let message = "The node is not ready, so its agent cannot report.";
            let remedy = "Bring the node back, or delete it if it is gone for good.";
            findings.push(Warning.finding("NodeNotReady", &subject, message, remedy));
        } else if by_node.is_some() && pod.is_none() {
            findings.push(agent_missing(facts, node, &subject, holding.contains(name)));
        } else {
            findings.extend(agent_trouble(judge, node, &subject, pod));
        }
    }
    findings
}

fn agent_missing(facts: &Facts, node: &Node, subject: &str, has_volumes: bool) -> Finding {
    let inventory = facts.inventories.get(&node.meta.key);
    let unused = inventory.is_some_and(|inventory| {
        let spec = &inventory.spec;
        spec.pools.is_empty() && spec.discovery.is_none() && spec.devices.is_none()
    });
    let os = node.meta.labels.get("kubernetes.io/os");
    let set_apart = !node.taints.is_empty() || os.is_some_and(|os| os != "linux");
    let severity = if !has_volumes && (unused || set_apart) {
        Note
    } else {
        Error
    };
    let message = "No agent runs here, so no volume can be made or mounted.";
    let remedy = "Check the agent DaemonSet's Events, and its \
     nodeSelector and tolerations in the chart's values.";
    severity.finding("AgentMissing", subject, message, remedy)
}

/// `pod` is nothing if the agents' pods could not be read.
fn agent_trouble(judge: &Judge, node: &Node, subject: &str, pod: Option<&Pod>) -> Option<Finding> {
    let facts = judge.facts;
    let inventory = facts.inventories.get(&node.meta.key);
    let agent = inventory
        .and_then(|inventory| inventory.status.as_ref())
        .map(|status| &status.agent);
    let registered = facts
        .has_registered(node.meta.name(), names::DRIVER)
        .or(agent.map(|agent| agent.registered));
    let has_started = pod.is_none_or(|pod| pod.mounted && pod.waiting.is_none());
    if registered == Some(false) && has_started {
        let folder = match agent {
            Some(agent) if !agent.kubelet_dir.is_empty() => &agent.kubelet_dir,
            _ => "kubeletDir",
        };
        let message =
            format!("The kubelet has not registered the agent, which listens under {folder}.");
        let remedy = "Set the chart's kubeletDir to the kubelet's --root-dir.";
        return Some(Error.finding("AgentUnregistered", subject, message, remedy));
    }
    let pod = pod.filter(|pod| !pod.ready)?;
    let message = format!("The agent is down: {}.", trouble(judge, pod));
    let remedy = "Check the pod's Events and log, and that kubeletDir is the kubelet's --root-dir.";
    Some(Error.finding("AgentDown", subject, message, remedy))
}

/// Each component, with each version of it that runs.
fn running_versions(facts: &Facts) -> BTreeSet<(&str, &str)> {
    let mut running = BTreeSet::new();
    for (key, inventory) in &facts.inventories {
        let is_live = match facts.nodes.get(key) {
            Some(node) => !node.down,
            None => !facts.sees(Kind::Node),
        };
        if is_live && let Some(status) = &inventory.status {
            running.insert(("agent", status.agent.version.as_str()));
        }
    }
    for pod in pods(facts, "controller").unwrap_or_default() {
        if let Some(version) = pod.meta.labels.get("app.kubernetes.io/version") {
            running.insert(("controller", version.as_str()));
        }
    }
    running.retain(|(_, version)| !version.is_empty());
    running
}

pub fn versions(judge: &Judge) -> Vec<Finding> {
    if is_installed(judge.facts) == Some(false) {
        return Vec::new();
    }
    let running = running_versions(judge.facts);
    let Some((_, first)) = running.first() else {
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
    if *first == OWN_VERSION {
        return Vec::new();
    }
    let message = format!("This plugin is version {OWN_VERSION}, and the cluster runs {first}.");
    let remedy = "Use the plugin of the cluster's version.";
    vec![Warning.finding("VersionSkew", "plugin", message, remedy)]
}

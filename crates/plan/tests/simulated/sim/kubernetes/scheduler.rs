//! It prefers the node with the fewest pods, knows nothing of room, and writes to one claim at a time.

use crate::sim::api::{Api, Object};
use crate::sim::manifests::{is_deleting, key, text};
use holdfast_plan::base::names;
use holdfast_plan::base::object::{Key, Kind};
use holdfast_plan::base::selector::{has_labels, node_matches};
use holdfast_plan::engine::stamp;
use holdfast_plan::model::{Node, Pod, Pv, View};
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::rc::Rc;

/// It rejects the `shunned` nodes, for a reason that Holdfast cannot see.
pub fn run(api: &mut Api, shunned: &BTreeSet<String>) {
    for pod in api.list(Kind::Pod) {
        if pod["spec"]["nodeName"].is_null() {
            schedule(&pod, api, shunned);
        }
    }
}

fn schedule(object: &Object, api: &mut Api, shunned: &BTreeSet<String>) {
    let pod: &Pod = object.view();
    let claims = pod
        .claim_keys()
        .map(|key| api.get(Kind::Claim, &key).cloned());
    let Some(claims) = claims.collect::<Option<Vec<_>>>() else {
        return fail(object, "Unschedulable", api);
    };
    let Some(node) = choose_node(pod, &claims, api, shunned) else {
        return fail(object, "Unschedulable", api);
    };
    if let Some(claim) = claims.iter().find(|claim| awaits_node(claim, api)) {
        let choice = json!({"metadata": {"annotations": {names::SELECTED_NODE: node}}});
        api.patch(Kind::Claim, &key(claim), &choice);
        if api.now.duration_since(pod.meta.created).as_secs() > 2 {
            fail(object, "SchedulerError", api);
        }
    } else if claims.iter().all(|claim| is_bound(claim)) {
        let binding = json!({"spec": {"nodeName": node}, "status": {"conditions": []}});
        api.patch(Kind::Pod, pod.key(), &binding);
    }
}

fn choose_node(
    pod: &Pod,
    claims: &[Rc<Object>],
    api: &Api,
    shunned: &BTreeSet<String>,
) -> Option<String> {
    let selector = &pod.constraints().node_selector;
    let suits = |node: &&Node| {
        let is_open = node.ready && !node.cordoned && !shunned.contains(node.name());
        is_open
            && has_labels(&node.labels, selector)
            && claims.iter().all(|claim| allows(claim, node, api))
    };
    let load = |node: &&Node| {
        api.iter(Kind::Pod)
            .filter(|pod| pod["spec"]["nodeName"] == node.name())
            .count()
    };
    let nodes = api.iter(Kind::Node).map(|node| node.view::<Node>());
    Some(nodes.filter(suits).min_by_key(load)?.name().into())
}

fn allows(claim: &Value, node: &Node, api: &Api) -> bool {
    if is_deleting(claim) {
        return false;
    }
    let Some(pv) = claim["spec"]["volumeName"].as_str() else {
        return selected_node(claim).is_none_or(|chosen| chosen == node.name());
    };
    let Some(pv) = api.get(Kind::Pv, &Key::global(pv)) else {
        return false;
    };
    let affinity = pv.view::<Pv>().affinity();
    affinity.is_none_or(|affinity| node_matches(&affinity, node.name(), &node.labels))
}

fn selected_node(claim: &Value) -> Option<&str> {
    claim["metadata"]["annotations"][names::SELECTED_NODE].as_str()
}

fn is_bound(claim: &Value) -> bool {
    claim["status"]["phase"] == "Bound"
}

fn awaits_node(claim: &Value, api: &Api) -> bool {
    let class = Key::global(text(&claim["spec"]["storageClassName"]));
    let class = api.get(Kind::Class, &class);
    let binds_late = class.is_some_and(|class| class["volumeBindingMode"] != "Immediate");
    binds_late && !is_bound(claim) && selected_node(claim).is_none()
}

fn fail(object: &Object, reason: &str, api: &mut Api) {
    if object["status"]["conditions"][0]["reason"] == reason {
        return;
    }
    let pod: &Pod = object.view();
    let since = stamp(pod.unschedulable_since.unwrap_or(api.now));
    let refusal = json!({"type": "PodScheduled", "status": "False", "reason": reason, "lastTransitionTime": since});
    api.patch(
        Kind::Pod,
        pod.key(),
        &json!({"status": {"conditions": [refusal]}}),
    );
}

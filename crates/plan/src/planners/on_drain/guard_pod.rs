//! A node's guard: a pod that does nothing but wait to be evicted.

use crate::base::names;
use crate::base::object::Kind;
use crate::base::refusal::Refusal;
use crate::config::guard::GuardSettings;
use crate::engine::{Step, Write, after};
use crate::model::{By, Node, Pod, View, World, guarding};
use crate::refusal;
use jiff::Timestamp;
use serde_json::{Value, json};
use std::time::Duration;

/// A month. Karpenter stops waiting for a pod a minute after its grace period, or as soon as it has stopped.
const GRACE_SECONDS: u32 = 30 * 24 * 60 * 60;
/// A kubelet that has refused one guard would refuse the next.
const SHORTEST_LIFE: Duration = Duration::from_secs(30);

pub fn on<'a>(world: &'a World, node: &str) -> Vec<&'a Pod> {
    let labelled = world.pods.find(By::Mark, &guarding(node));
    labelled
        .filter(|pod| pod.key().namespace == world.settings.namespace)
        .collect()
}

pub fn dismiss(guards: &[&Pod]) -> Step {
    let removals = guards.iter().map(|guard| Write::delete_within(*guard, 0));
    removals.fold(Step::idle(), Step::write)
}

/// The next step towards exactly one guard, which nobody has evicted.
pub fn keep_one(world: &World, node: &Node, guards: &[&Pod], now: Timestamp) -> Step {
    let Ok(template) = Template::of(world) else {
        return dismiss(guards);
    };
    let is_standing = |guard: &&Pod| !guard.meta.deleting && !guard.finished;
    // A drain may have listed the present guard, and would not wait for another.
    if node.is_closed() && guards.iter().any(is_standing) {
        return Step::idle();
    }
    let name = template.name(node);
    let creation = Write::create(Kind::Pod, template.manifest(node));
    let Some(current) = guards.iter().find(|guard| guard.name() == name) else {
        return creation.into();
    };
    if is_standing(current) {
        let mut outdated = guards.to_vec();
        outdated.retain(|guard| guard.name() != name);
        return dismiss(&outdated);
    }
    let retry = after(current.meta.created, SHORTEST_LIFE);
    if !current.meta.deleting && now < retry {
        let message = format!(
            "a drain would not wait for this node's data, as pod {} has failed; see its Events",
            current.key()
        );
        return Step::until(retry).warn(node, "DrainNotGuarded", message);
    }
    dismiss(&[current]).write(creation)
}

pub struct Template<'a> {
    namespace: &'a str,
    settings: &'a GuardSettings,
    account_uid: &'a str,
}

impl<'a> Template<'a> {
    pub fn of(world: &'a World) -> Result<Self, Refusal> {
        let refuse = |why: &str| refusal!("{} has no effect, as {why}", names::ON_DRAIN);
        let settings = world.settings.guard.as_ref().ok_or_else(|| {
            refuse("guard pods need the admission policies; set the chart's admissionPolicy.enabled to true")
        })?;
        let account_uid = world.settings.account_uid.as_deref().ok_or_else(|| {
            refuse(
                "the controller cannot read its ServiceAccount's token; run it as the chart does",
            )
        })?;
        Ok(Self {
            namespace: &world.settings.namespace,
            settings,
            account_uid,
        })
    }

    /// It changes with the template, so that an upgrade makes the new guard before it removes the old.
    fn name(&self, node: &Node) -> String {
        let settings = json!(self.settings).to_string();
        let id = names::digest(&[node.name(), &settings, self.account_uid]);
        format!("holdfast-guard-{}-{id:.8}", names::stem(node.name()))
    }

    fn manifest(&self, node: &Node) -> Value {
        // `kubectl drain` refuses a pod with no controller, and an uninstall takes the guards along with this one.
        let owner = json!({
            "apiVersion": "v1",
            "kind": "ServiceAccount",
            "name": "holdfast-controller",
            "uid": self.account_uid,
            "controller": true,
        });
        let metadata = json!({
            "namespace": self.namespace,
            "name": self.name(node),
            "labels": {"app.kubernetes.io/name": "holdfast", names::COMPONENT_LABEL: names::GUARD_COMPONENT},
            "annotations": {
                // Otherwise the owner's kind would keep cluster-autoscaler from ever draining the node.
                "cluster-autoscaler.kubernetes.io/safe-to-evict": "true",
            },
            "ownerReferences": [owner],
        });
        let spec = json!({
            "nodeName": node.name(),
            // Not NoSchedule: Karpenter overlooks a pod that tolerates its taint.
            "tolerations": [{"operator": "Exists", "effect": "NoExecute"}],
            "priorityClassName": self.settings.priority_class_name,
            "imagePullSecrets": self.settings.image_pull_secrets,
            "serviceAccountName": "holdfast-drain-guard",
            "enableServiceLinks": false,
            "terminationGracePeriodSeconds": GRACE_SECONDS,
            "containers": [self.container()],
        });
        json!({"metadata": metadata, "spec": spec})
    }

    /// It requests nothing, so that a full node need not make room for it.
    fn container(&self) -> Value {
        let field = |name: &str, path: &str| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
        let env = [
            field("POD_NAMESPACE", "metadata.namespace"),
            field("POD_NAME", "metadata.name"),
            field("POD_UID", "metadata.uid"),
        ];
        json!({
            "name": "guard",
            "image": self.settings.image,
            "imagePullPolicy": self.settings.image_pull_policy,
            "args": ["guard"],
            "env": env,
            "securityContext": {
                "runAsNonRoot": true,
                "runAsUser": 65532,
                "runAsGroup": 65532,
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": {"drop": ["ALL"]},
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        })
    }
}

//! Builders for the objects that scenarios use, and readers for those that they get back.

use serde_json::{Value, json};

const IDLE: &str = "sleep 2147483647 & wait";

/// Merges maps key by key. Anything else replaces what was there, and `null` inside a map removes a key.
pub fn merge(into: &mut Value, patch: Value) {
    match (into, patch) {
        (Value::Object(fields), Value::Object(patch)) => {
            for (key, value) in patch {
                match value {
                    Value::Null => drop(fields.remove(&key)),
                    value => merge(fields.entry(key).or_insert(Value::Null), value),
                }
            }
        }
        (_, Value::Null) => {}
        (into, patch) => *into = patch,
    }
}

/// A JSON string, or "" for anything else.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

/// A JSON array's items, or none.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The object's condition of this type, or `null`.
pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    items(&object["status"]["conditions"])
        .iter()
        .find(|condition| condition["type"] == kind)
        .unwrap_or(&Value::Null)
}

/// A pod or node is Ready, and is not being deleted.
pub fn is_ready(object: &Value) -> bool {
    condition(object, "Ready")["status"] == "True"
        && object["metadata"]["deletionTimestamp"].is_null()
}

/// An object in the making. Pod methods reach a workload's pod template, and claim methods a StatefulSet's claim.
#[derive(Clone, Debug)]
pub struct Object(pub Value);

impl From<Object> for Value {
    fn from(object: Object) -> Self {
        object.0
    }
}

/// 64Mi of class `holdfast`, ReadWriteOnce.
pub fn claim(name: &str) -> Object {
    Object(
        json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": {
            "storageClassName": "holdfast", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "64Mi"}},
        }}),
    )
}

/// An idle BusyBox, whose container is named `main`.
pub fn pod(name: &str) -> Object {
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": name}}, "spec": {
        "terminationGracePeriodSeconds": 1, "automountServiceAccountToken": false, "enableServiceLinks": false,
        "containers": [{"name": "main", "image": "busybox", "imagePullPolicy": "IfNotPresent"}],
    }});
    Object(pod).run("true")
}

/// Pods `NAME-0` and so on, started together, each with a claim `data-NAME-0` at `/data`.
pub fn stateful_set(name: &str, replicas: u32) -> Object {
    let pod =
        pod(name).container(json!({"volumeMounts": [{"name": "data", "mountPath": "/data"}]}));
    Object(
        json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": name}, "spec": {
            "replicas": replicas, "serviceName": name, "podManagementPolicy": "Parallel",
            "selector": {"matchLabels": {"app": name}},
            "template": {"metadata": {"labels": {"app": name}}, "spec": pod.0["spec"]},
            "volumeClaimTemplates": [claim("data").0],
        }}),
    )
}

/// One replica, replaced only once the last has ended.
pub fn deployment(name: &str) -> Object {
    Object(
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": {
            "replicas": 1, "strategy": {"type": "Recreate"}, "selector": {"matchLabels": {"app": name}},
            "template": {"metadata": {"labels": {"app": name}}, "spec": pod(name).0["spec"]},
        }}),
    )
}

/// A Holdfast StorageClass: WaitForFirstConsumer, Delete, and open to growth.
pub fn class(name: &str, parameters: Value) -> Object {
    Object(json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": name},
        "provisioner": holdfast_plan::base::names::DRIVER, "parameters": parameters, "reclaimPolicy": "Delete",
        "volumeBindingMode": "WaitForFirstConsumer", "allowVolumeExpansion": true,
    }))
}

fn push(list: &mut Value, item: Value) {
    *list = [items(list), &[item]].concat().into();
}

impl Object {
    /// Merges anything into the object.
    pub fn with(mut self, patch: Value) -> Self {
        merge(&mut self.0, patch);
        self
    }

    pub fn namespace(self, namespace: &str) -> Self {
        self.with(json!({"metadata": {"namespace": namespace}}))
    }

    pub fn annotate(self, key: &str, value: &str) -> Self {
        self.with(json!({"metadata": {"annotations": {key: value}}}))
    }

    pub fn label(self, key: &str, value: &str) -> Self {
        self.with(json!({"metadata": {"labels": {key: value}}}))
    }

    pub fn immediate(self) -> Self {
        self.with(json!({"volumeBindingMode": "Immediate"}))
    }

    pub fn retain(self) -> Self {
        self.with(json!({"reclaimPolicy": "Retain"}))
    }

    /// Merges into the claim's spec.
    pub fn claim_spec(mut self, patch: Value) -> Self {
        let is_set = self.0["kind"] == "StatefulSet";
        let claim = if is_set {
            &mut self.0["spec"]["volumeClaimTemplates"][0]
        } else {
            &mut self.0
        };
        merge(&mut claim["spec"], patch);
        self
    }

    pub fn class(self, class: &str) -> Self {
        self.claim_spec(json!({"storageClassName": class}))
    }

    pub fn size(self, size: &str) -> Self {
        self.claim_spec(json!({"resources": {"requests": {"storage": size}}}))
    }

    pub fn block(self) -> Self {
        self.claim_spec(json!({"volumeMode": "Block"}))
    }

    pub fn access(self, mode: &str) -> Self {
        self.claim_spec(json!({"accessModes": [mode]}))
    }

    /// Places a claim as the scheduler would, with no pod.
    pub fn selected_node(self, node: &str) -> Self {
        self.annotate(holdfast_plan::base::names::SELECTED_NODE, node)
    }

    fn pod(&mut self) -> &mut Value {
        if self.0["kind"] == "Pod" {
            &mut self.0["spec"]
        } else {
            &mut self.0["spec"]["template"]["spec"]
        }
    }

    /// Merges into the pod's spec.
    pub fn pod_spec(mut self, patch: Value) -> Self {
        merge(self.pod(), patch);
        self
    }

    /// Merges into the pod's container.
    pub fn container(mut self, patch: Value) -> Self {
        merge(&mut self.pod()["containers"][0], patch);
        self
    }

    /// Runs a shell script at each start, then idles.
    pub fn run(self, script: &str) -> Self {
        // Kubernetes would turn `$$` into `$`.
        let script = script.replace('$', "$$");
        self.container(
            json!({"command": ["sh", "-c", format!("trap exit TERM\n{script}\n{IDLE}")]}),
        )
    }

    pub fn image(self, image: &str) -> Self {
        self.container(json!({"image": image}))
    }

    /// Only this node will do. The pod still goes through the scheduler.
    pub fn on(self, node: &str) -> Self {
        self.pod_spec(json!({"nodeSelector": {holdfast_plan::base::names::HOSTNAME_LABEL: node}}))
    }

    /// A workload's pods take different nodes where they can.
    pub fn spread(self) -> Self {
        let term = json!({"topologyKey": holdfast_plan::base::names::HOSTNAME_LABEL, "labelSelector": self.0["spec"]["selector"]});
        let preferred = json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": term}]});
        self.pod_spec(json!({"affinity": {"podAntiAffinity": preferred}}))
    }

    /// Mounts a claim at `/data`.
    pub fn claim(self, claim: &str) -> Self {
        self.mount(claim, "/data")
    }

    pub fn mount(self, claim: &str, at: &str) -> Self {
        self.volume(
            json!({"persistentVolumeClaim": {"claimName": claim}}),
            json!({"mountPath": at}),
        )
    }

    /// Gives the pod a Block claim as the device `at`.
    pub fn device(self, claim: &str, at: &str) -> Self {
        self.volume(
            json!({"persistentVolumeClaim": {"claimName": claim}}),
            json!({"devicePath": at}),
        )
    }

    /// Adds any volume source, with a `volumeMounts` or `volumeDevices` entry. Both get the name `v0`, `v1`, ...
    pub fn volume(mut self, mut source: Value, mut usage: Value) -> Self {
        let pod = self.pod();
        let name = format!("v{}", items(&pod["volumes"]).len());
        let list = if usage["devicePath"].is_null() {
            "volumeMounts"
        } else {
            "volumeDevices"
        };
        source["name"] = name.as_str().into();
        usage["name"] = name.into();
        push(&mut pod["volumes"], source);
        push(&mut pod["containers"][0][list], usage);
        self
    }
}

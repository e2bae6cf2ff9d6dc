//! Building and reading API objects as JSON.

use holdfast_plan::base::object::Key;
use serde_json::{Value, json};

pub const GIB: u64 = 1 << 30;
/// The class of discovered disks, whose folder is `/DISK_CLASS`.
pub const DISK_CLASS: &str = "ssd";

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub fn uid(object: &Value) -> &str {
    text(&object["metadata"]["uid"])
}

pub fn key(object: &Value) -> Key {
    Key::new(text(&object["metadata"]["namespace"]), name(object))
}

pub fn is_deleting(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

/// Applies a JSON merge patch.
pub fn merge(target: &mut Value, patch: &Value) {
    let Value::Object(fields) = patch else {
        *target = patch.clone();
        return;
    };
    if !target.is_object() {
        *target = json!({});
    }
    for (field, value) in fields {
        match value {
            Value::Null => drop(target.as_object_mut().unwrap().remove(field)),
            _ => merge(&mut target[field], value),
        }
    }
}

pub fn with(mut object: Value, patch: Value) -> Value {
    merge(&mut object, &patch);
    object
}

pub fn local(name: &str) -> Key {
    Key::new("default", name)
}

pub fn claim(name: &str, size: &str) -> Value {
    json!({
        "metadata": {"namespace": "default", "name": name},
        "spec": {
            "storageClassName": "holdfast",
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": size}},
        },
    })
}

pub fn pod(name: &str, claims: &[&str]) -> Value {
    let volume = |claim| json!({"persistentVolumeClaim": {"claimName": claim}});
    let volumes: Vec<Value> = claims.iter().map(volume).collect();
    json!({"metadata": {"namespace": "default", "name": name}, "spec": {"volumes": volumes}})
}

pub fn stateful_set(name: &str, replicas: u32, templates: &[&str]) -> Value {
    let templates: Vec<Value> = templates.iter().map(|name| claim(name, "1Gi")).collect();
    json!({
        "metadata": {"namespace": "default", "name": name},
        "spec": {"replicas": replicas, "volumeClaimTemplates": templates},
    })
}

/// A claim as a `dataSource`.
pub fn of_claim(name: &str) -> Value {
    json!({"kind": "PersistentVolumeClaim", "name": name})
}

/// A snapshot as a `dataSource`.
pub fn of_snapshot(name: &str) -> Value {
    json!({"apiGroup": "snapshot.storage.k8s.io", "kind": "VolumeSnapshot", "name": name})
}

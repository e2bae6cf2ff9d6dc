//! An API server in memory: versions, preconditions, finalizers and a log of changes.

use holdfast_plan::base::object::{Key, Kind};
use holdfast_plan::base::selector::node_matches;
use holdfast_plan::engine::{Guard, Write, stamp};
use holdfast_plan::model::{Node, View};
use jiff::Timestamp;
use serde_json::{Value, json};
use std::collections::BTreeMap;

pub struct Change {
    pub kind: Kind,
    pub deleted: bool,
    pub json: String,
}

#[derive(Default)]
pub struct Api {
    pub now: Timestamp,
    pub log: Vec<Change>,
    objects: BTreeMap<(Kind, Key), Value>,
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub fn key(object: &Value) -> Key {
    Key::new(text(&object["metadata"]["namespace"]), name(object))
}

pub fn is_deleting(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

pub fn merge(target: &mut Value, patch: &Value) {
    let Value::Object(fields) = patch else {
        return *target = patch.clone();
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

impl Api {
    pub fn get(&self, kind: Kind, key: &Key) -> Option<&Value> {
        self.objects.get(&(kind, key.clone()))
    }

    pub fn list(&self, kind: Kind) -> Vec<Value> {
        self.objects
            .iter()
            .filter(|((other, _), _)| *other == kind)
            .map(|(_, object)| object.clone())
            .collect()
    }

    /// Nothing if the name is taken.
    pub fn create(&mut self, kind: Kind, given: &Value) -> Option<Value> {
        if self.get(kind, &key(given)).is_some() {
            return None;
        }
        let mut object = Value::Null;
        merge(&mut object, given);
        let uid = format!("uid{}", self.log.len());
        merge(
            &mut object,
            &json!({"metadata": {"uid": uid, "generation": 1, "creationTimestamp": stamp(self.now)}}),
        );
        let protection = match kind {
            Kind::Claim => "kubernetes.io/pvc-protection",
            Kind::Pv => "kubernetes.io/pv-protection",
            _ => return Some(self.store(kind, object)),
        };
        object["metadata"]["finalizers"] = [
            items(&object["metadata"]["finalizers"]),
            &[protection.into()],
        ]
        .concat()
        .into();
        Some(self.store(kind, object))
    }

    /// Nothing if the object is absent, or a precondition in the patch fails.
    pub fn patch(&mut self, kind: Kind, key: &Key, patch: &Value) -> Option<Value> {
        let old = self.get(kind, key)?;
        let differs = |field: &str| {
            patch["metadata"]
                .get(field)
                .is_some_and(|wanted| *wanted != old["metadata"][field])
        };
        if differs("uid") || differs("resourceVersion") {
            return None;
        }
        let mut new = old.clone();
        merge(&mut new, patch);
        if new == *old {
            return Some(new);
        }
        if new["spec"] != old["spec"] {
            new["metadata"]["generation"] =
                (old["metadata"]["generation"].as_i64().unwrap() + 1).into();
        }
        let binding = kind == Kind::NodeVolume && old["spec"]["erase"]["onlyIfUnused"] == false;
        assert!(
            !binding || !new["spec"]["erase"].is_null(),
            "the CRD forbids withdrawing an erase order"
        );
        Some(self.store(kind, new))
    }

    /// A scheduled pod stays until its kubelet or a grace of zero removes it.
    pub fn delete(&mut self, kind: Kind, key: &Key, grace_seconds: Option<u32>) {
        let Some(object) = self.get(kind, key) else {
            return;
        };
        let lingers =
            kind == Kind::Pod && !object["spec"]["nodeName"].is_null() && grace_seconds != Some(0);
        let since = object["metadata"]
            .get("deletionTimestamp")
            .cloned()
            .unwrap_or(stamp(self.now).into());
        let patch = json!({"metadata": {"deletionTimestamp": since, "deletionGracePeriodSeconds": u8::from(lingers)}});
        self.patch(kind, key, &patch);
    }

    fn store(&mut self, kind: Kind, mut object: Value) -> Value {
        let metadata = &mut object["metadata"];
        metadata["resourceVersion"] = (self.log.len() + 1).to_string().into();
        let deleted = metadata.get("deletionGracePeriodSeconds") == Some(&json!(0))
            && metadata
                .get("finalizers")
                .is_none_or(|finalizers| items(finalizers).is_empty());
        self.log.push(Change {
            kind,
            deleted,
            json: object.to_string(),
        });
        match deleted {
            true => self.objects.remove(&(kind, key(&object))),
            false => self.objects.insert((kind, key(&object)), object.clone()),
        };
        object
    }

    pub fn confirms(&self, guard: &Guard) -> bool {
        match guard {
            Guard::At { kind, key, version } => {
                self.get(*kind, key).map(|object| {
                    text(&object["metadata"]["resourceVersion"])
                        .parse()
                        .unwrap()
                }) == *version
            }
            Guard::NoNodeMatches(affinity) => self.list(Kind::Node).iter().all(|node| {
                let node = Node::parse(&node.to_string()).unwrap();
                !node_matches(affinity, node.name(), &node.labels)
            }),
        }
    }

    /// The answer, which is null for a deletion. Nothing if the write is refused.
    pub fn write(&mut self, write: &Write) -> Option<Value> {
        match write {
            Write::Create { kind, object, .. } => self.create(*kind, object),
            Write::Patch { target, patch, .. } => self.patch(target.kind, &target.key, patch),
            Write::Evict { target } => {
                self.get(target.kind, &target.key)
                    .is_none_or(|pod| pod["metadata"]["uid"] == *target.uid)
                    .then_some(())?;
                self.delete(target.kind, &target.key, None);
                Some(Value::Null)
            }
            Write::Delete {
                target,
                version,
                grace_seconds,
            } => {
                let guard = Guard::At {
                    kind: target.kind,
                    key: target.key.clone(),
                    version: Some(*version),
                };
                (self.get(target.kind, &target.key).is_none() || self.confirms(&guard))
                    .then_some(())?;
                self.delete(target.kind, &target.key, *grace_seconds);
                Some(Value::Null)
            }
        }
    }
}

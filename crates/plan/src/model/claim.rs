//! A PersistentVolumeClaim.

use super::derived;
use super::wire::Storage;
use super::{By, Envelope, Meta, View};
use crate::api::ClaimRef;
use crate::base::names;
use crate::base::object::Kind;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

#[derive(Debug, PartialEq)]
pub struct Claim {
    pub meta: Meta,
    pub class: Option<String>,
    pub volume_name: Option<String>,
    pub access_modes: Vec<String>,
    pub block: bool,
    /// Nothing if the request is too large to count.
    pub request: Option<u64>,
    pub has_selector: bool,
    pub attributes_class: Option<String>,
    pub source: Option<Box<DataSource>>,
    pub bound: bool,
    pub capacity: u64,
    /// `status.allocatedResources`: the size that a resize aims at.
    pub allocated: Option<u64>,
    /// `status.allocatedResourceStatuses`: how far that resize is.
    pub resize: Option<String>,
    pub conditions: Vec<Value>,
    spec: Box<str>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DataSource {
    pub api_group: Option<String>,
    pub kind: String,
    pub name: String,
    pub namespace: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    storage_class_name: Option<String>,
    volume_name: Option<String>,
    access_modes: Vec<String>,
    volume_mode: String,
    resources: Requests,
    selector: Option<Value>,
    volume_attributes_class_name: Option<String>,
    data_source: Option<Box<DataSource>>,
    data_source_ref: Option<Box<DataSource>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Requests {
    requests: Storage,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    capacity: Storage,
    allocated_resources: Storage,
    allocated_resource_statuses: Storage,
    conditions: Vec<Value>,
}

impl View for Claim {
    const KIND: Kind = Kind::Claim;

    fn parse(json: &str) -> serde_json::Result<Self> {
        let Envelope::<Box<RawValue>, Status> {
            metadata: meta,
            spec: text,
            status,
        } = serde_json::from_str(json)?;
        let spec: Spec = serde_json::from_str(text.get())?;
        let status = status.unwrap_or_default();
        let class = derived::class_name(
            meta.annotations.get(names::BETA_CLASS),
            spec.storage_class_name.as_deref(),
        );
        let named = |name: &String| !name.is_empty();
        Ok(Self {
            class: class.map(String::from).filter(named),
            volume_name: spec.volume_name.filter(named),
            access_modes: spec.access_modes,
            block: spec.volume_mode == "Block",
            request: spec.resources.requests.bytes(),
            has_selector: spec.selector.is_some(),
            attributes_class: spec.volume_attributes_class_name.filter(named),
            source: spec.data_source_ref.or(spec.data_source),
            bound: status.phase == "Bound",
            capacity: status.capacity.bytes().unwrap_or(0),
            allocated: status.allocated_resources.bytes(),
            resize: Some(status.allocated_resource_statuses.storage).filter(named),
            conditions: status.conditions,
            spec: text.into(),
            meta,
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn index_keys(&self) -> Vec<(By, String)> {
        let marks = [names::RECOVERING, names::ON_DRAIN].into_iter();
        let carried = marks.filter(|mark| self.annotation(mark).is_some());
        carried.map(|mark| (By::Mark, mark.into())).collect()
    }
}

impl Claim {
    pub fn selected_node(&self) -> Option<&str> {
        self.annotation(names::SELECTED_NODE)
            .filter(|node| !node.is_empty())
    }

    /// It has no volume yet, and still wants one.
    pub fn is_pending(&self) -> bool {
        self.volume_name.is_none() && !self.meta.deleting
    }

    pub fn claim_ref(&self) -> ClaimRef {
        ClaimRef {
            namespace: self.meta.key.namespace.clone(),
            name: self.name().into(),
            uid: self.meta.uid.clone(),
        }
    }

    /// The name, labels, annotations and spec.
    pub fn manifest(&self) -> Value {
        let Meta {
            key,
            labels,
            annotations,
            ..
        } = &self.meta;
        json!({
            "metadata": {
                "namespace": key.namespace,
                "name": key.name,
                "labels": labels,
                "annotations": annotations,
            },
            "spec": serde_json::from_str::<Value>(&self.spec).unwrap_or_default(),
        })
    }
}

//! The kinds of which planners need only a few fields.

use super::{By, Envelope, Meta, View};
use crate::names;
use crate::object::Kind;
use crate::selector::Labels;
use k8s_openapi::api::core::v1::TopologySelectorTerm;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Class {
    #[serde(rename = "metadata")]
    pub meta: Meta,
    pub provisioner: String,
    pub parameters: Labels,
    pub reclaim_policy: Option<String>,
    pub volume_binding_mode: String,
    pub mount_options: Vec<String>,
    pub allowed_topologies: Vec<TopologySelectorTerm>,
}

impl Class {
    pub fn waits_for_consumer(&self) -> bool {
        self.volume_binding_mode == "WaitForFirstConsumer"
    }

    pub fn deletes(&self) -> bool {
        self.reclaim_policy.as_deref() != Some("Retain")
    }
}

impl View for Class {
    const KIND: Kind = Kind::Class;

    fn parse(json: &str) -> serde_json::Result<Self> {
        serde_json::from_str(json)
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

/// One of our CSIStorageCapacity objects.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Capacity {
    #[serde(rename = "metadata")]
    pub meta: Meta,
    pub capacity: String,
    pub maximum_volume_size: String,
}

impl View for Capacity {
    const KIND: Kind = Kind::Capacity;

    fn parse(json: &str) -> serde_json::Result<Self> {
        serde_json::from_str(json)
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn index_keys(&self) -> Vec<(By, String)> {
        self.annotation(names::NODE)
            .map(|node| (By::Node, node.into()))
            .into_iter()
            .collect()
    }
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ConfigMap {
    #[serde(rename = "metadata")]
    pub meta: Meta,
    pub data: Labels,
}

impl View for ConfigMap {
    const KIND: Kind = Kind::ConfigMap;

    fn parse(json: &str) -> serde_json::Result<Self> {
        serde_json::from_str(json)
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

#[derive(Debug, PartialEq)]
pub struct StatefulSet {
    /// Without annotations.
    pub meta: Meta,
    pub ordinals: std::ops::Range<u64>,
    pub templates: Vec<String>,
}

impl View for StatefulSet {
    const KIND: Kind = Kind::StatefulSet;

    fn parse(json: &str) -> serde_json::Result<Self> {
        let Envelope::<Value, IgnoredAny> {
            metadata: mut meta,
            spec,
            ..
        } = serde_json::from_str(json)?;
        meta.annotations = Default::default();
        let first = spec["ordinals"]["start"].as_u64().unwrap_or(0);
        let templates = spec["volumeClaimTemplates"]
            .as_array()
            .into_iter()
            .flatten();
        Ok(Self {
            meta,
            ordinals: first..first.saturating_add(spec["replicas"].as_u64().unwrap_or(1)),
            templates: templates
                .filter_map(|template| template["metadata"]["name"].as_str().map(String::from))
                .collect(),
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }

    /// Its claims' names, less the ordinal.
    fn index_keys(&self) -> Vec<(By, String)> {
        let key = &self.meta.key;
        self.templates
            .iter()
            .map(|template| {
                (
                    By::Claim,
                    format!("{}/{template}-{}", key.namespace, key.name),
                )
            })
            .collect()
    }
}

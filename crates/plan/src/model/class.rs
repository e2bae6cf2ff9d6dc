//! A StorageClass.

use super::derived;
use super::{Meta, View};
use crate::base::object::Kind;
use crate::base::selector::Labels;
use k8s_openapi::api::core::v1::TopologySelectorTerm;
use serde::Deserialize;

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
        derived::waits_for_consumer(&self.volume_binding_mode)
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

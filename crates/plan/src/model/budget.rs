//! A PodDisruptionBudget.

use super::{Envelope, Meta, View};
use crate::base::object::Kind;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;

/// A PodDisruptionBudget.
#[derive(Debug, PartialEq)]
pub struct Budget {
    pub meta: Meta,
    /// Without one, it covers no pod.
    pub selector: Option<LabelSelector>,
    /// Zero while the status is behind the spec.
    pub allowed: usize,
    pub lets_unready_go: bool,
}

impl View for Budget {
    const KIND: Kind = Kind::Budget;

    fn parse(json: &str) -> serde_json::Result<Self> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Spec {
            selector: Option<LabelSelector>,
            unhealthy_pod_eviction_policy: String,
        }
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Status {
            observed_generation: i64,
            disruptions_allowed: usize,
            current_healthy: u32,
            desired_healthy: u32,
        }
        let Envelope::<Option<Spec>, Status> {
            metadata: mut meta,
            spec,
            status,
        } = serde_json::from_str(json)?;
        let spec = spec.unwrap_or_default();
        let status = status.unwrap_or_default();
        meta.annotations = Default::default();
        let status_is_behind = status.observed_generation < meta.generation;
        let is_met = status.desired_healthy > 0 && status.current_healthy >= status.desired_healthy;
        Ok(Self {
            selector: spec.selector,
            allowed: if status_is_behind {
                0
            } else {
                status.disruptions_allowed
            },
            lets_unready_go: spec.unhealthy_pod_eviction_policy == "AlwaysAllow" || is_met,
            meta,
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

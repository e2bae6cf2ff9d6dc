//! A StatefulSet.

use super::{By, Envelope, Meta, View};
use crate::base::object::Kind;
use serde::de::IgnoredAny;
use serde_json::Value;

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

//! A StatefulSet.

use super::derived;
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
        Ok(Self {
            meta,
            ordinals: derived::ordinals(&spec),
            templates: derived::claim_templates(&spec).map(String::from).collect(),
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }

    /// Its claims' names, less the ordinal.
    fn index_keys(&self) -> Vec<(By, String)> {
        let set = self.key();
        let mut keys = Vec::new();
        for template in &self.templates {
            let stem = derived::claim_stem(template, &set.name);
            keys.push((By::Claim, format!("{}/{stem}", set.namespace)));
        }
        keys
    }
}

//! A ConfigMap.

use super::{Meta, View};
use crate::base::object::Kind;
use crate::base::selector::Labels;
use serde::Deserialize;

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

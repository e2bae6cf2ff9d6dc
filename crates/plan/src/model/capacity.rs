//! A CSIStorageCapacity.

use super::{By, Meta, View};
use crate::base::names;
use crate::base::object::Kind;
use serde::Deserialize;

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
        match self.annotation(names::NODE) {
            Some(node) => vec![(By::Node, node.into())],
            None => Vec::new(),
        }
    }
}

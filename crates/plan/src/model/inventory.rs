//! A NodeInventory.

use super::{Envelope, Meta, View};
use crate::api::{NodeInventorySpec, NodeInventoryStatus};
use crate::base::object::Kind;

#[derive(Debug, PartialEq)]
pub struct Inventory {
    pub meta: Meta,
    pub spec: NodeInventorySpec,
    /// Nothing until an agent has run on the node.
    pub status: Option<NodeInventoryStatus>,
}

impl View for Inventory {
    const KIND: Kind = Kind::NodeInventory;

    fn parse(json: &str) -> serde_json::Result<Self> {
        let object: Envelope<_, _> = serde_json::from_str(json)?;
        Ok(Self {
            meta: object.metadata,
            spec: object.spec,
            status: object.status,
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

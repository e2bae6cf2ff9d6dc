//! A NodeInventory.

use super::{By, Envelope, Meta, View, serving};
use crate::api::{NodeInventorySpec, NodeInventoryStatus, PoolStatus, is_served};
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

    fn index_keys(&self) -> Vec<(By, String)> {
        self.served_pools()
            .map(|pool| (By::Mark, serving(&pool.id)))
            .collect()
    }
}

impl Inventory {
    pub fn served_pools(&self) -> impl Iterator<Item = &PoolStatus> {
        let pools = self.status.iter().flat_map(|status| &status.pools);
        pools.filter(|pool| is_served(pool))
    }

    pub fn is_unresponsive(&self, pool_id: &str) -> bool {
        let mut pools = self.status.iter().flat_map(|status| &status.pools);
        pools.any(|pool| pool.id == pool_id && pool.unresponsive)
    }

    pub fn served_pool(&self, id: &str) -> Option<&PoolStatus> {
        self.served_pools().find(|pool| pool.id == id)
    }
}

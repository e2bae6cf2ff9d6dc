//! A VolumeMove.

use super::derived::move_holds_claim;
use super::marks::draining;
use super::{By, Envelope, Meta, View};
use crate::api::transfer::{VolumeMoveSpec, VolumeMoveStatus};
use crate::base::names;
use crate::base::object::{Key, Kind};

#[derive(Debug, PartialEq)]
pub struct Move {
    pub meta: Meta,
    pub spec: VolumeMoveSpec,
    pub status: VolumeMoveStatus,
}

impl View for Move {
    const KIND: Kind = Kind::VolumeMove;

    fn parse(json: &str) -> serde_json::Result<Self> {
        let Envelope {
            metadata,
            spec,
            status,
        } = serde_json::from_str(json)?;
        Ok(Self {
            meta: metadata,
            spec,
            status: status.unwrap_or_default(),
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }

    /// An unfinished move is found by each claim and volume that it has taken in hand.
    fn index_keys(&self) -> Vec<(By, String)> {
        let mut keys = Vec::new();
        if self.status.phase.is_finished() {
            return keys;
        }
        keys.extend(self.drained_node().map(|node| (By::Mark, draining(node))));
        for moved in &self.status.volumes {
            let claim = Key::new(&self.meta.key.namespace, &moved.claim);
            keys.push((By::Claim, claim.to_string()));
            keys.push((By::Volume, moved.source.clone()));
            keys.push((By::Volume, moved.target.clone()));
        }
        keys
    }
}

impl Move {
    pub fn holds_claim(&self, name: &str) -> bool {
        move_holds_claim(&self.spec, Some(&self.status), name)
    }

    /// The node whose drain ordered this move, if one did.
    pub fn drained_node(&self) -> Option<&str> {
        self.annotation(names::DRAINED_NODE)
    }

    pub fn is_cancelled(&self) -> bool {
        self.spec.cancel || self.meta.deleting
    }
}

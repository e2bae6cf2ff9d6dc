//! A VolumeMove.

use super::{By, Envelope, Meta, View};
use crate::api::transfer::{VolumeMoveSpec, VolumeMoveStatus};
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
        let held = self
            .status
            .volumes
            .iter()
            .filter(|_| !self.status.phase.is_finished());
        held.flat_map(|moved| {
            let claim = Key::new(&self.meta.key.namespace, &moved.claim).to_string();
            [
                (By::Claim, claim),
                (By::Volume, moved.source.clone()),
                (By::Volume, moved.target.clone()),
            ]
        })
        .collect()
    }
}

impl Move {
    pub fn is_cancelled(&self) -> bool {
        self.spec.cancel || self.meta.deleting
    }
}

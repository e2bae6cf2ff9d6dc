//! What clones, snapshots and moves have in common.

use super::placement::{self, Need, pool_name};
use super::transitions;
use crate::api::NodeVolumeSpec;
use crate::api::transfer::ReceiveState;
use crate::api::transfer::{Receive, TransferSpec};
use crate::base::names;
use crate::config::parameters::Parameters;
use crate::model::{Claim, Pv, View};
use crate::model::{Volume, World};

/// Why a copy is not advancing, if its agent has said.
pub fn trouble_with(copy: &Volume) -> Option<&str> {
    let stuck = copy
        .reception()
        .filter(|it| matches!(it.state, ReceiveState::Waiting | ReceiveState::Failed))?;
    stuck.message.as_deref()
}

/// Another volume has its claim now, so its agent lets no copy read it.
pub fn has_been_replaced(source: &Volume) -> bool {
    source.spec.is_superseded() || source.spec.standby().is_some()
}

/// The parameters for a copy of `source`.
pub fn shaped_like(source: &NodeVolumeSpec, mut parameters: Parameters) -> Parameters {
    parameters.kind = Some(source.copied_as().unwrap_or_default());
    if source.rules().is_sealed() {
        parameters.fs_type = source.fs_type.unwrap_or_default();
    }
    parameters
}

/// The room for a snapshot of `source`: in the pool of this name, or else in one named as the source's is.
pub fn need_for_snapshot(world: &World, source: &Volume, pool: Option<&str>) -> Need {
    let pool = pool.or(placement::pool_name(world, source));
    let parameters = Parameters {
        pool: pool.unwrap_or("default").into(),
        ..Parameters::default()
    };
    Need {
        parameters: shaped_like(&source.spec, parameters),
        block: source.spec.block,
        bytes: source.spec.size_bytes,
        ..Need::default()
    }
}

pub fn class_allows_live_copy(world: &World, volume: &Volume) -> bool {
    let class = volume
        .spec
        .storage_class
        .as_deref()
        .and_then(|class| world.classes.named(class));
    class
        .and_then(|class| Parameters::parse(&class.parameters).ok())
        .is_some_and(|it| it.allow_live_copy)
}

/// A claim's volume, of which a copy is to take its place on another node: by a move, or as its standby.
#[derive(Clone, Copy)]
pub struct Original<'a> {
    pub claim: &'a Claim,
    pub pv: &'a Pv,
    pub volume: &'a Volume,
}

impl Original<'_> {
    fn used_bytes(self) -> u64 {
        self.volume
            .status
            .as_ref()
            .and_then(|status| status.used_bytes)
            .unwrap_or(0)
    }

    /// A whole disk becomes a volume of the size that was asked for, or of its contents with some room to spare.
    pub fn size_of_copy(self) -> u64 {
        let roomy = self
            .used_bytes()
            .saturating_add(self.used_bytes() / 4)
            .div_ceil(1 << 20)
            .saturating_mul(1 << 20);
        let old = &self.volume.spec;
        if old.rules().outlives_its_claims() {
            return roomy
                .min(self.pv.capacity)
                .max(self.claim.request.unwrap_or(0));
        }
        // Nothing held it to its size, and in its new pool a quota may.
        if old.unbounded && self.used_bytes() > old.size_bytes {
            return roomy;
        }
        old.size_bytes
    }

    /// Without `pool`, the copy goes to the one with the present pool's name.
    pub fn need(self, world: &World, pool: Option<&str>) -> Need {
        let old = &self.volume.spec;
        let pool = pool
            .or(pool_name(world, self.volume))
            .unwrap_or("default")
            .into();
        let class = world
            .class_of(self.claim)
            .filter(|class| class.provisioner == names::DRIVER);
        // A directory whose size is only measured may hold more than its size.
        let held = if old.rules().is_sealed() {
            0
        } else {
            self.used_bytes()
        };
        Need {
            parameters: shaped_like(
                old,
                Parameters {
                    pool,
                    enforce_size: old.enforce_size,
                    ..Parameters::default()
                },
            ),
            topologies: class
                .map(|class| class.allowed_topologies.clone())
                .unwrap_or_default(),
            block: old.block,
            bytes: self.size_of_copy().max(held),
            ..Need::default()
        }
    }

    /// `pool` is the id of a pool on `node`.
    pub fn copy_on(self, node: &str, pool: String, need: &Need, order: Receive) -> NodeVolumeSpec {
        let old = &self.volume.spec;
        NodeVolumeSpec {
            node: node.into(),
            kind: need.parameters.kind.unwrap_or_default(),
            pool,
            size_bytes: self.size_of_copy(),
            persistent_volume: Some(self.pv.name().into()),
            claim: Some(self.claim.claim_ref()),
            storage_class: self.pv.class.clone(),
            block: old.block,
            fs_type: old.sealed_fs_type(),
            enforce_size: old.enforce_size,
            root: old.root,
            lineage: Some(transitions::lineage_for_copy(self.volume).into()),
            claim_details: old.claim_details.clone(),
            transfer: Some(
                TransferSpec {
                    receive: Some(order),
                    ..TransferSpec::default()
                }
                .into(),
            ),
            ..NodeVolumeSpec::default()
        }
    }
}

//! The NodeVolume that takes a snapshot: a copy beside its source.

use super::progress::Hitch;
use super::progress::MOVED_ON;
use crate::api::transfer::{Receive, SnapshotRef, TransferSpec};
use crate::api::{ClaimRef, NodeVolumeSpec};
use crate::base::refusal::Refusal;
use crate::model::{Volume, World};
use crate::rules::copies::has_been_replaced;
use crate::rules::copies::need_for_snapshot;
use crate::rules::placement::NodeCapacity;
use jiff::Timestamp;

/// What is asked for, by a VolumeSnapshotContent or a VolumeGroupSnapshotContent.
pub struct Request<'a> {
    pub content: &'a str,
    /// The user's object.
    pub asked: &'a ClaimRef,
    pub at: Timestamp,
}

impl Request<'_> {
    pub fn source<'w>(&self, world: &'w World, id: &str) -> Result<&'w Volume, Hitch> {
        let source = world
            .volumes
            .named(id)
            .filter(|source| !source.spec.fate().has_erase_order() && !source.health().is_gone());
        let source = source.ok_or_else(|| Hitch::lasting("the volume is lost or erased"))?;
        if has_been_replaced(source) {
            return Err(Hitch::lasting(MOVED_ON));
        }
        if source.is_ahead() {
            return Err(self.waits("waiting for the claim to have its newest data again"));
        }
        if source.spec.copied_as().is_none() {
            return Err(Hitch::lasting("a whole raw device cannot be copied"));
        }
        Ok(source)
    }

    pub fn waits(&self, why: impl Into<String>) -> Hitch {
        Hitch::since(self.at, why)
    }

    /// A pool for the snapshot of each of these volumes on the node, or none if they do not all fit.
    pub fn pools(
        &self,
        world: &World,
        node: &str,
        sources: &[&Volume],
        now: Timestamp,
    ) -> Result<Vec<String>, Hitch> {
        let search = || -> Result<_, Refusal> {
            let mut room = NodeCapacity::named(world, node, now)?;
            let take = |source: &&Volume| take_room(world, &mut room, source);
            sources.iter().map(take).collect()
        };
        world
            .unwatched(search)
            .map_err(|why| self.waits(format!("{node}: {why}")))
    }

    pub fn spec(&self, source: &Volume, pool: String, receive: Receive) -> NodeVolumeSpec {
        let old = &source.spec;
        let snapshot = SnapshotRef {
            content: self.content.into(),
            namespace: self.asked.namespace.clone(),
            name: self.asked.name.clone(),
            ..SnapshotRef::default()
        };
        let transfer = TransferSpec {
            snapshot: Some(snapshot),
            receive: Some(receive),
            ..TransferSpec::default()
        };
        NodeVolumeSpec {
            node: old.node.clone(),
            kind: old.copied_as().unwrap_or_default(),
            pool,
            size_bytes: old.size_bytes,
            block: old.block,
            fs_type: old.sealed_fs_type(),
            root: old.root,
            transfer: Some(transfer.into()),
            ..NodeVolumeSpec::default()
        }
    }
}

/// The source's own disk if it has room, since only there can blocks be shared; or else another of that pool's name.
fn take_room(world: &World, room: &mut NodeCapacity, source: &Volume) -> Result<String, Refusal> {
    let old = &source.spec;
    let bytes = source.promised_bytes().max(1);
    let is_open = old.rules().lies_in_pool() && room.is_open(&old.pool);
    let pool = if is_open && room.free_in(&old.pool) >= bytes {
        old.pool.clone()
    } else {
        let slots = room
            .fit(&[&need_for_snapshot(world, source, None)])
            .map_err(|why| format!("{why}; a snapshot takes its volume's whole size"))?;
        slots.into_iter().map(|slot| slot.pool).collect()
    };
    room.promise(&pool, bytes.max(old.size_bytes));
    Ok(pool)
}

//! The order that takes a snapshot to another node or disk, and the copy that it asks for.

use super::copies::need_for_snapshot;
use super::placement::{self, Need, NodeCapacity};
use super::{agents, snapshots};
use crate::api::lineage::Lineage;
use crate::api::transfer::{Goal, Receive, SnapshotRef, TransferSpec};
use crate::api::{Fate, Feature, NodeVolumeSpec, TrashReason};
use crate::base::names;
use crate::base::refusal::Refusal;
use crate::engine::Write;
use crate::model::{View, Volume, World};
use crate::refusal;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

/// The value of `move-to`.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SnapshotMove {
    pub node: String,
    /// The name of the pool there. Without it, that of the present pool.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    /// The ids of the pools that it is to leave. With them, the node may be its own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub from_pools: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes_per_second: Option<u64>,
    /// Tells one try from the next, so that each has a copy of its own.
    pub ordered_at: Timestamp,
}

impl SnapshotMove {
    pub fn on(old: &Volume) -> Option<Self> {
        serde_json::from_str(old.annotation(names::MOVE_TO)?).ok()
    }

    /// Not bound to a version, as the old copy's status may change while a person reads the plan.
    pub fn order(&self, old: &Volume) -> Write {
        let annotations =
            json!({names::MOVE_TO: json!(self).to_string(), names::MOVE_FAILED: null});
        Write::Patch {
            target: old.reference(),
            subresource: "",
            patch: json!({"metadata": {"uid": old.meta.uid, "annotations": annotations}}),
        }
    }

    /// The name of the new copy.
    pub fn target(&self, old: &Volume) -> String {
        let attempt = [old.name(), &self.node, &self.ordered_at.to_string()];
        format!("snapshot-{}", names::digest(&attempt))
    }

    pub fn need(&self, world: &World, old: &Volume) -> Need {
        Need {
            leaves: self.from_pools.clone(),
            ..need_for_snapshot(world, old, self.pool.as_deref())
        }
    }

    /// The new copy, or why the target cannot take it.
    pub fn new_copy(
        &self,
        world: &World,
        old: &Volume,
        now: Timestamp,
    ) -> Result<NodeVolumeSpec, Refusal> {
        let snapshot = old.spec.snapshot().ok_or("it is no snapshot")?;
        let slot = self
            .slot(world, old, now)
            .map_err(|why| format!("{}: {why}", self.node))?;
        let snapshot = SnapshotRef {
            handle: old.snapshot_handle().map(String::from),
            ..snapshot.clone()
        };
        let receive = Receive {
            source: old.name().into(),
            goal: Goal::Consistent,
            bytes_per_second: self.bytes_per_second,
            ..Receive::default()
        };
        let transfer = TransferSpec {
            snapshot: Some(snapshot),
            receive: Some(receive),
            ..TransferSpec::default()
        };
        let lineage = Lineage {
            id: old.spec.lineage_id(old.name()).into(),
            ..Lineage::default()
        };
        Ok(NodeVolumeSpec {
            node: self.node.clone(),
            pool: slot.pool,
            transfer: Some(transfer.into()),
            lineage: Some(lineage.into()),
            ..old.spec.without_state()
        })
    }

    fn slot(
        &self,
        world: &World,
        old: &Volume,
        now: Timestamp,
    ) -> Result<placement::Slot, Refusal> {
        let room = NodeCapacity::named(world, &self.node, now)?;
        self.check_target(world, old, &self.node)?;
        let slots = room.fit(&[&self.need(world, old)])?;
        Ok(slots.into_iter().next().ok_or("no pool can take it")?)
    }

    pub fn check_target(&self, world: &World, old: &Volume, node: &str) -> Result<(), Refusal> {
        if node == old.spec.node && !self.from_pools.contains(&old.spec.pool) {
            return Err("the snapshot is there already".into());
        }
        // Agents learned to pause and to keep a handle on record in the same release.
        if agents::has_feature(world, node, Feature::Pause) != Some(true) {
            return Err("its agent is too old to keep a snapshot's handle; upgrade it".into());
        }
        Ok(())
    }
}

/// A snapshot that is in use, or that was retained when its content was deleted, as Velero does after each backup.
pub fn is_worth_moving(world: &World, volume: &Volume) -> bool {
    let is_kept = match volume.spec.fate() {
        Fate::Live => true,
        Fate::Trashed(trash) => trash.reason == TrashReason::Unowned && !trash.unexplained,
        _ => false,
    };
    volume.spec.snapshot().is_some() && is_kept && world.pv_naming(volume).is_none()
}

/// Why this copy cannot be read for a move.
pub fn check_source(world: &World, old: &Volume) -> Result<(), Refusal> {
    if let Some(loss) = snapshots::loss(world, old) {
        return Err(loss.into());
    }
    if !old.spec.is_existing() {
        return Err(refusal!("it is not whole yet; try again when it is ready"));
    }
    Ok(())
}

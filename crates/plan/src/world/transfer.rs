//! VolumeMoves, snapshots, and the disruption budgets that moves obey.

use super::{By, Envelope, Meta, View, Volume};
use crate::api::transfer::{
    ReceiveState, ReceiveStatus, TransferStatus, VolumeMoveSpec, VolumeMoveStatus,
};
use crate::object::{Key, Kind};
use crate::selector::Labels;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;

/// The mark under which volumes that are being filled are indexed.
pub const FILLING: &str = "filling";

/// The mark of the volumes that are being filled from this one.
pub fn filled_from(source: &str) -> String {
    format!("{FILLING} {source}")
}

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

impl Volume {
    pub fn transfer_status(&self) -> Option<&TransferStatus> {
        self.status.as_ref()?.transfer.as_deref()
    }

    pub fn reception(&self) -> Option<&ReceiveStatus> {
        self.transfer_status()?.receive.as_ref()
    }

    pub fn is_filled(&self) -> bool {
        self.reception()
            .is_some_and(|reception| reception.state == ReceiveState::Complete)
    }
}

/// A PodDisruptionBudget.
#[derive(Debug, PartialEq)]
pub struct Budget {
    pub meta: Meta,
    /// Without one, it covers no pod.
    pub selector: Option<LabelSelector>,
    /// Zero while the status is behind the spec.
    pub allowed: usize,
    pub lets_unready_go: bool,
}

impl View for Budget {
    const KIND: Kind = Kind::Budget;

    fn parse(json: &str) -> serde_json::Result<Self> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Spec {
            selector: Option<LabelSelector>,
            unhealthy_pod_eviction_policy: String,
        }
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Status {
            observed_generation: i64,
            disruptions_allowed: usize,
            current_healthy: u32,
            desired_healthy: u32,
        }
        let Envelope::<Option<Spec>, Status> {
            metadata: mut meta,
            spec,
            status,
        } = serde_json::from_str(json)?;
        let spec = spec.unwrap_or_default();
        let status = status.unwrap_or_default();
        meta.annotations = Default::default();
        Ok(Self {
            selector: spec.selector,
            allowed: if status.observed_generation < meta.generation {
                0
            } else {
                status.disruptions_allowed
            },
            lets_unready_go: spec.unhealthy_pod_eviction_policy == "AlwaysAllow"
                || (1..=status.current_healthy).contains(&status.desired_healthy),
            meta,
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

/// A VolumeSnapshot.
#[derive(Debug, PartialEq)]
pub struct Snapshot {
    pub meta: Meta,
    pub content: Option<String>,
}

impl View for Snapshot {
    const KIND: Kind = Kind::Snapshot;

    fn parse(json: &str) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Status {
            bound_volume_snapshot_content_name: Option<String>,
        }
        let Envelope::<serde::de::IgnoredAny, Status> {
            metadata, status, ..
        } = serde_json::from_str(json)?;
        Ok(Self {
            meta: metadata,
            content: status.and_then(|status| status.bound_volume_snapshot_content_name),
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

/// A VolumeSnapshotContent.
#[derive(Debug, PartialEq)]
pub struct SnapshotContent {
    pub meta: Meta,
    pub spec: ContentSpec,
    pub status: ContentStatus,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContentSpec {
    pub driver: String,
    pub deletion_policy: String,
    pub volume_snapshot_class_name: Option<String>,
    pub volume_snapshot_ref: crate::api::ClaimRef,
    pub source: ContentSource,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContentSource {
    pub volume_handle: Option<String>,
    pub snapshot_handle: Option<String>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContentStatus {
    pub snapshot_handle: Option<String>,
    pub ready_to_use: bool,
    pub error: ContentError,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ContentError {
    pub message: Option<String>,
}

impl View for SnapshotContent {
    const KIND: Kind = Kind::SnapshotContent;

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

    fn index_keys(&self) -> Vec<(By, String)> {
        vec![(By::Volume, self.volume_id())]
    }
}

impl SnapshotContent {
    /// The NodeVolume that holds the snapshot, or will.
    pub fn volume_id(&self) -> String {
        let known = self
            .spec
            .source
            .snapshot_handle
            .as_ref()
            .or(self.status.snapshot_handle.as_ref());
        known
            .cloned()
            .unwrap_or_else(|| format!("snapshot-{}", self.meta.uid))
    }
}

/// A VolumeSnapshotClass.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct SnapshotClass {
    #[serde(rename = "metadata")]
    pub meta: Meta,
    pub parameters: Labels,
}

impl View for SnapshotClass {
    const KIND: Kind = Kind::SnapshotClass;

    fn parse(json: &str) -> serde_json::Result<Self> {
        serde_json::from_str(json)
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

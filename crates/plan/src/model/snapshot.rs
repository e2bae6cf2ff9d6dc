//! VolumeSnapshots, their contents and their classes.

use super::{By, Envelope, Meta, View};
use crate::api::ClaimRef;
use crate::base::object::Kind;
use crate::base::selector::Labels;
use serde::Deserialize;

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
    pub volume_snapshot_ref: ClaimRef,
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
        let imported = self.spec.source.snapshot_handle.as_ref();
        match imported.or(self.status.snapshot_handle.as_ref()) {
            Some(handle) => handle.clone(),
            None => format!("snapshot-{}", self.meta.uid),
        }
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

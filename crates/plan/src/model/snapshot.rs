//! VolumeSnapshots, their contents and their classes.

use super::{By, Envelope, Meta, View};
use crate::api::ClaimRef;
use crate::base::object::Kind;
use crate::base::selector::Labels;
use serde::Deserialize;

const BEING_DELETED: &str = "snapshot.storage.kubernetes.io/volumesnapshot-being-deleted";
const GROUP_HANDLE: &str = "groupsnapshot.storage.k8s.io/volumeGroupSnapshotHandle";

/// The mark of the copies of a snapshot that have moved, and so are not named by its handle.
pub fn of_snapshot(handle: &str) -> String {
    format!("snapshot {handle}")
}

/// A VolumeSnapshot.
#[derive(Debug, PartialEq)]
pub struct Snapshot {
    pub meta: Meta,
    pub content: Option<String>,
    pub ready: bool,
}

impl View for Snapshot {
    const KIND: Kind = Kind::Snapshot;

    fn parse(json: &str) -> serde_json::Result<Self> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Status {
            bound_volume_snapshot_content_name: Option<String>,
            ready_to_use: bool,
        }
        let Envelope::<serde::de::IgnoredAny, Status> {
            metadata, status, ..
        } = serde_json::from_str(json)?;
        let status = status.unwrap_or_default();
        Ok(Self {
            meta: metadata,
            content: status.bound_volume_snapshot_content_name,
            ready: status.ready_to_use,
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
    #[serde(flatten)]
    pub readiness: Readiness,
}

/// The part of a status that all kinds of snapshot objects share.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Readiness {
    pub ready_to_use: bool,
    error: ReportedError,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct ReportedError {
    message: Option<String>,
}

impl Readiness {
    pub fn error(&self) -> Option<&str> {
        self.error.message.as_deref()
    }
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
        vec![(By::Volume, self.handle())]
    }
}

impl SnapshotContent {
    /// The volume to take a snapshot of, until the content has its handle.
    pub fn source_to_take(&self) -> Option<&str> {
        let source = self.spec.source.volume_handle.as_deref();
        source.filter(|_| self.status.snapshot_handle.is_none())
    }

    /// The snapshot-controller made it for one snapshot of a group.
    pub fn is_group_member(&self) -> bool {
        self.annotation(GROUP_HANDLE).is_some()
    }

    /// It is being deleted, and no VolumeSnapshot needs it any longer.
    pub fn is_released(&self) -> bool {
        let is_unbound = self.spec.source.snapshot_handle.is_some()
            && self.spec.volume_snapshot_ref.uid.is_empty();
        self.meta.deleting && (self.annotation(BEING_DELETED).is_some() || is_unbound)
    }

    /// The handle that the snapshot has, or will have. It is also the name of its first NodeVolume.
    pub fn handle(&self) -> String {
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

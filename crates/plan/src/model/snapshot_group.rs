//! VolumeGroupSnapshots, their contents and their classes.

use super::snapshot::{Readiness, SnapshotClass};
use super::{By, Envelope, Meta, View};
use crate::api::ClaimRef;
use crate::base::names;
use crate::base::object::Kind;
use serde::Deserialize;
use serde::de::IgnoredAny;

const BEING_DELETED: &str = "groupsnapshot.storage.kubernetes.io/volumegroupsnapshot-being-deleted";

/// A VolumeGroupSnapshot.
#[derive(Debug, PartialEq)]
pub struct GroupSnapshot {
    pub meta: Meta,
    pub readiness: Readiness,
}

impl View for GroupSnapshot {
    const KIND: Kind = Kind::GroupSnapshot;

    fn parse(json: &str) -> serde_json::Result<Self> {
        let object: Envelope<IgnoredAny, Readiness> = serde_json::from_str(json)?;
        Ok(Self {
            meta: object.metadata,
            readiness: object.status.unwrap_or_default(),
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

/// A VolumeGroupSnapshotContent.
#[derive(Debug, PartialEq)]
pub struct GroupContent {
    pub meta: Meta,
    pub spec: GroupSpec,
    pub status: GroupStatus,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupSpec {
    pub driver: String,
    pub deletion_policy: String,
    pub volume_group_snapshot_class_name: Option<String>,
    pub volume_group_snapshot_ref: ClaimRef,
    pub source: GroupSource,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupSource {
    pub volume_handles: Vec<String>,
    pub group_snapshot_handles: Option<ImportedGroup>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ImportedGroup {
    pub volume_group_snapshot_handle: String,
    pub volume_snapshot_handles: Vec<String>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupStatus {
    pub volume_group_snapshot_handle: Option<String>,
    pub volume_snapshot_info_list: Vec<MemberInfo>,
    #[serde(flatten)]
    pub readiness: Readiness,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, serde::Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MemberInfo {
    pub volume_handle: String,
    pub snapshot_handle: String,
    /// In nanoseconds.
    pub creation_time: i64,
    pub ready_to_use: bool,
    pub restore_size: u64,
}

impl View for GroupContent {
    const KIND: Kind = Kind::GroupContent;

    fn parse(json: &str) -> serde_json::Result<Self> {
        let object: Envelope<GroupSpec, GroupStatus> = serde_json::from_str(json)?;
        Ok(Self {
            meta: object.metadata,
            spec: object.spec,
            status: object.status.unwrap_or_default(),
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn index_keys(&self) -> Vec<(By, String)> {
        let handles = self.member_handles().into_iter();
        handles.map(|handle| (By::Volume, handle)).collect()
    }
}

impl GroupContent {
    pub fn handle(&self) -> String {
        match &self.spec.source.group_snapshot_handles {
            Some(imported) => imported.volume_group_snapshot_handle.clone(),
            None => format!("groupsnapshot-{}", self.meta.uid),
        }
    }

    /// The handles of the snapshots that the group has, or will have. Those to be taken follow their sources' order.
    pub fn member_handles(&self) -> Vec<String> {
        let source = &self.spec.source;
        if let Some(imported) = &source.group_snapshot_handles {
            return imported.volume_snapshot_handles.clone();
        }
        let handle_for = |volume: &String| {
            let mut reported = self.status.volume_snapshot_info_list.iter();
            match reported.find(|info| info.volume_handle == *volume) {
                Some(info) => info.snapshot_handle.clone(),
                None => format!("snapshot-{}", names::digest(&[&self.meta.uid, volume])),
            }
        };
        source.volume_handles.iter().map(handle_for).collect()
    }

    /// It is being deleted, and no VolumeGroupSnapshot needs it any longer.
    pub fn is_released(&self) -> bool {
        let is_unbound = self.spec.source.group_snapshot_handles.is_some()
            && self.spec.volume_group_snapshot_ref.uid.is_empty();
        self.meta.deleting && (self.annotation(BEING_DELETED).is_some() || is_unbound)
    }
}

/// A VolumeGroupSnapshotClass.
#[derive(Debug, PartialEq)]
pub struct GroupClass(pub SnapshotClass);

impl View for GroupClass {
    const KIND: Kind = Kind::GroupClass;

    fn parse(json: &str) -> serde_json::Result<Self> {
        serde_json::from_str(json).map(Self)
    }

    fn meta(&self) -> &Meta {
        &self.0.meta
    }
}

//! The parts of the API for discovered disks.

use super::is_default;
use crate::base::selector::Labels;
use k8s_openapi::api::core::v1::NodeSelectorTerm;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Where a whole-disk volume was found. Its identity is the NodeVolume's `pool`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DiskSpec {
    pub path: String,
    /// The mount point that holds the path; none for a device. While nothing is mounted there, the disk is Offline.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mount_point: Option<String>,
    pub publish_as: PublishAs,
    /// Wipes a device whose class is no longer configured.
    #[serde(skip_serializing_if = "is_default")]
    pub block_cleaner_command: Vec<String>,
    /// Another provisioner made its PV, and vouched for its contents.
    #[serde(skip_serializing_if = "is_default")]
    pub adopted: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PublishAs {
    #[default]
    Local,
    Csi,
}

/// What one node's agent looks for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DiscoverySpec {
    /// The last good configuration.
    pub config: DiscoveryConfig,
    /// Why the present one is not in use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
    /// A Node that registers again makes a new generation, which its agent must answer.
    pub node_uid: String,
    /// The paths of the node's PVs that are not Holdfast's, by PV name.
    #[serde(skip_serializing_if = "is_default")]
    pub foreign: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DiscoveryConfig {
    pub storage_class_map: BTreeMap<String, DiskClass>,
    #[serde(rename = "nodeLabelsForPV", skip_serializing_if = "is_default")]
    pub node_labels_for_pv: Vec<String>,
    #[serde(rename = "labelsForPV", skip_serializing_if = "is_default")]
    pub labels_for_pv: Labels,
    #[serde(rename = "setPVOwnerRef", skip_serializing_if = "is_default")]
    pub set_pv_owner_ref: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_resync_period: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub remove_node_not_ready_taint: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provisioner_not_ready_node_taint_key: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DiskClass {
    pub host_dir: String,
    #[serde(skip_serializing_if = "is_default")]
    pub volume_mode: VolumeMode,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub access_mode: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fs_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name_pattern: Option<String>,
    /// Empty for the quick reset.
    #[serde(skip_serializing_if = "is_default")]
    pub block_cleaner_command: Vec<String>,
    /// Further nodes that reach the disks.
    #[serde(skip_serializing_if = "is_default")]
    pub selector: Vec<NodeSelectorTerm>,
    #[serde(skip_serializing_if = "is_default")]
    pub publish_as: PublishAs,
    #[serde(skip_serializing_if = "is_default")]
    pub allow_non_empty: bool,
    /// The v1 rule: every folder counts, and its capacity is the free room.
    #[serde(skip_serializing_if = "is_default")]
    pub plain_folders: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum VolumeMode {
    #[default]
    Filesystem,
    Block,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DiscoveryStatus {
    /// The generation of the spec that `entries` answer.
    pub observed_generation: i64,
    pub entries: Vec<DiskEntry>,
}

/// One entry of a class's folder, or the folder itself if it cannot be listed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DiskEntry {
    pub class: String,
    pub path: String,
    pub state: EntryState,
    /// The NodeVolume that has the disk, or the id that its next one gets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub identity: Option<String>,
    /// None for a device.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mount_point: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub capacity_bytes: u64,
    /// Why it is skipped, or what to beware of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<EntryReason>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

// Free: it may be given a PV. A Skipped entry that names a volume has an unclaimed PV that must go.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum EntryState {
    Free,
    Published,
    #[default]
    Skipped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum EntryReason {
    NoFolder,
    NameNotMatched,
    NotADisk,
    NotMounted,
    NotADevice,
    Unreadable,
    NoIdentity,
    ReadOnly,
    HoldfastFolder,
    Duplicate,
    PathTaken,
    ForeignVolume,
    InUse,
    NotEmpty,
    SetAside,
    Wiping,
    SharedFilesystem,
}

impl DiskEntry {
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

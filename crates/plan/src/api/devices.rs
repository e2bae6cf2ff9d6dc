//! The parts of the API for pools that are made from blank devices.

use super::is_default;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Each device's pool is mounted on a folder in this one. It is not beneath the kubelet's, which people delete.
pub const MOUNT_FOLDER: &str = "/var/lib/holdfast-disks";

/// Whether the path is one at which an agent mounts a device.
pub fn is_device_mount(path: &str) -> bool {
    path.rsplit_once('/').is_some_and(|(folder, name)| {
        folder == MOUNT_FOLDER && !name.is_empty() && !name.starts_with('.')
    })
}

/// The devices that one node's agent makes into pools.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DevicesSpec {
    /// A device belongs to the first that selects it.
    pub pools: Vec<DevicePool>,
    /// The paths of the node's PVs that are not Holdfast's and may be devices, by PV name.
    #[serde(skip_serializing_if = "is_default")]
    pub foreign: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DevicePool {
    pub name: String,
    pub filesystem: PoolFilesystem,
    pub selector: DeviceSelector,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PoolFilesystem {
    #[default]
    Xfs,
    Btrfs,
}

impl PoolFilesystem {
    pub const ALL: [Self; 2] = [Self::Xfs, Self::Btrfs];

    pub fn name(self) -> &'static str {
        match self {
            Self::Xfs => "xfs",
            Self::Btrfs => "btrfs",
        }
    }
}

/// A device must meet every condition.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DeviceSelector {
    /// Devices or links to them, with wildcards in the last part only. With none, nothing is selected.
    pub paths: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_size: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_size: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rotational: Option<bool>,
    /// New devices of this model do not read as zeroes, and are formatted all the same.
    #[serde(skip_serializing_if = "is_default")]
    pub assume_blank: bool,
    /// The codes of single devices that a person lets Holdfast take.
    #[serde(skip_serializing_if = "is_default")]
    pub confirm: Vec<String>,
}

/// A request to list all the node's devices once. It changes none of them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DeviceSurvey {
    /// Judge them by these, and not by the selectors in force.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preview: Option<Vec<DevicePool>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DeviceEntry {
    /// The kernel's name for it, which may change at a reboot.
    pub device: String,
    /// The path by which it was selected.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub link: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub identity: Option<String>,
    pub model: String,
    pub size_bytes: u64,
    pub rotational: bool,
    pub state: DeviceState,
    /// The name of the pool that selects it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    /// That pool's place among those of the spec, as several may share a name.
    #[serde(skip_serializing_if = "is_default")]
    pub pool_index: u32,
    /// Where its pool is mounted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<DeviceReason>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// What the selector's `confirm` must list for the device to be taken.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DeviceState {
    Pool,
    ToFormat,
    ToMount,
    Skipped,
    #[default]
    NotSelected,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DeviceReason {
    InUse,
    Unfit,
    NoIdentity,
    Duplicate,
    Unreadable,
    Signature,
    NotBlank,
    NetworkDisk,
    VirtualDisk,
    Failed,
}

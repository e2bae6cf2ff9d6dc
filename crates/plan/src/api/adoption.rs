//! The parts of the API for folders of adopted provisioners.

use super::is_default;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// A volume whose data has a name of another provisioner's choosing, outside Holdfast's own folder.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct FolderSpec {
    /// The pool's path.
    pub base: String,
    /// Relative to the base.
    pub path: String,
    /// A folder that is already there becomes the volume, with all that it holds.
    #[serde(skip_serializing_if = "is_default")]
    pub take_over: bool,
    /// Its PV is `local` or `hostPath`, which the kubelet mounts without telling the agent.
    #[serde(skip_serializing_if = "is_default")]
    pub direct: bool,
    /// The permissions that creating it gives to the folder above.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_mode: Option<u32>,
    /// What an order to erase does to the folder. The agent waits for it, as only the controller sees other PVs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disposal: Option<Disposal>,
}

// Keep: something else reaches the folder now, so only the record goes. Disown: the same, and never taken back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Disposal {
    Erase,
    Keep,
    Disown,
}

impl FolderSpec {
    pub fn path_on_node(&self) -> String {
        format!("{}/{}", self.base, self.path)
    }
}

/// A pool that is another provisioner's base folder.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct AdoptedBase {
    /// The local-path classes whose new volumes may go here; `*` stands for all.
    #[serde(skip_serializing_if = "is_default")]
    pub classes: Vec<String>,
    /// The permissions that a new volume gives to the folder above it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_mode: Option<u32>,
    /// The folders of PVs that await adoption. The agent reports those that it has.
    #[serde(skip_serializing_if = "is_default")]
    pub sought_folders: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct AdoptionSpec {
    /// The provisioners that Holdfast stands in for, and since when.
    pub provisioners: BTreeMap<String, Time>,
    /// Why local-path's ConfigMap is not in use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}

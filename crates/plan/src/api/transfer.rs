//! VolumeMove, and the parts of a NodeVolume that order a copy.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TransferSpec {}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TransferStatus {}

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "holdfast.storage", version = "v1", kind = "VolumeMove", namespaced, derive = "PartialEq")]
pub struct VolumeMoveSpec {
    pub claim: String,
}

//! The order to fill a volume from a backup.

use super::is_default;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The backup that a volume is filled from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct BackupSource {
    /// The StoredBackup's name.
    pub stored: String,
    pub target: String,
    pub repository: String,
    pub snapshot: String,
    /// The room that its data needs.
    pub bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub takeover: Option<Takeover>,
}

/// Once it is whole, the volume takes a bound claim from the volume that has it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Takeover {
    pub from: String,
    /// The volumes that take over together, this one among them.
    pub group: Vec<String>,
    /// Only while that volume is lost.
    #[serde(skip_serializing_if = "is_default")]
    pub if_lost: bool,
    /// Calls it off, unless the claims have begun to change over.
    #[serde(skip_serializing_if = "is_default")]
    pub cancel: bool,
}

//! A standby: a copy on another node that always holds one whole instant of its primary.

use super::is_default;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// Makes a copy one that never ends: the volume is brought up to date again and again, and is never mounted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Standby {
    pub interval_milliseconds: u64,
    /// The claim's `unreachable-grace`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grace_milliseconds: Option<u64>,
    /// What the volume holds already, if it was the primary until a move.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inherited: Option<HeldInstant>,
    /// Tells a group's standbys from those that replace them on the same node.
    #[serde(skip_serializing_if = "is_default")]
    pub set: u32,
    /// A move is to make it the primary.
    #[serde(skip_serializing_if = "is_default")]
    pub moving: bool,
    /// For that move's last pass: the epoch in which the primary was fenced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_pass_of: Option<String>,
}

impl Standby {
    pub fn interval(&self) -> Duration {
        Duration::from_millis(self.interval_milliseconds)
    }
}

/// What a primary's agent is told of a standby that may read it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct StandbyGrant {
    /// The volume's pods are stopped once neither the API server nor the standby has been heard for this long.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grace_milliseconds: Option<u64>,
}

/// The instant of its primary that a standby holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct HeldInstant {
    /// Equal for the volumes that were copied together.
    pub id: String,
    /// It holds all that was written before this time, by the clock of its own node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub taken_at: Option<Time>,
    /// Those volumes, this one among them.
    pub group: Vec<String>,
    /// It is all of the primary, as that was when it was fenced in this epoch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_pass_of: Option<String>,
}

/// A later instant whose passes are all on the standby's disk.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Update {
    pub instant: HeldInstant,
    pub passes: u32,
    /// The whole group has its passes, and this volume may have begun to change.
    #[serde(skip_serializing_if = "is_default")]
    pub decided: bool,
}

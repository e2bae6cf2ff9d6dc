//! The two ways out for a volume: the trash, and an order to erase.

use super::is_default;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The data is kept and counts against its pool, but is not mounted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Trash {
    pub reason: TrashReason,
    /// When the volume went into the trash.
    pub since: Time,
    /// When the controller orders the erase. Without it, the data stays until someone purges it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Time>,
    /// It is the new copy of a move that never switched to it, or a standby that never took over.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unfinished: Option<Box<Unfinished>>,
    /// It was found in the trash, and its record does not say why it is there.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unexplained: bool,
}

// The first release drops an object that has any other value here.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum TrashReason {
    Deleted,
    GivenUp,
    Unowned,
    Moved,
}

/// How far the move had come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Unfinished {
    /// When the last whole pass ended. Absent if none did, and then files may be missing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub passed_at: Option<Time>,
    /// The bytes that the latest pass had dealt with.
    pub done_bytes: u64,
    pub total_bytes: u64,
    /// It was a standby, and holds all that was written before this time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub taken_at: Option<Time>,
}

impl Trash {
    pub fn new(reason: TrashReason, since: Time) -> Self {
        Self {
            reason,
            since,
            until: None,
            unfinished: None,
            unexplained: false,
        }
    }
}

/// The only thing that makes an agent erase data.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EraseOrder {
    /// Must repeat the NodeVolume's name, so that an order copied to another object does nothing.
    pub volume: String,
    /// The agent declines if its record says that the volume was ever handed out.
    pub only_if_unused: bool,
    /// An order that has a reason waits until the controller has found that the reason still holds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<EraseReason>,
    /// The agent's `eraseChallenge`, which the controller repeats once it has read the reason again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub confirmation: Option<String>,
}

impl EraseOrder {
    /// With a reason, `only_if_unused` speaks only to an agent of the first release, which asks for no confirmation.
    pub fn spares_data(&self) -> bool {
        self.only_if_unused && self.reason.is_none()
    }
}

// Redundant: a whole copy that is at least as new exists. Other: of a later release, and never confirmed by this one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum EraseReason {
    ClaimDeleted,
    SnapshotDeleted,
    Purged,
    Expired,
    Redundant,
    #[serde(other)]
    Other,
}

//! What is known of the disk beneath a pool. It holds only what seldom changes; the metrics have the rest.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DiskHealth {
    /// Why the disk counts as failing. Its pool then takes no new volume.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failing: Option<String>,
    /// The errors that ext4 or btrfs has on record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filesystem_errors: Option<u64>,
    /// The errors in its data that an NVMe drive could not repair, in all its life.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub media_errors: Option<u64>,
    /// When either count was last seen to rise, if that was within a day.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_error_at: Option<Time>,
    /// How much of an NVMe drive's rated life is used. It may pass 100.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wear_percent: Option<u32>,
    /// The bits of an NVMe drive's critical warning.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub critical_warning: Option<u32>,
    /// Its requests took a second or more on average, over five minutes.
    #[serde(skip_serializing_if = "super::is_default")]
    pub slow: bool,
}

impl DiskHealth {
    /// The one critical warning that passes, and so does not count as failing.
    pub fn is_too_hot_or_cold(&self) -> bool {
        self.critical_warning.is_some_and(|bits| bits & 1 << 1 != 0)
    }
}

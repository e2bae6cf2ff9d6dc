//! What the chart says of the pods that hold a drain.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct GuardSettings {
    pub image: String,
    pub image_pull_policy: String,
    pub image_pull_secrets: Vec<serde_json::Value>,
    pub priority_class_name: String,
}

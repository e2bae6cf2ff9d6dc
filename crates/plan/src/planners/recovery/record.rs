//! The note that a recovery keeps on the old PV.

use crate::api::ClaimRef;
use crate::base::names;
use crate::model::{Pv, View};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The value of the `recovery` annotation.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub claim: ClaimRef,
    pub workload: String,
    pub member: String,
    /// The PVs that are given up together.
    pub together: Vec<String>,
    /// The PV's reclaim policy was Delete.
    pub deletes: bool,
    /// A pod will use the new claim, and the next member waits for it.
    pub wanted: bool,
    pub healthy_members: usize,
    /// The claim to make again, unless its owner will.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub manifest: Option<Value>,
}

impl Record {
    pub fn on(pv: &Pv) -> Option<Self> {
        serde_json::from_str(pv.annotation(names::RECOVERY)?).ok()
    }
}

//! The parts that many of Kubernetes' objects share.

use super::Meta;
use crate::base::quantity;
use serde::Deserialize;

/// The outline that most objects share.
#[derive(Deserialize)]
pub struct Envelope<Spec, Status> {
    pub metadata: Meta,
    pub spec: Spec,
    pub status: Option<Status>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub last_transition_time: Option<jiff::Timestamp>,
}

pub fn is_true(conditions: &[Condition], kind: &str) -> bool {
    conditions
        .iter()
        .any(|condition| condition.r#type == kind && condition.status == "True")
}

/// A resource list that holds `storage`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Storage {
    pub storage: String,
}

impl Storage {
    pub fn bytes(&self) -> Option<u64> {
        quantity::parse(&self.storage).ok()
    }
}

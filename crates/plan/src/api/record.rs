//! What a disk knows of a copy. It is kept in the copy's record, and outlives the cluster.

use super::is_default;
use super::lineage::{ClaimDetails, LastMount, Lineage};
use super::standby::{HeldInstant, Update};
use super::trash::Trash;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ClaimRef {
    pub namespace: String,
    pub name: String,
    #[serde(default)]
    pub uid: String,
}

/// The copy's state as its disk has it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct CopyRecord {
    #[serde(skip_serializing_if = "is_default")]
    pub lineage: Lineage,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub persistent_volume: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claim: Option<ClaimRef>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claim_details: Option<Box<ClaimDetails>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trash: Option<Trash>,
    /// It was yet to take the place of this other volume.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replaces: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub fenced: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_mount: Option<LastMount>,
    #[serde(skip_serializing_if = "is_default")]
    pub standby: bool,
    /// The last instant that it was given as a standby.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instant: Option<HeldInstant>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub update: Option<Update>,
    /// For a folder that the kubelet would make again, empty: a standby's id, and the folder that it was first given.
    #[serde(skip_serializing_if = "is_default")]
    pub roots: BTreeMap<String, String>,
}

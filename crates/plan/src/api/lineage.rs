//! A copy's history, as its spec orders it and as its disk records it.
//!
//! Each change of role begins an epoch. The controller adds it to the spec, and the agent copies it to the disk. A
//! disk whose epoch the spec does not list has seen orders that the API server has forgotten.

use super::is_default;
use crate::base::names;
use crate::base::selector::Labels;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Older epochs are forgotten. Two copies that then share none count as a conflict, and both are kept.
const MOST_EPOCHS: usize = 64;

/// Which data a copy stands for, and what it descends from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Lineage {
    /// Shared by all copies of one claim's data. Without it, the claim's UID stands in.
    #[serde(skip_serializing_if = "is_default")]
    pub id: String,
    /// The ancestors, then the present epoch. The copy's first epoch follows from its name, and is not listed.
    #[serde(skip_serializing_if = "is_default")]
    pub epochs: Vec<String>,
    /// The copy that a move filled this one from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<Source>,
    /// The copy that is taking, or has taken, this one's place.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub successor: Option<Successor>,
    /// The object was rebuilt, and orders nothing until the agent has reported the disk's record.
    #[serde(skip_serializing_if = "is_default")]
    pub unread: bool,
    /// The copies that have been made to stand by for this one.
    #[serde(skip_serializing_if = "is_default")]
    pub standbys: Vec<String>,
    /// The primaries that it or an ancestor took over from without their last writes, oldest first.
    #[serde(skip_serializing_if = "is_default")]
    pub displaced: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Source {
    pub volume: String,
    /// The epoch in which it was fenced for the last pass. Absent before that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub epoch: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Successor {
    pub volume: String,
    pub node: String,
    /// The claim is known to have gone over to it.
    #[serde(skip_serializing_if = "is_default")]
    pub switched: bool,
}

/// What it takes, besides its name, class and size, to make the volume's claim again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ClaimDetails {
    #[serde(skip_serializing_if = "is_default")]
    pub labels: Labels,
    #[serde(skip_serializing_if = "is_default")]
    pub annotations: Labels,
    /// Absent for ReadWriteOnce alone.
    #[serde(skip_serializing_if = "is_default")]
    pub access_modes: Vec<String>,
    /// Its PV's reclaim policy is Retain.
    #[serde(skip_serializing_if = "is_default")]
    pub retain: bool,
    /// It was made for one pod, and ends with it.
    #[serde(skip_serializing_if = "is_default")]
    pub ephemeral: bool,
    /// Someone has deleted it.
    #[serde(skip_serializing_if = "is_default")]
    pub deleted: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct LastMount {
    /// The last epoch in which a pod may have written to the copy.
    pub epoch: String,
    /// When Holdfast last mounted it. Absent if only the kubelet or an earlier release has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at: Option<Time>,
}

/// The epoch of a copy that has had no change of role, and of every record of the first release.
pub fn first_epoch(volume: &str) -> String {
    names::digest(&["epoch", volume])
}

impl Lineage {
    /// The present epoch of the copy named `volume`.
    pub fn epoch(&self, volume: &str) -> String {
        self.epochs
            .last()
            .cloned()
            .unwrap_or_else(|| first_epoch(volume))
    }

    /// Whether the copy named `volume` is in that epoch, or descends from it.
    pub fn includes(&self, volume: &str, epoch: &str) -> bool {
        self.epochs.iter().any(|known| known == epoch) || epoch == first_epoch(volume)
    }

    pub fn begin(&mut self, epoch: String) {
        self.epochs.push(epoch);
        let excess = self.epochs.len().saturating_sub(MOST_EPOCHS);
        self.epochs.drain(..excess);
    }

    /// Notes a copy at the end of one of its lists, of which the oldest entries are forgotten.
    pub fn note_in(list: &mut Vec<String>, volume: &str) {
        if list.iter().all(|known| known != volume) {
            list.push(volume.into());
        }
        list.drain(..list.len().saturating_sub(MOST_EPOCHS));
    }

    /// Puts the whole history of the copy named `volume` before this one's.
    pub fn descend_from(&mut self, volume: &str, ancestor: &Self) {
        let mut epochs = ancestor.epochs.clone();
        epochs.push(first_epoch(volume));
        epochs.retain(|epoch| !self.epochs.contains(epoch));
        self.epochs.splice(..0, epochs);
        self.displaced.clone_from(&ancestor.displaced);
    }
}

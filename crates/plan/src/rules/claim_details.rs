//! What a volume's record keeps of its claim, so that a rebuilt cluster can make the claim again.

use crate::api::lineage::ClaimDetails;
use crate::base::names;
use crate::base::selector::Labels;
use crate::model::Claim;

/// The labels and annotations together. They are copied into every NodeVolume and record.
pub const MOST_BYTES: usize = 16 << 10;
const USUAL_ACCESS_MODE: &str = "ReadWriteOnce";

/// Whether Kubernetes or Holdfast put the annotation on a claim while binding or cloning it.
pub fn is_from_binding(key: &str) -> bool {
    let prefixes = ["pv.kubernetes.io/", "volume.kubernetes.io/"];
    prefixes.iter().any(|prefix| key.starts_with(prefix))
        || [
            names::BETA_STORAGE_PROVISIONER,
            names::RECOVERING,
            names::REBOUND,
            names::CLONE_TO,
            names::FILL_FROM,
        ]
        .contains(&key)
}

pub struct Noted {
    pub details: ClaimDetails,
    /// The annotations that did not fit.
    pub left_out: Vec<String>,
}

pub fn note(claim: &Claim, retain: bool) -> Noted {
    let labels = claim.meta.labels.to_map();
    let mut annotations = claim.meta.annotations.to_map();
    // kubectl's copy of the manifest is large, and its next apply writes it again.
    annotations.retain(|key, _| {
        !is_from_binding(key) && key != "kubectl.kubernetes.io/last-applied-configuration"
    });
    let mut left_out = Vec::new();
    let mut total = bytes_of(&labels) + bytes_of(&annotations);
    let mut by_size: Vec<_> = annotations
        .iter()
        .map(|(key, value)| (key.len() + value.len(), key.clone()))
        .collect();
    by_size.sort();
    while total > MOST_BYTES
        && let Some((bytes, largest)) = by_size.pop()
    {
        annotations.remove(&largest);
        left_out.push(largest);
        total -= bytes;
    }
    let mut access_modes = claim.access_modes.clone();
    if access_modes == [USUAL_ACCESS_MODE] {
        access_modes.clear();
    }
    let details = ClaimDetails {
        labels,
        annotations,
        access_modes,
        retain,
        ephemeral: is_ephemeral(claim),
        deleted: false,
    };
    Noted { details, left_out }
}

pub fn access_modes(details: &ClaimDetails) -> Vec<String> {
    if details.access_modes.is_empty() {
        return vec![USUAL_ACCESS_MODE.into()];
    }
    details.access_modes.clone()
}

fn bytes_of(pairs: &Labels) -> usize {
    pairs
        .iter()
        .map(|(key, value)| key.len() + value.len())
        .sum()
}

/// It is deleted with its pod.
pub fn is_ephemeral(claim: &Claim) -> bool {
    claim
        .meta
        .owner()
        .is_some_and(|owner| &*owner.kind == "Pod")
}

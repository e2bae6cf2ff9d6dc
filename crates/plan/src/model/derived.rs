//! Facts that follow from an object's fields. The controller and the command line read objects into
//! different structs, and both derive these facts here, so that they cannot disagree.

use crate::api::transfer::{VolumeMoveSpec, VolumeMoveStatus};
use serde_json::Value;
use std::ops::Range;

/// The class that a claim or PV asks for. The old annotation wins, as it does in Kubernetes.
pub fn class_name<'a>(annotation: Option<&'a str>, field: Option<&'a str>) -> Option<&'a str> {
    annotation.or(field)
}

/// The claim that Kubernetes makes for a pod's ephemeral volume.
pub fn ephemeral_claim_name(pod: &str, volume: &str) -> String {
    format!("{pod}-{volume}")
}

pub fn is_finished_pod_phase(phase: &str) -> bool {
    matches!(phase, "Succeeded" | "Failed")
}

pub fn waits_for_consumer(binding_mode: &str) -> bool {
    binding_mode == "WaitForFirstConsumer"
}

/// The ordinals of the pods of a StatefulSet with this spec.
pub fn ordinals(spec: &Value) -> Range<u64> {
    let first = spec["ordinals"]["start"].as_u64().unwrap_or(0);
    let replicas = spec["replicas"].as_u64().unwrap_or(1);
    first..first.saturating_add(replicas)
}

/// The names of the claim templates of a StatefulSet with this spec.
pub fn claim_templates(spec: &Value) -> impl Iterator<Item = &str> {
    let templates = spec["volumeClaimTemplates"]
        .as_array()
        .into_iter()
        .flatten();
    templates.filter_map(|template| template["metadata"]["name"].as_str())
}

/// What the names of a StatefulSet's claims from one template begin with.
pub fn claim_stem(template: &str, set: &str) -> String {
    format!("{template}-{set}")
}

/// The name of a StatefulSet's pod, from the set's name, or of its claim, from the claim's stem.
pub fn with_ordinal(stem: &str, ordinal: u64) -> String {
    format!("{stem}-{ordinal}")
}

/// The reverse of [`with_ordinal`].
pub fn split_ordinal(name: &str) -> Option<(&str, u64)> {
    let (stem, ordinal) = name.rsplit_once('-')?;
    Some((stem, ordinal.parse().ok()?))
}

/// The move is unfinished and covers the claim of this name in its namespace, whose PV may be absent meanwhile.
pub fn move_holds_claim(
    spec: &VolumeMoveSpec,
    status: Option<&VolumeMoveStatus>,
    claim: &str,
) -> bool {
    let Some(status) = status else {
        return spec.claim == claim;
    };
    let is_taken_along = status.volumes.iter().any(|moved| moved.claim == claim);
    !status.phase.is_finished() && (spec.claim == claim || is_taken_along)
}

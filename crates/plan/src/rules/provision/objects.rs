//! The NodeVolume and the PV that a request becomes.

use super::{Request, adopted, attempt};
use crate::api::NodeVolumeSpec;
use crate::base::names;
use crate::base::refusal::Refusal;
use crate::model::{By, Node, View, Volume, World};
use crate::rules::claim_details;
use crate::rules::placement::Slot;
use crate::rules::pv::repoint_pv;
use crate::rules::retention::keep_deleted;
use serde_json::{Value, json};

/// The id is fixed by the claim, the node and the pool, so a repeated step cannot make a second volume there. Nor
/// can one after a restore of etcd hide the first under its own id in another pool.
pub fn new_volume(
    world: &World,
    request: &Request,
    node: &Node,
    slot: &Slot,
) -> Result<Value, Refusal> {
    let pv_name = request.pv_name();
    let id = |round: u32| {
        format!(
            "{pv_name}-{}",
            &names::digest(&[node.name(), &slot.pool, &round.to_string()])[..8]
        )
    };
    let id = (0..)
        .map(id)
        .find(|id| {
            world
                .volumes
                .named(id)
                .is_none_or(|taken| !taken.spec.fate().is_in_trash())
        })
        .unwrap_or_default();
    let is_try_here = |volume: &&Volume| {
        volume.spec.node == node.name()
            && volume.name().starts_with(&pv_name)
            && !volume.spec.fate().is_in_trash()
    };
    let mut made_for_claim = world
        .volumes
        .find(By::Claim, &request.claim.key().to_string());
    if let Some(earlier) = world
        .volumes
        .named(&id)
        .or_else(|| made_for_claim.find(is_try_here))
    {
        return Err(attempt::why_failed(earlier).into());
    }
    let parameters = &request.need.parameters;
    let spec = NodeVolumeSpec {
        node: node.name().into(),
        kind: slot.kind,
        pool: slot.pool.clone(),
        size_bytes: slot.size_bytes,
        persistent_volume: Some(pv_name),
        claim: Some(request.claim.claim_ref()),
        storage_class: Some(request.class.name().into()),
        block: request.need.block,
        fs_type: slot.fs_type,
        enforce_size: parameters.enforce_size,
        unbounded: request.need.unbounded,
        root: parameters.root,
        folder: adopted::folder(world, request, node, slot)?,
        transfer: request.data_source.as_ref().map(|source| source.order()),
        claim_details: Some(
            claim_details::note(request.claim, !request.class.deletes())
                .details
                .into(),
        ),
        ..NodeVolumeSpec::default()
    };
    Ok(json!({"metadata": {"name": id}, "spec": spec}))
}

pub fn new_pv(
    world: &World,
    request: &Request,
    id: &str,
    volume: &NodeVolumeSpec,
    host: &str,
) -> Value {
    let Request { claim, class, .. } = request;
    let mut pv = json!({
        "metadata": {"name": request.pv_name()},
        "spec": {
            "accessModes": claim.access_modes,
            "claimRef": {
                "apiVersion": "v1", "kind": "PersistentVolumeClaim",
                "namespace": claim.key().namespace, "name": claim.name(), "uid": claim.meta.uid,
            },
            "storageClassName": class.name(),
            "persistentVolumeReclaimPolicy": if class.deletes() { "Delete" } else { "Retain" },
            "mountOptions": class.mount_options,
        },
    });
    if let Some(keep) = keep_deleted(world, claim, None) {
        pv["metadata"]["annotations"][names::KEEP_DELETED] = keep.into();
    }
    adopted::shape_pv(world, request, id, volume, repoint_pv(pv, id, volume, host))
}

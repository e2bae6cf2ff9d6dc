//! The NodeVolume and the PV that a request becomes.

use super::Request;
use crate::adoption::new_claims;
use crate::api::{NodeVolumeSpec, VolumeKind};
use crate::lifecycle::keep_deleted;
use crate::placement::Slot;
use crate::world::{Node, View, World};
use crate::{names, quantity, selector};
use serde_json::{Value, json};

/// The id is fixed by the claim and the node, so a repeated step cannot make a second volume there.
pub fn new_volume(
    world: &World,
    request: &Request,
    node: &Node,
    slot: &Slot,
) -> Result<Value, String> {
    let pv_name = request.pv_name();
    let id = |round: u32| {
        format!(
            "{pv_name}-{}",
            &names::digest(&[node.name(), &round.to_string()])[..8]
        )
    };
    let id = (0..)
        .map(id)
        .find(|id| {
            world
                .volumes
                .named(id)
                .is_none_or(|taken| taken.spec.trash.is_none())
        })
        .unwrap_or_default();
    if let Some(earlier) = world.volumes.named(&id) {
        return Err(super::attempt::why_failed(earlier));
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
        folder: new_claims::folder(world, request, node, slot)?,
        transfer: request.data_source.as_ref().map(|source| source.order()),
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
    new_claims::shape_pv(world, request, id, volume, repoint_pv(pv, id, volume, host))
}

/// Makes a PV's manifest a CSI PV for this volume, on the node whose hostname label is `host`.
pub fn repoint_pv(mut pv: Value, id: &str, volume: &NodeVolumeSpec, host: &str) -> Value {
    let spec = &mut pv["spec"];
    if let Some(fields) = spec.as_object_mut() {
        fields.retain(|field, _| field != "local" && field != "hostPath");
    }
    spec["capacity"] = json!({"storage": quantity::exact(volume.size_bytes)});
    spec["volumeMode"] = if volume.block { "Block" } else { "Filesystem" }.into();
    spec["nodeAffinity"] = json!({"required": selector::pin(names::HOSTNAME_LABEL, host)});
    spec["csi"] = json!({"driver": names::DRIVER, "volumeHandle": id});
    if let Some(fs_type) = volume.fs_type.filter(|_| volume.kind == VolumeKind::Image) {
        spec["csi"]["fsType"] = fs_type.as_str().into();
    }
    if spec["persistentVolumeReclaimPolicy"] == "Delete" {
        pv["metadata"]["finalizers"] = json!([names::DATA_FINALIZER]);
    }
    let annotations = &mut pv["metadata"]["annotations"];
    annotations[names::PROVISIONED_BY] = names::DRIVER.into();
    annotations[names::VOLUME_SPEC] = lasting_spec(volume).into();
    pv
}

/// The part of a NodeVolume's spec that a PV does not already tell, for the `volume-spec` annotation.
pub fn lasting_spec(volume: &NodeVolumeSpec) -> String {
    let lasting = NodeVolumeSpec {
        existing: false,
        persistent_volume: None,
        claim: None,
        storage_class: None,
        replaces: None,
        trash: None,
        erase: None,
        folder: volume.lasting_folder(),
        transfer: None,
        ..volume.clone()
    };
    json!(lasting).to_string()
}

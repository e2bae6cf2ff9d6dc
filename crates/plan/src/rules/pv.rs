//! The PV that stands for a volume, and the NodeVolume that can be rebuilt from it.

use super::claim_details::access_modes;
use crate::api::{ClaimRef, NodeVolumeSpec};
use crate::base::{names, quantity, selector};
use crate::engine::Write;
use crate::model::{Pv, View, Volume, World};
use serde_json::{Value, json};

/// Creates the NodeVolume of data that exists, from its PV and what its `volume-spec` notes.
pub fn volume_for(pv: &Pv, id: &str, mut spec: NodeVolumeSpec) -> Write {
    if spec.rules().can_grow() {
        spec.size_bytes = pv.capacity;
    }
    spec.persistent_volume = Some(pv.name().into());
    spec.claim = pv.claim_ref();
    spec.storage_class = pv.class.clone();
    Write::create_volume(id, &spec)
}

/// A PV named `name` that brings a volume back from the trash, promised to this claim.
pub fn pv_for_restore(
    world: &World,
    volume: &Volume,
    name: &str,
    claim: &ClaimRef,
    host: &str,
) -> Value {
    let spec = &volume.spec;
    let class = spec
        .storage_class
        .as_deref()
        .and_then(|name| world.classes.named(name));
    let details = spec.claim_details.as_deref().cloned().unwrap_or_default();
    let deletes = class.is_some_and(|class| class.deletes())
        && !details.retain
        && !spec.rules().outlives_its_claims();
    let access_modes = access_modes(&details);
    let mut claim_ref = json!({"namespace": claim.namespace, "name": claim.name});
    if !claim.uid.is_empty() {
        claim_ref["uid"] = claim.uid.as_str().into();
    }
    // Its claim may be deleted before the controller has noted this itself.
    let keep = details.annotations.get(names::KEEP_DELETED);
    let mut pv = json!({
        "metadata": {"name": name},
        "spec": {
            "accessModes": access_modes,
            "claimRef": claim_ref,
            "storageClassName": spec.storage_class.as_deref().unwrap_or_default(),
            "persistentVolumeReclaimPolicy": if deletes { "Delete" } else { "Retain" },
            "mountOptions": class.map(|class| &class.mount_options),
        },
    });
    if let Some(keep) = keep {
        pv["metadata"]["annotations"][names::KEEP_DELETED] = json!(keep);
    }
    repoint_pv(pv, volume.name(), spec, host)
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
    if let Some(fs_type) = volume.sealed_fs_type() {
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
        persistent_volume: None,
        claim: None,
        storage_class: None,
        ..volume.without_state()
    };
    json!(lasting).to_string()
}

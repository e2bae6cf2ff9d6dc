//! The PV that stands for a volume, and the NodeVolume that can be rebuilt from it.

use super::transitions;
use crate::api::NodeVolumeSpec;
use crate::base::{names, quantity, selector};
use crate::engine::Write;
use crate::model::{Pv, View};
use serde_json::{Value, json};

/// Creates the NodeVolume of data that exists, from its PV and what its `volume-spec` notes.
pub fn volume_for(pv: &Pv, id: &str, noted: NodeVolumeSpec) -> Write {
    let mut spec = transitions::existing(noted);
    if spec.rules().can_grow() {
        spec.size_bytes = pv.capacity;
    }
    spec.persistent_volume = Some(pv.name().into());
    spec.claim = pv.claim_ref();
    spec.storage_class = pv.class.clone();
    Write::create_volume(id, &spec)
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

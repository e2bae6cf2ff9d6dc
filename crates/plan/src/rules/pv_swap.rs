//! The PV through a move: saved, withdrawn, and made again for the new copy or the old.

use super::pv::repoint_pv;
use crate::api::VolumeKind;
use crate::api::transfer::MovedVolume;
use crate::base::names;
use crate::base::object::Kind;
use crate::engine::{Step, Write};
use crate::model::{Pv, View, Volume, World};
use serde_json::{Value, json};

const POLICY: &str = "persistentVolumeReclaimPolicy";

pub fn save(pv: &Pv) -> String {
    let mut manifest = pv.manifest();
    manifest["metadata"]["finalizers"] = json!(pv.meta.finalizers);
    manifest["metadata"]["ownerReferences"] = json!(pv.meta.owners);
    manifest.to_string()
}

fn saved(moved: &MovedVolume) -> Option<Value> {
    let manifest: Value = serde_json::from_str(moved.saved.as_deref()?).ok()?;
    (manifest["metadata"].is_object() && manifest["spec"].is_object()).then_some(manifest)
}

/// One step towards the PV's absence. With Retain set first, no provisioner takes the deletion as an order to erase.
pub fn withdraw(pv: &Pv) -> Step {
    match (pv.deletes, pv.meta.deleting) {
        (true, _) => Write::patch(pv, json!({"spec": {POLICY: "Retain"}})).into(),
        (false, false) => {
            Step::from(Write::delete(pv)).inform(pv, "Withdrawn", "deleted while its volume moves")
        }
        (false, true) => Write::patch(pv, json!({"metadata": {"finalizers": null}})).into(),
    }
}

/// An ordinary Holdfast PV, with nothing left of the old node or of another provisioner.
pub fn for_target(world: &World, moved: &MovedVolume, target: &Volume) -> Option<Write> {
    let host = &world.inventories.named(&target.spec.node)?.spec.hostname;
    let mut manifest = saved(moved)?;
    // A whole disk's mount options are its filesystem's, and mean nothing to a directory.
    let source = world.volumes.named(&moved.source);
    let was_pooled = manifest["spec"]["csi"].is_object()
        && source.is_none_or(|it| it.spec.kind != VolumeKind::Disk);
    let mut keep = |part: &str, test: &dyn Fn(&str) -> bool| {
        manifest
            .pointer_mut(part)
            .and_then(Value::as_object_mut)
            .into_iter()
            .for_each(|map| map.retain(|key, _| test(key)));
    };
    keep("/metadata", &|key| {
        key != "finalizers" && key != "ownerReferences"
    });
    keep("/metadata/labels", &|key| {
        key != names::HOSTNAME_LABEL && !key.starts_with("topology.kubernetes.io/")
    });
    keep("/metadata/annotations", &|key| {
        key == names::KEEP_DELETED
            || !["holdfast.storage/", "local.path.provisioner/"]
                .iter()
                .any(|ours| key.starts_with(ours))
    });
    keep("/spec", &|key| was_pooled || key != "mountOptions");
    Some(Write::create(
        Kind::Pv,
        repoint_pv(manifest, target.name(), &target.spec, host),
    ))
}

/// One step towards the PV as it was saved. None if it was never touched.
pub fn restore(world: &World, moved: &MovedVolume) -> Step {
    let Some(manifest) = saved(moved) else {
        return Step::idle();
    };
    let is_reclaimed = || {
        world
            .volumes
            .named(&moved.source)
            .is_some_and(|source| source.spec.erase.is_some())
    };
    match world.pvs.named(&moved.persistent_volume) {
        None if is_reclaimed() => Step::idle(),
        None => Write::create(Kind::Pv, manifest).into(),
        Some(pv) if pv.volume_id() != Some(&moved.source) || pv.deletes => Step::idle(),
        Some(pv) if pv.meta.deleting => withdraw(pv),
        Some(pv) if manifest["spec"][POLICY] == "Delete" => {
            Write::patch(pv, json!({"spec": {POLICY: "Delete"}})).into()
        }
        Some(_) => Step::idle(),
    }
}

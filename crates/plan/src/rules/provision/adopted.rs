//! New claims of adopted classes. local-path's go to its bases, under its names; the hostpath ones to the default pool.

use super::Request;
use crate::api::NodeVolumeSpec;
use crate::api::adoption::FolderSpec;
use crate::base::refusal::Refusal;
use crate::base::{names, paths, selector};
use crate::model::{Node, View, World};
use crate::refusal;
use crate::rules::adoption::class::VolumeType;
use crate::rules::adoption::neighbours;
use crate::rules::placement::Slot;
use serde_json::{Value, json};

const SELECTED_NODE: &str = "local.path.provisioner/selected-node";

/// The folder of a new volume in this slot, or why the node cannot have it.
pub fn folder(
    world: &World,
    request: &Request,
    node: &Node,
    slot: &Slot,
) -> Result<Option<Box<FolderSpec>>, Refusal> {
    let (Some(class), claim) = (&request.need.local_path, &request.claim.meta) else {
        return Ok(None);
    };
    if let Some(key) = class
        .affinity_key
        .as_ref()
        .filter(|key| !node.labels.contains_key(*key))
    {
        return Err(refusal!(
            "the node has no label {key}, which is the class's nodeAffinityKey"
        ));
    }
    let pools = world
        .inventories
        .named(node.name())
        .into_iter()
        .flat_map(|inventory| &inventory.spec.pools);
    let base = pools
        .filter(|pool| pool.path == slot.pool_path)
        .find_map(|pool| pool.adopted.as_ref());
    let folder = FolderSpec {
        base: slot.pool_path.clone(),
        path: class.folder(&request.pv_name(), claim)?,
        // A copy would overwrite what is there.
        take_over: class.reuses_folders && request.data_source.is_none(),
        direct: class.volume_type(claim)?.is_some(),
        parent_mode: base.and_then(|base| base.parent_mode),
        disposal: None,
    };
    let path = folder.path_on_node();
    let is_in_the_way = |other: &neighbours::Neighbour| match (other.volume, other.pv) {
        (Some(volume), _) => !folder.take_over || volume.spec.fate().has_erase_order(),
        // A PV that shows the whole base, as for backups, owns nothing in it.
        (None, Some(_)) => !folder.take_over && !paths::contains(&other.path, &folder.base),
        (None, None) => true,
    };
    match neighbours::neighbours(world, node.name(), &path)
        .into_iter()
        .find(is_in_the_way)
    {
        Some(other) => Err(refusal!(
            "folder {path} overlaps {} at {} (remove that first)",
            other.what,
            other.path
        )),
        None => Ok(Some(folder.into())),
    }
}

/// Gives a new CSI PV's manifest what its adopted class asks for.
pub fn shape_pv(
    world: &World,
    request: &Request,
    id: &str,
    volume: &NodeVolumeSpec,
    mut pv: Value,
) -> Value {
    if request.class.provisioner != names::DRIVER {
        pv["spec"]["mountOptions"] = json!([]);
    }
    let (Some(class), Some(folder)) = (&request.need.local_path, &volume.folder) else {
        return pv;
    };
    pv["metadata"]["annotations"][SELECTED_NODE] = volume.node.as_str().into();
    let label = |key: &String| {
        Some(selector::pin(
            key,
            world.nodes.named(&volume.node)?.labels.get(key)?,
        ))
    };
    if let Some(affinity) = class.affinity_key.as_ref().and_then(label) {
        pv["spec"]["nodeAffinity"]["required"] = json!(affinity);
    }
    let path = folder.path_on_node();
    let (field, source) = match class.volume_type(&request.claim.meta) {
        // Not DirectoryOrCreate, which would start a pod on an empty folder while the disk is away.
        Ok(Some(VolumeType::HostPath)) if folder.direct => {
            ("hostPath", json!({"path": path, "type": "Directory"}))
        }
        Ok(Some(VolumeType::Local)) if folder.direct => ("local", json!({"path": path})),
        _ => return pv,
    };
    pv["spec"].as_object_mut().map(|spec| spec.remove("csi"));
    pv["spec"][field] = source;
    pv["metadata"]["annotations"][names::VOLUME] = id.into();
    pv
}

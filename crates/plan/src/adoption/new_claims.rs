//! New claims of adopted classes. local-path's go to its bases, under its names; the hostpath ones to the default pool.

use super::class::{LocalPathClass, VolumeType};
use super::config::{ANY_CLASS, Config};
use super::{is_host_path, paths};
use crate::api::adoption::FolderSpec;
use crate::api::{NodeVolumeSpec, PoolSpec, VolumeKind};
use crate::parameters::Parameters;
use crate::placement::{Need, Slot};
use crate::provision::Request;
use crate::world::{Class, Node, View, World};
use crate::{names, selector};
use serde_json::{Value, json};

const SELECTED_NODE: &str = "local.path.provisioner/selected-node";

pub fn adopted_class_need(world: &World, class: &Class) -> Result<Need, String> {
    let faulty = |cause: String| format!("StorageClass {}: {cause}", class.name());
    let parameters = Parameters {
        kind: Some(VolumeKind::Directory),
        ..Parameters::default()
    };
    let need = Need {
        parameters,
        topologies: class.allowed_topologies.clone(),
        unbounded: true,
        ..Need::default()
    };
    if is_host_path(&class.provisioner) {
        return match world
            .settings
            .pools
            .iter()
            .any(|setting| setting.pool.name == need.parameters.pool)
        {
            true => Ok(need),
            false => Err(faulty(
                "its volumes go to the pool named default; add one to the chart's pools".into(),
            )),
        };
    }
    let local = LocalPathClass::read(class).map_err(faulty)?;
    let has_last_good = || {
        world
            .inventories
            .all()
            .flat_map(|node| &node.spec.pools)
            .any(|pool| local.may_use(pool))
    };
    match Config::current(world) {
        Some(Ok(config)) => local.check_against(&config).map_err(faulty)?,
        Some(Err(fault)) if fault.unsupported || !has_last_good() => {
            return Err(fault.describe(world));
        }
        _ => {}
    }
    Ok(Need {
        local_path: Some(local.into()),
        ..need
    })
}

impl LocalPathClass {
    pub fn may_use(&self, pool: &PoolSpec) -> bool {
        let mut classes = pool.adopted.iter().flat_map(|base| &base.classes);
        classes.any(|class| *class == self.name || class == ANY_CLASS)
            && self
                .node_path
                .as_ref()
                .is_none_or(|path| *path == pool.path)
    }

    pub fn why_no_base(&self) -> String {
        let path = self
            .node_path
            .as_ref()
            .map_or("no path".into(), |path| format!("no path {path}"));
        format!(
            "local-path's config.json gives the node {path} for class {}",
            self.name
        )
    }
}

/// The folder of a new volume in this slot, or why the node cannot have it.
pub fn folder(
    world: &World,
    request: &Request,
    node: &Node,
    slot: &Slot,
) -> Result<Option<Box<FolderSpec>>, String> {
    let (Some(class), claim) = (&request.need.local_path, &request.claim.meta) else {
        return Ok(None);
    };
    if let Some(key) = class
        .affinity_key
        .as_ref()
        .filter(|key| !node.labels.contains_key(*key))
    {
        return Err(format!(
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
    let is_in_the_way = |other: &paths::Neighbour| match (other.volume, other.pv) {
        (Some(volume), _) => !folder.take_over || volume.spec.erase.is_some(),
        // A PV that shows the whole base, as for backups, owns nothing in it.
        (None, Some(_)) => !folder.take_over && !paths::contains(&other.path, &folder.base),
        (None, None) => true,
    };
    match paths::neighbours(world, node.name(), &path)
        .into_iter()
        .find(is_in_the_way)
    {
        Some(other) => Err(format!(
            "folder {path} overlaps {} at {} (remove that first)",
            other.what, other.path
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

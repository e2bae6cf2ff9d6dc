//! The NodeVolume and the PV that a disk becomes. Names and sizes are the static provisioner's.

use crate::api::discovery::{
    DiscoveryConfig, DiskClass, DiskEntry, DiskSpec, PublishAs, VolumeMode,
};
use crate::api::{FsType, NodeVolumeSpec, VolumeKind};
use crate::base::names;
use crate::base::selector::{self, Labels};
use crate::model::{Class, Node, View};
use crate::rules::pv::{lasting_spec, repoint_pv};
use serde_json::{Value, json};

/// The name to try in `round`. Rounds after the first are for when another disk's PV has the name.
pub fn pv_name(entry: &str, node: &str, class: &str, round: u32) -> String {
    let step = |hash: u32, byte: u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    let fnv1a = [entry, node, class]
        .concat()
        .bytes()
        .fold(0x811c_9dc5, step);
    match round {
        0 => format!("local-pv-{fnv1a:x}"),
        _ => format!(
            "local-pv-{fnv1a:x}-{}",
            &names::digest(&[entry, node, class, &round.to_string()])[..6]
        ),
    }
}

pub fn volume_spec(
    node: &Node,
    class: &DiskClass,
    entry: &DiskEntry,
    pv_name: &str,
) -> NodeVolumeSpec {
    let block = class.volume_mode == VolumeMode::Block;
    let we_format = class.publish_as == PublishAs::Csi && !block && entry.mount_point.is_none();
    let fs_type = if class.fs_type.as_deref() == Some("xfs") {
        FsType::Xfs
    } else {
        FsType::Ext4
    };
    let disk = DiskSpec {
        path: entry.path.clone(),
        mount_point: entry.mount_point.clone(),
        publish_as: class.publish_as,
        block_cleaner_command: class.block_cleaner_command.clone(),
        adopted: false,
    };
    NodeVolumeSpec {
        node: node.name().into(),
        kind: VolumeKind::Disk,
        pool: entry.identity.clone().unwrap_or_default(),
        size_bytes: entry.capacity_bytes,
        persistent_volume: Some(pv_name.into()),
        storage_class: Some(entry.class.clone()),
        block,
        fs_type: we_format.then_some(fs_type),
        disk: Some(disk.into()),
        ..NodeVolumeSpec::default()
    }
}

/// The annotations that make a `local` PV ours.
pub fn marks(id: &str, volume: &NodeVolumeSpec) -> Value {
    json!({
        names::PROVISIONED_BY: names::DRIVER,
        names::NODE: volume.node,
        names::VOLUME: id,
        names::VOLUME_SPEC: lasting_spec(volume),
    })
}

pub struct Offer<'a> {
    pub config: &'a DiscoveryConfig,
    pub class: &'a DiskClass,
    pub storage_class: &'a Class,
    pub node: &'a Node,
    pub host: &'a str,
}

impl Offer<'_> {
    pub fn pv(&self, id: &str, entry: &DiskEntry, volume: &NodeVolumeSpec) -> Value {
        let Self {
            config,
            class,
            storage_class,
            node,
            host,
        } = *self;
        let copied = config
            .node_labels_for_pv
            .iter()
            .filter_map(|key| node.labels.get_key_value(key));
        let labels: Labels = copied
            .chain(&config.labels_for_pv)
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect();
        let pv = json!({
            "metadata": {"name": volume.persistent_volume, "labels": labels, "annotations": {names::NODE: node.name()}},
            "spec": {
                "accessModes": [class.access_mode.as_deref().unwrap_or("ReadWriteOnce")],
                "storageClassName": storage_class.name(),
                "persistentVolumeReclaimPolicy": if storage_class.deletes() { "Delete" } else { "Retain" },
                "mountOptions": storage_class.mount_options,
            },
        });
        let mut pv = repoint_pv(pv, id, volume, host);
        if config.set_pv_owner_ref {
            let owner = json!({"apiVersion": "v1", "kind": "Node", "name": node.name(), "uid": node.meta.uid});
            pv["metadata"]["ownerReferences"] = json!([owner]);
        }
        match class.publish_as {
            // Only people read this: the agent goes by the identity.
            PublishAs::Csi => pv["spec"]["csi"]["volumeAttributes"] = json!({"path": entry.path}),
            PublishAs::Local => {
                let mut affinity = selector::pin(names::HOSTNAME_LABEL, host);
                affinity
                    .node_selector_terms
                    .extend(class.selector.iter().cloned());
                pv["metadata"]["annotations"] = marks(id, volume);
                let spec = &mut pv["spec"];
                spec.as_object_mut().map(|fields| fields.remove("csi"));
                spec["nodeAffinity"] = json!({"required": affinity});
                spec["local"] = json!({"path": entry.path});
                if let Some(fs_type) = &class.fs_type {
                    spec["local"]["fsType"] = fs_type.as_str().into();
                }
            }
        }
        pv
    }
}

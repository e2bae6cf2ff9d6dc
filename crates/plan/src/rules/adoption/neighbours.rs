//! What else on a node reaches a folder.

use crate::api::VolumePhase;
use crate::base::paths::{clean, contains};
use crate::base::selector;
use crate::model::{By, Node, Pv, View, Volume, World, folders_on};

pub fn reaches_node(pv: &Pv, node: &Node) -> bool {
    pv.affinity()
        .is_none_or(|affinity| selector::node_matches(&affinity, node.name(), &node.labels))
}

/// Something that reaches all or part of a folder.
pub struct Neighbour<'a> {
    /// Such as `PV data`.
    pub what: String,
    pub path: String,
    pub pv: Option<&'a Pv>,
    pub volume: Option<&'a Volume>,
}

/// The pools within `path`, and the volumes and PVs that overlap it on the node.
pub fn neighbours<'a>(world: &'a World, node: &str, path: &str) -> Vec<Neighbour<'a>> {
    let inventory = world.inventories.named(node);
    let live = world.nodes.named(node);
    let overlaps = |other: &str| contains(path, other) || contains(other, path);
    let mut found = Vec::new();

    for pool in inventory.iter().flat_map(|inventory| &inventory.spec.pools) {
        if contains(path, &pool.path) {
            found.push(Neighbour {
                what: format!("pool {}", pool.name),
                path: pool.path.clone(),
                pv: None,
                volume: None,
            });
        }
    }

    let host = inventory.map(|inventory| inventory.spec.hostname.as_str());
    let pinned = host
        .into_iter()
        .chain([node])
        .flat_map(|host| world.pvs.find(By::Host, host));
    let roaming = world
        .pvs
        .find(By::Host, "")
        .filter(|pv| live.is_none_or(|node| reaches_node(pv, node)));
    for pv in pinned.chain(roaming) {
        if let Some(path) = pv.path().map(clean)
            && overlaps(&path)
        {
            found.push(Neighbour {
                what: format!("PV {}", pv.name()),
                path,
                pv: Some(pv),
                volume: world.volume_of(pv),
            });
        }
    }

    for volume in world.volumes.find(By::Mark, &folders_on(node)) {
        if volume.is_erased() || volume.phase() == VolumePhase::Refused {
            continue;
        }
        let Some(folder) = &volume.spec.folder else {
            continue;
        };
        let path = folder.path_on_node();
        if overlaps(&path) {
            found.push(Neighbour {
                what: format!("volume {}", volume.name()),
                path,
                pv: None,
                volume: Some(volume),
            });
        }
    }
    found
}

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
    let pools = inventory
        .iter()
        .flat_map(|inventory| &inventory.spec.pools)
        .filter(|pool| contains(path, &pool.path));
    let pools = pools.map(|pool| Neighbour {
        what: format!("pool {}", pool.name),
        path: pool.path.clone(),
        pv: None,
        volume: None,
    });
    let volumes = world
        .volumes
        .find(By::Mark, &folders_on(node))
        .filter(|volume| !volume.is_erased());
    let volumes = volumes
        .filter(|volume| volume.phase() != VolumePhase::Refused)
        .filter_map(|volume| {
            let path = volume.spec.folder.as_ref()?.path_on_node();
            Some(Neighbour {
                what: format!("volume {}", volume.name()),
                path,
                pv: None,
                volume: Some(volume),
            })
        });
    let host = inventory.map(|inventory| inventory.spec.hostname.as_str());
    let pinned = host
        .into_iter()
        .chain([node])
        .flat_map(|host| world.pvs.find(By::Host, host));
    let roaming = world
        .pvs
        .find(By::Host, "")
        .filter(|pv| live.is_none_or(|node| reaches_node(pv, node)));
    let pvs = pinned.chain(roaming).filter_map(|pv| {
        Some(Neighbour {
            what: format!("PV {}", pv.name()),
            path: clean(pv.path()?),
            pv: Some(pv),
            volume: None,
        })
    });
    let overlapping = pools.chain(pvs).chain(volumes);
    let overlapping =
        overlapping.filter(|other| contains(path, &other.path) || contains(&other.path, path));
    let with_volume = |other: Neighbour<'a>| Neighbour {
        volume: other.volume.or_else(|| world.volume_of(other.pv?)),
        ..other
    };
    overlapping.map(with_volume).collect()
}

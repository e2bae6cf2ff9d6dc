//! The adopted provisioners' base folders, as pools in a node's settings.

use super::config::{Config, Fault};
use super::neighbours;
use crate::api::PoolSpec;
use crate::api::adoption::AdoptedBase;
use crate::base::paths;
use crate::config::adopt::host_path_base;
use crate::model::{By, Node, POOL_NAME, Pv, View, World, awaiting, folders_on};
use std::collections::BTreeMap;

pub(super) type Bases = BTreeMap<String, AdoptedBase>;

/// The node's local-path bases: those in the ConfigMap, or while that is faulty the last good ones.
pub fn configured(world: &World, config: Option<&Result<Config, Fault>>, node: &str) -> Bases {
    let mut bases = Bases::new();
    match config {
        None => {}
        Some(Ok(config)) => {
            for (class, paths) in &config.classes {
                for path in paths.iter().flat_map(|paths| paths.on(node)) {
                    let base = bases.entry(path.clone()).or_default();
                    base.classes.push(class.clone());
                    base.parent_mode = config.parent_mode;
                }
            }
        }
        Some(Err(_)) => {
            for (path, base) in adopted_pools(world, node) {
                if !base.classes.is_empty() {
                    let mut base = base.clone();
                    base.sought_folders.clear();
                    bases.insert(path.clone(), base);
                }
            }
        }
    }
    bases
}

fn adopted_pools<'a>(
    world: &'a World,
    node: &str,
) -> impl Iterator<Item = (&'a String, &'a AdoptedBase)> + use<'a> {
    let pools = world
        .inventories
        .named(node)
        .into_iter()
        .flat_map(|inventory| &inventory.spec.pools);
    pools.filter_map(|pool| Some((&pool.path, pool.adopted.as_ref()?)))
}

/// The innermost base that holds the PV's folder, and that folder.
pub fn place(configured: &Bases, pv: &Pv) -> Option<(String, String)> {
    let within = |base: &str| Some((base.to_string(), paths::beneath(base, pv.path()?)?));
    match host_path_base(pv.former_provisioner()?) {
        Some(base) => within(base),
        None => configured.keys().rev().find_map(|base| within(base)),
    }
}

/// Adds the bases that are configured for the node, that hold its volumes, or where a folder is sought.
pub fn add_to(pools: &mut Vec<PoolSpec>, world: &World, node: &Node) {
    let configured = configured(world, Config::current(world).as_ref(), node.name());
    let mut bases = configured.clone();
    let waiting = node
        .hostname()
        .into_iter()
        .chain([""])
        .flat_map(|host| world.pvs.find(By::Mark, &awaiting(host)));
    for pv in waiting {
        if neighbours::reaches_node(pv, node)
            && let Some((base, folder)) = place(&configured, pv)
        {
            bases.entry(base).or_default().sought_folders.push(folder);
        }
    }
    for volume in world.volumes.find(By::Mark, &folders_on(node.name())) {
        if let Some(folder) = &volume.spec.folder {
            bases.entry(folder.base.clone()).or_default();
        }
    }
    for (path, base) in bases {
        match pools.iter_mut().find(|pool| pool.path == path) {
            Some(pool) => pool.adopted = Some(base),
            // Whatever the old provisioner accepted is accepted: kind's /tmp is a tmpfs.
            None => pools.push(PoolSpec {
                name: POOL_NAME.into(),
                path,
                allow_ephemeral: true,
                reserve: "0".into(),
                adopted: Some(base),
                ..PoolSpec::default()
            }),
        }
    }
}

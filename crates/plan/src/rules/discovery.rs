//! Where the configuration comes from, and what of it each node is told.

use crate::api::discovery::{DiscoveryConfig, DiscoverySpec};
use crate::base::paths::overlap;
use crate::base::refusal::Refusal;
use crate::base::selector::pinned_host;
use crate::config::discovery::{self, Reading};
use crate::model::{By, Node, Pv, PvSource, View, World};
use crate::refusal;

/// The ConfigMap that the values point at, as it is now.
pub fn read_config_map(world: &World) -> Option<Result<Reading, Refusal>> {
    let key = world.settings.discovery.existing_config_map.as_ref()?;
    Some(match world.config_maps.get(key) {
        Some(map) => discovery::from_config_map(&map.data)
            .map_err(|remark| refusal!("ConfigMap {key}: {remark}")),
        None => Err(refusal!(
            "ConfigMap {key} does not exist; create it, or correct discovery.existingConfigMap"
        )),
    })
}

/// The configuration in force, and why it is not the latest. The values win over the ConfigMap, class by class.
pub fn in_force(world: &World, last: Option<&DiscoverySpec>) -> (DiscoveryConfig, Option<String>) {
    let (mut config, problem) = match read_config_map(world) {
        None => Default::default(),
        Some(Ok(reading)) => (reading.config, None),
        Some(Err(problem)) => {
            let any = || {
                world.unwatched(|| {
                    world
                        .inventories
                        .all()
                        .find_map(|other| other.spec.discovery.as_ref())
                })
            };
            let last_good = last.or_else(any).map(|spec| spec.config.clone());
            (last_good.unwrap_or_default(), Some(problem.into()))
        }
    };
    let own = world.settings.discovery.own.config.clone();
    config.storage_class_map.extend(own.storage_class_map);
    config.labels_for_pv.extend(own.labels_for_pv);
    config.node_labels_for_pv.extend(own.node_labels_for_pv);
    config.node_labels_for_pv.sort();
    config.node_labels_for_pv.dedup();
    config.set_pv_owner_ref |= own.set_pv_owner_ref;
    config.remove_node_not_ready_taint |= own.remove_node_not_ready_taint;
    config.min_resync_period = own.min_resync_period.or(config.min_resync_period);
    if let Some(key) = own.provisioner_not_ready_node_taint_key {
        config.provisioner_not_ready_node_taint_key = Some(key);
    }
    (config, problem)
}

pub fn spec_for(world: &World, node: &Node, last: Option<&DiscoverySpec>) -> Option<DiscoverySpec> {
    let (config, problem) = in_force(world, last);
    if config.storage_class_map.is_empty() && problem.is_none() {
        return None;
    }
    // A `local` path may be a link to any disk. Host paths are many, and count only in our folders.
    let near = |path: &str| {
        config
            .storage_class_map
            .values()
            .any(|class| overlap(&class.host_dir, path))
    };
    let foreign = foreign_pvs(world, node).filter_map(|pv| {
        let path = pv
            .path()
            .filter(|path| matches!(pv.source, PvSource::Local { .. }) || near(path))?;
        Some((pv.name().into(), path.into()))
    });
    Some(DiscoverySpec {
        foreign: foreign.collect(),
        config,
        problem,
        node_uid: node.meta.uid.clone(),
    })
}

/// The `local` and `hostPath` PVs of others that lie on the node.
pub fn foreign_pvs<'a>(world: &'a World, node: &'a Node) -> impl Iterator<Item = &'a Pv> {
    let mut hosts = vec![node.hostname().unwrap_or(node.name()), node.name()];
    hosts.dedup();
    // A node's name may be another node's hostname.
    hosts.retain(|host| {
        Some(*host) == node.hostname() || world.nodes.find(By::Host, host).next().is_none()
    });
    let pinned: Vec<&Pv> = hosts
        .iter()
        .flat_map(|host| world.pvs.find(By::Host, host))
        .collect();
    // The static provisioner's `selector` adds terms after the one for the disk's own node.
    let widened = world.pvs.find(By::Host, "").filter(move |pv| {
        pv.affinity().is_some_and(|mut affinity| {
            affinity.node_selector_terms.truncate(1);
            pinned_host(&affinity).is_some_and(|host| hosts.contains(&host))
        })
    });
    pinned
        .into_iter()
        .chain(widened)
        .filter(|pv| pv.volume_id().is_none())
}

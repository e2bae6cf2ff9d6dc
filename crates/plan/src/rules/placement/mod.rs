//! Where a volume can go: room on the disks, and whether its pod could follow.

mod capacity;
mod suitability;

pub use capacity::{Need, NodeCapacity, NodeUnusable, Slot};
pub use suitability::{Suitability, pod_could_run};

use crate::api::NodeVolumeSpec;
use crate::base::names;
use crate::base::refusal::Refusal;
use crate::model::{Node, View, Volume, World};
use jiff::Timestamp;

/// Comparing a few nodes spreads volumes nearly as well as comparing all, and costs the same in any cluster.
const NODES_COMPARED: usize = 8;

pub struct Placement<'a> {
    pub node: &'a Node,
    /// One for each need, in order.
    pub slots: Vec<Slot>,
}

/// The emptiest of the first few nodes that hold all `needs` and that `accept` allows. `seed` picks where to start.
/// The search is unwatched, so the caller sets a timer if it fails. The error tells of the first few nodes.
pub fn search<'a>(
    world: &'a World,
    needs: &[&Need],
    seed: &str,
    now: Timestamp,
    accept: impl Fn(&Node) -> Result<(), Refusal>,
) -> Result<Placement<'a>, Refusal> {
    world.unwatched(|| {
        let nodes: Vec<&Node> = world.nodes.all().collect();
        let hash = u64::from_str_radix(&names::digest(&[seed]), 16).unwrap_or(0);
        let start = hash as usize % nodes.len().max(1);
        let try_node = |node| -> Result<_, Refusal> {
            let room = NodeCapacity::on(world, node, now)?;
            let slots = room.fit(needs)?;
            accept(node)?;
            Ok((room.free_for(needs), Placement { node, slots }))
        };
        let mut found = Vec::new();
        let mut refusals = Vec::new();
        for &node in nodes[start..].iter().chain(&nodes[..start]) {
            match try_node(node) {
                Ok(fit) => found.push(fit),
                Err(cause) => refusals.push(format!("{}: {cause}", node.name())),
            }
            if found.len() == NODES_COMPARED {
                break;
            }
        }
        let emptiest = found.into_iter().max_by_key(|(free, _)| *free);
        emptiest
            .map(|(_, placement)| placement)
            .ok_or_else(|| summary(refusals).into())
    })
}

fn summary(mut refusals: Vec<String>) -> String {
    const SHOWN: usize = 3;
    refusals.sort();
    match refusals.len() {
        0 => "the cluster has no node".into(),
        1..=SHOWN => refusals.join("; "),
        count => format!(
            "{}; and {} more nodes",
            refusals[..SHOWN].join("; "),
            count - SHOWN
        ),
    }
}

/// Whether its pool would take no new volume, being closed or failing.
pub fn is_in_shunned_pool(world: &World, volume: &Volume) -> bool {
    let pool = &volume.spec.pool;
    world
        .inventories
        .named(&volume.spec.node)
        .is_some_and(|it| {
            let failure = it.served_pool(pool).and_then(|pool| pool.failing());
            it.spec.is_closed(pool) || failure.is_some()
        })
}

/// Nothing for a discovered disk.
pub fn pool_path<'a>(world: &'a World, spec: &NodeVolumeSpec) -> Option<&'a str> {
    let status = world.inventories.named(&spec.node)?.status.as_ref()?;
    let mut pools = status.pools.iter().filter(|pool| !pool.id.is_empty());
    Some(&pools.find(|pool| pool.id == spec.pool)?.path)
}

/// Nothing for a discovered disk or an adopted folder.
pub fn pool_name<'a>(world: &'a World, volume: &Volume) -> Option<&'a str> {
    let spec = &volume.spec;
    if !spec.rules().lies_in_pool() {
        return None;
    }
    let status = world.inventories.named(&spec.node)?.status.as_ref()?;
    let pool = status.pools.iter().find(|pool| pool.id == spec.pool)?;
    Some(&pool.name)
}

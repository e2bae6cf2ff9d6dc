//! Where a volume can go: room on the disks, and whether its pod could follow.

mod capacity;
mod suitability;

pub use capacity::{Need, NodeCapacity, Slot};
pub use suitability::{Suitability, pod_could_run};

use crate::base::names;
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
    accept: impl Fn(&Node) -> Result<(), String>,
) -> Result<Placement<'a>, String> {
    world.unwatched(|| {
        let nodes: Vec<&Node> = world.nodes.all().collect();
        let start = u64::from_str_radix(&names::digest(&[seed]), 16).unwrap_or(0) as usize
            % nodes.len().max(1);
        let mut found = Vec::new();
        let mut refusals = Vec::new();
        for &node in nodes[start..].iter().chain(&nodes[..start]) {
            let fit = NodeCapacity::on(world, node, now)
                .and_then(|room| Ok((room.fit(needs)?, accept(node)?, room)));
            match fit {
                Ok((slots, (), room)) => {
                    found.push((room.free_for(needs), Placement { node, slots }))
                }
                Err(cause) => refusals.push(format!("{}: {cause}", node.name())),
            }
            if found.len() == NODES_COMPARED {
                break;
            }
        }
        let emptiest = found.into_iter().max_by_key(|(free, _)| *free);
        emptiest
            .map(|(_, placement)| placement)
            .ok_or_else(|| summary(refusals))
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

/// Nothing for a discovered disk or an adopted folder.
pub fn pool_name<'a>(world: &'a World, volume: &Volume) -> Option<&'a str> {
    let pools = &world
        .inventories
        .named(&volume.spec.node)?
        .status
        .as_ref()?
        .pools;
    let pool = pools
        .iter()
        .find(|pool| pool.id == volume.spec.pool && volume.spec.folder.is_none())?;
    Some(&pool.name)
}

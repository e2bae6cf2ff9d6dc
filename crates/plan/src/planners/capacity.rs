//! Publishes a node's room as CSIStorageCapacity, one object for each class.

use crate::base::object::{Key, Kind};
use crate::base::{names, quantity};
use crate::engine::{Planner, Step, Write};
use crate::model::{By, Class, Inventory, View, World};
use crate::rules::placement::{Need, NodeCapacity};
use crate::rules::provision;
use jiff::Timestamp;
use serde_json::json;
use std::collections::BTreeMap;
use std::time::Duration;

pub const MANAGED_BY: &str = "csi.storage.k8s.io/managed-by";
pub const MANAGER: &str = "holdfast";

pub const PLANNER: Planner = Planner {
    name: "capacity",
    subjects: &[Kind::NodeInventory],
    applies: |world, node| world.inventories.get(node).is_some(),
    plan,
    delay: Duration::from_millis(700),
};

struct Offer<'a> {
    class: &'a str,
    host: &'a str,
    total: u64,
    largest: u64,
}

fn plan(world: &World, key: &Key, now: Timestamp) -> Step {
    let Some(inventory) = world.inventories.get(key) else {
        return Step::idle();
    };
    let mut offers = offers(world, inventory, now);
    let mut step = Step::idle();
    for published in world.capacities.find(By::Node, &key.name) {
        let reads = |text: &str, bytes| quantity::parse(text) == Ok(bytes);
        match offers.remove(published.name()) {
            None => step.writes.push(Write::delete(published)),
            Some(offer)
                if reads(&published.capacity, offer.total)
                    && reads(&published.maximum_volume_size, offer.largest) => {}
            Some(offer) => step.writes.push(Write::patch(published, offer.figures())),
        }
    }
    for (name, offer) in offers {
        let mut object = offer.figures();
        object["storageClassName"] = offer.class.into();
        object["nodeTopology"] = json!({"matchLabels": {names::HOSTNAME_LABEL: offer.host}});
        object["metadata"] = json!({
            "namespace": world.settings.namespace,
            "name": name,
            "labels": {"csi.storage.k8s.io/drivername": names::DRIVER, MANAGED_BY: MANAGER},
            "annotations": {names::NODE: key.name},
            "ownerReferences": [{
                "apiVersion": Kind::NodeInventory.api_version(), "kind": Kind::NodeInventory.as_str(),
                "name": key.name, "uid": inventory.meta.uid,
            }],
        });
        step.writes.push(Write::create(Kind::Capacity, object));
    }
    step
}

fn offers<'a>(
    world: &'a World,
    inventory: &Inventory,
    now: Timestamp,
) -> BTreeMap<String, Offer<'a>> {
    let node = world
        .nodes
        .named(inventory.name())
        .filter(|_| world.settings.capacity_tracking && inventory.status.is_some());
    let Some((node, host)) = node.and_then(|node| Some((node, node.hostname()?))) else {
        return BTreeMap::new();
    };
    let room = NodeCapacity::on(world, node, now).ok();
    let classes = world
        .classes
        .all()
        .filter(|class| class.provisioner == names::DRIVER && class.waits_for_consumer());
    let offer = |class: &'a Class| {
        let need: Need = provision::class_need(world, class).ok()?;
        let (total, largest) = room.as_ref().map_or((0, 0), |room| {
            (room.free_for(&[&need]), room.largest(&need))
        });
        let name = format!(
            "holdfast-{}",
            names::digest(&[node.name(), host, class.name()])
        );
        // Quantities are signed, and an overcommitted pool may promise without limit.
        let whole_mib = |bytes: u64| bytes.min(1 << 62) >> 20 << 20;
        Some((
            name,
            Offer {
                class: class.name(),
                host,
                total: whole_mib(total),
                largest: whole_mib(largest),
            },
        ))
    };
    classes.filter_map(offer).collect()
}

impl Offer<'_> {
    fn figures(&self) -> serde_json::Value {
        json!({"capacity": quantity::exact(self.total), "maximumVolumeSize": quantity::exact(self.largest)})
    }
}

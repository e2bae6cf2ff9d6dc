//! Creates the StorageClasses that discovery's classes lack, and says what is amiss with the configuration.

use crate::base::names;
use crate::base::object::{Key, Kind};
use crate::engine::{Planner, Step, Write};
use crate::model::World;
use crate::rules::discovery::{in_force, read_config_map};
use jiff::Timestamp;
use serde_json::json;
use std::time::Duration;

pub const PLANNER: Planner = Planner {
    name: "discovery-classes",
    subjects: &[],
    applies: |_, _| true,
    plan,
    delay: Duration::ZERO,
};

fn plan(world: &World, _: &Key, _: Timestamp) -> Step {
    let mut step = remarks(world);
    for name in in_force(world, None).0.storage_class_map.keys() {
        match world.classes.named(name) {
            Some(class) if class.provisioner == names::DRIVER => {
                let message = format!(
                    "this class makes volumes in pools, and has discovered disks too; give it the provisioner {} \
                     if its claims should get only whole disks",
                    names::NO_PROVISIONER
                );
                step = step.warn(class, "DiscoveryNotice", message);
            }
            Some(_) => {}
            None => {
                let retains = world.unwatched(|| {
                    world
                        .pvs
                        .all()
                        .any(|pv| pv.class.as_ref() == Some(name) && !pv.deletes)
                });
                let class = json!({
                    "metadata": {"name": name},
                    "provisioner": names::NO_PROVISIONER,
                    "volumeBindingMode": "WaitForFirstConsumer",
                    "reclaimPolicy": if retains { "Retain" } else { "Delete" },
                });
                step = step.write(Write::create(Kind::Class, class));
            }
        }
    }
    step
}

/// Events on the ConfigMap. A missing one is reported on each NodeInventory.
fn remarks(world: &World) -> Step {
    let map = world
        .settings
        .discovery
        .existing_config_map
        .as_ref()
        .and_then(|key| world.config_maps.get(key));
    match map.zip(read_config_map(world)) {
        None => Step::idle(),
        Some((map, Err(problem))) => {
            Step::idle().warn(map, "BadDiscoveryConfig", kept(problem.as_str()))
        }
        Some((map, Ok(reading))) => reading.notices.iter().fold(Step::idle(), |step, notice| {
            step.inform(map, "DiscoveryNotice", notice.to_string())
        }),
    }
}

pub fn kept(problem: &str) -> String {
    format!("the last good configuration, if any, stays in use. {problem}")
}

//! Checks local-path-provisioner's ConfigMap.

use crate::base::object::{Key, Kind};
use crate::engine::{Planner, Step};
use crate::model::World;
use crate::rules::adoption::config::{Config, first_fault};
use jiff::Timestamp;
use std::time::Duration;

/// Says on the ConfigMap what of it is refused, or does nothing.
pub const PLANNER: Planner = Planner {
    name: "local-path-config",
    subjects: &[Kind::ConfigMap],
    applies: |world, key| {
        world.settings.adopt.config_map() == Some(key) && world.config_maps.get(key).is_some()
    },
    plan,
    delay: Duration::ZERO,
};

fn plan(world: &World, key: &Key, _: Timestamp) -> Step {
    let Some(map) = world.config_maps.get(key) else {
        return Step::idle();
    };
    let config = Config::read(&map.data);
    let notices = config.iter().flat_map(|config| &config.notices);
    let step = notices.fold(Step::idle(), |step, notice| {
        step.inform(map, "NoEffect", notice)
    });
    first_fault(&config).into_iter().fold(step, |step, fault| {
        step.warn(map, "ConfigRefused", fault.to_string())
    })
}

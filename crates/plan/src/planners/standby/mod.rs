//! Gives claims their standbys, and keeps those in line. The recovery's planner decides when they take over.

mod down_since;
mod place;
mod tend;
mod unreachable;

pub use down_since::DOWN_SINCE;
pub use place::PLACE;
pub use tend::TEND;
pub use unreachable::UNREACHABLE;

use crate::api::standby::Standby;
use crate::api::transfer::Receive;
use crate::base::names;
use crate::base::object::Key;
use crate::model::{View, World};
use crate::rules::standby::{Group, Setting};

fn is_marked(world: &World, key: &Key) -> bool {
    world
        .pvs
        .get(key)
        .is_some_and(|pv| pv.annotation(names::STANDBY_INTERVAL).is_some())
}

/// Brings an order in line with the settings. `ids` are the standbys that it is updated with.
fn amend(order: &mut Receive, world: &World, group: &Group, setting: Setting, ids: Vec<String>) {
    let graces = group
        .members
        .iter()
        .filter_map(|member| setting.grace(world, member.claim).ok()?);
    let standby: &mut Standby = order.standby.get_or_insert_default();
    standby.interval_milliseconds = setting.interval.as_millis() as u64;
    standby.grace_milliseconds = graces.max().map(|grace| grace.as_millis() as u64);
    order.group = ids;
    order.bytes_per_second = world.settings.standby.bytes_per_second();
}

//! Notes on a PV when its node went down, as a standby's age is counted up to then.

use super::is_marked;
use crate::base::names;
use crate::base::object::{Key, Kind};
use crate::engine::{Planner, Step, Write};
use crate::model::{View, World};
use jiff::Timestamp;
use serde_json::json;
use std::time::Duration;

pub const DOWN_SINCE: Planner = Planner {
    name: "down-since",
    subjects: &[Kind::Pv],
    applies: is_marked,
    plan,
    delay: Duration::from_millis(200),
};

fn plan(world: &World, key: &Key, _: Timestamp) -> Step {
    let Some(pv) = world.pvs.get(key) else {
        return Step::idle();
    };
    let Some(node) = world
        .volume_of(pv)
        .and_then(|volume| world.nodes.named(&volume.spec.node))
    else {
        return Step::idle();
    };
    let since = node.down_since.map(|time| time.to_string());
    if since.as_deref() == pv.annotation(names::DOWN_SINCE) {
        return Step::idle();
    }
    Write::annotate(pv, json!({names::DOWN_SINCE: since})).into()
}

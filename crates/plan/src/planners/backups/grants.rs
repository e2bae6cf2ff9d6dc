//! Takes a grant off a backup once its claim is bound.

use crate::base::object::{Key, Kind};
use crate::engine::{Planner, Step, Write};
use crate::model::World;
use jiff::Timestamp;
use serde_json::json;
use std::time::Duration;

pub const GRANTS: Planner = Planner {
    name: "backup-grants",
    subjects: &[Kind::StoredBackup],
    applies: |world, key| {
        world
            .backups
            .get(key)
            .is_some_and(|backup| !backup.spec.grants.is_empty())
    },
    plan,
    delay: Duration::ZERO,
};

fn plan(world: &World, key: &Key, _: Timestamp) -> Step {
    let Some(backup) = world.backups.get(key) else {
        return Step::idle();
    };
    // A grant comes just before its claim, so it stays while there is none.
    let is_open = |grant: &&String| {
        let mut parts = grant.split('/');
        let claim = parts.next().zip(parts.next());
        claim.is_some_and(|(namespace, name)| {
            world
                .claims
                .get(&Key::new(namespace, name))
                .is_none_or(|claim| !claim.bound)
        })
    };
    let open: Vec<&String> = backup.spec.grants.iter().filter(is_open).collect();
    if open.len() == backup.spec.grants.len() {
        return Step::idle();
    }
    Write::patch(backup, json!({"spec": {"grants": open}})).into()
}

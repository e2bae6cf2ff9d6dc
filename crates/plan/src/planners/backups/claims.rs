//! Keeps a StoredBackup in step with claims: it drops spent grants, and notes that its own claim was deleted.

use crate::base::object::{Key, Kind};
use crate::engine::{Planner, Step, Write};
use crate::model::{Backup, By, World};
use crate::rules::backup::source::grantee;
use jiff::Timestamp;
use serde_json::json;
use std::time::Duration;

pub const CLAIMS: Planner = Planner {
    name: "backup-claims",
    subjects: &[Kind::StoredBackup],
    applies: |world, key| world.backups.get(key).is_some(),
    plan,
    delay: Duration::ZERO,
};

fn plan(world: &World, key: &Key, _: Timestamp) -> Step {
    let Some(backup) = world.backups.get(key) else {
        return Step::idle();
    };
    if !backup.spec.foreign && !backup.status.saw_deletion && shows_deletion(world, backup) {
        return Write::patch_status(backup, json!({"sawDeletion": true})).into();
    }
    // A grant comes just before its claim, so it stays while there is none.
    let is_open = |grant: &&String| grantee(world, grant).is_none_or(|claim| !claim.bound);
    let open: Vec<&String> = backup.spec.grants.iter().filter(is_open).collect();
    if open.len() == backup.spec.grants.len() {
        return Step::idle();
    }
    Write::patch(backup, json!({"spec": {"grants": open}})).into()
}

/// The claim's absence shows nothing, as etcd may have been restored to before it was made.
fn shows_deletion(world: &World, backup: &Backup) -> bool {
    let own = &backup.record().claim;
    let key = backup.claim_key();
    if let Some(claim) = world
        .claims
        .get(&key)
        .filter(|claim| claim.meta.uid == own.uid)
    {
        return claim.meta.deleting;
    }
    let mut pvs = world.pvs.find(By::Claim, &key.to_string());
    let mut volumes = world.volumes.find(By::Claim, &key.to_string());
    pvs.any(|pv| pv.claim.as_ref().is_some_and(|(_, uid)| *uid == own.uid) && pv.is_released())
        || volumes.any(|volume| {
            volume.spec.claim.as_ref() == Some(own) && volume.spec.was_deleted_on_purpose()
        })
}

//! The figures about backups.

use super::Gauge;
use crate::api::backup::BackupPhase;
use crate::base::object::Key;
use crate::model::{Claim, View, World};
use crate::rules::backup::catalog::{self, Standing};
use crate::rules::backup::schedule;
use jiff::Timestamp;

fn labels(claim: &Key) -> [(&'static str, &str); 2] {
    [
        ("namespace", &claim.namespace),
        ("persistentvolumeclaim", &claim.name),
    ]
}

pub fn of(world: &World, now: Timestamp) -> [Gauge; 5] {
    let mut ages = Gauge::new(
        "holdfast_backup_age_seconds",
        "The age of the claim's newest whole backup",
    );
    let mut late = Gauge::new(
        "holdfast_backup_late",
        "1 for each claim whose scheduled backup is over an hour late",
    );
    let mut failed = Gauge::new(
        "holdfast_backup_failed",
        "1 for each claim whose latest backup failed",
    );
    let mut damaged = Gauge::new(
        "holdfast_backup_damaged",
        "The claim's backups that cannot be restored",
    );
    let mut ready = Gauge::new(
        "holdfast_backup_target_ready",
        "1 if the backup target can be used",
    );
    for claim in world.claims.all() {
        if let Some(newest) = catalog::newest_whole(world, claim) {
            let age = now.duration_since(newest.taken_at()).as_secs().max(0);
            ages.add(&labels(claim.key()), age.unsigned_abs());
        }
        if schedule::is_late(world, claim, now) {
            late.add(&labels(claim.key()), 1);
        }
        if has_failed(world, claim) {
            failed.add(&labels(claim.key()), 1);
        }
    }
    for backup in world.backups.all() {
        if catalog::standing(world, backup) == Standing::Damaged {
            damaged.add(&labels(&backup.claim_key()), 1);
        }
    }
    for target in world.targets.all() {
        ready.add(&[("target", target.name())], target.status.ready.into());
    }
    [ages, late, failed, damaged, ready]
}

fn has_failed(world: &World, claim: &Claim) -> bool {
    let ended = schedule::requests(world, claim)
        .filter_map(|request| Some((request.status.finished_at.as_ref()?.0, request.status.phase)));
    ended
        .max_by_key(|(time, _)| *time)
        .is_some_and(|(_, phase)| phase == BackupPhase::Failed)
}

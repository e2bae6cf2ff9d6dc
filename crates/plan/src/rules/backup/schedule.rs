//! A claim's backup policy, and how its runs stand.

use super::catalog::{self, Standing};
use crate::base::names;
use crate::base::refusal::Refusal;
use crate::config::backup::Policy;
use crate::engine::after;
use crate::model::{Backup, BackupRequest, By, Claim, View, World};
use crate::rules::claim_details::is_ephemeral;
use crate::rules::workload::volume_of;
use jiff::Timestamp;
use std::time::Duration;

/// A run counts as late once it has had this long.
const LATE: Duration = Duration::from_secs(3600);

/// Nothing for `none`, by which a claim leaves its class's policy.
pub fn policy_named<'a>(world: &'a World, text: &str) -> Result<Option<&'a Policy>, Refusal> {
    let name = text.trim();
    if name.is_empty() || name.eq_ignore_ascii_case("none") {
        return Ok(None);
    }
    let settings = &world.settings.backup;
    let policy = settings.policy(name)?;
    settings.target(&policy.target)?;
    policy.schedule()?;
    Ok(Some(policy))
}

/// A class's policy passes over the claims that end with their pods.
pub fn policy_of<'a>(world: &'a World, claim: &Claim) -> Result<Option<&'a Policy>, Refusal> {
    let is_exempt = is_ephemeral(claim) && claim.annotation(names::BACKUP).is_none();
    match world.annotation_for(claim, names::BACKUP) {
        Some(text) if !is_exempt => policy_named(world, text),
        _ => Ok(None),
    }
}

/// The latest run that has come due since the claim was made.
pub fn latest_run(policy: &Policy, claim: &Claim, now: Timestamp) -> Option<Timestamp> {
    let due = policy.schedule().ok()?.last(now)?;
    (due >= claim.meta.created).then_some(due)
}

/// A damaged backup has used up its run, or a store that loses data would be sent it without end.
pub fn has_run(world: &World, policy: &Policy, claim: &Claim, due: Timestamp) -> bool {
    let stands_for_it = |backup: &Backup| {
        backup.run_of(&policy.name) == Some(due)
            && catalog::standing(world, backup) != Standing::Partial
    };
    catalog::of_claim(world, claim)
        .into_iter()
        .any(stands_for_it)
}

/// It has a policy, and no whole backup since a run that was due an hour ago or more.
pub fn is_late(world: &World, claim: &Claim, now: Timestamp) -> bool {
    let policy = match policy_of(world, claim) {
        _ if volume_of(world, claim).is_none() => return false,
        Ok(Some(policy)) => policy,
        Ok(None) => return false,
        Err(_) => return true,
    };
    let since = catalog::newest_whole(world, claim).map_or(claim.meta.created, |newest| {
        newest.run_of(&policy.name).unwrap_or(newest.taken_at())
    });
    let missed = policy
        .schedule()
        .ok()
        .and_then(|schedule| schedule.next(since));
    missed.is_some_and(|due| after(due, LATE) <= now)
}

/// The VolumeBackups that name the claim.
pub fn requests<'a>(
    world: &'a World,
    claim: &Claim,
) -> impl Iterator<Item = &'a BackupRequest> + use<'a> {
    world
        .backup_requests
        .find(By::Claim, &claim.key().to_string())
}

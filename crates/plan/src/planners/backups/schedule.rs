//! Creates a VolumeBackup when a claim's policy has a run due. However many were missed, only the latest is made up.

use crate::api::backup::BackupPhase;
use crate::base::names;
use crate::base::object::{Key, Kind};
use crate::config::backup::Policy;
use crate::engine::{Planner, Step, Write, after};
use crate::model::{BackupRequest, Claim, View, World};
use crate::rules::backup::schedule::{has_run, latest_run, policy_named, policy_of, requests};
use crate::rules::standby::Group;
use jiff::Timestamp;
use serde_json::json;
use std::time::Duration;

/// A run that failed is tried again after this long.
const SECOND_TRY: Duration = Duration::from_secs(10 * 60);

pub const SCHEDULE: Planner = Planner {
    name: "backup-schedule",
    subjects: &[Kind::Claim],
    applies: |world, key| {
        let may_have_policy = |claim: &Claim| {
            !world.settings.backup.policies.is_empty() || claim.annotation(names::BACKUP).is_some()
        };
        world.claims.get(key).is_some_and(may_have_policy)
    },
    plan,
    delay: Duration::from_millis(100),
};

pub const CLASSES: Planner = Planner {
    name: "backup-classes",
    subjects: &[Kind::Class],
    applies: |world, key| !check_class(world, key).notices.is_empty(),
    plan: |world, key, _| check_class(world, key),
    delay: Duration::ZERO,
};

fn check_class(world: &World, key: &Key) -> Step {
    let faulty = world.classes.get(key).and_then(|class| {
        let why = policy_named(world, class.annotation(names::BACKUP)?).err()?;
        Some(Step::idle().warn(
            class,
            "BadAnnotation",
            format!("its claims get no backups: {why}"),
        ))
    });
    faulty.unwrap_or_default()
}

fn plan(world: &World, key: &Key, now: Timestamp) -> Step {
    let Some(claim) = world.claims.get(key).filter(|claim| !claim.meta.deleting) else {
        return Step::idle();
    };
    let policy = match policy_of(world, claim) {
        Ok(Some(policy)) => policy,
        Ok(None) => return Step::idle(),
        Err(why) => {
            return Step::idle().warn(claim, "BadAnnotation", format!("it gets no backups: {why}"));
        }
    };
    let next = policy
        .schedule()
        .ok()
        .and_then(|schedule| schedule.next(now));
    let step = next.map(Step::until).unwrap_or_default();
    match latest_run(policy, claim, now) {
        Some(due) if claim.bound => step.and(run(world, claim, policy, due, now)),
        _ => step,
    }
}

fn run(world: &World, claim: &Claim, policy: &Policy, due: Timestamp, now: Timestamp) -> Step {
    let scheduled: Vec<&BackupRequest> = requests(world, claim)
        .filter(|it| it.spec.scheduled)
        .collect();
    if let Some(failed) = scheduled
        .iter()
        .find(|it| it.status.phase == BackupPhase::Failed)
    {
        let ended = failed
            .status
            .finished_at
            .as_ref()
            .map_or(failed.meta.created, |time| time.0);
        let again = after(ended, SECOND_TRY);
        if now < again && due <= ended {
            return Step::until(again);
        }
        return Write::delete(*failed).into();
    }
    let name = format!(
        "{}-{}-{}",
        names::stem(claim.name()),
        policy.name,
        due.strftime("%Y%m%d-%H%M")
    );
    let is_asked = scheduled.iter().any(|it| !it.status.phase.is_finished());
    let namespace = &claim.key().namespace;
    let is_taken = world
        .backup_requests
        .get(&Key::new(namespace, &name))
        .is_some();
    if is_asked
        || is_taken
        || has_run(world, policy, claim, due)
        || is_led_by_another(world, claim, policy, now)
    {
        return Step::idle();
    }
    let request = json!({
        "metadata": {"namespace": namespace, "name": name},
        "spec": {"claim": claim.name(), "scheduled": true},
    });
    Write::create(Kind::VolumeBackup, request).into()
}

/// One backup covers a whole group, so only the first of its claims that the run is due for asks.
fn is_led_by_another(world: &World, claim: &Claim, policy: &Policy, now: Timestamp) -> bool {
    let group = Group::of(world, claim);
    let members: Vec<&Claim> = group
        .iter()
        .flat_map(|group| &group.members)
        .map(|it| it.claim)
        .collect();
    let Some(place) = members
        .iter()
        .position(|member| member.key() == claim.key())
    else {
        return false;
    };
    members[..place].iter().any(|other| {
        let is_due =
            latest_run(policy, other, now).is_some_and(|due| !has_run(world, policy, other, due));
        policy_of(world, other) == Ok(Some(policy)) && !other.meta.deleting && is_due
    })
}

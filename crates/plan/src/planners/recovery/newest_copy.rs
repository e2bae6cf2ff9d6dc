//! Which whole copy `on-loss: restore` uses.

use crate::base::refusal::Refusal;
use crate::model::{Claim, View, World};
use crate::refusal;
use crate::rules::backup::catalog;
use crate::rules::backup::takeover::{self, Restore};
use crate::rules::failover::{self, Failover};
use crate::rules::{agents, standby};
use jiff::Timestamp;

pub enum NewestCopy<'a> {
    Standby(Failover<'a>),
    Backup(Restore<'a>),
}

impl NewestCopy<'_> {
    pub fn taken_at(&self) -> Timestamp {
        match self {
            Self::Standby(failover) => failover.taken_at,
            Self::Backup(restore) => restore.members[0].1.taken_at(),
        }
    }
}

/// `lost` are the lost claims of one pod. The error says why no copy can be used now.
pub fn find<'a>(
    world: &'a World,
    lost: &[&'a Claim],
    now: Timestamp,
) -> Result<NewestCopy<'a>, Refusal> {
    let first = lost.first().ok_or("no claim is lost")?;
    let failover = failover::plan(world, first);
    let Some(backup) = takeover::newest_for_loss(world, lost) else {
        let has_backups = !catalog::of_claim(world, first).is_empty();
        return failover.map(NewestCopy::Standby).map_err(|why| {
            if has_backups {
                refusal!("{why}, and no whole backup has just the claims of its pod; `kubectl holdfast backup restore --in-place` can use another")
            } else {
                why
            }
        });
    };
    // A standby that is only out of reach is worth the wait.
    let has_newer_standby = standby::of_claim(world, first).any(|copy| {
        let age = standby::age(copy.into(), agents::is_live(world, &copy.spec.node), now);
        let is_newer =
            age.is_some_and(|age| now.checked_sub(age).is_ok_and(|at| at >= backup.taken_at()));
        is_newer && standby::is_whole(copy.into()) && !agents::is_gone(world, &copy.spec.node)
    });
    match failover {
        Ok(failover) if has_newer_standby || failover.taken_at >= backup.taken_at() => {
            Ok(NewestCopy::Standby(failover))
        }
        Err(why) if has_newer_standby => Err(why),
        _ => {
            let group = catalog::group(world, backup);
            takeover::plan(world, &group, &first.key().namespace, now).map(NewestCopy::Backup)
        }
    }
}

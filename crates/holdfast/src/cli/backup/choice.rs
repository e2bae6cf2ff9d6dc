//! Which backup a word on the command line stands for.

use crate::cli::{Exit, terminal};
use holdfast_plan::base::duration;
use holdfast_plan::base::object::Key;
use holdfast_plan::model::{Backup, View, World};
use holdfast_plan::rules::backup::{catalog, rebuild, source};
use jiff::Timestamp;

#[derive(Debug, clap::Args)]
pub struct Filter {
    /// Only backups not after this: a time with its zone, such as 2026-03-01T14:00:00Z, or an age, such as 2h
    #[arg(long, value_name = "TIME", value_parser = |text: &str| time(text, Timestamp::now()))]
    at: Option<Timestamp>,
    /// Only backups in this target
    #[arg(long, value_parser = super::target_name)]
    pub target: Option<String>,
}

fn time(text: &str, now: Timestamp) -> Result<Timestamp, &'static str> {
    let text = text.trim();
    if let Ok(time) = text.parse() {
        return Ok(time);
    }
    if let Ok(time) = text.parse::<jiff::Zoned>() {
        return Ok(time.timestamp());
    }
    if text.parse::<jiff::civil::DateTime>().is_ok() {
        return Err(
            "that could be in any time zone; give the time of day, and end it with Z for UTC or an offset such as +02:00",
        );
    }
    let age = duration::parse(text.trim_end_matches("ago").trim()).ok();
    age.and_then(|age| now.checked_sub(age).ok())
        .ok_or("write a time such as 2026-03-01T14:00:00Z, or an age such as 2h")
}

impl Filter {
    pub fn admits(&self, backup: &Backup) -> bool {
        self.at.is_none_or(|at| backup.taken_at() <= at)
            && self.target.iter().all(|name| *name == backup.spec.target)
    }

    /// A backup of this name, or else the newest whole one of a claim of this name, which need not exist.
    pub fn find<'a>(&self, world: &'a World, key: &Key) -> anyhow::Result<&'a Backup> {
        let all = catalog::of_name(world, key);
        if world.backups.named(&key.name).is_some() || all.is_empty() {
            let backup = named(world, key)?.ok_or_else(|| {
                Exit::BadInput.because(format!(
                    "no backup is named {}, or is of a claim {key}; see `kubectl holdfast backup list -A`",
                    key.name
                ))
            })?;
            if !self.admits(backup) {
                let name = backup.name();
                return Err(Exit::BadInput.because(format!(
                    "backup {name} does not meet --at or --target; leave them out, or name a claim"
                )));
            }
            return Ok(backup);
        }
        let admitted: Vec<&Backup> = all.into_iter().filter(|it| self.admits(it)).collect();
        rebuild::choose(world, &admitted)
            .map_err(|why| Exit::Failed.because(format!("claim {key}: {why}")))
    }

    /// Says so if the claim has newer backups than the one that was found for it.
    pub fn note_passed_over(&self, world: &World, key: &Key, found: &Backup) {
        let is_newer = |other: &&Backup| self.admits(other) && other.taken_at() > found.taken_at();
        for newer in catalog::of_name(world, key).into_iter().filter(is_newer) {
            let why = match catalog::check_whole(world, newer) {
                Ok(()) => format!("backup {} is another cluster's", newer.name()),
                Err(why) => why.into(),
            };
            terminal::note(&format!("warning: a newer one is passed over: {why}"));
        }
    }
}

/// The StoredBackup of this name, or the one that the VolumeBackup of this name stands for.
pub fn named<'a>(world: &'a World, key: &Key) -> anyhow::Result<Option<&'a Backup>> {
    if let Some(backup) = world.backups.named(&key.name) {
        return Ok(Some(backup));
    }
    let request = world.backup_requests.get(key);
    let behind = request.map(|request| source::behind(world, request));
    behind.transpose().map_err(|why| Exit::Failed.because(why))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_needs_its_zone_or_is_an_age() {
        let now: Timestamp = "2026-03-01T14:00:00Z".parse().unwrap();
        let noon = Ok("2026-03-01T12:00:00Z".parse().unwrap());
        for text in [
            "2026-03-01T12:00:00Z",
            "2026-03-01 13:00+01:00",
            "2h",
            " 120m ago",
        ] {
            assert_eq!(time(text, now), noon, "{text}");
        }
        for text in ["2026-03-01", "2026-03-01 12:00"] {
            assert!(time(text, now).unwrap_err().contains("time zone"), "{text}");
        }
        for text in ["", "ago", "yesterday", "-2h", "2026-13-01T00:00:00Z"] {
            assert!(time(text, now).is_err(), "{text}");
        }
    }
}

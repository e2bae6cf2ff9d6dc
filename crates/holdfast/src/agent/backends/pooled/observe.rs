//! Looks for one volume in its pool, and says what is there in the planner's terms.

use super::Pooled;
use super::record::copy_of;
use super::updates::check_root;
use holdfast_disk::{Error, Filling, Record, Result, Stage, Volume};
use holdfast_plan::agent::volume::{self as plan, Facts, Found};
use holdfast_plan::api::{Health, NodeVolumeSpec, PoolState};

/// With no record on disk, the volume comes with the record that the spec asks for.
pub struct Opened {
    pub volume: Volume,
    pub is_recorded: bool,
}

impl Pooled {
    pub fn open(&self, id: &str, spec: &NodeVolumeSpec) -> Result<Opened> {
        let pool = self.pools.open(&spec.pool)?;
        let is_recorded = pool.records.read::<Record>(id)?.is_some();
        let volume = if is_recorded {
            Volume::open(pool, id)?
                .ok_or_else(|| Error::Offline("its record has just gone".into()))?
        } else {
            let record = self.new_record(id, spec)?;
            Volume { pool, record }
        };
        Ok(Opened {
            volume,
            is_recorded,
        })
    }

    pub fn look(&self, id: &str, spec: &NodeVolumeSpec) -> Found {
        match self.open_and_look(id, spec) {
            Ok((_, found)) => found,
            Err(error) => self.unreachable(spec, &error),
        }
    }

    pub(super) fn open_and_look(&self, id: &str, spec: &NodeVolumeSpec) -> Result<(Volume, Found)> {
        let Opened {
            volume,
            is_recorded,
        } = self.open(id, spec)?;
        if !is_recorded {
            let has_data = volume.has_data()?;
            return Ok((volume, Found::Unrecorded { has_data }));
        }
        let mut facts = self.facts(&volume);
        facts.record = Some(copy_of(&volume.record)?.into());
        if spec.fate().is_abandoned() && !facts.handed_out {
            // Someone on the node may have put files in a folder that no pod has had.
            let may_be_theirs = volume.traits().is_tree && volume.record.filling.is_none();
            facts.handed_out = may_be_theirs && volume.has_data()?;
        }
        Ok((volume, Found::Recorded(facts)))
    }

    pub fn unreachable(&self, spec: &NodeVolumeSpec, error: &Error) -> Found {
        let health = match self.pools.status(&spec.pool) {
            Some(pool) if pool.state == PoolState::Replaced => Health::Replaced,
            _ => health_of(error),
        };
        Found::Unreachable(health, error.to_string())
    }

    pub(super) fn facts(&self, volume: &Volume) -> Facts {
        let record = &volume.record;
        let checked = volume
            .check()
            .and_then(|enforced| check_root(volume).map(|()| enforced));
        let usage = self.pools.allocation(&record.id).and_then(|it| it.usage);
        let has_stopped =
            volume.traits().has_own_device && usage.is_some_and(|usage| usage.read_only);
        let trouble = match &checked {
            _ if record.stage == Stage::Erasing => None,
            Err(error) => Some((health_of(error), error.to_string())),
            Ok(_) => self.trouble(volume, has_stopped),
        };
        let is_known_empty = !record.handed_out && !record.is_block() && record.filling.is_none();
        let used_bytes = usage.map(|usage| usage.used_bytes);
        Facts {
            stage: match record.stage {
                Stage::Creating => plan::Stage::Creating,
                Stage::Made => plan::Stage::Made,
                Stage::Erasing => plan::Stage::Erasing,
            },
            size_bytes: record.size_bytes,
            used_bytes: used_bytes.or(is_known_empty.then_some(0)),
            enforced: checked.unwrap_or(false),
            handed_out: record.handed_out,
            trashed: record.trashed,
            is_partial_copy: record.filling == Some(Filling::Partial),
            is_whole_copy: record.filling == Some(Filling::Whole),
            path: volume.path().to_string_lossy().into(),
            trouble,
            record: None,
        }
    }

    /// What is wrong with a volume whose data is there.
    fn trouble(&self, volume: &Volume, has_stopped: bool) -> Option<(Health, String)> {
        if let Some(damage) = &volume.record.damage {
            return Some((Health::Damaged, damage.clone()));
        }
        if let Some(pool) = self.pools.status(&volume.pool.id)
            && pool.state == PoolState::ReadOnly
            && let Some(message) = pool.message
        {
            return Some((Health::ReadOnly, message));
        }
        let stopped =
            "its filesystem takes no writes after an error; check the disk, then restart the pod";
        has_stopped.then(|| (Health::ReadOnly, stopped.into()))
    }
}

fn health_of(error: &Error) -> Health {
    match error {
        Error::Missing(_) => Health::Missing,
        Error::Damaged(_) | Error::Invalid(_) => Health::Damaged,
        _ => Health::Offline,
    }
}

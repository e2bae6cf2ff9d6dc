//! Takes a standby from one whole instant to the next. The caller of each step holds the volume's lock.

use super::Pooled;
use super::record::copy_of;
use holdfast_copy::{Root, replay};
use holdfast_disk::{Data, Error, Filling, Result, Volume};
use holdfast_plan::agent::lineage::BACKUP_ROOT;
use holdfast_plan::agent::standby::{self as plan, Sibling, Verdict};
use holdfast_plan::api::standby::{HeldInstant, Update};
use holdfast_plan::api::{CopyRecord, NodeVolume};
use serde_json::json;
use std::fs::File;
use std::os::fd::AsFd;

/// For the records, and for what a filesystem needs besides the bytes themselves.
const SPARE_BYTES: u64 = 16 << 20;

fn amend(volume: &mut Volume, change: impl FnOnce(&mut CopyRecord)) -> Result<()> {
    let mut copy = copy_of(&volume.record)?;
    change(&mut copy);
    volume.update(|record| record.copy = json!(copy))
}

impl Pooled {
    fn open_standby(&self, id: &str) -> Result<Volume> {
        let volume = self.pools.open_volume(id)?;
        if !volume.record.standby {
            return Err(Error::NotNow(format!(
                "volume {id} is not on record as a standby"
            )));
        }
        Ok(volume)
    }

    /// Ends an update that was interrupted. Gives the instant that the standby then holds, if it is whole.
    pub fn settle_standby(&self, id: &str) -> Result<Option<HeldInstant>> {
        let mut volume = self.open_standby(id)?;
        self.settle_update(&mut volume)?;
        Ok(copy_of(&volume.record)?
            .instant
            .filter(|_| volume.record.filling == Some(Filling::Whole)))
    }

    /// Puts the passes and the intent on stable storage. `passes` is empty for a volume that was filled directly.
    pub fn prepare_update(&self, id: &str, passes: &[&File], instant: HeldInstant) -> Result<()> {
        let mut volume = self.open_standby(id)?;
        if !passes.is_empty() {
            volume.keep_passes(passes)?;
            check_room(&volume, passes).inspect_err(|_| drop(volume.drop_passes()))?;
        }
        amend(&mut volume, |copy| {
            copy.update = Some(Update {
                instant,
                passes: passes.len() as u32,
                decided: false,
            })
        })
    }

    /// Notes that the instant which it holds was still current at a later time.
    pub fn confirm_instant(&self, id: &str, later: &HeldInstant) -> Result<()> {
        amend(&mut self.open_standby(id)?, |copy| {
            if let Some(held) = copy.instant.as_mut().filter(|held| held.id == later.id) {
                held.taken_at.clone_from(&later.taken_at);
            }
        })
    }

    /// Before a standby takes over or goes to the trash, it is made whole and ready for a mount.
    pub(super) fn end_standby(&self, volume: &mut Volume, object: &NodeVolume) -> Result<()> {
        if !volume.record.standby || object.spec.standby().is_some() {
            return Ok(());
        }
        self.settle_update(volume)?;
        volume.drop_passes()?;
        if volume.record.filling != Some(Filling::Whole) {
            return Ok(());
        }
        volume.finish_filling(volume.record.handed_out || object.spec.fate().is_live())
    }

    fn settle_update(&self, volume: &mut Volume) -> Result<()> {
        let Some(update) = copy_of(&volume.record)?.update else {
            return Ok(());
        };
        match plan::judge(&update, |id| self.sibling(id)) {
            Verdict::Apply => apply(volume, update)?,
            Verdict::Discard => amend(volume, |copy| copy.update = None)?,
            Verdict::Wait => return Err(Error::Offline("an update was interrupted, and another volume of its group cannot be read; mount that one's disk".into())),
        }
        volume.drop_passes()
    }

    fn sibling(&self, id: &str) -> Sibling {
        match self
            .pools
            .open_volume(id)
            .and_then(|volume| copy_of(&volume.record))
        {
            Ok(record) => Sibling::Recorded(record.into()),
            Err(Error::Missing(_)) => Sibling::Gone,
            Err(_) => Sibling::Unreachable,
        }
    }

    /// Fails unless the volume is one that its standby may follow. `standby` is that one's id.
    pub(super) fn check_worth_following(&self, volume: &Volume, standby: &str) -> Result<()> {
        let id = &volume.record.id;
        if let Some(damage) = &volume.record.damage {
            return Err(Error::NotNow(format!(
                "volume {id} is damaged, so its standby keeps what it has: {damage}"
            )));
        }
        if !volume.is_unguarded() {
            return Ok(());
        }
        self.first_root(volume, standby).map(drop)
    }

    /// The folder that this reader was first given. If it is a new reader, the present one goes on record.
    pub(super) fn first_root(&self, volume: &Volume, reader: &str) -> Result<String> {
        if let Some(known) = copy_of(&volume.record)?.roots.remove(reader) {
            return Ok(known);
        }
        let root = volume.root_identity()?;
        amend(&mut self.pools.open_volume(&volume.record.id)?, |copy| {
            copy.roots.insert(reader.into(), root.clone());
        })?;
        Ok(root)
    }
}

/// Fails if the volume's folder is not the one that its standbys were given. The kubelet makes a lost one again, empty.
pub(super) fn check_root(volume: &Volume) -> Result<()> {
    if !volume.is_unguarded() {
        return Ok(());
    }
    let mut known = copy_of(&volume.record)?.roots;
    known.remove(BACKUP_ROOT);
    if known.is_empty() {
        return Ok(());
    }
    let root = volume.root_identity()?;
    if known.values().all(|known| *known == root) {
        return Ok(());
    }
    Err(Error::Damaged(format!(
        "the folder of volume {} has been replaced by another, so its standby keeps what it has; fail over to that, or give it up by setting standby to none",
        volume.record.id
    )))
}

/// An update that has begun must be able to end.
fn check_room(volume: &Volume, passes: &[&File]) -> Result<()> {
    let is_allocated = volume.traits().is_preallocated && !volume.record.sparse;
    let bytes: u64 = passes
        .iter()
        .filter(|_| !is_allocated)
        .filter_map(|pass| Some(pass.metadata().ok()?.len()))
        .sum();
    if volume.pool.space()?.available_bytes < bytes.saturating_add(SPARE_BYTES) {
        return Err(Error::NoRoom(format!(
            "the pool at {} has no room for the update; free some",
            volume.pool.base.path().display()
        )));
    }
    Ok(())
}

fn apply(volume: &mut Volume, update: Update) -> Result<()> {
    amend(volume, |copy| {
        copy.update = Some(Update {
            decided: true,
            ..update.clone()
        })
    })?;
    let data = volume.open_for_filling()?;
    let target = match &data {
        Data::Tree(folder) => Root::Tree(folder.as_fd()),
        Data::Image(file) => Root::Image(file.as_fd()),
    };
    for number in 0..update.passes {
        let Some(pass) = volume.kept_pass(number)? else {
            continue;
        };
        replay(pass, target).map_err(|error| {
            Error::NotNow(format!("the standby's update cannot be finished: {error}"))
        })?;
        volume.strike_off_pass(number)?;
    }
    if volume.record.filling == Some(Filling::Partial) {
        volume.finish_filling(false)?;
    }
    amend(volume, |copy| {
        copy.instant = Some(update.instant);
        copy.update = None;
    })
}

//! Does to one volume what the planner says.

use super::Pooled;
use super::record::{copy_of, describe, footprint_at};
use crate::agent::state::Allocation;
use holdfast_disk::{Error, Filling, Record, Result, Volume};
use holdfast_plan::agent::volume::{self as plan, Action, Found, Outcome};
use holdfast_plan::api::NodeVolume;

#[derive(Debug)]
pub enum CreateError {
    /// Nothing of it is on the disk.
    Refused(Error),
    /// Something may be left, and could not be taken back.
    Failed(Error),
}

impl CreateError {
    pub fn into_cause(self) -> Error {
        match self {
            Self::Refused(cause) | Self::Failed(cause) => cause,
        }
    }
}

impl Pooled {
    pub(super) fn reconcile(&self, id: &str, object: &NodeVolume) -> (Found, Outcome) {
        let spec = &object.spec;
        let (mut volume, found) = match self.open_and_look(id, spec) {
            Ok(seen) => seen,
            Err(error) => return (self.unreachable(spec, &error), Outcome::Done),
        };
        let outcome = match plan::decide(object, &found) {
            Action::Nothing => return (found, Outcome::Done),
            Action::Create => {
                describe(&mut volume.record, None, object);
                match self.create(&mut volume, spec.enforce_size) {
                    Ok(()) => Outcome::Done,
                    Err(CreateError::Refused(why)) => Outcome::Refused(why.to_string()),
                    Err(CreateError::Failed(why)) => Outcome::Failed(why.to_string()),
                }
            }
            Action::Align => self.align(&mut volume, object),
            Action::Erase if !found.is_erasing() && self.is_outdated(id, object) => {
                return (found, Outcome::Done);
            }
            Action::Erase => match volume.begin_erase() {
                Ok(()) => return (Found::Recorded(self.facts(&volume)), Outcome::Done),
                Err(error) => Outcome::Failed(error.to_string()),
            },
        };
        (self.look(id, spec), outcome)
    }

    /// The look at a disk that hung may have taken hours, in which a person can change their mind.
    fn is_outdated(&self, id: &str, object: &NodeVolume) -> bool {
        let latest = self.objects.volume(id);
        latest.is_some_and(|it| it.metadata.generation > object.metadata.generation)
    }

    pub fn create(&self, volume: &mut Volume, enforce_size: bool) -> Result<(), CreateError> {
        let id = volume.record.id.clone();
        let began_earlier = self.pools.allocation(&id).is_some();
        let admitted = self.admit(volume, enforce_size);
        let may_have_written = began_earlier || admitted.is_ok();
        let created = admitted.and_then(|()| volume.create());
        self.operations.count("create", &created);
        if let Err(error) = created {
            tracing::warn!(volume = id, %error, "refused");
            if may_have_written {
                take_back(volume, began_earlier).map_err(CreateError::Failed)?;
            }
            self.pools.release(&id);
            return Err(CreateError::Refused(error));
        }
        tracing::info!(volume = id, path = ?volume.path(), bytes = volume.record.size_bytes, "created");
        self.pools.count(volume);
        self.pools.update(&id, Allocation::note_created);
        if volume.traits().is_preallocated {
            self.signals.pool_scan.raise();
        }
        Ok(())
    }

    fn admit(&self, volume: &Volume, enforce_size: bool) -> Result<()> {
        if enforce_size && !volume.can_enforce_size()? {
            let path = volume.pool.base.path().display();
            return Err(Error::Invalid(format!(
                "the pool at {path} has no quotas; turn them on, or use kind: image"
            )));
        }
        self.pools.reserve(&volume.pool, &volume.record)
    }

    pub fn grow(&self, volume: &mut Volume, size_bytes: u64) -> Result<()> {
        if size_bytes <= volume.record.size_bytes {
            return Ok(());
        }
        let footprint_bytes = footprint_at(&volume.record, size_bytes);
        let wanted = Record {
            size_bytes,
            footprint_bytes,
            ..volume.record.clone()
        };
        let reserved = self.pools.reserve(&volume.pool, &wanted);
        let grown = reserved.and_then(|()| volume.grow(size_bytes, footprint_bytes));
        self.pools.count(volume);
        self.operations.count("grow", &grown);
        grown?;
        tracing::info!(volume = volume.record.id, bytes = size_bytes, "grew");
        self.pools
            .update(&volume.record.id, Allocation::measure_soon);
        self.signals.pool_scan.raise();
        Ok(())
    }

    fn align(&self, volume: &mut Volume, object: &NodeVolume) -> Outcome {
        let spec = &object.spec;
        let described = self
            .end_standby(volume, object)
            .and_then(|()| record_orders(volume, object));
        self.pools.count(volume);
        if let Err(error) = self.grow(volume, spec.size_bytes) {
            return Outcome::NotGrown(error.to_string());
        }
        match described {
            Ok(()) => Outcome::Done,
            Err(error) => Outcome::Failed(error.to_string()),
        }
    }
}

fn record_orders(volume: &mut Volume, object: &NodeVolume) -> Result<()> {
    let before = copy_of(&volume.record)?;
    let was_standby = volume.record.standby;
    volume.update(|record| describe(record, Some(&before), object))?;
    if volume.record.standby != was_standby {
        volume.tend()?;
    }
    if object.spec.salvage && volume.record.filling == Some(Filling::Partial) {
        volume.finish_filling(true)?;
    }
    Ok(())
}

/// Removes what a failed creation left, if this volume's own record or an empty place vouches for it.
fn take_back(volume: &mut Volume, began_earlier: bool) -> Result<()> {
    let is_recorded = volume
        .pool
        .records
        .read::<Record>(&volume.record.id)?
        .is_some();
    if !is_recorded && volume.has_data()? {
        return Ok(());
    }
    match volume.abandon() {
        // A pool that is read-only cannot be cleaned, and needs no cleaning if nothing was written.
        Err(_) if !began_earlier && volume.pool.space()?.read_only => Ok(()),
        abandoned => abandoned,
    }
}

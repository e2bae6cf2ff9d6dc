//! Opens the volumes that are copied from, and sends one while it changes or once it is quiesced.

use super::engine::{not_now, refusal, root_of};
use super::freezer::Freezer;
use super::trackers::Trackers;
use crate::agent::backends::{Backends, Source};
use crate::agent::state::{Holds, Locks, Operations, VolumeLock};
use holdfast_copy::{Control, Result, Root, Sender};
use std::sync::Arc;

pub struct Sources {
    pub backends: Arc<Backends>,
    pub locks: Arc<Locks>,
    pub holds: Arc<Holds>,
    pub freezer: Arc<Freezer>,
    pub trackers: Arc<Trackers>,
    pub operations: Operations,
}

impl Sources {
    pub(super) fn open(&self, id: &str) -> Result<Box<dyn Source + '_>> {
        self.backends.of_id(id).open_source(id).map_err(refusal)
    }

    /// The fence is on record and nothing has the volume mounted. Hold its lock.
    pub(super) fn is_quiesced(&self, id: &str) -> Result<bool> {
        let source = self.open(id)?;
        Ok(source.is_fenced() && !source.is_in_use().map_err(refusal)?)
    }
}

/// The sending end of one pass.
pub struct Pass<'a> {
    pub sources: &'a Sources,
    pub id: &'a str,
    pub sender: &'a mut Sender,
    pub control: &'a Control,
}

impl Pass<'_> {
    pub fn lock(&self) -> VolumeLock {
        self.sources.locks.blocking_lock(self.id)
    }

    pub fn send(&mut self, source: &dyn Source) -> Result<()> {
        let data = source.data().map_err(refusal)?;
        let root = root_of(&data);
        if !self.sender.is_followed() {
            return self.sender.send(root, self.control);
        }
        let tracked = self.sources.trackers.of(self.id);
        let mut tracked = tracked.lock();
        let (Root::Tree(data) | Root::Image(data)) = root;
        let subject = tracked.subject(source.in_pool(), data);
        tracked.while_there_is_room(self.control, |tracker| {
            self.sender
                .send_changes(root, tracker, subject, self.control)
        })
    }

    pub fn send_live(&mut self) -> Result<()> {
        let lock = self.lock();
        let source = self.sources.open(self.id)?;
        source.flush().map_err(refusal)?;
        drop(lock);
        self.send(&*source)
    }

    /// The controller asks for this only of a quiesced volume, but the data's safety does not rest on that.
    pub fn send_quiesced(&mut self) -> Result<()> {
        let _hold = self.sources.holds.hold(self.id, self.lock_quiesced()?);
        self.send(&*self.sources.open(self.id)?)?;
        if self.sender.missed_entries() > 0 {
            return Err(not_now("the old copy changed during the last pass"));
        }
        self.lock_quiesced().map(drop)
    }

    fn lock_quiesced(&self) -> Result<VolumeLock> {
        let lock = self.lock();
        if !self.sources.is_quiesced(self.id)? {
            return Err(not_now("the old copy is mounted, or not fenced"));
        }
        Ok(lock)
    }
}

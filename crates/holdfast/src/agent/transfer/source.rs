//! Opens the volumes that are copied from, and sends one while it changes or once it is quiesced.

use super::engine::{not_now, refusal, root_of};
use super::freezer::Freezer;
use super::meeting::Meetings;
use super::respite::Respites;
use super::trackers::{Tracked, Trackers};
use crate::agent::backends::{Backends, Source};
use crate::agent::state::StandbyLinks;
use crate::agent::state::{Holds, Locks, Objects, Operations, Pools, VolumeLock};
use crate::cluster::Events;
use holdfast_copy::{Control, Result, Root, Sender};
use holdfast_plan::agent::pause::Limit;
use holdfast_track::{Changes, Fallback, Subject};
use parking_lot::Mutex;
use std::sync::Arc;

pub struct Sources {
    pub pools: Arc<Pools>,
    pub backends: Arc<Backends>,
    pub locks: Arc<Locks>,
    pub holds: Arc<Holds>,
    pub freezer: Arc<Freezer>,
    pub trackers: Arc<Trackers>,
    pub meetings: Meetings<Member>,
    pub respites: Respites,
    pub objects: Arc<Objects>,
    pub events: Events,
    pub standby_links: Arc<StandbyLinks>,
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

/// A volume in a meeting.
pub struct Member {
    pub id: String,
    pub limit: Limit,
    /// A draft has left it little to read.
    pub is_ready: bool,
    pub is_for_standby: bool,
}

/// Whether it has a filesystem of its own, which is frozen in place of its pods.
pub fn is_freezable(source: &dyn Source) -> bool {
    source
        .in_pool()
        .is_some_and(|volume| volume.record.filesystem.is_some())
}

/// The sending end of one pass.
pub struct Pass<'a> {
    pub sources: &'a Sources,
    pub id: &'a str,
    pub target: &'a str,
    pub sender: &'a mut Sender,
    pub control: &'a Control,
}

impl Pass<'_> {
    pub fn lock(&self) -> VolumeLock {
        self.sources.locks.blocking_lock(self.id)
    }

    pub fn tracked(&self) -> Arc<Mutex<Tracked>> {
        self.sources.trackers.of(self.id, self.target)
    }

    pub fn is_for_standby(&self) -> bool {
        self.sources
            .objects
            .grant(self.id, self.target)
            .is_some_and(|grant| grant.standby.is_some())
    }

    pub fn check_worth_following(&self) -> Result<()> {
        let _lock = self.lock();
        self.sources
            .open(self.id)?
            .check_worth_following(self.target)
            .map_err(refusal)
    }

    pub fn pause_limit(&self, source: &dyn Source) -> Result<Limit> {
        let grant = self.sources.objects.grant(self.id, self.target);
        let grant = grant.ok_or_else(|| not_now("the source is in use, and the controller has yet to say for how long it may be paused"))?;
        Ok(Limit::new(grant.pause, is_freezable(source)))
    }

    pub fn send(&mut self, source: &dyn Source) -> Result<()> {
        if !self.sender.is_followed() {
            return self.send_untracked(source);
        }
        let data = source.data().map_err(refusal)?;
        let root = root_of(&data);
        let tracked = self.tracked();
        let mut tracked = tracked.lock();
        let subject = tracked.subject(source.in_pool(), root.fd());
        self.send_subject(&mut tracked, root, subject).map(drop)
    }

    pub fn send_untracked(&mut self, source: &dyn Source) -> Result<()> {
        let data = source.data().map_err(refusal)?;
        self.sender.send(root_of(&data), self.control)
    }

    /// False if the subject could not be scanned, and all of the live volume was compared instead.
    pub fn send_subject(
        &mut self,
        tracked: &mut Tracked,
        root: Root,
        subject: Subject,
    ) -> Result<bool> {
        let since = self.sender.since();
        let mut is_coarse = tracked.is_coarse;
        let sent = tracked.while_there_is_room(self.control, |tracker| {
            let scanned = self.sender.keep_alive(self.control, move |scanning| {
                tracker.scan(subject, since, scanning)
            })?;
            let lacks_blocks =
                |changes: &Changes| changes.fallback.as_ref().is_some_and(Fallback::is_lasting);
            is_coarse = scanned
                .as_ref()
                .map_or(true, |changes| root.is_image() && lacks_blocks(changes));
            let is_scanned = scanned.is_ok();
            self.sender
                .send_scanned(root, scanned, self.control)
                .map(|()| is_scanned)
        });
        tracked.is_coarse = is_coarse;
        sent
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

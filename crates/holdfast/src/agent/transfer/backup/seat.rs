//! One open volume of a backup, and the steps on its disk that need no memory of earlier ones.

use super::threads::watching;
use crate::agent::backends::Source;
use crate::agent::transfer::meeting::{NoInstant, Verdict};
use crate::agent::transfer::room;
use crate::agent::transfer::source::{Member, Sources};
use crate::agent::transfer::stillness::{self, missed};
use crate::agent::transfer::trackers::has_room_for;
use holdfast_backup::{Error, Result};
use holdfast_copy::{Aside, Control, Export, Party, Root, reflink};
use holdfast_disk::{self as disk, Volume, point_in_time};
use holdfast_plan::agent::pause::Limit;
use holdfast_track::{Changes, Checkpoint, ScanControl, Subject, Tracker};
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::time::Instant;

/// So much may be set aside in the kubelet's folder, if the pool has no room.
const MOST_IN_SCRATCH: u64 = 64 << 20;

#[derive(Clone, Copy)]
pub struct Seat<'a> {
    pub sources: &'a Sources,
    pub id: &'a str,
    pub source: &'a dyn Source,
    pub root: Root<'a>,
    pub limit: Limit,
    pub control: &'a Control,
}

pub fn from_disk(error: disk::Error) -> Error {
    match error {
        disk::Error::NotNow(_) | disk::Error::Offline(_) => Error::Unavailable(error.to_string()),
        _ => Error::Failed(error.to_string()),
    }
}

impl Seat<'_> {
    pub fn is_in_use(self) -> Result<bool> {
        self.source.is_in_use().map_err(from_disk)
    }

    pub fn flush(self) -> Result<()> {
        let _lock = self.sources.locks.blocking_lock(self.id);
        self.source.flush().map_err(from_disk)
    }

    /// The flag says that no direct write was still on its way, which matters only `is_still`.
    pub fn scan<'t>(
        self,
        tracker: &'t mut Tracker,
        subject: Subject<'t>,
        since: Option<Checkpoint>,
        is_still: bool,
    ) -> (io::Result<Changes<'t>>, bool) {
        let scanning = ScanControl::default();
        if is_still {
            scanning.expect_rest();
        }
        let look = || {
            if self.control.is_cancelled() {
                scanning.cancel();
            }
        };
        let scanned = watching(look, || tracker.scan(subject, since, &scanning));
        (scanned, scanning.has_found_rest())
    }

    /// A reflink of an image, if its pool can make one and has the room.
    pub fn twin(self) -> Option<File> {
        let twin = point_in_time::nameless_file(self.source.in_pool()?)?;
        let is_shared = has_room_for(&twin, 0) && reflink(self.root.fd(), twin.as_fd()).ok()?;
        is_shared.then_some(twin)
    }

    /// Runs `read` while all members of the party hold still. It is told whether anything had to be paused.
    pub fn attend(self, party: Party, read: impl FnOnce(bool) -> Verdict) -> Verdict {
        let member = Member {
            id: self.id.into(),
            limit: self.limit,
            is_ready: true,
            is_for_standby: false,
        };
        let read = |is_paused| {
            let volume = self.source.in_pool();
            volume.map_or(Ok(()), Volume::await_rest).map_err(missed)?;
            read(is_paused)
        };
        self.sources.meetings.attend(
            party,
            member,
            |members, read_all| stillness::hold(self.sources, members, read_all),
            read,
        )
    }

    /// About `bytes` are to be read. In a pause it gives up when that ends, so that the volume's lock is free again.
    pub fn set_aside(
        self,
        changes: Option<&mut Changes>,
        bytes: u64,
        is_paused: bool,
    ) -> Result<Aside, NoInstant> {
        let file = room::file_for(self.sources, self.source, bytes).or_else(|no_room| {
            let spare = self.sources.trackers.scratch.file().ok();
            spare
                .filter(|file| bytes <= MOST_IN_SCRATCH && has_room_for(file, bytes))
                .ok_or(no_room)
        })?;
        let control = &Control::default();
        let started = Instant::now();
        let look = || {
            if self.control.is_cancelled() || (is_paused && started.elapsed() > self.limit.longest)
            {
                control.cancel();
            }
        };
        let export = Export {
            source: self.root,
            changes,
            control,
        };
        watching(look, || export.set_aside(file)).map_err(missed)
    }

    /// A snapshot or a reflink keeps the blocks that the pod overwrites, so `read` is stopped before those fill the pool.
    pub fn while_there_is_room<T>(self, read: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut is_full = false;
        let look = || {
            if self
                .source
                .in_pool()
                .is_some_and(|volume| !has_room_for(&volume.pool.volumes, 0))
            {
                is_full = true;
                self.control.cancel();
            }
        };
        let outcome = watching(look, read);
        if is_full {
            return Err(Error::Unavailable(format!(
                "the pool of volume {} has no room to keep its instant while that is read; free some",
                self.id
            )));
        }
        outcome
    }
}

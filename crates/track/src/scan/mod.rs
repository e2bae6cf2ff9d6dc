//! One walk of a volume, merged with the ledger of the last: it writes the next ledger, and the list of changes.

mod file;
mod folder;

use crate::busy::BusyFiles;
use crate::changes::{ChangesWriter, Missed};
use crate::evidence::Evidence;
use crate::fallback::Fallback;
use crate::ledger::{Ledger, LedgerWriter, Record};
use crate::listing::{self, Entry, READING, Stamp};
use crate::spool::SpoolReader;
use rustix::fs::{self, Mode, OFlags};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// How long one scan waits, over all its files, for direct I/O to pause.
const PATIENCE: Duration = Duration::from_secs(2);

/// What another thread may see of a running scan, and do to it.
#[derive(Default)]
pub struct ScanControl {
    cancelled: AtomicBool,
    entries: AtomicU64,
    is_paused: AtomicBool,
    was_restless: AtomicBool,
}

impl ScanControl {
    /// The volume's writers are paused, so the scan waits for all direct I/O that they left in flight.
    pub fn expect_rest(&self) {
        self.is_paused.store(true, Relaxed);
    }

    /// Whether all the direct I/O that the scan waited for has landed.
    pub fn has_found_rest(&self) -> bool {
        !self.was_restless.load(Relaxed)
    }

    fn note_restless(&self) {
        self.was_restless.store(true, Relaxed);
    }

    fn expects_rest(&self) -> bool {
        self.is_paused.load(Relaxed)
    }

    pub fn cancel(&self) {
        self.cancelled.store(true, Relaxed);
    }

    pub fn entries_seen(&self) -> u64 {
        self.entries.load(Relaxed)
    }

    fn count_entry(&self) -> io::Result<()> {
        self.entries.fetch_add(1, Relaxed);
        if self.cancelled.load(Relaxed) {
            return Err(io::Error::other("the scan was stopped"));
        }
        Ok(())
    }
}

pub struct Scan<'a> {
    evidence: &'a Evidence,
    trusted_before: i64,
    missed: &'a Missed,
    control: &'a ScanControl,
    ledger: LedgerWriter,
    changes: ChangesWriter,
    /// This process's descriptors, through which a file is opened once it is known to be one.
    descriptors: OwnedFd,
    patience: Duration,
    depth: usize,
    /// Of the current folder, with a slash after each name.
    path: Vec<u8>,
    busy: BusyFiles,
    has_new_stamps: bool,
    bytes: u64,
    fallback: Option<Fallback>,
}

pub struct Found {
    pub ledger: Ledger,
    pub list: SpoolReader,
    pub busy: BusyFiles,
    pub has_new_stamps: bool,
    pub bytes: u64,
    pub fallback: Option<Fallback>,
}

/// An entry's record in the last ledger, which stands at what belongs to it.
struct Earlier<'a> {
    record: Record,
    ledger: &'a mut Ledger,
}

impl Earlier<'_> {
    fn skip(self) -> io::Result<()> {
        self.ledger.skip(&self.record)
    }
}

impl<'a> Scan<'a> {
    pub fn new(
        evidence: &'a Evidence,
        trusted_before: i64,
        missed: &'a Missed,
        control: &'a ScanControl,
        ledger: LedgerWriter,
        changes: ChangesWriter,
    ) -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        Ok(Self {
            evidence,
            trusted_before,
            missed,
            control,
            ledger,
            changes,
            descriptors: fs::open("/proc/self/fd", flags, Mode::empty())?,
            patience: PATIENCE,
            depth: 0,
            path: Vec::new(),
            busy: BusyFiles::default(),
            has_new_stamps: false,
            bytes: 0,
            fallback: None,
        })
    }

    pub fn root(&mut self, root: BorrowedFd, last: Option<&mut Ledger>) -> io::Result<()> {
        let earlier = match last {
            Some(ledger) => ledger.take()?.map(|record| Earlier { record, ledger }),
            None => None,
        };
        let entry = Entry::new(Box::default(), &fs::fstat(root)?);
        if !entry.stamp.is_folder() {
            return self.image(root, entry, earlier);
        }
        let root = listing::open(root, b".", READING)?.ok_or(io::ErrorKind::NotFound)?;
        let first = listing::batch(root.as_fd(), b"")?;
        self.folder(root.as_fd(), entry, first, earlier)
    }

    pub fn finish(self) -> io::Result<Found> {
        let fallback = match self.evidence {
            Evidence::Clock(why) => Some(why.clone()),
            _ => self.fallback,
        };
        Ok(Found {
            ledger: self.ledger.finish()?,
            list: self.changes.finish()?,
            busy: self.busy,
            has_new_stamps: self.has_new_stamps,
            bytes: self.bytes,
            fallback,
        })
    }

    fn is_snapshot(&self) -> bool {
        matches!(self.evidence, Evidence::Snapshots(_))
    }

    /// The stamp as the ledger keeps it. Each snapshot is a device of its own.
    fn lasting(&self, stamp: Stamp) -> Stamp {
        let device = if self.is_snapshot() { 0 } else { stamp.device };
        Stamp { device, ..stamp }
    }

    /// Drops the earlier record unless the reader got that same inode under this name.
    fn of_same_inode<'b>(
        &mut self,
        stamp: &Stamp,
        earlier: Option<Earlier<'b>>,
    ) -> io::Result<Option<Earlier<'b>>> {
        self.has_new_stamps |= earlier
            .as_ref()
            .is_none_or(|it| !stamp.is_alike(&it.record.stamp));
        let Some(earlier) = earlier else {
            return Ok(None);
        };
        if earlier.record.stamp.is_same_inode(stamp) && !self.missed.contains(stamp.inode) {
            return Ok(Some(earlier));
        }
        earlier.skip().map(|()| None)
    }

    /// Whether nothing has changed but, perhaps, the time of the last access.
    fn is_unchanged(&self, stamp: &Stamp, earlier: &Record) -> bool {
        earlier.is_settled && stamp.is_alike(&earlier.stamp) && !self.evidence.accuses(stamp.inode)
    }
}

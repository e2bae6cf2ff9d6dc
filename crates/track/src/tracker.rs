//! Follows one volume from scan to scan, and starts afresh after any gap.

use crate::busy::BusyFiles;
use crate::changes::{Changes, ChangesWriter, Checkpoint, Missed};
use crate::clock::Setting;
use crate::evidence::{Evidence, Transactions};
use crate::fallback::Fallback;
use crate::ledger::{Ledger, LedgerWriter};
use crate::listing::{Entry, Stamp};
use crate::scan::{Scan, ScanControl};
use crate::spool::Scratch;
use crate::watch::{Driver, medium};
use rustix::fs;
use rustix::rand::{GetRandomFlags, getrandom};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

/// A folder or one file, open for reading.
pub enum Subject<'a> {
    /// The volume itself.
    Live(BorrowedFd<'a>),
    /// A new btrfs snapshot of the volume, made after a sync, or a new reflink of its one file. It must be of the same
    /// volume each time, and nothing may write to it. The tracker drops it when the next has been scanned.
    Snapshot(Box<dyn AsFd + Send>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Filesystem {
    InPlace(Driver),
    Btrfs,
}

/// What the evidence was gathered about.
#[derive(PartialEq, Eq)]
enum Identity {
    Live {
        device: u64,
        medium: Option<u64>,
        inode: u64,
    },
    Snapshot,
}

/// What the last scan left.
struct Baseline {
    checkpoint: Checkpoint,
    ledger: Ledger,
    clock: Setting,
}

/// It watches from its first scan until it is dropped, and leaves nothing behind.
pub struct Tracker {
    scratch: Scratch,
    evidence: Option<(Identity, Evidence)>,
    baseline: Option<Baseline>,
    snapshot: Option<Box<dyn AsFd + Send>>,
    missed: Missed,
    busy: BusyFiles,
}

fn filesystem(root: BorrowedFd) -> io::Result<Filesystem> {
    match fs::fstatfs(root)?.f_type as u32 {
        0xef53 => Ok(Filesystem::InPlace(Driver::Ext4)),
        0x5846_5342 => Ok(Filesystem::InPlace(Driver::Xfs)),
        0x9123_683e => Ok(Filesystem::Btrfs),
        _ => Err(io::Error::new(
            io::ErrorKind::Unsupported,
            "its filesystem is not ext4, XFS or btrfs",
        )),
    }
}

impl Tracker {
    pub fn new(scratch: Scratch) -> Self {
        Self {
            scratch,
            evidence: None,
            baseline: None,
            snapshot: None,
            missed: Missed::default(),
            busy: BusyFiles::default(),
        }
    }

    /// Whether this volume's blocks can be tracked only through a [`Subject::Snapshot`].
    pub fn wants_snapshots(root: BorrowedFd) -> bool {
        filesystem(root).is_ok_and(|it| it == Filesystem::Btrfs)
    }

    /// Whether `since` is the last scan's checkpoint.
    pub fn builds_on(&self, since: Option<Checkpoint>) -> bool {
        self.baseline
            .as_ref()
            .is_some_and(|it| Some(it.checkpoint) == since)
    }

    /// Writes the dirty pages of the files that the last scan found busy, so that the next has less to wait for.
    pub fn write_back(&self, root: BorrowedFd) {
        self.busy.write_back(root);
    }

    /// Lists what may have changed, if `since` is the last scan's checkpoint, and otherwise everything.
    /// After an error the caller must compare everything by itself. It needs a stack for 2,048 nested calls.
    pub fn scan<'a>(
        &'a mut self,
        subject: Subject<'a>,
        since: Option<Checkpoint>,
        control: &ScanControl,
    ) -> io::Result<Changes<'a>> {
        let clock = Setting::now();
        let missed = std::mem::take(&mut self.missed);
        let mut baseline = self.baseline.take().filter(|baseline| {
            Some(baseline.checkpoint) == since
                && baseline.clock == clock
                && !missed.has_overflowed()
        });
        let _last_snapshot = self.snapshot.take();
        let is_snapshot = matches!(subject, Subject::Snapshot(_));
        let root = match subject {
            Subject::Live(root) => root,
            Subject::Snapshot(snapshot) => (**self.snapshot.insert(snapshot)).as_fd(),
        };
        let stamp = Entry::new(Box::default(), &fs::fstat(root)?).stamp;
        let identity = identify(&stamp, is_snapshot);
        let evidence = match &mut self.evidence {
            Some((known, evidence)) if *known == identity => evidence,
            other => {
                baseline = None;
                let evidence = gather(root, &stamp, is_snapshot, &self.scratch)?;
                &mut other.insert((identity, evidence)).1
            }
        };
        self.busy.write_back(root);
        let trusted_before = evidence.turn(root, &stamp)?;
        let is_incremental = baseline.is_some();
        let mut scan = Scan::new(
            evidence,
            trusted_before,
            &missed,
            control,
            LedgerWriter::new(&self.scratch)?,
            ChangesWriter::new(&self.scratch)?,
        )?;
        scan.root(root, baseline.as_mut().map(|it| &mut it.ledger))?;
        let found = scan.finish()?;
        self.busy = found.busy;
        let mut checkpoint = Checkpoint([0; _]);
        getrandom(&mut checkpoint.0, GetRandomFlags::empty())?;
        self.baseline = Some(Baseline {
            checkpoint,
            ledger: found.ledger,
            clock,
        });
        Ok(Changes {
            list: found.list,
            root,
            missed: &mut self.missed,
            checkpoint,
            is_incremental,
            has_new_stamps: found.has_new_stamps,
            bytes: found.bytes,
            fallback: found.fallback,
        })
    }
}

fn identify(root: &Stamp, is_snapshot: bool) -> Identity {
    if is_snapshot {
        return Identity::Snapshot;
    }
    Identity::Live {
        device: root.device,
        medium: medium(root.device),
        inode: root.inode,
    }
}

fn gather(
    root: BorrowedFd,
    stamp: &Stamp,
    is_snapshot: bool,
    scratch: &Scratch,
) -> io::Result<Evidence> {
    match filesystem(root)? {
        Filesystem::Btrfs if is_snapshot => Ok(Evidence::Snapshots(Transactions::default())),
        Filesystem::Btrfs => Ok(Evidence::Clock(Fallback::NoSnapshot)),
        Filesystem::InPlace(_) if is_snapshot => Err(io::ErrorKind::InvalidInput.into()),
        Filesystem::InPlace(driver) => Ok(Evidence::watch_device(driver, stamp.device, scratch)),
    }
}

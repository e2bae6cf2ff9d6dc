//! What a scan can learn, beyond `stat`, on each kind of filesystem.

use crate::clock::{self, SECOND};
use crate::fallback::Fallback;
use crate::kernel::{btrfs, sys};
use crate::listing::Stamp;
use crate::spool::Scratch;
use crate::watch::{ActivityProbe, DeviceWatch, Driver};
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

/// With nothing but the clock to go by, a write is taken to be over this long after it began.
const LONGEST_WRITE: i64 = 120 * SECOND;
const INODE_WORDS: usize = 1 << 17;

pub enum Evidence {
    /// Only stamps. The sync before each scan write-protects mapped pages, so their next write moves the ctime.
    Clock(Fallback),
    /// ext4 or XFS.
    Device(Arc<ActivityProbe>, Box<DeviceWatch>),
    /// btrfs. While the last snapshot is kept, nothing that it holds is overwritten in place.
    Snapshots(Transactions),
}

impl Evidence {
    pub fn watch_device(driver: Driver, device: u64, scratch: &Scratch) -> Self {
        match DeviceWatch::start(driver, device, scratch) {
            Ok(watch) => Self::Device(watch.probe(), watch.into()),
            Err(why) => Self::Clock(why),
        }
    }

    /// Begins a scan. Returns the time before which a ctime may be trusted.
    pub fn turn(&mut self, root: BorrowedFd, stamp: &Stamp) -> io::Result<i64> {
        let now = clock::tick();
        match self {
            Self::Clock(_) => {
                rustix::fs::syncfs(root)?;
                Ok(now - LONGEST_WRITE)
            }
            Self::Device(_, watch) => watch.turn().map(|()| now),
            Self::Snapshots(transactions) => transactions.turn(root, stamp).map(|()| i64::MAX),
        }
    }

    /// Whether the inode is known to have changed, whatever its stamp says.
    pub fn accuses(&self, inode: u64) -> bool {
        matches!(self, Self::Snapshots(transactions) if transactions.was_written(inode))
    }
}

/// The inodes that were written between two snapshots, and a few that share their marks.
#[derive(Default)]
pub struct Transactions {
    last: Option<u64>,
    /// Nothing if any may have been.
    written: Option<Vec<u64>>,
}

fn locate(inode: u64) -> (usize, u64) {
    ((inode >> 6) as usize % INODE_WORDS, 1 << (inode & 63))
}

impl Transactions {
    fn turn(&mut self, snapshot: BorrowedFd, stamp: &Stamp) -> io::Result<()> {
        self.written = None;
        if !stamp.is_folder() {
            return Ok(());
        }
        let Some(since) = self.last.replace(sys::btrfs_birth(snapshot)?) else {
            return Ok(());
        };
        let mut written = vec![0; INODE_WORDS];
        btrfs::written_inodes(snapshot, since + 1, |inode| {
            let (index, bit) = locate(inode);
            written[index] |= bit;
        })?;
        self.written = Some(written);
        Ok(())
    }

    fn was_written(&self, inode: u64) -> bool {
        let (index, bit) = locate(inode);
        self.written.as_ref().is_none_or(|it| it[index] & bit != 0)
    }
}

//! Sharing blocks between two files on one filesystem.

use crate::error::{Error, IoContext, Result};
use rustix::fs::{self, Mode, OFlags};
use rustix::io::Errno;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::mpsc::SyncSender;

/// How many reflinked files may wait, each holding a descriptor.
pub const QUEUE: usize = 64;

/// Makes `target` share all of `source`'s blocks as they are at one instant, even while a loop device writes to it.
/// False if the filesystem cannot.
pub fn reflink(source: BorrowedFd, target: BorrowedFd) -> Result<bool> {
    match fs::ioctl_ficlone(target, source) {
        Err(Errno::XDEV | Errno::NOTSUP | Errno::INVAL | Errno::NOTTY) => Ok(false),
        other => other.map(|()| true).io_context("reflink"),
    }
}

/// Nameless reflinked files, on their way from the sender to the receiver.
pub(crate) struct Reflinks {
    /// The target, until it turns out to have no reflinks.
    folder: Option<OwnedFd>,
    queue: SyncSender<OwnedFd>,
    count: usize,
}

impl Reflinks {
    pub fn new(target: OwnedFd, queue: SyncSender<OwnedFd>) -> Self {
        Self {
            folder: Some(target),
            queue,
            count: 0,
        }
    }

    /// Whatever stops a reflink, an ordinary copy is tried, and reports its own errors.
    pub fn clone_of(&mut self, file: BorrowedFd) -> Option<OwnedFd> {
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        let nameless = fs::openat(self.folder.as_ref()?, ".", flags, Mode::RUSR | Mode::WUSR).ok();
        let copy = nameless.filter(|copy| reflink(file, copy.as_fd()).unwrap_or(false));
        match copy {
            Some(_) => self.count += 1,
            None if self.count == 0 => self.folder = None,
            None => {}
        }
        copy
    }

    pub fn queue_is_due(&self) -> bool {
        self.count.is_multiple_of(QUEUE / 2)
    }

    pub fn hand_over(&self, copy: OwnedFd) -> Result<()> {
        self.queue.send(copy).map_err(|_| Error::Cancelled)
    }
}

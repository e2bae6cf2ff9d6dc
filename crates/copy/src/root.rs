//! What a pass reads or writes.

use crate::error::{IoContext, Result};
use crate::tree;
use rustix::fs::{self, Advice};
use std::os::fd::BorrowedFd;
use std::os::fd::OwnedFd;

/// One end of a copy, already opened.
#[derive(Clone, Copy, Debug)]
pub enum Root<'a> {
    /// A folder. Nothing outside it is touched, no symlink is followed and no mount is crossed.
    Tree(BorrowedFd<'a>),
    /// One file, of which only the bytes are copied. As a target it keeps its size and its allocation.
    Image(BorrowedFd<'a>),
}

impl<'a> Root<'a> {
    pub fn is_image(self) -> bool {
        matches!(self, Self::Image(_))
    }

    pub fn fd(self) -> BorrowedFd<'a> {
        let (Self::Tree(fd) | Self::Image(fd)) = self;
        fd
    }

    /// The same kind of root on another descriptor, such as a snapshot's.
    pub fn at(self, fd: BorrowedFd) -> Root {
        if self.is_image() {
            Root::Image(fd)
        } else {
            Root::Tree(fd)
        }
    }

    /// Open it before the writes, since a sync reports only the errors that happened after that.
    pub(crate) fn open_for_sync(self) -> Result<OwnedFd> {
        match self {
            Self::Tree(root) => tree::open_folder(root, b"."),
            Self::Image(file) => file.try_clone_to_owned().io_context("open"),
        }
    }

    pub(crate) fn sync(self) -> Result<()> {
        match self {
            Self::Tree(root) => fs::syncfs(root),
            Self::Image(file) => fs::fsync(file),
        }
        .io_context("sync")
    }

    /// A loop device writes past the page cache, so what an earlier pass left there may be stale.
    pub(crate) fn drop_stale_pages(self) -> Result<()> {
        match self {
            Self::Image(file) => {
                fs::fadvise(file, 0, None, Advice::DontNeed).io_context("drop the cached pages of")
            }
            Self::Tree(_) => Ok(()),
        }
    }
}

//! What a pass reads or writes.

use std::os::fd::BorrowedFd;

/// One end of a copy, already opened.
#[derive(Clone, Copy, Debug)]
pub enum Root<'a> {
    /// A folder. Nothing outside it is touched, no symlink is followed and no mount is crossed.
    Tree(BorrowedFd<'a>),
    /// One file, of which only the bytes are copied. As a target it keeps its size and its allocation.
    Image(BorrowedFd<'a>),
}

impl Root<'_> {
    pub fn is_image(self) -> bool {
        matches!(self, Self::Image(_))
    }
}

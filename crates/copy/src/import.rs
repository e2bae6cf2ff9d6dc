//! Fills a target with changes that are made in this process from something untrusted.

use crate::apply::Target;
use crate::error::{Error, Result};
use crate::frame::Encode;
use crate::message::{Change, Input};
use crate::root::Root;
use crate::tree;
use std::os::fd::{AsFd, OwnedFd};

/// A change that is not allowed fails with [`Error::Protocol`].
pub struct Import<'a> {
    root: Root<'a>,
    target: Target,
    durable: OwnedFd,
    encoded: Vec<u8>,
}

impl<'a> Import<'a> {
    /// Removes all that a folder holds, and leaves an image as it is. It needs a deep stack.
    pub fn afresh(root: Root<'a>) -> Result<Self> {
        let durable = root.open_for_sync()?;
        if !root.is_image() {
            for name in tree::list(durable.as_fd())? {
                tree::remove(durable.as_fd(), &name, 0).map_err(|error| error.within(&name))?;
            }
        }
        Ok(Self {
            root,
            target: Target::new(root, None)?,
            durable,
            encoded: Vec::new(),
        })
    }

    /// The change is encoded and read back, so that it meets every check that a peer's would.
    pub fn apply(&mut self, change: Change) -> Result<()> {
        self.encoded.clear();
        change.encode(&mut self.encoded);
        self.target.apply(Input(&self.encoded).change()?)
    }

    /// Puts the target on stable storage.
    pub fn finish(self) -> Result<()> {
        if !self.target.is_whole() {
            return Err(Error::Protocol("changes that end too soon"));
        }
        self.root.at(self.durable.as_fd()).sync()
    }
}

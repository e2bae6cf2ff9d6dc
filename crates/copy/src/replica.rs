//! What a receiver remembers of one target from pass to pass.

use holdfast_track::{Checkpoint, Scratch};
use rustix::fs::{AtFlags, StatxFlags, statx};
use std::os::fd::AsFd;

/// Keep it only while nothing else writes to the target. A new one costs a pass that compares everything.
pub struct Replica {
    /// Nothing once a scope could not be kept there.
    pub(crate) scratch: Option<Scratch>,
    pub(crate) checkpoint: Option<Checkpoint>,
    pub(crate) tracking: Tracking,
    /// The mount and the inode of the target that the checkpoint is about.
    place: (u64, u64),
}

/// How the sender chose what to compare.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tracking {
    /// It had a tracker, which the next pass can build on.
    pub is_tracked: bool,
    /// It compared only what had changed.
    pub is_incremental: bool,
    /// Why it compares more than changed.
    pub caveat: Option<String>,
    /// It sent all that had changed, and so built on the pass before even if that was only staged.
    pub is_patch: bool,
    /// Nothing had changed since the pass before.
    pub is_unchanged: bool,
    /// Why it is only a draft, although an instant was asked for.
    pub miss: Option<String>,
    /// In a pass that compared everything, the files that differed although their size, times and attributes did not.
    pub silent_differences: u64,
    /// Such a pass found that an image differed, to which nothing has been written for this long.
    pub differed_at_rest: Option<std::time::Duration>,
}

impl Replica {
    pub fn new(scratch: Scratch) -> Self {
        Self {
            scratch: Some(scratch),
            checkpoint: None,
            tracking: Tracking::default(),
            place: (0, 0),
        }
    }

    /// Forgets the checkpoint if the target was replaced or mounted anew since the last pass.
    pub(crate) fn check_place(&mut self, target: impl AsFd) -> rustix::io::Result<()> {
        let found = statx(
            target,
            "",
            AtFlags::EMPTY_PATH,
            StatxFlags::INO | StatxFlags::MNT_ID,
        )?;
        let place = (found.stx_mnt_id, found.stx_ino);
        if std::mem::replace(&mut self.place, place) != place {
            self.checkpoint = None;
        }
        Ok(())
    }

    /// Has the next pass compare everything.
    pub fn forget(&mut self) {
        self.checkpoint = None;
    }

    /// Whether the next pass can build on the last.
    pub fn has_checkpoint(&self) -> bool {
        self.checkpoint.is_some()
    }

    /// Of the last pass that ended well.
    pub fn tracking(&self) -> &Tracking {
        &self.tracking
    }
}

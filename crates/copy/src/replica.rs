//! What a receiver remembers of one target from pass to pass.

use holdfast_track::{Checkpoint, Scratch};

/// Keep it only while nothing else writes to the target. A new one costs a pass that compares everything.
pub struct Replica {
    /// Nothing once a scope could not be kept there.
    pub(crate) scratch: Option<Scratch>,
    pub(crate) checkpoint: Option<Checkpoint>,
    pub(crate) tracking: Tracking,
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
}

impl Replica {
    pub fn new(scratch: Scratch) -> Self {
        Self {
            scratch: Some(scratch),
            checkpoint: None,
            tracking: Tracking::default(),
        }
    }

    /// Of the last pass that ended well.
    pub fn tracking(&self) -> &Tracking {
        &self.tracking
    }
}

//! One standby in its group's task, with the passes that have arrived for it and have yet to be applied.

use crate::agent::transfer::staging::Staging;
use holdfast_copy::tls::Key;
use holdfast_copy::{Replica, Tracking};
use holdfast_plan::api::standby::HeldInstant;
use jiff::Timestamp;
use parking_lot::Mutex;
use std::sync::Arc;

/// Pauses that keep missing would otherwise pile passes up for ever.
const MOST_PASSES: usize = 64;

pub struct Member {
    pub key: Option<Arc<Key>>,
    /// It stands for the volume as it will be once `passes` are applied.
    pub replica: Arc<Mutex<Replica>>,
    pub passes: Vec<Arc<Staging>>,
    /// Nothing until it is whole. Till then it has nothing to lose, and passes go straight into it.
    pub held: Option<HeldInstant>,
}

impl Member {
    pub fn new(replica: Replica) -> Self {
        Self {
            key: None,
            replica: Arc::new(Mutex::new(replica)),
            passes: Vec::new(),
            held: None,
        }
    }

    pub fn tracking(&self) -> Tracking {
        self.replica.lock().tracking().clone()
    }

    pub fn needs_whole_pass(&self) -> bool {
        !self.replica.lock().has_checkpoint()
    }

    /// How many files the last pass found to differ, although nothing had written to them.
    pub fn silent_differences(&self, now: Timestamp) -> u64 {
        let tracking = self.tracking();
        let Some(taken_at) = self.held.as_ref().and_then(|held| held.taken_at.as_ref()) else {
            return 0;
        };
        let age = now.duration_since(taken_at.0).unsigned_abs();
        tracking.silent_differences
            + u64::from(tracking.differed_at_rest.is_some_and(|rest| rest > age))
    }

    /// Takes in a pass that ended well. Only a patch builds on those before it.
    pub fn keep(&mut self, pass: Option<Arc<Staging>>) {
        if !self.tracking().is_patch {
            self.passes.clear();
        }
        // While it has none, the next pass can compare.
        self.passes
            .extend(pass.filter(|_| !self.tracking().is_unchanged));
    }

    /// Has the next pass compare everything with the volume as it is.
    pub fn start_afresh(&mut self) {
        self.passes.clear();
        self.replica.lock().forget();
    }

    /// Lets go of passes that are no longer worth their room.
    pub fn prune(&mut self, size_bytes: u64) {
        let bytes: u64 = self
            .passes
            .iter()
            .filter_map(|pass| Some(pass.metadata().ok()?.len()))
            .sum();
        if self.passes.len() > MOST_PASSES || bytes > size_bytes || self.needs_whole_pass() {
            self.start_afresh();
        }
    }
}

//! The agent's questions whether its orders to erase still stand.

use holdfast_plan::agent::erasure::Challenges;
use holdfast_plan::api::NodeVolume;
use holdfast_plan::base::names::digest;
use parking_lot::Mutex;
use std::hash::{BuildHasher, RandomState};
use std::time::Instant;

pub struct Challenger {
    challenges: Mutex<Challenges>,
    started: Instant,
}

impl Default for Challenger {
    fn default() -> Self {
        Self {
            challenges: Mutex::default(),
            started: Instant::now(),
        }
    }
}

impl Challenger {
    /// The object, with the challenge that holds now in its status.
    pub fn attach(&self, object: &NodeVolume) -> NodeVolume {
        let now = self.started.elapsed();
        let new_word = || digest(&[&RandomState::new().hash_one(now).to_string()]);
        self.challenges.lock().attach(object.clone(), now, new_word)
    }
}

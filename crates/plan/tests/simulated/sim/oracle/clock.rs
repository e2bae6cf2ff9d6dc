//! Time as far as Holdfast can be blamed for it.

/// How long the controller gets to learn of a change and act on it.
const NOTICE_ROUNDS: u64 = 50;

/// Counts the rounds in which the controller was running, and it and the agents could hear the API server.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub struct Clock(u64);

impl Clock {
    pub fn tick(&mut self) {
        self.0 += 1;
    }

    /// Whether Holdfast must know by now of what happened at `then`.
    pub fn has_noticed(self, then: Self) -> bool {
        self.0 > then.0 + NOTICE_ROUNDS
    }
}

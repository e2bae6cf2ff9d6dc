//! What is wrong with a claim or a cluster, and what to do about it. It needs no Holdfast in the cluster.

mod bound;
pub mod chain;
mod consumers;
pub mod doctor;
mod facts;
mod judge;
mod matching;
mod pending;
mod placement;
mod reason;
pub mod usage;
pub mod views;
pub mod waiting;

pub use facts::Facts;
pub use judge::Judge;
pub use reason::{Judgement, Reason, State};

/// Another component's message, fit to end one of our sentences.
fn quoted(message: &str) -> &str {
    // The scheduler ends with notes on devices and preemption that never help.
    let cause = [" no new claims to deallocate", " preemption: "]
        .iter()
        .filter_map(|tail| message.find(tail))
        .min();
    message[..cause.unwrap_or(message.len())]
        .trim()
        .trim_end_matches(['.', ','])
}

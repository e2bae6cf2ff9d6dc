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

const MOST_NAMED: usize = 5;

/// The first few names, and a count of the rest.
pub fn some_of(names: &[impl AsRef<str>]) -> String {
    let named: Vec<&str> = names.iter().take(MOST_NAMED).map(AsRef::as_ref).collect();
    match names.len() - named.len() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}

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

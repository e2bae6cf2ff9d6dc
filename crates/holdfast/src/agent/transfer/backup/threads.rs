//! The threads of a backup.

use holdfast_backup::{Error, Result};
use holdfast_copy::deep_thread;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

const LOOK_EVERY: Duration = Duration::from_millis(100);

/// Runs `work` on each item at once, with a stack that has room for the deepest tree.
pub fn on_each<Item: Send, T: Send>(
    items: impl IntoIterator<Item = Item>,
    work: impl Fn(Item) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let failed = || Error::Unavailable("the agent could not run a thread; see its log".into());
    let outcomes: Vec<Result<T>> = std::thread::scope(|scope| {
        let start = |item| deep_thread().spawn_scoped(scope, || work(item));
        let threads: Vec<_> = items.into_iter().map(start).collect();
        let join = |thread: std::io::Result<std::thread::ScopedJoinHandle<_>>| {
            thread.ok().and_then(|thread| thread.join().ok())
        };
        threads
            .into_iter()
            .map(|thread| join(thread).unwrap_or_else(|| Err(failed())))
            .collect()
    });
    // One that fails may have cancelled the others.
    let mut errors = outcomes.iter().filter_map(|outcome| outcome.as_ref().err());
    match errors.find(|error| **error != Error::Cancelled) {
        Some(cause) => Err(cause.clone()),
        None => outcomes.into_iter().collect(),
    }
}

/// Calls `look` several times a second while `work` runs.
pub fn watching<T>(mut look: impl FnMut() + Send, work: impl FnOnce() -> T) -> T {
    let (running, ended) = channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            while ended.recv_timeout(LOOK_EVERY) == Err(RecvTimeoutError::Timeout) {
                look();
            }
        });
        let outcome = work();
        drop(running);
        outcome
    })
}

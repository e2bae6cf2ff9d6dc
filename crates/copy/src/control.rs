//! What another thread may see of a running pass, and do to it.

use crate::error::{Error, Result};
use crate::link::Closer;
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// Bytes sent or found unchanged.
    pub done: u64,
    /// Never less than `done`.
    pub total: u64,
    pub files: u64,
    pub sent: u64,
}

#[derive(Default)]
pub struct Control {
    cancelled: AtomicBool,
    bytes_per_second: AtomicU64,
    progress: Mutex<Progress>,
    closer: Mutex<Option<Closer>>,
    budget: Budget,
}

/// Until when the bytes that have been received use up the limit. Clones share it.
#[derive(Clone, Default)]
pub struct Budget(Arc<Mutex<Option<Instant>>>);

impl Control {
    /// For a pass whose limit counts the bytes of other passes too.
    pub fn drawing_on(budget: Budget) -> Self {
        Self {
            budget,
            ..Self::default()
        }
    }

    /// Ends the running pass, and any later one, with [`Error::Cancelled`].
    pub fn cancel(&self) {
        self.cancelled.store(true, Relaxed);
        if let Some(close) = self.closer.lock().take() {
            close();
        }
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancelled.load(Relaxed)
    }

    /// Limits the receiver, and through it the sender. It applies at once.
    pub fn limit(&self, bytes_per_second: Option<u64>) {
        self.bytes_per_second
            .store(bytes_per_second.unwrap_or(0), Relaxed);
    }

    /// The receiver's progress in its latest pass.
    pub fn progress(&self) -> Progress {
        *self.progress.lock()
    }

    pub(crate) fn report(&self, progress: Progress) {
        *self.progress.lock() = progress;
    }

    pub fn check(&self) -> Result<()> {
        if self.is_cancelled() {
            Err(Error::Cancelled)
        } else {
            Ok(())
        }
    }

    /// Runs `pass` so that a cancel also wakes it from the network.
    pub(crate) fn run<T>(&self, closer: Closer, pass: impl FnOnce() -> Result<T>) -> Result<T> {
        *self.closer.lock() = Some(closer);
        let outcome = self.check().and_then(|()| pass());
        *self.closer.lock() = None;
        // Whatever error a cancel provoked, the cancel is the cause.
        if outcome.is_err() {
            self.check()?;
        }
        outcome
    }

    /// Waits until `bytes` more are within the limit.
    pub fn pace(&self, bytes: usize) -> Result<()> {
        const SLICE: Duration = Duration::from_millis(50);
        let rate = self.bytes_per_second.load(Relaxed);
        if rate == 0 {
            return self.check();
        }
        let now = Instant::now();
        let recently = now.checked_sub(SLICE).unwrap_or(now);
        let mut budget = self.budget.0.lock();
        let start = budget.map_or(now, |paid_until| paid_until.max(recently));
        let paid_until =
            *budget.insert(start + Duration::from_secs_f64(bytes as f64 / rate as f64));
        drop(budget);
        while let Some(debt) = paid_until.checked_duration_since(Instant::now()) {
            self.check()?;
            if self.bytes_per_second.load(Relaxed) != rate {
                *self.budget.0.lock() = None;
                break;
            }
            std::thread::sleep(debt.min(SLICE));
        }
        self.check()
    }
}

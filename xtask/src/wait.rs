//! Waiting on a condition.

use anyhow::{Result, bail};
use std::time::{Duration, Instant};

/// Long enough for any one step on a busy machine. `HOLDFAST_LAB_PATIENCE` gives other seconds.
pub fn patience() -> Duration {
    let given = std::env::var("HOLDFAST_LAB_PATIENCE").unwrap_or_default();
    Duration::from_secs(given.parse().unwrap_or(180))
}

/// Asks `probe` until it succeeds. A time-out names `what`, and the probe's last error.
pub fn until<T>(what: &str, probe: impl FnMut() -> Result<T>) -> Result<T> {
    within(patience(), what, probe)
}

pub fn within<T>(limit: Duration, what: &str, mut probe: impl FnMut() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        match probe() {
            Ok(found) => return Ok(found),
            Err(error) if start.elapsed() > limit => {
                bail!("waited {} s for {what}: {error:#}", limit.as_secs())
            }
            Err(_) => std::thread::sleep(pause_after(start.elapsed())),
        }
    }
}

/// A short wait is answered quickly, and a long one costs little.
fn pause_after(waited: Duration) -> Duration {
    (waited / 8).clamp(Duration::from_millis(50), Duration::from_secs(1))
}

//! Turns the engine's counts into progress with a smoothed rate, which stays as it is while nothing advances.

use holdfast_copy::Control;
use holdfast_plan::agent::copy::smoothed_rate;
use holdfast_plan::api::transfer::Progress;
use std::time::Instant;

pub struct Meter {
    last: Progress,
    advanced_at: Instant,
}

impl Meter {
    pub fn start() -> Self {
        Self {
            last: Progress::default(),
            advanced_at: Instant::now(),
        }
    }

    pub fn read(&mut self, control: &Control) -> Progress {
        self.take(control.progress())
    }

    pub fn take(&mut self, counts: holdfast_copy::Progress) -> Progress {
        let mut rate = self.last.bytes_per_second;
        if counts.done > self.last.done_bytes {
            let advance = counts.done - self.last.done_bytes;
            rate = smoothed_rate(rate, advance, self.advanced_at.elapsed());
            self.advanced_at = Instant::now();
        }
        self.last = Progress {
            done_bytes: counts.done,
            total_bytes: counts.total,
            done_files: counts.files,
            sent_bytes: counts.sent,
            bytes_per_second: rate,
        };
        self.last
    }
}

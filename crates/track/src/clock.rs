//! The clock that stamps files, in nanoseconds.

use rustix::time::{ClockId, clock_gettime};

pub const SECOND: i64 = 1_000_000_000;

pub fn nanoseconds(seconds: i64, fraction: i64) -> i64 {
    seconds.wrapping_mul(SECOND).wrapping_add(fraction)
}

fn read(clock: ClockId) -> i64 {
    let time = clock_gettime(clock);
    nanoseconds(time.tv_sec, time.tv_nsec)
}

/// No change from now on gets an earlier ctime.
pub fn tick() -> i64 {
    read(ClockId::RealtimeCoarse)
}

/// Whether a change at `time` or later must get another ctime than this one.
pub fn precedes(ctime: i64, time: i64) -> bool {
    // An ext4 with small inodes keeps whole seconds.
    let grain = if ctime % SECOND == 0 { SECOND } else { 1 };
    ctime.saturating_add(grain) <= time
}

/// The wall clock's distance from the steady one, which only a step of the clock changes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Setting(i64);

impl Setting {
    pub fn now() -> Self {
        loop {
            let before = read(ClockId::MonotonicCoarse);
            let wall = tick();
            if read(ClockId::MonotonicCoarse) == before {
                return Self(wall.wrapping_sub(before));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ctime_of_this_tick_or_of_this_whole_second_is_too_young() {
        assert!(precedes(SECOND + 4, SECOND + 5));
        assert!(!precedes(SECOND + 5, SECOND + 5));
        assert!(!precedes(SECOND, 2 * SECOND - 1));
        assert!(precedes(SECOND, 2 * SECOND));
    }
}

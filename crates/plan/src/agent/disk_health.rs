//! Whether the disk beneath a pool is failing or slow.

use crate::api::DiskHealth;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use std::time::Duration;

/// The counts last for years, so only a rise shows that something is wrong now.
const AFTER_AN_ERROR: SignedDuration = SignedDuration::from_hours(24);
/// The time over which a disk's latency is averaged.
pub const LATENCY_WINDOW: Duration = Duration::from_secs(300);
const SLOW_MILLISECONDS: u64 = 1000;
/// Fewer may be those that woke a sleeping disk.
const FEWEST_REQUESTS: u64 = 20;

/// By their bits in NVMe's health log.
const CRITICAL_WARNINGS: [(u32, &str); 4] = [
    (1 << 0, "its spare blocks are running out"),
    (1 << 2, "it reports that it is no longer reliable"),
    (1 << 3, "it has made itself read-only"),
    (1 << 4, "its protection against a power cut has failed"),
];

/// `read` has the figures that could be read just now. For the others, the last ones stand.
pub fn judge(last: Option<&DiskHealth>, read: &DiskHealth, now: Timestamp) -> DiskHealth {
    let last = last.cloned().unwrap_or_default();
    let counts = [
        last.filesystem_errors.zip(read.filesystem_errors),
        last.media_errors.zip(read.media_errors),
    ];
    let changes = || counts.iter().flatten();
    let last_error_at = if changes().any(|(before, after)| after > before) {
        // In whole seconds, as the API server keeps it.
        Timestamp::from_second(now.as_second()).ok().map(Time)
    } else if changes().any(|(before, after)| after < before) {
        // Someone has repaired the filesystem, or changed the drive.
        None
    } else {
        let is_recent = |time: &Time| now.duration_since(time.0) < AFTER_AN_ERROR;
        last.last_error_at.filter(is_recent)
    };
    let critical_warning = read.critical_warning.or(last.critical_warning);
    let mut causes: Vec<&str> = CRITICAL_WARNINGS
        .iter()
        .filter(|(bit, _)| critical_warning.is_some_and(|bits| bits & bit != 0))
        .map(|(_, cause)| *cause)
        .collect();
    if last_error_at.is_some() {
        causes.push("it has had errors within the last day");
    }
    DiskHealth {
        failing: (!causes.is_empty()).then(|| causes.join(", and ")),
        filesystem_errors: read.filesystem_errors.or(last.filesystem_errors),
        media_errors: read.media_errors.or(last.media_errors),
        last_error_at,
        wear_percent: read.wear_percent.or(last.wear_percent),
        critical_warning,
        slow: read.slow,
    }
}

/// `requests` ended within one window, and took `milliseconds` together.
pub fn is_slow(requests: u64, milliseconds: u64) -> bool {
    requests >= FEWEST_REQUESTS && milliseconds / requests >= SLOW_MILLISECONDS
}

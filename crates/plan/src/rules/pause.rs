//! For how long a volume's pods may be held up while one instant of it is copied.

use crate::api::transfer::PauseLimit;
use crate::base::object::{Notice, ObjectRef};
use crate::base::{duration, names};
use crate::model::{Probe, View, Volume, World};
use std::time::Duration;

const DEFAULT: Duration = Duration::from_secs(5);
/// Freezing an image's filesystem holds up only its writes.
const DEFAULT_FOR_FILESYSTEM_IMAGE: Duration = Duration::from_secs(120);
const LONGEST: Duration = Duration::from_secs(3600);
/// A container that has just been thawed needs this long to answer its probe.
const PROBE_MARGIN_MILLISECONDS: u64 = 500;

pub struct Limit {
    pub pause: PauseLimit,
    /// For a `max-pause` that cannot be honoured, and so counts as `0s`.
    pub warning: Option<Notice>,
}

pub fn limit(world: &World, volume: &Volume) -> Limit {
    let mut warning = None;
    let longest = match setting(world, volume) {
        Some((object, text)) => parse(text).unwrap_or_else(|| {
            let message = format!(
                "{} is {text:?}, so no pod is paused for a copy; write a duration of at most 1h, such as 5s",
                names::MAX_PAUSE
            );
            warning = Some(Notice::warning(object, "BadAnnotation", message));
            Duration::ZERO
        }),
        None if volume.spec.rules().is_sealed() && !volume.spec.block => DEFAULT_FOR_FILESYSTEM_IMAGE,
        None => DEFAULT,
    };
    let claim = world.claim_behind(volume);
    let pods = claim
        .into_iter()
        .flat_map(|claim| world.pods_using(claim.key()));
    let probes = pods.flat_map(|pod| &pod.restarting_probes);
    let pause = PauseLimit {
        milliseconds: longest.as_millis() as u64,
        probe_milliseconds: probes.map(tolerated_milliseconds).min(),
    };
    Limit { pause, warning }
}

/// The annotation's value, and the object that has it.
fn setting<'a>(world: &'a World, volume: &'a Volume) -> Option<(ObjectRef, &'a str)> {
    let claim = world.claim_behind(volume);
    let of_class = || match claim {
        Some(claim) => setting_on(world.class_of(claim)?),
        None => setting_on(world.classes.named(volume.spec.storage_class.as_deref()?)?),
    };
    claim.and_then(setting_on).or_else(of_class)
}

fn setting_on(object: &impl View) -> Option<(ObjectRef, &str)> {
    let text = object.annotation(names::MAX_PAUSE)?;
    Some((object.reference(), text))
}

fn parse(text: &str) -> Option<Duration> {
    duration::parse(text).ok().filter(|pause| *pause <= LONGEST)
}

/// At worst the pause begins just as a probe does, and the container is restarted when the last in a row times out.
fn tolerated_milliseconds(probe: &Probe) -> u64 {
    let spare_failures = u64::from(probe.failure_threshold.saturating_sub(1));
    let interval = u64::from(probe.period_seconds.max(probe.timeout_seconds));
    let seconds = spare_failures * interval + u64::from(probe.timeout_seconds);
    seconds
        .saturating_mul(1000)
        .saturating_sub(PROBE_MARGIN_MILLISECONDS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_ends_before_the_last_probe_in_a_row_times_out() {
        let tolerated = |failure_threshold, period_seconds, timeout_seconds| {
            tolerated_milliseconds(&Probe {
                failure_threshold,
                period_seconds,
                timeout_seconds,
            })
        };
        assert_eq!(tolerated_milliseconds(&Probe::default()), 20_500);
        assert_eq!(tolerated(1, 1, 1), 500);
        assert_eq!(tolerated(3, 1, 5), 14_500);
        assert!(tolerated(u32::MAX, u32::MAX, u32::MAX) > 3_600_000);
    }
}

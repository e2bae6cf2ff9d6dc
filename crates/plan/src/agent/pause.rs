//! For how long a source's agent may hold its writers still, and how long it then leaves them alone.

use crate::api::transfer::PauseLimit;
use crate::base::names;
use std::time::Duration;

/// What an image with a filesystem gets from a controller that names no limit.
const LONGEST_FREEZE: Duration = Duration::from_secs(120);
const LEAST_RESPITE: Duration = Duration::from_secs(1);
/// A shorter pause fails no probe, as none times out in less than a second.
const UNNOTICED: Duration = Duration::from_millis(500);
const LONG_PAUSE: Duration = Duration::from_secs(60);
const AFTER_A_LONG_MISS: Duration = Duration::from_secs(30 * 60);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limit {
    pub longest: Duration,
    /// For how long the pods' liveness probes may go unanswered.
    probe: Option<Duration>,
}

impl Limit {
    /// `is_freezable` says that the volume is an image with a filesystem of its own.
    pub fn new(granted: Option<PauseLimit>, is_freezable: bool) -> Self {
        let Some(granted) = granted else {
            let longest = if is_freezable {
                LONGEST_FREEZE
            } else {
                Duration::ZERO
            };
            return Self {
                longest,
                probe: None,
            };
        };
        Self {
            longest: Duration::from_millis(granted.milliseconds),
            probe: granted.probe_milliseconds.map(Duration::from_millis),
        }
    }

    /// No longer than the probes tolerate.
    pub fn within_probes(self) -> Self {
        let longest = self
            .probe
            .map_or(self.longest, |probe| probe.min(self.longest));
        Self { longest, ..self }
    }

    pub fn allows_a_pause(self) -> bool {
        !self.longest.is_zero()
    }

    /// What would help after a pause that was too short.
    pub fn remedy(self) -> String {
        let longest = self.longest;
        if self.probe == Some(self.longest) {
            return format!(
                "its pod's liveness probe allows {longest:?}; relax the probe, or copy it when it is written less"
            );
        }
        format!(
            "{} allows {longest:?}; raise that, or copy it when it is written less",
            names::MAX_PAUSE
        )
    }

    /// For how long the writers are left alone after a pause of this length.
    pub fn respite(self, length: Duration, has_missed: bool) -> Duration {
        if has_missed && length >= LONG_PAUSE {
            return AFTER_A_LONG_MISS;
        }
        // One probe must succeed in between, or several pauses add up to a restart.
        let for_probes = self
            .probe
            .filter(|_| length > UNNOTICED)
            .unwrap_or_default();
        length.max(LEAST_RESPITE).max(for_probes.min(LONG_PAUSE))
    }
}

/// Whether those who wait out a respite of this length are to be told why.
pub fn is_long(respite: Duration) -> bool {
    respite > LONG_PAUSE
}

pub fn forbidden() -> String {
    format!(
        "the source is in use, and may not be paused; stop its pod, set {} above 0s, or accept a copy that is not \
             crash-consistent with the class parameter allowLiveCopy: \"true\"",
        names::MAX_PAUSE
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn granted(milliseconds: u64, probe_milliseconds: Option<u64>) -> Limit {
        Limit::new(
            Some(PauseLimit {
                milliseconds,
                probe_milliseconds,
            }),
            false,
        )
    }

    #[test]
    fn an_older_controllers_grant_pauses_no_pod() {
        assert!(!Limit::new(None, false).allows_a_pause());
        assert_eq!(Limit::new(None, true).longest, LONGEST_FREEZE);
    }

    #[test]
    fn the_remedy_names_whichever_limit_held() {
        let by_probe = granted(5000, Some(500)).within_probes();
        assert_eq!(by_probe.longest.as_millis(), 500);
        assert!(by_probe.remedy().contains("liveness probe"));
        assert!(
            granted(5000, Some(20_500))
                .within_probes()
                .remedy()
                .contains("max-pause allows 5s")
        );
    }

    #[test]
    fn a_probe_gets_its_answer_between_two_pauses() {
        let respite = |length, probe, has_missed| {
            granted(5000, probe)
                .respite(Duration::from_millis(length), has_missed)
                .as_millis()
        };
        assert_eq!(respite(100, Some(20_500), false), 1000);
        assert_eq!(respite(5000, None, true), 5000);
        assert_eq!(respite(5000, Some(20_500), true), 20_500);
        assert_eq!(respite(120_000, None, true), 1_800_000);
    }
}

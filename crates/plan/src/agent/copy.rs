//! What the two agents of a copy decide: how the source is held still, and when the target has had enough passes.

use super::pause;
use super::volume::{Found, Stage};
use crate::api::NodeVolume;
use crate::api::transfer::{Goal, PassReport, Receive, ReceiveState, ReceiveStatus};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use std::time::Duration;

/// An untracked draft that took longer has left enough behind to be worth another, so that the last pass need not send it.
const LONG_DRAFT: Duration = Duration::from_secs(60);
const MOST_DRAFTS: u32 = 3;
const MOST_TRACKED_DRAFTS: u32 = 12;
/// A pod changes little during a tracked pass that is shorter than this, or that finds fewer bytes changed.
const SHORT_PASS: Duration = Duration::from_millis(500);
pub const LITTLE: u64 = 16 << 20;
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LAST_RETRY: Duration = Duration::from_secs(3);
const AFTER_A_MISS: Duration = Duration::from_secs(1);
const RETRY_FAILED: Duration = Duration::from_secs(60);
/// The first tries often meet an agent that has not yet been told of this one.
const QUIET_FAILURES: u32 = 3;

/// A volume that is wanted as it is at one instant, and that its pool can neither reflink nor snapshot.
#[derive(Clone, Copy, Debug, Default)]
pub struct Source {
    pub in_use: bool,
    pub may_pause: bool,
    /// The target has had its drafts, and asks for the instant.
    pub drafted: bool,
    pub allows_live_copy: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reading {
    /// Keep pods off it meanwhile.
    Idle,
    Paused,
    /// As it changes, to make the pause that follows short.
    Draft,
    /// As it changes, and that is the copy.
    Live,
    /// The cause and the remedy.
    NotNow(String),
}

pub fn reading(source: Source) -> Reading {
    match source {
        Source { in_use: false, .. } => Reading::Idle,
        Source {
            may_pause: true,
            drafted: true,
            ..
        } => Reading::Paused,
        Source {
            may_pause: true, ..
        } => Reading::Draft,
        Source {
            allows_live_copy: true,
            ..
        } => Reading::Live,
        _ => Reading::NotNow(pause::forbidden()),
    }
}

/// Whether the order needs no further pass.
pub fn is_met(order: &Receive, status: &ReceiveStatus) -> bool {
    match status.state {
        ReceiveState::Complete => true,
        ReceiveState::Drafted => order.goal == Goal::Draft && status.round == order.round,
        _ => false,
    }
}

/// The passes that have ended well in a row, since the order was last met.
#[derive(Clone, Copy, Debug, Default)]
pub struct Series {
    passes: u32,
    compared_bytes: u64,
    is_drafted: bool,
}

impl Series {
    /// Whether another draft would leave a pause no shorter.
    pub fn is_drafted(&self) -> bool {
        self.is_drafted
    }

    /// The state after one more pass has ended well. `whole` says that it completed the volume.
    pub fn after_pass(&mut self, goal: Goal, whole: bool, pass: &PassReport) -> ReceiveState {
        let earlier = *self;
        self.passes = earlier.passes.saturating_add(1);
        self.compared_bytes = pass.compared_bytes;
        self.is_drafted |= self.has_converged(earlier, pass);
        match goal {
            Goal::Draft if self.is_drafted => {
                *self = Self::default();
                ReceiveState::Drafted
            }
            _ if whole => ReceiveState::Complete,
            _ => ReceiveState::Copying,
        }
    }

    /// Whether another draft would leave the last pass no shorter.
    fn has_converged(self, earlier: Self, pass: &PassReport) -> bool {
        let took = Duration::from_millis(pass.milliseconds);
        if !pass.tracked {
            return took < LONG_DRAFT || self.passes >= MOST_DRAFTS;
        }
        let is_little_left =
            took < SHORT_PASS || (pass.incremental && pass.compared_bytes < LITTLE);
        // The second pass also reads what the first found dirty in the cache, so it is not judged by that.
        let has_stopped_shrinking =
            self.passes > 2 && pass.compared_bytes >= earlier.compared_bytes / 5 * 4;
        is_little_left || has_stopped_shrinking || self.passes >= MOST_TRACKED_DRAFTS
    }
}

/// What follows a pass that failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Setback {
    pub state: ReceiveState,
    pub pause: Duration,
    /// The cause belongs in the status.
    pub is_worth_telling: bool,
}

/// `is_lasting` says that trying again will not help until someone acts.
pub fn after_failure(is_lasting: bool, earlier_failures: u32) -> Setback {
    if is_lasting {
        return Setback {
            state: ReceiveState::Failed,
            pause: RETRY_FAILED,
            is_worth_telling: true,
        };
    }
    let doubled = FIRST_RETRY * 2_u32.saturating_pow(earlier_failures);
    Setback {
        state: ReceiveState::Waiting,
        pause: doubled.min(LAST_RETRY),
        is_worth_telling: earlier_failures >= QUIET_FAILURES,
    }
}

/// How long to wait after an instant was asked for in vain, when so many pauses in a row have missed.
pub fn after_misses(misses: u32) -> Duration {
    let doubled = AFTER_A_MISS * 2_u32.saturating_pow(misses.saturating_sub(1));
    doubled.min(RETRY_FAILED)
}

/// Says why the copy does not go on, or that it does.
pub fn tell(status: &mut ReceiveStatus, why: Option<String>, now: Timestamp) {
    let since = status.stuck_since.take().unwrap_or(Time(now));
    status.stuck_since = why.is_some().then_some(since);
    status.message = why;
}

/// A clone, a snapshot or a restore, as opposed to a move.
pub fn is_of_one_instant(goal: Goal) -> bool {
    matches!(goal, Goal::Consistent | Goal::BestEffort)
}

/// Whether a pass that began under the `old` order may go on under the `new` one.
pub fn is_same_pass(old: &Receive, new: &Receive) -> bool {
    old.goal == new.goal && old.peer == new.peer
}

/// The bytes a second to report, now that `bytes` more took `time`.
pub fn smoothed_rate(last: u64, bytes: u64, time: Duration) -> u64 {
    let recent = (bytes as f64 / time.as_secs_f64()) as u64;
    if last == 0 {
        recent
    } else {
        last / 3 * 2 + recent / 3
    }
}

/// What an agent has to do about a copy into a volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Duty {
    None,
    Receive,
    ReportComplete,
    /// Nothing will finish it now.
    ReportUnfinished,
}

pub const UNFINISHED: &str = "it is a copy that was never finished; purge it";

pub fn duty(volume: &NodeVolume, found: &Found) -> Duty {
    let spec = &volume.spec;
    let facts = match found {
        _ if found.ahead_of(volume).is_some() => return Duty::None,
        Found::Recorded(facts) if facts.stage == Stage::Made => facts,
        _ => return Duty::None,
    };
    match spec.filling() {
        Some(_) if facts.is_whole_copy => Duty::ReportComplete,
        Some(_) => Duty::Receive,
        None if facts.is_partial_copy && !spec.fate().has_erase_order() => Duty::ReportUnfinished,
        None => Duty::None,
    }
}

/// The status of a copy that is whole. `latest` is what this run of the agent knows of its passes.
pub fn completed(volume: &NodeVolume, latest: Option<ReceiveStatus>) -> ReceiveStatus {
    let reported = || volume.status.as_ref()?.transfer.as_ref()?.receive.clone();
    ReceiveStatus {
        state: ReceiveState::Complete,
        fingerprint: None,
        message: None,
        stuck_since: None,
        ..latest.or_else(reported).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_failures_are_retried_soon_and_quietly_unless_they_last() {
        let passing = [0, 2, 3, u32::MAX].map(|earlier| after_failure(false, earlier));
        assert_eq!(
            passing.map(|setback| setback.pause.as_millis()),
            [100, 400, 800, 3000]
        );
        assert_eq!(
            passing.map(|setback| setback.is_worth_telling),
            [false, false, true, true]
        );
        let lasting = after_failure(true, 0);
        assert_eq!(lasting.state, ReceiveState::Failed);
        assert!(lasting.is_worth_telling);
    }

    #[test]
    fn a_source_in_use_is_paused_after_a_draft_and_read_live_only_with_leave() {
        let read = |may_pause, drafted, allows_live_copy| {
            reading(Source {
                in_use: true,
                may_pause,
                drafted,
                allows_live_copy,
            })
        };
        assert_eq!(reading(Source::default()), Reading::Idle);
        assert_eq!(read(true, false, true), Reading::Draft);
        assert_eq!(read(true, true, true), Reading::Paused);
        assert_eq!(read(false, true, true), Reading::Live);
        assert!(
            matches!(read(false, true, false), Reading::NotNow(why) if why.contains("max-pause"))
        );
    }

    #[test]
    fn a_pause_that_missed_is_tried_again_within_seconds_and_then_less_often() {
        assert_eq!(
            [0, 1, 2, 3, u32::MAX].map(|misses| after_misses(misses).as_secs()),
            [1, 1, 2, 4, 60]
        );
    }

    /// After how many of these passes, each in milliseconds and mebibytes, the draft is ready.
    fn drafts(tracked: bool, passes: &[(u64, u64)]) -> Option<u32> {
        let mut series = Series::default();
        let last = (1..)
            .zip(passes)
            .find(|(number, (milliseconds, mebibytes))| {
                let pass = PassReport {
                    milliseconds: *milliseconds,
                    compared_bytes: mebibytes << 20,
                    tracked,
                    incremental: tracked && *number > 1,
                    caveat: None,
                };
                series.after_pass(Goal::Draft, false, &pass) == ReceiveState::Drafted
            });
        last.map(|(number, _)| number)
    }

    #[test]
    fn tracked_drafts_repeat_until_little_is_left_or_it_stops_shrinking() {
        let shrinking = [(90_000, 8000), (9000, 800), (900, 80), (90, 40), (9, 1)];
        assert_eq!(drafts(true, &shrinking), Some(4));
        let many_files_at_rest = [(90_000, 1), (3000, 0), (3000, 0)];
        assert_eq!(drafts(true, &many_files_at_rest), Some(2));
        let busy = [(9000, 800), (9000, 800), (5000, 400), (5000, 390), (9, 1)];
        assert_eq!(drafts(true, &busy), Some(4));
        let endless: Vec<_> = (0..20).map(|pass| (9000, 1 << (30 - pass))).collect();
        assert_eq!(drafts(true, &endless), Some(MOST_TRACKED_DRAFTS));
    }

    #[test]
    fn a_long_draft_is_repeated_a_few_times_and_never_meets_a_later_order() {
        assert_eq!(drafts(false, &[(30_000, 900)]), Some(1));
        assert_eq!(drafts(false, &[(60_000, 900); 5]), Some(MOST_DRAFTS));
        assert_eq!(
            Series::default().after_pass(Goal::Consistent, false, &PassReport::default()),
            ReceiveState::Copying
        );

        let drafted = ReceiveStatus {
            state: ReceiveState::Drafted,
            ..ReceiveStatus::default()
        };
        let meets = |goal, round| {
            is_met(
                &Receive {
                    goal,
                    round,
                    ..Receive::default()
                },
                &drafted,
            )
        };
        assert_eq!(
            [
                meets(Goal::Draft, 0),
                meets(Goal::Draft, 1),
                meets(Goal::Final, 0)
            ],
            [true, false, false]
        );
    }
}

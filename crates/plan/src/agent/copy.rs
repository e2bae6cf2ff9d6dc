//! What the two agents of a copy decide: how the source is held still, and when the target has had enough passes.

use crate::api::transfer::{Goal, Receive, ReceiveState, ReceiveStatus};
use std::time::Duration;

/// After a freeze that was not enough, the pod is left in peace for this long.
const RESPITE: Duration = Duration::from_secs(30 * 60);
/// A draft that took longer has left enough behind to be worth another, so that the last pass need not send it.
const LONG_DRAFT: Duration = Duration::from_secs(60);
const MOST_DRAFTS: u32 = 3;

/// A volume that is wanted as it is at one instant, and that its pool can neither reflink nor snapshot.
#[derive(Clone, Copy, Debug, Default)]
pub struct Source {
    pub in_use: bool,
    /// It is an image with a filesystem of its own.
    pub freezable: bool,
    /// How long ago it last stayed frozen for too long.
    pub since_overlong_freeze: Option<Duration>,
    /// The target has just had a whole pass, so this one should be short.
    pub drafted: bool,
    pub allows_live_copy: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reading {
    /// Keep pods off it meanwhile.
    Idle,
    Frozen,
    /// As it changes, to make the freeze that follows short.
    Draft,
    /// As it changes, and that is the copy.
    Live,
    /// The cause and the remedy.
    NotNow(String),
}

pub fn reading(source: Source) -> Reading {
    let may_freeze = source.freezable
        && source
            .since_overlong_freeze
            .is_none_or(|since| since > RESPITE);
    match source {
        Source { in_use: false, .. } => Reading::Idle,
        Source { drafted: true, .. } if may_freeze => Reading::Frozen,
        _ if may_freeze => Reading::Draft,
        Source {
            allows_live_copy: true,
            ..
        } => Reading::Live,
        _ => Reading::NotNow(format!(
            "the source is in use, and {}; stop its pod, or accept a copy that is not crash-consistent with the \
             class parameter allowLiveCopy: \"true\"",
            if source.freezable {
                "too large to copy while frozen"
            } else {
                "its pool cannot snapshot it"
            }
        )),
    }
}

/// Whether the order needs no further pass.
pub fn is_met(order: &Receive, status: &ReceiveStatus) -> bool {
    status.state == ReceiveState::Complete
        || (order.goal, status.state, status.round)
            == (Goal::Draft, ReceiveState::Drafted, order.round)
}

/// The state after the `passes`th pass in a row has ended well. `whole` says that it completed the volume.
pub fn after_pass(goal: Goal, whole: bool, took: Duration, passes: u32) -> ReceiveState {
    match goal {
        Goal::Draft if took < LONG_DRAFT || passes >= MOST_DRAFTS => ReceiveState::Drafted,
        _ if whole => ReceiveState::Complete,
        _ => ReceiveState::Copying,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_in_use_is_frozen_after_a_draft_and_read_live_only_with_leave() {
        let folder = Source {
            in_use: true,
            ..Source::default()
        };
        let image = Source {
            freezable: true,
            allows_live_copy: true,
            ..folder
        };
        let rested = |since| Source {
            since_overlong_freeze: Some(since),
            drafted: true,
            ..image
        };
        for (source, expected) in [
            (
                Source {
                    in_use: false,
                    ..image
                },
                Reading::Idle,
            ),
            (image, Reading::Draft),
            (
                Source {
                    drafted: true,
                    ..image
                },
                Reading::Frozen,
            ),
            (rested(RESPITE / 2), Reading::Live),
            (rested(RESPITE * 2), Reading::Frozen),
            (
                Source {
                    allows_live_copy: true,
                    ..folder
                },
                Reading::Live,
            ),
        ] {
            assert_eq!(reading(source), expected, "{source:?}");
        }
        for (source, cause) in [
            (
                Source {
                    drafted: true,
                    ..folder
                },
                "cannot snapshot",
            ),
            (
                Source {
                    allows_live_copy: false,
                    ..rested(Duration::ZERO)
                },
                "too large",
            ),
        ] {
            assert!(
                matches!(reading(source), Reading::NotNow(why) if why.contains(cause)),
                "{source:?}"
            );
        }
    }

    #[test]
    fn a_long_draft_is_repeated_a_few_times_and_never_meets_a_later_order() {
        let draft = |took, passes| after_pass(Goal::Draft, false, took, passes);
        assert_eq!(draft(LONG_DRAFT / 2, 1), ReceiveState::Drafted);
        assert_eq!(
            [1, MOST_DRAFTS].map(|passes| draft(LONG_DRAFT, passes)),
            [ReceiveState::Copying, ReceiveState::Drafted]
        );
        assert_eq!(
            after_pass(Goal::Consistent, false, Duration::ZERO, MOST_DRAFTS),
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

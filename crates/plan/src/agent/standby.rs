//! How a group of standbys goes from one instant to the next, all of them or none, whenever the power is cut.
//!
//! Each member first gets its passes on disk, and notes the update in its record. Only when all have does any begin to
//! apply its own. So after a crash the records show whether to go on, or to let the update go.

use crate::api::CopyRecord;
use crate::api::standby::{HeldInstant, Update};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use std::time::Duration;

/// An idle standby says this often that it is still current.
pub const IDLE_REPORT: Duration = Duration::from_secs(10 * 60);
/// How often all content is compared, whatever the tracker says.
pub const VERIFY_EVERY: Duration = Duration::from_secs(24 * 3600);
/// For how long a primary whose agent has just started waits for a word from its standby before it is mounted.
const STANDBY_PATIENCE: Duration = Duration::from_secs(20);

/// Whether a primary's standby may have taken over while its agent was not running. Times are by a steady clock.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Doubt {
    #[default]
    None,
    Open,
    MountHeldSince(Duration),
    /// The volume was mounted all the same.
    Unanswered,
    /// The standby has asked for a pass, which one that has taken over never does. Or the user has been warned.
    Settled,
}

impl Doubt {
    /// For a volume that had standbys before this agent started.
    pub fn raise(&mut self) {
        if *self == Self::None {
            *self = Self::Open;
        }
    }

    pub fn forbids_mount(&mut self, now: Duration) -> Option<&'static str> {
        match *self {
            Self::Open => *self = Self::MountHeldSince(now),
            Self::MountHeldSince(since) if now > since + STANDBY_PATIENCE => {
                *self = Self::Unanswered
            }
            _ => {}
        }
        self.holds_a_mount()
            .then_some("its standby has yet to confirm that it has not taken over")
    }

    pub fn holds_a_mount(self) -> bool {
        matches!(self, Self::MountHeldSince(_))
    }
}

/// What could be seen of another member.
pub enum Sibling {
    Recorded(Box<CopyRecord>),
    Gone,
    Unreachable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Apply,
    Discard,
    Wait,
}

pub fn judge(update: &Update, mut member: impl FnMut(&str) -> Sibling) -> Verdict {
    if update.decided {
        return Verdict::Apply;
    }
    let is_it = |instant: &HeldInstant| instant.id == update.instant.id;
    let mut verdict = Verdict::Apply;
    for id in &update.instant.group {
        match member(id) {
            Sibling::Recorded(record) if record.instant.as_ref().is_some_and(is_it) => {
                return Verdict::Apply;
            }
            Sibling::Recorded(record)
                if record
                    .update
                    .as_ref()
                    .is_some_and(|theirs| is_it(&theirs.instant)) => {}
            Sibling::Recorded(_) | Sibling::Gone => return Verdict::Discard,
            // It may have begun.
            Sibling::Unreachable => verdict = Verdict::Wait,
        }
    }
    verdict
}

/// The API server keeps whole seconds, and a copy must never pass for newer than it is.
pub fn taken_at(time: Timestamp) -> Option<Time> {
    Timestamp::from_second(time.as_second()).ok().map(Time)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn update(id: &str) -> Update {
        let instant = HeldInstant {
            id: id.into(),
            group: vec!["own".into(), "other".into()],
            ..HeldInstant::default()
        };
        Update {
            instant,
            ..Update::default()
        }
    }

    fn with(instant: &str, next: Option<&str>) -> Sibling {
        Sibling::Recorded(Box::new(CopyRecord {
            instant: Some(update(instant).instant),
            update: next.map(update),
            ..CopyRecord::default()
        }))
    }

    #[test]
    fn an_update_is_applied_only_if_the_whole_group_has_it() {
        let verdict = |own: &Update, other: &dyn Fn() -> Sibling| {
            judge(own, |id| {
                if id == "own" {
                    with("old", Some("new"))
                } else {
                    other()
                }
            })
        };
        let new = update("new");
        assert_eq!(verdict(&new, &|| with("old", Some("new"))), Verdict::Apply);
        assert_eq!(verdict(&new, &|| with("new", None)), Verdict::Apply);
        assert_eq!(verdict(&new, &|| with("old", None)), Verdict::Discard);
        assert_eq!(
            verdict(&new, &|| with("old", Some("earlier"))),
            Verdict::Discard
        );
        assert_eq!(verdict(&new, &|| Sibling::Gone), Verdict::Discard);
        assert_eq!(verdict(&new, &|| Sibling::Unreachable), Verdict::Wait);
        assert_eq!(
            verdict(
                &Update {
                    decided: true,
                    ..new
                },
                &|| Sibling::Gone
            ),
            Verdict::Apply
        );
    }
}

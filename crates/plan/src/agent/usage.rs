//! When a volume's usage is worth measuring again.

use std::time::Duration;

pub const INTERVAL: Duration = Duration::from_secs(15);
/// A measurement that takes less than this is simply repeated when someone asks.
pub const CHEAP: Duration = Duration::from_millis(100);

/// One volume's measurements so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct History {
    /// The time since the last one. Nothing if there is none, or it is known to be out of date.
    pub age: Option<Duration>,
    /// How long the last one took.
    pub cost: Duration,
    /// How many in a row found no change.
    pub unchanged: u32,
    /// A pod is thought to use the volume.
    pub published: bool,
}

/// A tree gets at most a hundredth of the time, and one that no pod is known to use less and less.
pub fn is_due(history: History) -> bool {
    let interval = INTERVAL.max(history.cost * 100);
    let patience = if history.published {
        1
    } else {
        1 << history.unchanged.min(5)
    };
    history.age.is_none_or(|age| age > interval * patience)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_costly_or_idle_volume_is_measured_less_often() {
        let due = History {
            age: Some(INTERVAL * 3),
            ..History::default()
        };
        let idle = History {
            unchanged: 2,
            ..due
        };
        assert!(is_due(due));
        assert!(!is_due(History {
            cost: Duration::from_secs(1),
            ..due
        }));
        assert!(!is_due(idle));
        assert!(is_due(History {
            published: true,
            ..idle
        }));
        assert!(is_due(History { age: None, ..idle }));
    }
}

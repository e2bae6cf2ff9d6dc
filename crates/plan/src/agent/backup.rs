//! What an agent decides about a backup: whether a volume may be its source, and how long to try for an instant.

use super::copy::after_misses;
use crate::api::{CopyRecord, Health, NodeVolume};
use crate::base::names;
use std::time::Duration;

/// A tracker that no backup has used for this long is dropped. A weekly policy keeps its own.
pub const KEEP_TRACKER: Duration = Duration::from_secs(8 * 24 * 3600);
/// How often all content is read again, whatever the tracker says.
pub const READ_ALL_EVERY: Duration = Duration::from_secs(30 * 24 * 3600);
const MOST_MISSES: u32 = 4;
/// Enough to outlast the respite after another copy's pause.
const MOST_TRIES: u32 = 9;

/// Why no backup may be taken of a volume that can be read. A bad backup would in time push the good ones out.
pub fn forbids(
    id: &str,
    record: &CopyRecord,
    volume: Option<&NodeVolume>,
    epoch: &str,
) -> Option<&'static str> {
    let Some(volume) = volume.filter(|volume| volume.spec.fate().is_live()) else {
        return Some("it is not a live volume of this node");
    };
    if record.lineage.successor.is_some() {
        return Some("another copy is taking its place, or has taken it");
    }
    if record.replaces.is_some() {
        return Some("it has yet to take the old copy's place");
    }
    if record.lineage.epoch(id) != epoch {
        return Some("its disk has it in another role than the order does");
    }
    let health = volume.status.as_ref().map(|status| status.health);
    matches!(
        health,
        Some(Health::Damaged | Health::Missing | Health::Replaced)
    )
    .then_some("it is not healthy; `kubectl holdfast why` says what is wrong")
}

/// `allowLiveCopy` is no way out for a backup.
pub fn pause_forbidden() -> String {
    format!(
        "the volume is in use, and may not be paused; stop its pod, or set {} above 0s",
        names::MAX_PAUSE
    )
}

/// The tries for one instant that have given none.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tries {
    count: u32,
    misses: u32,
}

impl Tries {
    pub fn is_first(self) -> bool {
        self.count == 0
    }

    /// How long to wait for the next, if there is to be one. `has_missed` is false if it merely came too soon.
    pub fn after_failure(&mut self, has_missed: bool) -> Option<Duration> {
        self.count += 1;
        self.misses += u32::from(has_missed);
        (self.count < MOST_TRIES && self.misses < MOST_MISSES).then(|| after_misses(self.count))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::lineage::first_epoch;
    use crate::api::{NodeVolumeSpec, NodeVolumeStatus};

    #[test]
    fn only_the_live_healthy_copy_of_the_ordered_epoch_is_backed_up() {
        let mut volume = NodeVolume::new("a", NodeVolumeSpec::default());
        let record = CopyRecord::default();
        let epoch = first_epoch("a");
        assert_eq!(forbids("a", &record, Some(&volume), &epoch), None);
        assert!(forbids("a", &record, None, &epoch).is_some());
        assert!(forbids("a", &record, Some(&volume), "earlier").is_some());
        let mut superseded = record.clone();
        superseded.lineage.successor = Some(Default::default());
        assert!(forbids("a", &superseded, Some(&volume), &epoch).is_some());
        volume.status = Some(NodeVolumeStatus {
            health: Health::Damaged,
            ..NodeVolumeStatus::default()
        });
        assert!(forbids("a", &record, Some(&volume), &epoch).is_some());
    }

    #[test]
    fn a_few_misses_end_the_tries_and_another_copys_respite_is_waited_out() {
        let waits = |has_missed| {
            let mut tries = Tries::default();
            std::iter::from_fn(move || tries.after_failure(has_missed))
        };
        assert_eq!(waits(true).count(), 3);
        assert!(waits(false).sum::<Duration>() > Duration::from_secs(60));
    }
}

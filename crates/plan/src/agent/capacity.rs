//! The room on one filesystem, and when its figures have moved enough to be written again.

use crate::api::{NodeInventoryStatus, PoolSpec};
use crate::base::quantity::human;
use crate::base::refusal::Refusal;
use crate::refusal;

const MIB: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FilesystemCapacity {
    pub total: u64,
    pub available: u64,
    /// The sum of the volumes' footprints.
    pub promised: u64,
    /// The part of those promises that already holds data.
    pub kept: u64,
}

impl FilesystemCapacity {
    pub fn count(&mut self, footprint: u64, occupied: u64) {
        self.promised = self.promised.saturating_add(footprint);
        self.kept = self.kept.saturating_add(occupied.min(footprint));
    }

    pub fn foreign(&self) -> u64 {
        self.total
            .saturating_sub(self.available)
            .saturating_sub(self.kept)
    }

    pub fn left(&self, pool: &PoolSpec) -> u64 {
        pool.promisable_bytes(self.total, self.foreign())
            .saturating_sub(self.promised)
    }

    /// The cause and the remedy, if `bytes` more cannot be promised.
    pub fn admit(&self, pool: &PoolSpec, bytes: u64) -> Result<(), Refusal> {
        if bytes <= self.left(pool) {
            return Ok(());
        }
        let name = &pool.name;
        let path = &pool.path;
        let needed = human(bytes);
        let left = human(self.left(pool));
        Err(refusal!(
            "pool {name} at {path} has {left} left to promise and this needs {needed}; ask for less, or free room"
        ))
    }
}

/// The use to report: the last one, unless it has moved by a twentieth of the size or across the size.
pub fn steady_use(reported: Option<u64>, measured: Option<u64>, size: u64) -> Option<u64> {
    let Some((old, new)) = reported.zip(measured) else {
        return measured.or(reported);
    };
    let slack = (size / 20).clamp(MIB, 1024 * MIB).max(old / 100);
    let has_crossed = (old > size) != (new > size);
    // A large volume's first data is well within the slack.
    let has_doubled = new > old.saturating_mul(2).saturating_add(MIB);
    if old.abs_diff(new) < slack && !has_crossed && !has_doubled {
        reported
    } else {
        measured
    }
}

/// Whether `new` says anything that `old` does not, other than small moves in free space.
pub fn worth_writing(old: &NodeInventoryStatus, new: &NodeInventoryStatus) -> bool {
    let mut steadied = new.clone();
    for (pool, before) in steadied.pools.iter_mut().zip(&old.pools) {
        let slack = (pool.total_bytes / 100).max(4 * MIB);
        for (figure, was) in [
            (&mut pool.total_bytes, before.total_bytes),
            (&mut pool.available_bytes, before.available_bytes),
            (&mut pool.foreign_bytes, before.foreign_bytes),
        ] {
            if figure.abs_diff(was) < slack {
                *figure = was;
            }
        }
    }
    steadied != *old
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::PoolStatus;

    const GIB: u64 = 1 << 30;

    #[test]
    fn data_inside_a_promise_is_not_counted_twice() {
        let mut room = FilesystemCapacity {
            total: 10 * GIB,
            available: 4 * GIB,
            ..FilesystemCapacity::default()
        };
        room.count(3 * GIB, 2 * GIB);
        room.count(GIB, 3 * GIB);
        assert_eq!(
            (room.foreign(), room.left(&PoolSpec::default())),
            (3 * GIB, 2 * GIB)
        );
        assert!(room.admit(&PoolSpec::default(), 2 * GIB).is_ok());
        assert!(room.admit(&PoolSpec::default(), 2 * GIB + 1).is_err());
    }

    #[test]
    fn small_moves_are_not_written() {
        let with = |available_bytes| NodeInventoryStatus {
            pools: vec![PoolStatus {
                total_bytes: 100 * GIB,
                available_bytes,
                ..PoolStatus::default()
            }],
            ..NodeInventoryStatus::default()
        };
        assert!(!worth_writing(&with(50 * GIB), &with(50 * GIB + 900 * MIB)));
        assert!(worth_writing(&with(50 * GIB), &with(48 * GIB)));
        assert_eq!(steady_use(Some(0), Some(MIB), GIB), Some(0));
        assert_eq!(steady_use(Some(GIB), Some(GIB + 1), GIB), Some(GIB + 1));
        assert_eq!(steady_use(Some(4096), Some(9 * MIB), GIB), Some(9 * MIB));
        assert_eq!(steady_use(Some(7), None, GIB), Some(7));
    }
}

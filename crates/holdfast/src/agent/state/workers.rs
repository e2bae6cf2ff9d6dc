//! How much may go on at once in each pool, so that work which is stuck in one takes no turn from another.

use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::{Arc, Weak};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Work {
    QuickStep,
    SlowStep,
    Erase,
    /// A mount, an unmount or a growth for the kubelet.
    Call,
    /// The kubelet's question for a volume's figures, which may read a whole tree.
    Figures,
    Copy,
    /// A new snapshot, whose client waits with its hooks open.
    Snapshot,
    /// A pass that brings a standby up to date, which must not wait behind whole copies.
    Update,
}

/// The queues exist only while they are in use.
#[derive(Default)]
pub struct Workers(Mutex<HashMap<(Work, String), Weak<Semaphore>>>);

pub struct Turn {
    _permit: Option<OwnedSemaphorePermit>,
}

impl Work {
    fn at_once(self) -> usize {
        match self {
            // Creations that run together share their filesystem's journal commits.
            Self::QuickStep | Self::Call | Self::Figures => 16,
            Self::SlowStep | Self::Copy | Self::Snapshot | Self::Update => 4,
            Self::Erase => 2,
        }
    }
}

impl Workers {
    /// `place` names the pool, the whole disk or the several of them in which the work could get stuck.
    pub async fn turn(&self, work: Work, place: &str) -> Turn {
        let queue = self.queue(work, place);
        Turn {
            _permit: queue.acquire_owned().await.ok(),
        }
    }

    fn queue(&self, work: Work, place: &str) -> Arc<Semaphore> {
        let mut queues = self.0.lock();
        queues.retain(|_, queue| queue.strong_count() > 0);
        let known = queues.entry((work, place.into())).or_default();
        known.upgrade().unwrap_or_else(|| {
            let queue = Arc::new(Semaphore::new(work.at_once()));
            *known = Arc::downgrade(&queue);
            queue
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;
    use tokio::time::timeout;

    #[tokio::test]
    async fn a_pool_whose_turns_are_taken_keeps_only_its_own_work_waiting() {
        let workers = Workers::default();
        let ask = |pool| timeout(Duration::ZERO, workers.turn(Work::Erase, pool));
        let taken = [ask("hung").await.unwrap(), ask("hung").await.unwrap()];
        assert!(ask("hung").await.is_err());
        assert!(ask("other").await.is_ok());
        drop(taken);
        assert!(ask("hung").await.is_ok());
    }
}

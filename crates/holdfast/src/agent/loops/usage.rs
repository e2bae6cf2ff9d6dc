//! Measures the volumes in pools in the background, one at a time in each, and tends each after a restart.

use crate::agent::backends::Backend;
use crate::agent::backends::pooled::Pooled;
use crate::agent::state::{Allocation, Allocations, Locks, Objects, Pools, VolumeLock, blocking};
use holdfast_disk::{Result, Stage};
use holdfast_plan::agent::usage::INTERVAL;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::task::JoinHandle;
use tokio::time::sleep;

const TICK: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct UsageMeter {
    pub objects: Arc<Objects>,
    pub pools: Arc<Pools>,
    pub locks: Arc<Locks>,
    pub pooled: Arc<Pooled>,
}

impl UsageMeter {
    pub async fn run(self) {
        let mut rounds = BTreeMap::<String, JoinHandle<()>>::new();
        loop {
            rounds.retain(|_, round| !round.is_finished());
            let is_due = |_: &str, it: &Allocation| it.is_due() && !rounds.contains_key(&it.pool);
            let mut by_pool = BTreeMap::<String, Allocations>::new();
            for (id, allocation) in self.pools.allocations(is_due) {
                let own = by_pool.entry(allocation.pool.clone()).or_default();
                own.insert(id, allocation);
            }
            for (pool, due) in by_pool {
                rounds.insert(pool, tokio::spawn(self.clone().round(due)));
            }
            sleep(TICK).await;
        }
    }

    /// Of one pool's volumes.
    async fn round(self, due: Allocations) {
        for (id, allocation) in due {
            if self.pools.check_responsive(&id).is_err() {
                return;
            }
            let started = Instant::now();
            // A volume that is being made or erased is left for later.
            let Some(lock) = self.locks.try_lock(&id) else {
                continue;
            };
            let meter = self.clone();
            blocking(move || meter.visit(&id, allocation.needs_tending(), lock)).await;
            sleep(started.elapsed().min(INTERVAL)).await;
        }
    }

    fn visit(&self, id: &str, needs_tending: bool, lock: VolumeLock) {
        if needs_tending && let Err(error) = self.tend(id) {
            tracing::warn!(volume = id, %error, "cannot tend a volume");
        }
        if let Err(error) = self.measure(id, lock) {
            tracing::debug!(volume = id, %error, "cannot measure a volume");
            self.pools.update(id, Allocation::measure_later);
            self.objects.wake(id);
        }
    }

    fn tend(&self, id: &str) -> Result<()> {
        self.pools.update(id, Allocation::note_tended);
        let volume = self.pools.open_volume(id)?;
        match volume.record.stage {
            Stage::Made if !volume.pool.space()?.read_only => volume.tend(),
            Stage::Erasing if !self.objects.has_volume(id) => self.pooled.finish_erase(id),
            _ => Ok(()),
        }
    }

    fn measure(&self, id: &str, lock: VolumeLock) -> Result<()> {
        let volume = self.pools.open_volume(id)?;
        // Measuring holds a volume's device, which an unmount must not meet. A tree has none, and may take long.
        if !volume.traits().has_own_device {
            drop(lock);
        }
        self.pooled.measure(&volume).map(drop)
    }
}

//! One operation on a volume at a time.

use super::blocking::blocking;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::{Arc, Weak};
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};

/// Move it into the blocking work that it protects, so that a cancelled caller does not release it.
pub type VolumeLock = OwnedMutexGuard<()>;

#[derive(Default)]
pub struct Locks(Mutex<HashMap<String, Weak<AsyncMutex<()>>>>);

impl Locks {
    pub async fn lock(&self, id: &str) -> VolumeLock {
        self.mutex_of(id).lock_owned().await
    }

    pub fn try_lock(&self, id: &str) -> Option<VolumeLock> {
        self.mutex_of(id).try_lock_owned().ok()
    }

    /// For the threads that copies run on.
    pub fn blocking_lock(&self, id: &str) -> VolumeLock {
        self.mutex_of(id).blocking_lock_owned()
    }

    /// Has `part` do disk work under the volume's lock, which is held to its end even if the caller goes away.
    pub async fn run<Part, T>(
        &self,
        part: &Part,
        id: &str,
        work: impl FnOnce(&Part, &str) -> T + Send + 'static,
    ) -> T
    where
        Part: Clone + Send + 'static,
        T: Send + 'static,
    {
        let lock = self.lock(id).await;
        let part = part.clone();
        let id = id.to_owned();
        blocking(move || {
            let _lock = lock;
            work(&part, &id)
        })
        .await
    }

    fn mutex_of(&self, id: &str) -> Arc<AsyncMutex<()>> {
        let mut locks = self.0.lock();
        locks.retain(|_, lock| lock.strong_count() > 0);
        if let Some(lock) = locks.get(id).and_then(Weak::upgrade) {
            return lock;
        }
        let lock = Arc::default();
        locks.insert(id.into(), Arc::downgrade(&lock));
        lock
    }
}

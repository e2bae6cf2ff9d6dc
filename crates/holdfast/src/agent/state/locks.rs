//! One operation on a volume at a time.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use tokio::sync::OwnedMutexGuard;

/// Move it into the blocking work that it protects, so that a cancelled caller does not release it.
pub type VolumeLock = OwnedMutexGuard<()>;

#[derive(Default)]
pub struct Locks(Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>);

impl Locks {
    pub async fn lock(&self, id: &str) -> VolumeLock {
        let lock = {
            let mut locks = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            locks.retain(|_, lock| lock.strong_count() > 0);
            locks.get(id).and_then(Weak::upgrade).unwrap_or_else(|| {
                let lock = Arc::default();
                locks.insert(id.into(), Arc::downgrade(&lock));
                lock
            })
        };
        lock.lock_owned().await
    }
}

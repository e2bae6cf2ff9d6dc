//! Which pools this process is working in, and the lock that tells the next agent so.
//!
//! A thread that is stuck in a disk outlives its agent, keeps all that agent's files open, and finishes its system call
//! when the disk answers. So each open pool holds a shared lock, and a new agent waits until nobody has that.

use super::Pool;
use crate::os::{Error, Folder, Host, IoContext, Result};
use parking_lot::Mutex;
use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;
use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

#[derive(Debug, Default)]
pub struct Visits(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    next: u64,
    open: BTreeMap<u64, Entry>,
    is_closed: bool,
}

#[derive(Debug)]
struct Entry {
    pool: String,
    since: Instant,
    /// Nothing while the pool is being opened.
    locked: Option<Folder>,
}

/// It lasts for as long as its pool is open.
#[derive(Debug)]
pub struct Visit {
    visits: Arc<Visits>,
    number: u64,
}

impl Visits {
    /// Opens the pool at `path` only if it is the pool `id`, and locks it.
    pub fn open(self: &Arc<Self>, host: &Host, path: &Path, id: &str) -> Result<Pool> {
        let visit = self.begin(id)?;
        let mut pool = Pool::open(host, path, id)?;
        let folder = &pool.records.0;
        if !try_lock(folder, FlockOperation::NonBlockingLockShared) {
            return Err(in_other_hands(path));
        }
        let locked = folder.duplicate()?;
        if let Some(entry) = self.0.lock().open.get_mut(&visit.number) {
            entry.locked = Some(locked);
        }
        pool.visit = Some(visit);
        Ok(pool)
    }

    fn begin(self: &Arc<Self>, pool: &str) -> Result<Visit> {
        let mut state = self.0.lock();
        if state.is_closed {
            return Err(Error::NotNow("the agent is stopping".into()));
        }
        let number = state.next;
        state.next += 1;
        let entry = Entry {
            pool: pool.into(),
            since: Instant::now(),
            locked: None,
        };
        state.open.insert(number, entry);
        Ok(Visit {
            visits: self.clone(),
            number,
        })
    }

    /// The ids of the pools that are open, each with the start of its oldest visit.
    pub fn oldest(&self) -> BTreeMap<String, Instant> {
        let mut oldest = BTreeMap::new();
        for entry in self.0.lock().open.values() {
            oldest.entry(entry.pool.clone()).or_insert(entry.since);
        }
        oldest
    }

    /// No pool can be opened from now on.
    pub fn close(&self) {
        self.0.lock().is_closed = true;
    }

    /// Lets the next agent have a pool that is still open here. The process must end at once.
    pub fn unlock(&self, pool: &str) {
        let state = self.0.lock();
        let entries = state.open.values().filter(|entry| entry.pool == pool);
        for folder in entries.filter_map(|entry| entry.locked.as_ref()) {
            let _ = flock(folder, FlockOperation::Unlock);
        }
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        let entry = self.visits.0.lock().open.remove(&self.number);
        // Closing its folder may wait for the disk, so that comes after the lock is free.
        drop(entry);
    }
}

impl Pool {
    /// Whether any visit holds the pool's lock. Ask before this process makes its first.
    pub fn has_visitors(&self) -> bool {
        let folder = &self.records.0;
        let is_free = try_lock(folder, FlockOperation::NonBlockingLockExclusive);
        let _ = flock(folder, FlockOperation::Unlock);
        !is_free
    }

    /// Returns once the disk has taken a small write, or has refused it. It leaves nothing behind.
    pub fn probe(&self) -> Result<()> {
        let mut file = self.nameless_file()?;
        file.write_all(b"holdfast")
            .and_then(|()| file.sync_data())
            .io_context(|| self.volumes.doing("write to", ""))
    }
}

/// Keeps an earlier agent's unfinished setting up apart from ours, until `own` is closed.
pub(super) fn lock_for_setting_up(own: &Folder, path: &Path) -> Result<()> {
    if try_lock(own, FlockOperation::NonBlockingLockExclusive) {
        Ok(())
    } else {
        Err(in_other_hands(path))
    }
}

/// A filesystem that has no locks is used without.
fn try_lock(folder: &Folder, operation: FlockOperation) -> bool {
    flock(folder, operation) != Err(Errno::WOULDBLOCK)
}

fn in_other_hands(path: &Path) -> Error {
    Error::Offline(format!(
        "another agent is working in the pool at {}; wait for it to end",
        path.display()
    ))
}

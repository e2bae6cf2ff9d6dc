//! Keeps a tracker for each volume that is being moved, and for no longer.

use crate::agent::state::{Objects, blocking};
use holdfast_copy::Control;
use holdfast_disk::point_in_time::{self, TreeSnapshot};
use holdfast_disk::{Usage, Volume};
use holdfast_track::{Scratch, Subject, Tracker};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;
use tokio::runtime::Handle;

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// A snapshot keeps the blocks that its pod overwrites, so a pool with less than this part free gets none.
const LEAST_ROOM: u64 = 20;

pub struct Trackers {
    objects: Arc<Objects>,
    pub(super) scratch: Scratch,
    runtime: Handle,
    by_volume: Mutex<HashMap<String, Arc<Mutex<Tracked>>>>,
}

pub struct Tracked {
    tracker: Tracker,
    /// The pool in which the tracker keeps a snapshot.
    burdened_pool: Option<OwnedFd>,
}

impl Trackers {
    pub fn new(objects: Arc<Objects>, scratch: Scratch) -> Arc<Self> {
        Arc::new(Self {
            objects,
            scratch,
            runtime: Handle::current(),
            by_volume: Mutex::default(),
        })
    }

    pub(super) fn of(self: &Arc<Self>, id: &str) -> Arc<Mutex<Tracked>> {
        let mut by_volume = self.by_volume.lock();
        let tracked = by_volume.entry(id.into()).or_insert_with(|| {
            self.runtime.spawn(self.clone().tend(id.into()));
            Arc::new(Mutex::new(Tracked {
                tracker: Tracker::new(self.scratch.clone()),
                burdened_pool: None,
            }))
        });
        tracked.clone()
    }

    async fn tend(self: Arc<Self>, id: String) {
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            let trackers = self.clone();
            let id = id.clone();
            if blocking(move || trackers.drop_if_unwanted(&id)).await {
                return;
            }
        }
    }

    /// That can only make a later pass compare everything. A pass that is running keeps the tracker until it ends.
    fn drop_if_unwanted(&self, id: &str) -> bool {
        let Some(tracked) = self.by_volume.lock().get(id).cloned() else {
            return true;
        };
        let is_on_offer = self
            .objects
            .volume(id)
            .is_some_and(|volume| !volume.spec.grants().is_empty());
        let is_wanted = tracked
            .try_lock()
            .is_none_or(|idle| is_on_offer && idle.burdened_pool.as_ref().is_none_or(has_room));
        if !is_wanted {
            self.by_volume.lock().remove(id);
        }
        !is_wanted
    }
}

impl Tracked {
    /// Runs a pass, and cancels it if its snapshot is about to fill the pool. The next pass then takes none.
    pub fn while_there_is_room<T>(
        &mut self,
        control: &Control,
        pass: impl FnOnce(&mut Tracker) -> T,
    ) -> T {
        let Some(pool) = &self.burdened_pool else {
            return pass(&mut self.tracker);
        };
        let (running, ended) = channel::<()>();
        std::thread::scope(|scope| {
            scope.spawn(move || {
                while ended.recv_timeout(LOOK_EVERY) == Err(RecvTimeoutError::Timeout) {
                    if !has_room(pool) {
                        control.cancel();
                    }
                }
            });
            let outcome = pass(&mut self.tracker);
            drop(running);
            outcome
        })
    }

    /// What to scan: on btrfs a new snapshot if one can be had, and else the volume's data itself.
    pub fn subject<'a>(&mut self, volume: Option<&Volume>, data: BorrowedFd<'a>) -> Subject<'a> {
        let volume =
            volume.filter(|it| Tracker::wants_snapshots(data) && has_room(&it.pool.volumes));
        let taken = volume.and_then(|volume| {
            let pool = volume.pool.volumes.as_fd().try_clone_to_owned().ok()?;
            Some((pool, snapshot(volume, data)?))
        });
        let (pool, snapshot) = taken.unzip();
        self.burdened_pool = pool;
        snapshot.map_or(Subject::Live(data), Subject::Snapshot)
    }
}

fn has_room(pool: impl AsFd) -> bool {
    Usage::of_filesystem(pool).is_ok_and(|it| it.available_bytes >= it.total_bytes / LEAST_ROOM)
}

/// Whatever stops a snapshot, the volume itself can still be read.
fn snapshot(volume: &Volume, data: BorrowedFd) -> Option<Box<dyn AsFd + Send>> {
    if let Some(twin) = point_in_time::nameless_file(volume) {
        let is_shared = holdfast_copy::reflink(data, twin.as_fd()).ok()?;
        return is_shared.then(|| Box::new(twin) as _);
    }
    // A snapshot alone may pass over a page that was written again while it was on its way to the disk.
    rustix::fs::syncfs(data).ok()?;
    let taken = TreeSnapshot::take(volume)
        .inspect_err(|error| tracing::warn!(%error, "cannot take a snapshot to track changes"));
    Some(Box::new(taken.ok()??))
}

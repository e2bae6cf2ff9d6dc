//! Keeps a tracker for each copy that follows its source, and for no longer.

use super::meeting::NoInstant;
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
    by_target: Mutex<HashMap<String, Arc<Mutex<Tracked>>>>,
}

pub struct Tracked {
    pub tracker: Tracker,
    /// The last scan could narrow nothing down.
    pub is_coarse: bool,
    /// Why a pause missed, if it ended its pass too abruptly to say so.
    pub untold_miss: Option<NoInstant>,
    /// The pool in which the tracker keeps a snapshot.
    burdened_pool: Option<OwnedFd>,
}

impl Trackers {
    pub fn new(objects: Arc<Objects>, scratch: Scratch) -> Arc<Self> {
        Arc::new(Self {
            objects,
            scratch,
            runtime: Handle::current(),
            by_target: Mutex::default(),
        })
    }

    pub(super) fn of(self: &Arc<Self>, source: &str, target: &str) -> Arc<Mutex<Tracked>> {
        let mut by_target = self.by_target.lock();
        let tracked = by_target.entry(target.into()).or_insert_with(|| {
            self.runtime
                .spawn(self.clone().tend(source.into(), target.into()));
            Arc::new(Mutex::new(Tracked::new(self.scratch.clone())))
        });
        tracked.clone()
    }

    async fn tend(self: Arc<Self>, source: String, target: String) {
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            let trackers = self.clone();
            let source = source.clone();
            let target = target.clone();
            if blocking(move || trackers.drop_if_unwanted(&source, &target)).await {
                return;
            }
        }
    }

    /// That can only make a later pass compare everything. A pass that is running keeps the tracker until it ends.
    fn drop_if_unwanted(&self, source: &str, target: &str) -> bool {
        let Some(tracked) = self.by_target.lock().get(target).cloned() else {
            return true;
        };
        let is_on_offer = self.objects.grant(source, target).is_some();
        let is_wanted = tracked
            .try_lock()
            .is_none_or(|idle| is_on_offer && !idle.is_a_burden());
        if !is_wanted {
            self.by_target.lock().remove(target);
        }
        !is_wanted
    }
}

impl Tracked {
    pub fn new(scratch: Scratch) -> Self {
        Self {
            tracker: Tracker::new(scratch),
            is_coarse: false,
            untold_miss: None,
            burdened_pool: None,
        }
    }

    /// It keeps a snapshot in a pool that is nearly full.
    pub fn is_a_burden(&self) -> bool {
        self.burdened_pool
            .as_ref()
            .is_some_and(|pool| !has_room(pool))
    }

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

    /// Whether the last scan was of a snapshot, and there is room for another.
    pub fn takes_snapshots(&self) -> bool {
        self.burdened_pool.as_ref().is_some_and(has_room)
    }

    /// For a scan of the volume itself.
    pub fn without_snapshot(&mut self) -> &mut Tracker {
        self.burdened_pool = None;
        &mut self.tracker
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
    has_room_for(pool, 0)
}

pub fn has_room_for(file: impl AsFd, bytes: u64) -> bool {
    Usage::of_filesystem(file)
        .is_ok_and(|it| it.available_bytes.saturating_sub(bytes) >= it.total_bytes / LEAST_ROOM)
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

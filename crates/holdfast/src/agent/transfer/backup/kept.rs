//! Keeps each volume's tracker from one backup to the next, with the tree that its last scan went into.

use crate::agent::state::{Objects, blocking};
use crate::agent::transfer::trackers::Tracked;
use holdfast_backup::Id;
use holdfast_backup::session::SourceOrder;
use holdfast_plan::agent::backup::{KEEP_TRACKER, READ_ALL_EVERY};
use holdfast_track::Checkpoint;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::runtime::Handle;

const LOOK_EVERY: Duration = Duration::from_secs(2);

pub struct KeptTrackers {
    objects: Arc<Objects>,
    runtime: Handle,
    /// Nothing while no task looks after them.
    by_place: Mutex<Option<HashMap<Place, (Kept, Instant)>>>,
}

/// A volume, and a digest of its repository's key: each target has its own last backup.
type Place = (String, Id);

pub struct Kept {
    pub tracked: Tracked,
    pub checkpoint: Checkpoint,
    pub tree: Id,
    /// When all of the volume was last read.
    pub all_read_at: Instant,
}

fn place_of(order: &SourceOrder) -> Place {
    let key = serde_json::to_vec(&order.key).unwrap_or_default();
    (order.volume.clone(), Id::of(&key))
}

impl KeptTrackers {
    pub fn new(objects: Arc<Objects>) -> Arc<Self> {
        Arc::new(Self {
            objects,
            runtime: Handle::current(),
            by_place: Mutex::default(),
        })
    }

    /// The tracker whose tree is the order's parent. Any other is dropped.
    pub fn take(&self, order: &SourceOrder) -> Option<Kept> {
        let (kept, _) = self.by_place.lock().as_mut()?.remove(&place_of(order))?;
        (Some(kept.tree) == order.parent && kept.all_read_at.elapsed() < READ_ALL_EVERY)
            .then_some(kept)
    }

    pub fn put(self: &Arc<Self>, order: &SourceOrder, kept: Kept) {
        let mut by_place = self.by_place.lock();
        let all = by_place.get_or_insert_with(|| {
            self.runtime.spawn(self.clone().tend());
            HashMap::new()
        });
        let replaced = all.insert(place_of(order), (kept, Instant::now()));
        drop(by_place);
        drop(replaced);
    }

    async fn tend(self: Arc<Self>) {
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            let trackers = self.clone();
            if !blocking(move || trackers.drop_unwanted()).await {
                return;
            }
        }
    }

    /// That can only make a later backup read everything. False once none is left.
    fn drop_unwanted(&self) -> bool {
        let has_access = self.objects.backup_access().is_some();
        let is_wanted = |id: &str, kept: &Kept, since: &Instant| {
            let is_live = self
                .objects
                .volume(id)
                .is_some_and(|it| it.spec.fate().is_live());
            has_access && is_live && since.elapsed() < KEEP_TRACKER && !kept.tracked.is_a_burden()
        };
        let mut by_place = self.by_place.lock();
        let unwanted: Vec<_> = by_place
            .iter_mut()
            .flat_map(|all| all.extract_if(|(id, _), (kept, since)| !is_wanted(id, kept, since)))
            .collect();
        by_place.take_if(|all| all.is_empty());
        let has_any = by_place.is_some();
        // Removing a snapshot takes a while.
        drop(by_place);
        drop(unwanted);
        has_any
    }
}

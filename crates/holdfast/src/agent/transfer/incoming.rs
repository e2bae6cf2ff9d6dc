//! The copies into this node's volumes: one for each group, or for each volume that is in none.

use super::fill::Filler;
use super::receive;
use crate::agent::state::{Objects, Signal};
use holdfast_plan::api::transfer::{Receive, ReceiveStatus};
use parking_lot::Mutex;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use tokio::sync::Semaphore;

/// How many clones and snapshots are filled at once. The controller limits moves.
const COPIES: usize = 4;

pub struct IncomingCopies {
    pub(super) objects: Arc<Objects>,
    pub(super) filler: Filler,
    pub(super) turns: Semaphore,
    /// By the first of their volumes.
    copies: Mutex<HashMap<String, Arc<IncomingCopy>>>,
}

#[derive(Default)]
pub struct IncomingCopy {
    /// Of the volumes that were found ready to be filled. No other is written to.
    pub statuses: Mutex<BTreeMap<String, ReceiveStatus>>,
    /// An order may have changed.
    pub changed: Signal,
    pub stopped: AtomicBool,
    /// How many pauses in a row have given no instant.
    pub misses: AtomicU32,
    /// Held while a pass may be writing.
    running: tokio::sync::Mutex<()>,
}

impl IncomingCopies {
    pub fn new(objects: Arc<Objects>, filler: Filler) -> Self {
        Self {
            objects,
            filler,
            turns: Semaphore::new(COPIES),
            copies: Mutex::default(),
        }
    }

    fn copy_into(&self, id: &str) -> Option<Arc<IncomingCopy>> {
        self.copies
            .lock()
            .values()
            .find(|copy| copy.statuses.lock().contains_key(id))
            .cloned()
    }

    pub fn status(&self, id: &str) -> Option<ReceiveStatus> {
        self.copy_into(id)?.statuses.lock().get(id).cloned()
    }

    /// Has the volume's order carried out, and says how far that is.
    pub fn follow_order(self: &Arc<Self>, id: &str, order: &Receive) -> ReceiveStatus {
        let copy = self
            .copy_into(id)
            .unwrap_or_else(|| self.start(order.group.first().map_or(id, String::as_str)));
        let status = copy.statuses.lock().entry(id.into()).or_default().clone();
        copy.changed.raise();
        status
    }

    fn start(self: &Arc<Self>, first: &str) -> Arc<IncomingCopy> {
        let mut copies = self.copies.lock();
        let copy = copies.entry(first.into()).or_insert_with(|| {
            let copy = Arc::<IncomingCopy>::default();
            tokio::spawn(self.clone().run(first.into(), copy.clone()));
            copy
        });
        copy.clone()
    }

    async fn run(self: Arc<Self>, first: String, copy: Arc<IncomingCopy>) {
        let _running = copy.running.lock().await;
        receive::run(&self, &copy).await;
        self.copies.lock().remove(&first);
        // One that still has an order starts afresh.
        copy.statuses
            .lock()
            .keys()
            .for_each(|id| self.objects.wake(id));
    }

    /// Ends once no pass is writing to the volume.
    pub async fn stop(&self, id: &str) {
        let Some(copy) = self.copy_into(id) else {
            return;
        };
        copy.stopped.store(true, Relaxed);
        copy.changed.raise();
        drop(copy.running.lock().await);
    }
}

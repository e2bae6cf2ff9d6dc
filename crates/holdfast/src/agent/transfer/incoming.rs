//! The copies into this node's volumes: one for each group, or for each volume that is in none.

use super::fill::Filler;
use crate::agent::backends::pooled::Pooled;
use crate::agent::state::{Objects, Signal};
use holdfast_backup::session::{RestoreOrder, Session};
use holdfast_copy::Budget;
use holdfast_plan::api::transfer::{Receive, ReceiveStatus};
use parking_lot::Mutex;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

pub struct IncomingCopies {
    pub(super) objects: Arc<Objects>,
    pub(super) filler: Filler,
    pub(super) standby_budget: Budget,
    pub(super) pooled: Arc<Pooled>,
    copies: Mutex<HashMap<Purpose, Arc<IncomingCopy>>>,
}

/// What a copy is for. An order that changes this gets another.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Purpose {
    group: Vec<String>,
    pub is_standby: bool,
    pub is_from_backup: bool,
}

impl Purpose {
    pub fn of(id: &str, order: &Receive) -> Self {
        let is_from_backup = order.backup.is_some();
        // A group's backups are of one instant already, so each is restored by itself.
        let group = if order.group.is_empty() || is_from_backup {
            vec![id.into()]
        } else {
            order.group.clone()
        };
        Self {
            group,
            is_standby: order.standby.is_some(),
            is_from_backup,
        }
    }
}

#[derive(Default)]
pub struct IncomingCopy {
    pub purpose: Purpose,
    /// Of the volumes that were found ready to be filled. No other is written to.
    pub statuses: Mutex<BTreeMap<String, ReceiveStatus>>,
    /// An order may have changed.
    pub changed: Signal,
    pub stopped: AtomicBool,
    /// How many pauses in a row have given no instant.
    pub misses: AtomicU32,
    /// The controller's latest call to restore a backup, until it is taken up.
    pub call: Mutex<Option<(Session, RestoreOrder)>>,
    /// Held while a pass may be writing.
    pub running: tokio::sync::Mutex<()>,
}

impl IncomingCopies {
    pub fn new(objects: Arc<Objects>, filler: Filler, pooled: Arc<Pooled>) -> Self {
        Self {
            pooled,
            standby_budget: Budget::default(),
            objects,
            filler,
            copies: Mutex::default(),
        }
    }

    pub fn copy_into(&self, id: &str) -> Option<Arc<IncomingCopy>> {
        self.copies
            .lock()
            .values()
            .find(|copy| copy.statuses.lock().contains_key(id))
            .cloned()
    }

    pub fn status(&self, id: &str) -> Option<ReceiveStatus> {
        self.copy_into(id)?.statuses.lock().get(id).cloned()
    }

    /// The copy that fills the volume. `start` is called if that is a new one.
    pub fn join(
        &self,
        id: &str,
        order: &Receive,
        start: impl FnOnce(Arc<IncomingCopy>),
    ) -> Arc<IncomingCopy> {
        if let Some(copy) = self.copy_into(id) {
            return copy;
        }
        let purpose = Purpose::of(id, order);
        let mut copies = self.copies.lock();
        let copy = copies.entry(purpose.clone()).or_insert_with(|| {
            let copy = Arc::new(IncomingCopy {
                purpose,
                ..IncomingCopy::default()
            });
            start(copy.clone());
            copy
        });
        copy.clone()
    }

    /// A volume that still has an order starts afresh.
    pub fn forget(&self, copy: &IncomingCopy) {
        self.copies.lock().remove(&copy.purpose);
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

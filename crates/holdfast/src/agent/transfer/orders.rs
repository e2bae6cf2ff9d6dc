//! What the task of one incoming copy is told, and what it tells.

use super::engine::new_key;
use super::fill::{Job, Route};
use super::incoming::{IncomingCopies, IncomingCopy, Purpose};
use super::progress::Meter;
use crate::agent::state::{Turn, Work};
use holdfast_copy::tls::Key;
use holdfast_copy::{Error, Result};
use holdfast_plan::agent::copy as plan;
use holdfast_plan::api::transfer::{Progress, Receive, ReceiveState, ReceiveStatus};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use tokio::sync::oneshot;
use tokio::time::{MissedTickBehavior, interval, timeout};

pub const REPORT_EVERY: Duration = Duration::from_secs(1);

/// By the target's id.
pub type Orders = BTreeMap<String, Receive>;

#[derive(Clone, Copy)]
pub struct Desk<'a> {
    pub copies: &'a Arc<IncomingCopies>,
    pub copy: &'a IncomingCopy,
}

impl Desk<'_> {
    /// Nothing once the copy is to end.
    pub fn orders(self) -> Option<Orders> {
        if self.copy.stopped.load(Relaxed) {
            return None;
        }
        let order = |id: &String| {
            let order = self.copies.objects.volume(id)?.spec.filling()?.clone();
            (self.copy.purpose == Purpose::of(id, &order)).then(|| (id.clone(), order))
        };
        self.copy.statuses.lock().keys().map(order).collect()
    }

    pub fn status(self, id: &str) -> ReceiveStatus {
        self.copy
            .statuses
            .lock()
            .get(id)
            .cloned()
            .unwrap_or_default()
    }

    pub fn report(self, id: &str, change: impl FnOnce(&mut ReceiveStatus)) {
        let mut statuses = self.copy.statuses.lock();
        let Some(status) = statuses.get_mut(id) else {
            return;
        };
        let before = status.clone();
        change(status);
        if *status != before {
            self.copies.objects.wake(id);
        }
    }

    /// Says why the copy does not go on, or that it does.
    pub fn tell(self, orders: &Orders, state: ReceiveState, why: Option<String>) {
        for (id, order) in orders {
            self.report(id, |status| {
                if why.is_some() && why != status.message {
                    tracing::warn!(
                        volume = id,
                        source = order.source,
                        why,
                        "the copy cannot go on for now"
                    );
                }
                status.state = state;
                plan::tell(status, why.clone(), jiff::Timestamp::now());
            });
        }
    }

    /// Waits until the orders are others, but no longer than `limit`.
    pub async fn rest(self, orders: &Orders, limit: Duration) {
        let _ = timeout(limit, self.until_replaced(orders)).await;
    }

    pub async fn until_replaced(self, orders: &Orders) {
        while self.orders().as_ref() == Some(orders) {
            self.copy.changed.raised().await;
        }
    }

    /// Copies share their turns if the same pools of this node could hold them up. The controller limits moves.
    pub async fn turn(self, work: Work, orders: &Orders) -> Result<Turn> {
        let pools = &self.copies.pooled.pools;
        let ends = orders.iter().flat_map(|(id, order)| [id, &order.source]);
        let involved: BTreeSet<String> = ends.filter_map(|id| pools.pool_of(id)).collect();
        let place = Vec::from_iter(involved).join(" ");
        tokio::select! {
            turn = pools.workers.turn(work, &place) => Ok(turn),
            () = self.until_replaced(orders) => Err(Error::Cancelled),
        }
    }

    /// Nothing until the controller has introduced the source's agent.
    pub fn route(self, id: &str, order: &Receive, key: &mut Option<Arc<Key>>) -> Option<Route> {
        if self.copies.objects.has_volume(&order.source) {
            return Some(Route::Local);
        }
        if key.is_none() {
            *key = new_key();
            self.report(id, |status| {
                status.fingerprint = key.as_deref().map(Key::fingerprint)
            });
        }
        Some(Route::Remote(order.peer.clone()?, key.clone()?))
    }

    /// Runs the jobs' passes. Meanwhile it reports their progress, and passes changes of their orders on to them.
    pub async fn supervise<T: Send + 'static>(
        self,
        jobs: Vec<Job>,
        shows_progress: bool,
        work: impl FnOnce(&IncomingCopies, &[Job]) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let jobs = Arc::new(jobs);
        let given = jobs.clone();
        let mut running = std::pin::pin!(self.on_thread(move |copies| work(copies, &given)));
        let mut meters: Vec<Meter> = jobs
            .iter()
            .filter(|_| shows_progress)
            .map(|_| Meter::start())
            .collect();
        let mut ticks = interval(REPORT_EVERY);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let outcome = loop {
            tokio::select! {
                outcome = &mut running => break outcome?,
                _ = ticks.tick() => for (job, meter) in jobs.iter().zip(&mut meters) { self.report_progress(&job.target, meter.read(&job.control)); },
                () = self.copy.changed.raised() => {}
            }
            self.note_contacts(&jobs);
            let orders = self.orders().unwrap_or_default();
            for job in jobs.iter() {
                match orders.get(&job.target) {
                    Some(now) if plan::is_same_pass(&job.order, now) => {
                        job.control.limit(now.bytes_per_second)
                    }
                    _ => job.control.cancel(),
                }
            }
        };
        self.note_contacts(&jobs);
        for (job, meter) in jobs.iter().zip(&mut meters) {
            self.report(&job.target, |status| {
                status.progress = meter.read(&job.control)
            });
        }
        Ok(outcome)
    }

    /// Not a blocking task, which the agent's exit would wait for.
    pub async fn on_thread<T: Send + 'static>(
        self,
        work: impl FnOnce(&IncomingCopies) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let copies = self.copies.clone();
        let (answer, answered) = oneshot::channel();
        std::thread::Builder::new()
            .spawn(move || answer.send(work(&copies)).is_ok())
            .map_err(Error::Link)?;
        answered
            .await
            .map_err(|_| Error::Protocol("something that stopped the copy"))?
    }

    /// A connection renews the primary's lease, so it ends a silence even if its pass breaks off.
    fn note_contacts(self, jobs: &[Job]) {
        for job in jobs.iter().filter(|job| job.has_connected.load(Relaxed)) {
            self.report(&job.target, |status| status.silent_since = None);
        }
    }

    pub fn report_progress(self, id: &str, progress: Progress) {
        if progress == Progress::default() {
            return;
        }
        self.report(id, |status| {
            status.progress = progress;
            // Drafts go on between pauses that miss, and do not mend that.
            if self.is_missing_pauses() {
                return;
            }
            status.state = ReceiveState::Copying;
            plan::tell(status, None, jiff::Timestamp::now());
        });
    }

    pub fn is_missing_pauses(self) -> bool {
        self.copy.misses.load(Relaxed) > 0
    }
}

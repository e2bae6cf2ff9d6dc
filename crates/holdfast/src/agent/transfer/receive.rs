//! Fills volumes: pass after pass, until each order is met or withdrawn.

use super::engine::new_key;
use super::fill::{Filler, Job, Route};
use super::progress::Meter;
use crate::agent::state::{Objects, Signal};
use holdfast_copy::tls::Key;
use holdfast_copy::{Control, Error, Replica, Result};
use holdfast_plan::agent::copy as plan;
use holdfast_plan::api::transfer::{PassReport, Progress, Receive, ReceiveState, ReceiveStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{sleep, timeout};

/// How many clones and snapshots are filled at once. The controller limits moves.
const COPIES: usize = 4;
const REPORT_EVERY: Duration = Duration::from_secs(1);
/// How often a copy that has nothing to do looks again unasked.
const WHILE_IDLE: Duration = Duration::from_secs(60);

pub struct IncomingCopies {
    objects: Arc<Objects>,
    filler: Filler,
    turns: Semaphore,
    by_target: Mutex<HashMap<String, Arc<IncomingCopy>>>,
}

#[derive(Default)]
struct IncomingCopy {
    status: Mutex<ReceiveStatus>,
    /// The order may have changed.
    changed: Signal,
    stopped: AtomicBool,
    /// Held while a pass may be writing.
    running: tokio::sync::Mutex<()>,
}

impl IncomingCopies {
    pub fn new(objects: Arc<Objects>, filler: Filler) -> Self {
        Self {
            objects,
            filler,
            turns: Semaphore::new(COPIES),
            by_target: Mutex::default(),
        }
    }

    pub fn status(&self, id: &str) -> Option<ReceiveStatus> {
        self.by_target.lock().get(id).map(|copy| copy.status())
    }

    /// Has the volume's order carried out, and says how far that is.
    pub fn follow_order(self: &Arc<Self>, id: &str) -> ReceiveStatus {
        let mut by_target = self.by_target.lock();
        let copy = by_target.entry(id.into()).or_insert_with(|| {
            let copy = Arc::<IncomingCopy>::default();
            let task = Task {
                copies: self.clone(),
                id: id.into(),
                copy: copy.clone(),
                replica: Arc::new(Mutex::new(self.filler.new_replica())),
            };
            tokio::spawn(task.run());
            copy
        });
        copy.changed.raise();
        copy.status()
    }

    /// Ends once no pass is writing to the volume.
    pub async fn stop(&self, id: &str) {
        let Some(copy) = self.by_target.lock().get(id).cloned() else {
            return;
        };
        copy.stopped.store(true, Relaxed);
        copy.changed.raise();
        drop(copy.running.lock().await);
    }
}

impl IncomingCopy {
    fn status(&self) -> ReceiveStatus {
        self.status.lock().clone()
    }
}

struct Task {
    copies: Arc<IncomingCopies>,
    id: String,
    copy: Arc<IncomingCopy>,
    replica: Arc<Mutex<Replica>>,
}

impl Task {
    async fn run(self) {
        let running = self.copy.running.lock().await;
        let mut key = None;
        let mut series = plan::Series::default();
        let mut is_drafted = false;
        let mut failures: u32 = 0;
        while let Some(order) = self.order() {
            let status = self.copy.status();
            let route = match self.route(&order, &mut key) {
                Some(route) if !plan::is_met(&order, &status) => route,
                _ => {
                    self.rest(&order, WHILE_IDLE).await;
                    continue;
                }
            };
            let started = Instant::now();
            match self.pass(&order, route, is_drafted).await {
                Ok(is_whole) => {
                    is_drafted = true;
                    failures = 0;
                    let pass = self.describe_pass(started.elapsed());
                    tracing::debug!(volume = self.id, goal = ?order.goal, ?pass, "a pass ended");
                    let state = series.after_pass(order.goal, is_whole, &pass);
                    self.report(|status| {
                        status.state = state;
                        status.round = order.round;
                        status.last_pass = Some(pass);
                        status.message = None;
                    });
                }
                // The source is not frozen again before a whole draft has made that short.
                Err(Error::Cancelled) => {
                    is_drafted = false;
                    series = plan::Series::default();
                }
                Err(error) => {
                    let setback = plan::after_failure(error.is_lasting(), failures);
                    let message = setback.is_worth_telling.then(|| error.to_string());
                    if message.is_some() && message != status.message {
                        tracing::warn!(volume = self.id, source = order.source, %error, "the copy cannot go on for now");
                    }
                    self.report(|status| {
                        status.state = setback.state;
                        status.message = message;
                    });
                    is_drafted = false;
                    series = plan::Series::default();
                    failures = failures.saturating_add(1);
                    self.rest(&order, setback.pause).await;
                }
            }
        }
        self.copies.by_target.lock().remove(&self.id);
        drop(running);
    }

    fn describe_pass(&self, took: Duration) -> PassReport {
        let tracking = self.replica.lock().tracking().clone();
        PassReport {
            milliseconds: took.as_millis() as u64,
            compared_bytes: self.copy.status().progress.done_bytes,
            tracked: tracking.is_tracked,
            incremental: tracking.is_incremental,
            caveat: tracking.caveat,
        }
    }

    fn order(&self) -> Option<Receive> {
        if self.copy.stopped.load(Relaxed) {
            return None;
        }
        self.copies
            .objects
            .volume(&self.id)?
            .spec
            .filling()
            .cloned()
    }

    fn report(&self, change: impl FnOnce(&mut ReceiveStatus)) {
        let mut status = self.copy.status.lock();
        let before = status.clone();
        change(&mut status);
        let is_news = *status != before;
        drop(status);
        if is_news {
            self.copies.objects.wake(&self.id);
        }
    }

    /// Waits until the order is another, but no longer than `limit`.
    async fn rest(&self, order: &Receive, limit: Duration) {
        let _ = timeout(limit, self.until_replaced(order)).await;
    }

    async fn until_replaced(&self, order: &Receive) {
        while self.order().as_ref() == Some(order) {
            self.copy.changed.raised().await;
        }
    }

    /// Nothing until the controller has introduced the source's agent.
    fn route(&self, order: &Receive, key: &mut Option<Arc<Key>>) -> Option<Route> {
        if self.copies.objects.has_volume(&order.source) {
            return Some(Route::Local);
        }
        if key.is_none() {
            *key = new_key();
            self.report(|status| status.fingerprint = key.as_deref().map(Key::fingerprint));
        }
        Some(Route::Remote(order.peer.clone()?, key.clone()?))
    }

    /// True if it completed the volume.
    async fn pass(&self, order: &Receive, route: Route, drafted: bool) -> Result<bool> {
        let _turn = if plan::is_of_one_instant(order.goal) {
            tokio::select! {
                turn = self.copies.turns.acquire() => turn.ok(),
                () = self.until_replaced(order) => return Err(Error::Cancelled),
            }
        } else {
            None
        };
        let control = Arc::new(Control::default());
        control.limit(order.bytes_per_second);
        let job = Job {
            target: self.id.clone(),
            order: order.clone(),
            route,
            drafted,
            replica: self.replica.clone(),
            control: control.clone(),
        };
        let copies = self.copies.clone();
        let (answer, answered) = oneshot::channel();
        let work = move || {
            let _ = answer.send(copies.filler.fill(&job));
        };
        // Not a blocking task, which the agent's exit would wait for.
        std::thread::Builder::new()
            .spawn(work)
            .map_err(Error::Link)?;
        self.supervise(order, &control, answered).await
    }

    /// Reports a running pass's progress, and passes changes of its order on to it.
    async fn supervise(
        &self,
        order: &Receive,
        control: &Control,
        mut answered: oneshot::Receiver<Result<bool>>,
    ) -> Result<bool> {
        let mut meter = Meter::start();
        let mut tick = Box::pin(sleep(REPORT_EVERY));
        let answer = loop {
            tokio::select! {
                answer = &mut answered => break answer,
                () = &mut tick => {
                    tick = Box::pin(sleep(REPORT_EVERY));
                    self.report_progress(meter.read(control));
                }
                () = self.copy.changed.raised() => {}
            }
            match self.order() {
                Some(now) if plan::is_same_pass(order, &now) => control.limit(now.bytes_per_second),
                _ => control.cancel(),
            }
        };
        let outcome = answer.map_err(|_| Error::Protocol("something that stopped the copy"))?;
        if outcome.is_ok() {
            self.report(|status| {
                status.progress = meter.read(control);
                status.finished_at = Some(Time(jiff::Timestamp::now()));
            });
        }
        outcome
    }

    fn report_progress(&self, progress: Progress) {
        if progress == Progress::default() {
            return;
        }
        self.report(|status| {
            status.state = ReceiveState::Copying;
            status.message = None;
            status.progress = progress;
        });
    }
}

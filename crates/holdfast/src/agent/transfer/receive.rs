//! Fills one volume: pass after pass, until its order is met or withdrawn.

use crate::agent::state::agent::Agent;
use crate::agent::transfer::refusal;
use crate::agent::transfer::source::{self, Data};
use holdfast_copy::tls::{self, Key};
use holdfast_copy::{Control, Demand, Error, Request, Result, Root, copy_locally, receive};
use holdfast_disk::Filling;
use holdfast_plan::agent::copy as plan;
use holdfast_plan::api::transfer::{Goal, Offer, Progress, Receive, ReceiveState, ReceiveStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use rustix::fs::OFlags;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};
use tokio::sync::{Notify, oneshot};
use tokio::time::{sleep, timeout};

const REPORT_EVERY: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LAST_RETRY: Duration = Duration::from_secs(3);
const RETRY_FAILED: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct IncomingCopy {
    status: Mutex<ReceiveStatus>,
    /// The order may have changed.
    changed: Notify,
    stopped: AtomicBool,
    /// Held while a pass may be writing.
    running: tokio::sync::Mutex<()>,
}

impl IncomingCopy {
    pub fn status(&self) -> ReceiveStatus {
        self.status
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    pub async fn stop(&self) {
        self.stopped.store(true, Relaxed);
        self.changed.notify_one();
        drop(self.running.lock().await);
    }
}

/// Has the volume's order carried out, and says how far that is.
pub fn follow_order(node: &Arc<Agent>, id: &str) -> ReceiveStatus {
    let mut state = node.transfers.state();
    let reception = state.receptions.entry(id.into()).or_insert_with(|| {
        let task = Task {
            node: node.clone(),
            id: id.into(),
            reception: Arc::default(),
        };
        let reception = task.reception.clone();
        tokio::spawn(task.run());
        reception
    });
    reception.changed.notify_one();
    reception.status()
}

struct Task {
    node: Arc<Agent>,
    id: String,
    reception: Arc<IncomingCopy>,
}

enum Route {
    Local,
    Remote(Offer, Arc<Key>),
}

impl Task {
    fn order(&self) -> Option<Receive> {
        let order = self
            .node
            .state()
            .objects
            .get(&self.id)?
            .spec
            .filling()
            .cloned();
        order.filter(|_| !self.reception.stopped.load(Relaxed))
    }

    fn report(&self, change: impl FnOnce(&mut ReceiveStatus)) {
        let mut status = self
            .reception
            .status
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let before = status.clone();
        change(&mut status);
        let is_news = *status != before;
        drop(status);
        if is_news {
            self.node.wake(&self.id);
        }
    }

    /// Waits until the order is another, but no longer than `limit`.
    async fn rest(&self, order: &Receive, limit: Duration) {
        let _ = timeout(limit, async {
            while self.order().as_ref() == Some(order) {
                self.reception.changed.notified().await;
            }
        })
        .await;
    }

    async fn run(self) {
        let running = self.reception.running.lock().await;
        let mut key = None;
        let mut drafts = 0;
        let mut retry = FIRST_RETRY;
        while let Some(order) = self.order() {
            let status = self.reception.status();
            let Some(route) = self
                .route(&order, &mut key)
                .filter(|_| !plan::is_met(&order, &status))
            else {
                self.rest(&order, RETRY_FAILED).await;
                continue;
            };
            let started = Instant::now();
            match self.pass(&order, route, drafts > 0).await {
                Ok(exact) => {
                    drafts += 1;
                    retry = FIRST_RETRY;
                    let state = plan::after_pass(order.goal, exact, started.elapsed(), drafts);
                    self.report(|status| {
                        (status.state, status.round, status.message) = (state, order.round, None)
                    });
                }
                // The source is not frozen again before a whole draft has made that short.
                Err(Error::Cancelled) => drafts = 0,
                Err(error) => {
                    let (state, pause) = if error.is_lasting() {
                        (ReceiveState::Failed, RETRY_FAILED)
                    } else {
                        (ReceiveState::Waiting, retry)
                    };
                    // The first tries often meet an agent that has not yet been told of this one.
                    let message =
                        (error.is_lasting() || retry > FIRST_RETRY * 4).then(|| error.to_string());
                    if message.is_some() && message != status.message {
                        tracing::warn!(volume = self.id, source = order.source, %error, "the copy cannot go on for now");
                    }
                    self.report(|status| (status.state, status.message) = (state, message));
                    drafts = 0;
                    retry = LAST_RETRY.min(retry * 2);
                    self.rest(&order, pause).await;
                }
            }
        }
        self.node.transfers.state().receptions.remove(&self.id);
        drop(running);
    }

    /// Nothing until the controller has introduced the source's agent.
    fn route(&self, order: &Receive, key: &mut Option<Arc<Key>>) -> Option<Route> {
        if self.node.state().objects.contains_key(&order.source) {
            return Some(Route::Local);
        }
        if key.is_none() {
            *key = Key::generate()
                .inspect_err(|error| tracing::error!(%error, "cannot make a key"))
                .ok()
                .map(Arc::new);
            self.report(|status| status.fingerprint = key.as_deref().map(Key::fingerprint));
        }
        order
            .peer
            .clone()
            .zip(key.clone())
            .map(|(peer, key)| Route::Remote(peer, key))
    }

    async fn pass(&self, order: &Receive, route: Route, drafted: bool) -> Result<bool> {
        let _turn = match order.goal {
            Goal::Draft | Goal::Final => None,
            Goal::Consistent | Goal::BestEffort => tokio::select! {
                turn = self.node.transfers.copies.acquire() => turn.ok(),
                () = self.rest(order, Duration::MAX) => return Err(Error::Cancelled),
            },
        };
        let control = Arc::new(Control::default());
        let (answer, mut answered) = oneshot::channel();
        control.limit(order.bytes_per_second);
        let work = (
            self.node.clone(),
            self.id.clone(),
            order.clone(),
            control.clone(),
            tokio::runtime::Handle::current(),
        );
        // Not a blocking task, which the agent's exit would wait for.
        let thread = std::thread::Builder::new().spawn(move || {
            let (node, id, order, control, runtime) = work;
            let _runtime = runtime.enter();
            let _ = answer.send(fill(&node, &id, &order, route, drafted, &control));
        });
        thread.map_err(Error::Link)?;
        let mut meter = Meter::new();
        let mut tick = Box::pin(sleep(REPORT_EVERY));
        loop {
            tokio::select! {
                            outcome = &mut answered => {
                                let outcome = outcome.unwrap_or(Err(Error::Protocol("something that stopped the copy")));
                                if outcome.is_ok() {
            let progress = meter.read(&control);
            let now = Some(Time(jiff::Timestamp::now()));
                                    self.report(|status| (status.progress, status.finished_at) = (progress, now));
                                }
                                return outcome;
                            }
                            () = &mut tick => {
                                tick = Box::pin(sleep(REPORT_EVERY));
                                let progress = meter.read(&control);
                                if progress != Progress::default() {
                                    self.report(|it| (it.state, it.message, it.progress) = (ReceiveState::Copying, None, progress));
                                }
                            }
                            () = self.reception.changed.notified() => {}
                        }
            match self.order() {
                Some(now) if (now.goal, &now.peer) == (order.goal, &order.peer) => {
                    control.limit(now.bytes_per_second)
                }
                _ => control.cancel(),
            }
        }
    }
}

/// Turns the engine's counts into progress with a smoothed rate, which stays as it is while nothing advances.
struct Meter {
    last: Progress,
    read_at: Instant,
}

impl Meter {
    fn new() -> Self {
        Self {
            last: Progress::default(),
            read_at: Instant::now(),
        }
    }

    fn read(&mut self, control: &Control) -> Progress {
        let holdfast_copy::Progress {
            done,
            total,
            files,
            sent,
        } = control.progress();
        let mut rate = self.last.bytes_per_second;
        if done > self.last.done_bytes {
            let recent = ((done - self.last.done_bytes) as f64
                / self.read_at.elapsed().as_secs_f64()) as u64;
            rate = if rate == 0 {
                recent
            } else {
                rate / 3 * 2 + recent / 3
            };
            self.read_at = Instant::now();
        }
        self.last = Progress {
            done_bytes: done,
            total_bytes: total,
            done_files: files,
            sent_bytes: sent,
            bytes_per_second: rate,
        };
        self.last
    }
}

/// One pass. True if it completed the volume, and that is on record.
fn fill(
    node: &Agent,
    id: &str,
    order: &Receive,
    route: Route,
    drafted: bool,
    control: &Control,
) -> Result<bool> {
    let volume = node.open_volume(id).map_err(refusal)?;
    // Whatever an order says, a volume that may hold someone's data is never written over.
    if volume.record.filling != Some(Filling::Partial) || volume.record.handed_out {
        return Err(Error::Refused {
            message: format!("volume {id} was not made to be filled"),
            lasting: true,
        });
    }
    let demand = match order.goal {
        Goal::Draft => Demand::Draft,
        Goal::Final => Demand::Final,
        Goal::Consistent => Demand::Consistent,
        Goal::BestEffort => Demand::BestEffort,
    };
    let data = Data::of(&volume, OFlags::RDWR)?;
    let request = Request { demand, drafted };
    let is_instant = matches!(demand, Demand::Consistent | Demand::BestEffort);
    let exact = match (route, data.root()) {
        (Route::Local, Root::Image(file))
            if is_instant && source::reflink_image(node, &order.source, file)? =>
        {
            rustix::fs::fsync(file)
                .map(|()| true)
                .map_err(|cause| Error::Disk {
                    step: "sync",
                    path: id.into(),
                    cause: cause.into(),
                })
        }
        (Route::Local, target) => {
            let runtime = tokio::runtime::Handle::current();
            copy_locally(target, request, control, |sender, request| {
                let _runtime = runtime.enter();
                source::serve(node, &order.source, sender, request, &Control::default());
            })
        }
        (Route::Remote(peer, key), target) => {
            let address = peer
                .address
                .parse()
                .map_err(|_| Error::Protocol("an address that is none"))?;
            tls::connect(address, id, &key, &peer.fingerprint)
                .and_then(|link| receive(link, target, request, control))
        }
    };
    if !matches!(exact, Err(Error::Refused { lasting: false, .. })) {
        node.operations.count("receive", &exact);
        node.change_item(id, |item| (item.measured_at, item.unchanged) = (None, 0));
    }
    let is_complete = exact? && demand != Demand::Draft;
    if is_complete {
        let _lock = source::lock(node, id);
        // A moved volume holds what a pod wrote, so it must never pass for unused. A clone has its source behind it.
        node.open_volume(id)
            .and_then(|mut volume| volume.finish_filling(demand == Demand::Final))
            .map_err(refusal)?;
        tracing::info!(volume = id, source = order.source, "filled");
    }
    Ok(is_complete)
}

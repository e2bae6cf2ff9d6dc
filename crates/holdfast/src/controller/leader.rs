//! One term as leader: watches feed the engine, and its steps are applied side by side.

use super::Metrics;
use crate::cluster::{Cluster, Collection, Events, Seen, StepError};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use holdfast_plan::base::object::{Key, Kind, Notice};
use holdfast_plan::config::settings::Settings;
use holdfast_plan::engine::{Engine, Job};
use holdfast_plan::model::World;
use holdfast_plan::planners;
use holdfast_plan::planners::capacity;
use jiff::Timestamp;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use tokio::sync::Notify;

/// Each step in flight holds a connection.
const CONCURRENT_STEPS: usize = 24;
/// Planning yields this often, so that watches and the lease keep up during a burst.
const PLANS_PER_TURN: usize = 64;
/// Keeps a write that the API server refuses from being repeated as fast as its own effects wake it.
const REFUSAL_PAUSE: Duration = Duration::from_millis(250);

pub struct Leader {
    engine: Mutex<Engine>,
    changed: Notify,
    /// Watches that have not finished their first list.
    unlisted: AtomicUsize,
}

impl Leader {
    pub fn engine(&self) -> MutexGuard<'_, Engine> {
        self.engine.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_synced(&self) -> bool {
        self.unlisted.load(Ordering::Relaxed) == 0
    }
}

/// Never returns.
pub async fn serve(cluster: &Cluster, events: &Events, metrics: &Metrics, settings: Settings) {
    let collections = collections(&settings);
    let engine = Mutex::new(Engine::new(settings, planners::ALL, Timestamp::now()));
    let leader = Arc::new(Leader {
        engine,
        changed: Notify::new(),
        unlisted: collections.len().into(),
    });
    metrics.follow(&leader);
    let mut watches = tokio::task::JoinSet::new();
    for (collection, scope) in collections {
        watches.spawn(feed(cluster.clone(), leader.clone(), collection, scope));
    }
    while !leader.is_synced() {
        leader.changed.notified().await;
    }
    tracing::info!("every kind is listed; serving");
    let mut running = FuturesUnordered::new();
    loop {
        for _ in 0..PLANS_PER_TURN {
            let mut engine = leader.engine();
            let Some(job) = (running.len() < CONCURRENT_STEPS)
                .then(|| engine.next(Timestamp::now()))
                .flatten()
            else {
                break;
            };
            if job.step.writes.is_empty() {
                engine.finish(&job, true, Timestamp::now());
                job.step
                    .notices
                    .into_iter()
                    .for_each(|notice| events.post(notice));
            } else {
                running.push(execute(cluster, events, metrics, &leader, job));
            }
        }
        let due = leader
            .engine()
            .next_due()
            .filter(|_| running.len() < CONCURRENT_STEPS);
        let wait = due.map(|due| {
            Timestamp::now()
                .duration_until(due)
                .try_into()
                .unwrap_or(Duration::ZERO)
        });
        let timer = async {
            match wait {
                Some(Duration::ZERO) => tokio::task::yield_now().await,
                // The cap bounds the harm of a wall clock that jumps.
                wait => {
                    tokio::time::sleep(wait.unwrap_or(Duration::MAX).min(Duration::from_secs(60)))
                        .await
                }
            }
        };
        tokio::select! {
            Some(()) = running.next() => {}
            () = leader.changed.notified() => {}
            () = timer => {}
            // A watch ends only by a panic, and a cache that is not fed must not be acted on.
            _ = watches.join_next() => return,
        }
    }
}

/// What to watch, and for a watch of one object, that object.
fn collections(settings: &Settings) -> Vec<(Collection, Option<Key>)> {
    let whole = |kind: &Kind| {
        let mut collection = Collection::all(*kind);
        collection.optional = matches!(
            kind,
            Kind::Snapshot | Kind::SnapshotContent | Kind::SnapshotClass
        );
        if *kind == Kind::Capacity {
            collection.namespace.clone_from(&settings.namespace);
            collection.label_selector = format!("{}={}", capacity::MANAGED_BY, capacity::MANAGER);
        }
        (collection, None)
    };
    let one_map = |key: Key| {
        let named =
            Collection::with_fields(Kind::ConfigMap, &format!("metadata.name={}", key.name));
        (
            Collection {
                namespace: key.namespace.clone(),
                ..named
            },
            Some(key),
        )
    };
    let kinds = World::KINDS.iter().filter(|kind| **kind != Kind::ConfigMap);
    kinds
        .map(whole)
        .chain(settings.config_maps().into_iter().map(one_map))
        .collect()
}

async fn feed(cluster: Cluster, leader: Arc<Leader>, collection: Collection, scope: Option<Key>) {
    let kind = collection.kind;
    let mut listed = false;
    let mut report = |seen: Seen| {
        if seen == Seen::ListEnded && !std::mem::replace(&mut listed, true) {
            leader.unlisted.fetch_sub(1, Ordering::Relaxed);
        }
        if let Err(error) = leader
            .engine()
            .observe(kind, scope.as_ref(), seen, Timestamp::now())
        {
            tracing::warn!(kind = kind.as_str(), %error, "skipping an object that cannot be read");
        }
        leader.changed.notify_one();
    };
    cluster.watch(&collection, &mut report).await;
}

async fn execute(cluster: &Cluster, events: &Events, metrics: &Metrics, leader: &Leader, job: Job) {
    tracing::debug!(planner = job.planner, writes = ?job.step.writes, "applying");
    let mut done = 0;
    let mut written = |kind, answer: Option<&str>| {
        done += 1;
        answer.inspect(|json| leader.engine().written(kind, json, Timestamp::now()));
    };
    let outcome = cluster.apply(&job.step, &mut written).await;
    metrics.count(&job, done, &outcome);
    job.step
        .notices_after(done)
        .for_each(|notice| events.post(notice.clone()));
    match &outcome {
        Ok(()) => {}
        Err(stale @ StepError::Stale(_)) => tracing::debug!(planner = job.planner, "{stale}"),
        Err(StepError::Failed { action, source }) => {
            let message = format!("Holdfast cannot {action}, and will keep trying: {source}");
            match job
                .subject
                .clone()
                .filter(|_| source.code().is_some_and(|code| code < 500 && code != 429))
            {
                Some(subject) => events.post(Notice::warning(subject, "RequestRefused", message)),
                None => tracing::warn!(planner = job.planner, "{message}"),
            }
            tokio::time::sleep(REFUSAL_PAUSE).await;
        }
    }
    leader
        .engine()
        .finish(&job, outcome.is_ok(), Timestamp::now());
}

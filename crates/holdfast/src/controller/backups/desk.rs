//! What all the work on backups shares: the cluster, and a way to run what blocks.

use crate::cluster::{Cluster, Events, StepError};
use crate::controller::cache::Cache;
use holdfast_backup::{Error, Result, session};
use holdfast_copy::{Link, tls};
use holdfast_plan::api::transfer::Offer;
use holdfast_plan::base::object::{Key, Kind};
use holdfast_plan::config::backup::BackupSettings;
use holdfast_plan::engine::Step;
use holdfast_plan::model::{Meta, World};
use jiff::Timestamp;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use tokio::time::sleep;

/// How often a step is planned again when the cache was behind.
const TRIES: u32 = 20;
const MOMENT: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_secs(5);

pub struct Desk<'a> {
    pub cluster: &'a Cluster,
    pub events: &'a Events,
    cache: &'a Cache,
    pub key: Arc<tls::Key>,
    pub settings: BackupSettings,
    pub namespace: String,
    /// The `kube-system` namespace, which is as old as the cluster and whose UID stands for it.
    pub home: Meta,
    /// Set when the term ends, so that no thread goes on writing beside the next leader.
    pub stop: Arc<AtomicBool>,
}

impl Drop for Desk<'_> {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
    }
}

impl<'a> Desk<'a> {
    pub async fn new(
        cluster: &'a Cluster,
        events: &'a Events,
        cache: &'a Cache,
        key: Arc<tls::Key>,
    ) -> Self {
        let home = loop {
            match cluster
                .get(Kind::Namespace, &Key::global("kube-system"))
                .await
            {
                Ok(json) => match json.and_then(|json| Meta::of_json(&json).ok()) {
                    Some(home) => break home,
                    None => tracing::warn!("backups wait for the namespace kube-system"),
                },
                Err(error) => {
                    tracing::warn!(%error, "backups wait, as the namespace kube-system cannot be read")
                }
            }
            sleep(RETRY).await;
        };
        let settings = cache.engine().world.settings.clone();
        Self {
            cluster,
            events,
            cache,
            key,
            settings: settings.backup,
            namespace: settings.namespace,
            home,
            stop: Arc::default(),
        }
    }

    /// Waits while any kind is being listed, as the planners do.
    pub async fn read<T>(&self, read: impl FnOnce(&World) -> T) -> T {
        while !self.cache.is_current() {
            sleep(MOMENT).await;
        }
        let engine = self.cache.engine();
        engine.world.unwatched(|| read(&engine.world))
    }

    /// Plans a step and applies it, and does so again if the cluster has changed meanwhile.
    pub async fn change(&self, plan: impl Fn(&World) -> Step) -> Result<()> {
        for _ in 0..TRIES {
            match self.apply(self.read(&plan).await).await {
                Ok(()) => return Ok(()),
                Err(StepError::Stale(_)) => sleep(MOMENT).await,
                Err(StepError::Failed { action, source }) => {
                    let message = format!("cannot {action}: {source}");
                    // An object that is invalid stays so, and must not hold up the rest.
                    return Err(match source.code() {
                        Some(400 | 413 | 422) => Error::Failed(message),
                        _ => Error::Unavailable(message),
                    });
                }
            }
        }
        Err(Error::Unavailable(
            "Holdfast's objects keep changing".into(),
        ))
    }

    /// For a report, which the next one makes up for.
    pub async fn report(&self, plan: impl Fn(&World) -> Step) {
        if let Err(error) = self.change(plan).await {
            tracing::warn!(%error, "cannot report on a backup");
        }
    }

    async fn apply(&self, step: Step) -> Result<(), StepError> {
        let mut done = 0;
        let mut written = |kind, answer: Option<&str>| {
            done += 1;
            if let Some(json) = answer {
                self.cache.written(kind, json, Timestamp::now());
            }
        };
        let outcome = self.cluster.apply(&step, &mut written).await;
        step.notices_after(done)
            .for_each(|notice| self.events.post(notice.clone()));
        outcome
    }
}

/// Not a blocking task, which the controller's exit would wait for.
pub async fn on_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (answer, answered) = tokio::sync::oneshot::channel();
    let thread = std::thread::Builder::new()
        .stack_size(STACK)
        .spawn(move || answer.send(work()).is_ok());
    thread.map_err(|error| Error::Unavailable(format!("cannot start a thread: {error}")))?;
    answered.await.map_err(|_| Error::Cancelled)?
}

/// Trees nest deeply. Only the part that is used takes memory.
const STACK: usize = 16 << 20;

/// It blocks.
pub fn call(node: &str, agent: &Offer, key: &tls::Key) -> Result<Link> {
    let unreachable = |cause: &dyn std::fmt::Display| {
        Error::Unavailable(format!(
            "the controller cannot reach the agent on {node} ({cause}); check that it runs, and that no network policy is in the way"
        ))
    };
    let address = agent.address.parse().map_err(|error| unreachable(&error))?;
    tls::connect(address, session::DOOR, key, &agent.fingerprint)
        .map_err(|error| unreachable(&error))
}

//! The controller's metrics.

use super::cache::Cache;
use crate::cluster::StepError;
use holdfast_plan::engine::Job;
use holdfast_plan::gauges::{self, Gauge};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;
use std::sync::{Arc, Weak};

type Counters<const LABELS: usize> = Family<[(&'static str, &'static str); LABELS], Counter>;

#[derive(Clone, Default)]
pub struct Metrics {
    steps: Counters<2>,
    actions: Counters<1>,
    /// Lives only while this replica leads.
    cache: Arc<Mutex<Weak<Cache>>>,
}

impl Metrics {
    pub fn new() -> (Self, Registry) {
        let metrics = Self::default();
        let mut registry = Registry::default();
        registry.register(
            "holdfast_controller_steps",
            "Steps that write to the API server",
            metrics.steps.clone(),
        );
        registry.register(
            "holdfast_controller_actions",
            "What those steps did, by Event reason",
            metrics.actions.clone(),
        );
        let scraped = metrics.clone();
        crate::service::register_gauges(&mut registry, move || scraped.gauges());
        (metrics, registry)
    }

    pub fn follow(&self, cache: &Arc<Cache>) {
        *self.cache.lock() = Arc::downgrade(cache);
    }

    fn gauges(&self) -> Vec<Gauge> {
        let cache = self
            .cache
            .lock()
            .upgrade()
            .filter(|cache| cache.is_synced());
        let help = "1 on the replica that leads and has listed the cluster";
        let mut all = vec![Gauge::single(
            "holdfast_controller_leader",
            help,
            cache.is_some().into(),
        )];
        if let Some(cache) = cache {
            all.extend(gauges::of(&cache.engine().world, jiff::Timestamp::now()));
        }
        all
    }

    pub fn count(&self, job: &Job, writes_done: usize, outcome: &Result<(), StepError>) {
        let result = match outcome {
            Ok(()) => "done",
            Err(StepError::Stale(_)) => "stale",
            Err(StepError::Failed { .. }) => "failed",
        };
        self.steps
            .get_or_create(&[("planner", job.planner), ("outcome", result)])
            .inc();
        for notice in job.step.notices_after(writes_done) {
            self.actions
                .get_or_create(&[("reason", notice.reason)])
                .inc();
        }
    }
}

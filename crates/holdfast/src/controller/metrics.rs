//! The controller's metrics. Gauges are read from the leader's cache at each scrape, so none can go stale.

use super::term::Term;
use crate::cluster::StepError;
use holdfast_plan::engine::Job;
use holdfast_plan::gauges::{self, Gauge};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;
use std::sync::{Arc, Mutex, PoisonError, Weak};

type Counters<const LABELS: usize> = Family<[(&'static str, &'static str); LABELS], Counter>;

#[derive(Clone, Debug, Default)]
pub struct Metrics {
    steps: Counters<2>,
    actions: Counters<1>,
    term: Arc<Mutex<Weak<Term>>>,
}

impl Metrics {
    pub fn new() -> (Self, Registry) {
        let (metrics, mut registry) = (Self::default(), Registry::default());
        registry.register("holdfast_controller_steps", "Steps that write to the API server", metrics.steps.clone());
        registry.register(
            "holdfast_controller_actions",
            "What those steps did, by Event reason",
            metrics.actions.clone(),
        );
        registry.register_collector(Box::new(metrics.clone()));
        (metrics, registry)
    }

    pub fn follow(&self, term: &Arc<Term>) {
        *self.term.lock().unwrap_or_else(PoisonError::into_inner) = Arc::downgrade(term);
    }

    pub fn count(&self, job: &Job, writes_done: usize, outcome: &Result<(), StepError>) {
        let result = match outcome {
            Ok(()) => "done",
            Err(StepError::Stale(_)) => "stale",
            Err(StepError::Failed { .. }) => "failed",
        };
        self.steps.get_or_create(&[("planner", job.planner), ("outcome", result)]).inc();
        for notice in job.step.notices_after(writes_done) {
            self.actions.get_or_create(&[("reason", notice.reason)]).inc();
        }
    }
}

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> std::fmt::Result {
        let term = self.term.lock().unwrap_or_else(PoisonError::into_inner).upgrade().filter(|term| term.is_synced());
        let leader = "1 on the replica that leads and has listed the cluster";
        let mut all = vec![Gauge::single("holdfast_controller_leader", leader, term.is_some().into())];
        all.extend(term.into_iter().flat_map(|term| gauges::of(&term.engine().world, jiff::Timestamp::now())));
        for Gauge { name, help, series } in all {
            let mut metric = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (labels, value) in series {
                let value = i64::try_from(value).unwrap_or(i64::MAX);
                match labels.is_empty() {
                    true => metric.encode_gauge(&value)?,
                    false => metric.encode_family(&labels)?.encode_gauge(&value)?,
                }
            }
        }
        Ok(())
    }
}

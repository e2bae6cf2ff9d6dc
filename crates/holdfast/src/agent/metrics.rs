//! The agent's metrics. Gauges are read from its state at each scrape, so none outlives its volume.

use super::node::Node;
use holdfast_plan::api::{NodeVolume, NodeVolumeStatus, PoolStatus, VolumePhase};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;
use std::fmt;
use std::sync::Arc;

type Labels = Vec<(&'static str, String)>;

#[derive(Default)]
pub struct Operations(Family<[(&'static str, &'static str); 2], Counter>);

impl Operations {
    pub fn count<T, E>(&self, operation: &'static str, result: &Result<T, E>) {
        self.0
            .get_or_create(&[("operation", operation), ("outcome", if result.is_ok() { "ok" } else { "error" })])
            .inc();
    }
}

pub fn registry(node: &Arc<Node>) -> Registry {
    let mut registry = Registry::default();
    registry.register("holdfast_volume_operations", "Operations on volumes", node.operations.0.clone());
    node.discovery.metrics.register(&mut registry);
    registry.register_collector(Box::new(Gauges(node.clone())));
    registry
}

struct Gauges(Arc<Node>);

impl fmt::Debug for Gauges {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("Gauges")
    }
}

impl Collector for Gauges {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let mut gauge = |name, help, samples: &mut dyn Iterator<Item = (Labels, u64)>| {
            let mut metric = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (labels, value) in samples {
                metric.encode_family(&labels)?.encode_gauge(&i64::try_from(value).unwrap_or(i64::MAX))?;
            }
            Ok(())
        };
        for disks in super::discovery::Metrics::gauges(&self.0) {
            gauge(disks.name, disks.help, &mut disks.series.into_iter())?;
        }
        let (node, state) = (&self.0.name, self.0.state());
        let named = state.named_pools();
        let pools = || state.survey.listed(&named).map(|pool| (pool_labels(node, pool), pool));
        let promised = |id: &str| state.stock.values().filter(|item| item.pool == id).map(|item| item.footprint).sum();
        let volumes = || {
            let reported = state.objects.iter().filter_map(|(id, object)| Some((id, object, object.status.as_ref()?)));
            let made =
                reported.filter(|(.., status)| matches!(status.phase, VolumePhase::Ready | VolumePhase::Trashed));
            made.map(|(id, object, status)| (volume_labels(id, object), id, status))
        };
        let used = |id, status: &NodeVolumeStatus| {
            state.stock.get(id).and_then(|item| Some(item.usage?.used_bytes)).or(status.used_bytes)
        };
        let with = |mut labels: Labels, name, value: &dyn fmt::Debug| {
            labels.push((name, format!("{value:?}")));
            (labels, 1)
        };
        gauge(
            "holdfast_pool_state",
            "1 for the pool's state.",
            &mut pools().map(|(labels, pool)| with(labels, "state", &pool.state)),
        )?;
        gauge(
            "holdfast_pool_size_bytes",
            "Its filesystem's size.",
            &mut pools().map(|(labels, pool)| (labels, pool.total_bytes)),
        )?;
        gauge(
            "holdfast_pool_available_bytes",
            "Its filesystem's free room.",
            &mut pools().map(|(labels, pool)| (labels, pool.available_bytes)),
        )?;
        gauge(
            "holdfast_pool_promised_bytes",
            "Promised to its volumes.",
            &mut pools().map(|(labels, pool)| (labels, promised(&pool.id))),
        )?;
        gauge(
            "holdfast_volume_health",
            "1 for the volume's health.",
            &mut volumes().map(|(labels, _, status)| with(labels, "health", &status.health)),
        )?;
        gauge(
            "holdfast_volume_size_bytes",
            "The volume's size.",
            &mut volumes().map(|(labels, _, status)| (labels, status.size_bytes)),
        )?;
        gauge(
            "holdfast_volume_used_bytes",
            "What it holds.",
            &mut volumes().filter_map(|(labels, id, status)| Some((labels, used(id, status)?))),
        )?;
        gauge(
            "holdfast_volume_enforced",
            "1 if a write past the size fails.",
            &mut volumes().map(|(labels, _, status)| (labels, status.enforced.into())),
        )
    }
}

fn pool_labels(node: &str, pool: &PoolStatus) -> Labels {
    labels(&[("node", node), ("pool", &pool.name), ("path", &pool.path), ("id", &pool.id)])
}

fn volume_labels(id: &str, object: &NodeVolume) -> Labels {
    let claim = object.spec.claim.clone().unwrap_or_default();
    labels(&[
        ("node", &object.spec.node),
        ("volume", id),
        ("namespace", &claim.namespace),
        ("persistentvolumeclaim", &claim.name),
    ])
}

/// The encoder does not escape values.
fn labels(pairs: &[(&'static str, &str)]) -> Labels {
    pairs.iter().map(|(name, value)| (*name, value.replace(['"', '\\', '\n'], "_"))).collect()
}

//! The agent's metrics.

use crate::agent::backends::whole_disk;
use crate::agent::state::agent::{Agent, State};
use holdfast_plan::api::VolumePhase;
use holdfast_plan::gauges::Gauge;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;
use std::sync::Arc;

#[derive(Default)]
pub struct Operations(Family<[(&'static str, &'static str); 2], Counter>);

impl Operations {
    pub fn count<T, E>(&self, operation: &'static str, result: &Result<T, E>) {
        self.0
            .get_or_create(&[
                ("operation", operation),
                ("outcome", if result.is_ok() { "ok" } else { "error" }),
            ])
            .inc();
    }
}

pub fn registry(node: &Arc<Agent>) -> Registry {
    let mut registry = Registry::default();
    registry.register(
        "holdfast_volume_operations",
        "Operations on volumes",
        node.operations.0.clone(),
    );
    node.discovery.metrics.register(&mut registry);
    let node = node.clone();
    crate::service::register_gauges(&mut registry, move || {
        let name = &node.name;
        let state = node.state();
        let disks = whole_disk::Metrics::gauges(name, &state);
        let pools = pool_gauges(name, &state);
        disks
            .into_iter()
            .chain(pools)
            .chain(volume_gauges(name, &state))
            .collect()
    });
    registry
}

fn pool_gauges(node: &str, state: &State) -> [Gauge; 4] {
    let mut states = Gauge::new("holdfast_pool_state", "1 for the pool's state.");
    let mut size = Gauge::new("holdfast_pool_size_bytes", "Its filesystem's size.");
    let mut available = Gauge::new(
        "holdfast_pool_available_bytes",
        "Its filesystem's free room.",
    );
    let mut promised = Gauge::new("holdfast_pool_promised_bytes", "Promised to its volumes.");
    for pool in state.survey.listed(&state.named_pools()) {
        let labels = [
            ("node", node),
            ("pool", &pool.name),
            ("path", &pool.path),
            ("id", &pool.id),
        ];
        states.add(
            &[&labels[..], &[("state", &format!("{:?}", pool.state))]].concat(),
            1,
        );
        size.add(&labels, pool.total_bytes);
        available.add(&labels, pool.available_bytes);
        let footprints = state
            .stock
            .values()
            .filter(|item| item.pool == pool.id)
            .map(|item| item.footprint);
        promised.add(&labels, footprints.fold(0, u64::saturating_add));
    }
    [states, size, available, promised]
}

fn volume_gauges(node: &str, state: &State) -> [Gauge; 4] {
    let mut health = Gauge::new("holdfast_volume_health", "1 for the volume's health.");
    let mut size = Gauge::new("holdfast_volume_size_bytes", "The volume's size.");
    let mut used = Gauge::new("holdfast_volume_used_bytes", "What it holds.");
    let mut enforced = Gauge::new(
        "holdfast_volume_enforced",
        "1 if a write past the size fails.",
    );
    for (id, object) in &state.objects {
        let made = object
            .status
            .as_ref()
            .filter(|it| matches!(it.phase, VolumePhase::Ready | VolumePhase::Trashed));
        let Some(status) = made else { continue };
        let claim = object.spec.claim.clone().unwrap_or_default();
        let labels = [
            ("node", node),
            ("volume", id),
            ("namespace", &claim.namespace),
            ("persistentvolumeclaim", &claim.name),
        ];
        health.add(
            &[&labels[..], &[("health", &format!("{:?}", status.health))]].concat(),
            1,
        );
        size.add(&labels, status.size_bytes);
        enforced.add(&labels, status.enforced.into());
        if let Some(bytes) = state
            .stock
            .get(id)
            .and_then(|item| Some(item.usage?.used_bytes))
            .or(status.used_bytes)
        {
            used.add(&labels, bytes);
        }
    }
    [health, size, used, enforced]
}

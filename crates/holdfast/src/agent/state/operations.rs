//! Counts the operations on volumes.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;

/// Clones share their counts.
#[derive(Clone, Default)]
pub struct Operations(Family<[(&'static str, &'static str); 2], Counter>);

impl Operations {
    pub fn register(&self, registry: &mut Registry) {
        registry.register(
            "holdfast_volume_operations",
            "Operations on volumes",
            self.0.clone(),
        );
    }

    pub fn count<T, E>(&self, operation: &'static str, result: &Result<T, E>) {
        let outcome = if result.is_ok() { "ok" } else { "error" };
        let labels = [("operation", operation), ("outcome", outcome)];
        self.0.get_or_create(&labels).inc();
    }
}

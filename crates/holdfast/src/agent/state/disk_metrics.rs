//! Discovery's metrics. Those that the static provisioner had keep its names and labels, for its dashboards.

use holdfast_plan::api::NodeVolumeSpec;
use holdfast_plan::api::discovery::{DiskClass, VolumeMode};
use holdfast_plan::gauges::label_value;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use std::time::{Duration, Instant};

type Labels = Vec<(&'static str, String)>;

/// Prometheus' default buckets.
const SECONDS: [f64; 11] = [
    0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0,
];
const CAPACITY_STEP_GIB: u64 = 500;

/// Clones share their counts.
#[derive(Clone)]
pub struct DiskMetrics {
    discoveries: Family<Labels, Counter>,
    discovery_seconds: Family<Labels, Histogram>,
    wipes: Family<Labels, Counter>,
    failed_wipes: Family<Labels, Counter>,
    wipe_seconds: Family<Labels, Histogram>,
    running: Gauge,
    succeeded: Gauge,
    failed: Gauge,
}

impl Default for DiskMetrics {
    fn default() -> Self {
        let seconds =
            || Family::<Labels, Histogram>::new_with_constructor(|| Histogram::new(SECONDS));
        Self {
            discoveries: Family::default(),
            discovery_seconds: seconds(),
            wipes: Family::default(),
            failed_wipes: Family::default(),
            wipe_seconds: seconds(),
            running: Gauge::default(),
            succeeded: Gauge::default(),
            failed: Gauge::default(),
        }
    }
}

pub struct Wipe<'a> {
    metrics: &'a DiskMetrics,
    labels: Labels,
    details: Labels,
    started: Instant,
}

pub fn mode_label(block: bool) -> &'static str {
    if block { "Block" } else { "Filesystem" }
}

impl DiskMetrics {
    pub fn register(&self, registry: &mut Registry) {
        let all = registry.sub_registry_with_prefix("local_volume_provisioner");
        all.register(
            "proctable_running",
            "Wipes in progress",
            self.running.clone(),
        );
        all.register(
            "proctable_succeeded",
            "Wipes that ended well",
            self.succeeded.clone(),
        );
        all.register(
            "proctable_failed",
            "Tries at a wipe that failed",
            self.failed.clone(),
        );
        let pvs = all.sub_registry_with_prefix("persistentvolume");
        pvs.register("discovery", "Disks offered", self.discoveries.clone());
        pvs.register(
            "discovery_duration_seconds",
            "How long the look took",
            self.discovery_seconds.clone(),
        );
        pvs.register("delete", "Disks wiped", self.wipes.clone());
        pvs.register(
            "delete_failed",
            "Tries at a wipe that failed",
            self.failed_wipes.clone(),
        );
        pvs.register(
            "delete_duration_seconds",
            "How long a wipe took",
            self.wipe_seconds.clone(),
        );
    }

    pub fn discovered(&self, class: Option<&DiskClass>, took: Duration) {
        let is_block = class.is_some_and(|class| class.volume_mode == VolumeMode::Block);
        let labels = vec![("mode", mode_label(is_block).into())];
        self.discoveries.get_or_create(&labels).inc();
        self.discovery_seconds
            .get_or_create(&labels)
            .observe(took.as_secs_f64());
    }

    pub fn wiping(&self, volume: &NodeVolumeSpec, cleaner: &[String]) -> Wipe<'_> {
        self.running.inc();
        let is_device = volume
            .disk
            .as_ref()
            .is_some_and(|disk| disk.mount_point.is_none());
        let program = cleaner
            .first()
            .map_or("/scripts/quick_reset.sh", String::as_str);
        let program = if is_device {
            label_value(program)
        } else {
            String::new()
        };
        let steps = volume.size_bytes.div_ceil(CAPACITY_STEP_GIB << 30);
        Wipe {
            metrics: self,
            labels: vec![
                ("mode", mode_label(is_device).into()),
                ("type", "process".into()),
            ],
            details: vec![
                ("capacity", format!("{}G", steps * CAPACITY_STEP_GIB)),
                ("cleanup_command", program),
            ],
            started: Instant::now(),
        }
    }
}

impl Wipe<'_> {
    pub fn end(self, succeeded: bool) {
        let Self {
            metrics,
            labels,
            details,
            started,
        } = self;
        metrics.running.dec();
        if succeeded {
            metrics.succeeded.inc();
            metrics.wipes.get_or_create(&labels).inc();
            metrics
                .wipe_seconds
                .get_or_create(&[labels, details].concat())
                .observe(started.elapsed().as_secs_f64());
        } else {
            metrics.failed.inc();
            metrics.failed_wipes.get_or_create(&labels).inc();
        }
    }
}

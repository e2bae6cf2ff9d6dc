//! The counters and gauges of the disks beneath the pools, as last read.

use crate::agent::state::{DiskReading, Pools};
use holdfast_plan::api::PoolStatus;
use holdfast_plan::gauges::label_value;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::metrics::counter::ConstCounter;
use std::fmt;
use std::sync::Arc;

pub struct DiskCollector {
    pub node: String,
    pub pools: Arc<Pools>,
}

/// A further label if any, and the value if it is known.
type Sample = (Option<(&'static str, &'static str)>, Option<f64>);

struct Family {
    name: &'static str,
    help: &'static str,
    kind: MetricType,
    samples: fn(&PoolStatus, &DiskReading) -> Vec<Sample>,
}

const FAMILIES: &[Family] = &[
    Family {
        name: "holdfast_disk_failing",
        help: "1 if the disk is failing, and so takes no new volume.",
        kind: Gauge,
        samples: |pool, _| vec![(None, Some(pool.failing().is_some().into()))],
    },
    Family {
        name: "holdfast_disk_requests",
        help: "Requests that the device has completed.",
        kind: Counter,
        samples: |_, disk| by_operation(disk.traffic.map(|it| [it.reads, it.writes]), 1.0),
    },
    Family {
        name: "holdfast_disk_request_seconds",
        help: "The time that those requests took together.",
        kind: Counter,
        samples: |_, disk| {
            let traffic = disk.traffic;
            let times = traffic.map(|it| [it.read_milliseconds, it.write_milliseconds]);
            by_operation(times, 1000.0)
        },
    },
    Family {
        name: "holdfast_disk_errors",
        help: "Errors, by who counted them.",
        kind: Counter,
        samples: |_, disk| {
            let counts = [
                ("filesystem", disk.filesystem_errors),
                ("command", disk.command_errors),
                ("media", disk.nvme.map(|log| log.media_errors)),
            ];
            let sample = |(source, count): (&'static str, Option<u64>)| {
                (Some(("source", source)), count.map(|count| count as f64))
            };
            counts.map(sample).into()
        },
    },
    Family {
        name: "holdfast_disk_wear_ratio",
        help: "How much of an NVMe drive's rated life is used.",
        kind: Gauge,
        samples: |_, disk| ratio(disk.nvme.map(|log| log.wear_percent)),
    },
    Family {
        name: "holdfast_disk_spare_ratio",
        help: "How much of an NVMe drive's spare room is left.",
        kind: Gauge,
        samples: |_, disk| ratio(disk.nvme.map(|log| log.spare_percent)),
    },
    Family {
        name: "holdfast_disk_critical_warning",
        help: "The bits of an NVMe drive's critical warning.",
        kind: Gauge,
        samples: |_, disk| vec![(None, disk.nvme.map(|log| log.critical_warning.into()))],
    },
];

fn by_operation(counts: Option<[u64; 2]>, per_unit: f64) -> Vec<Sample> {
    let pairs = ["read", "write"]
        .into_iter()
        .zip(counts.into_iter().flatten());
    pairs
        .map(|(name, count)| (Some(("operation", name)), Some(count as f64 / per_unit)))
        .collect()
}

fn ratio(percent: Option<u8>) -> Vec<Sample> {
    vec![(None, percent.map(|percent| f64::from(percent) / 100.0))]
}

impl fmt::Debug for DiskCollector {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("DiskCollector")
    }
}

impl Collector for DiskCollector {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let pools = self.pools.listing().pools.into_iter();
        let disks: Vec<_> = pools
            .filter_map(|pool| Some((self.pools.disk_figures.of(&pool.id)?, pool)))
            .collect();
        for family in FAMILIES {
            let mut metric =
                encoder.encode_descriptor(family.name, family.help, None, family.kind)?;
            for (disk, pool) in &disks {
                for (further, value) in (family.samples)(pool, disk) {
                    let Some(value) = value else {
                        continue;
                    };
                    let labels = self.labels(pool, disk, further);
                    let mut series = metric.encode_family(&labels)?;
                    match family.kind {
                        Counter => ConstCounter::new(value).encode(series)?,
                        _ => series.encode_gauge(&value)?,
                    }
                }
            }
        }
        Ok(())
    }
}

impl DiskCollector {
    fn labels(
        &self,
        pool: &PoolStatus,
        disk: &DiskReading,
        further: Option<(&'static str, &str)>,
    ) -> Vec<(&'static str, String)> {
        let own = [
            ("node", self.node.as_str()),
            ("pool", &pool.name),
            ("path", &pool.path),
            ("id", &pool.id),
            ("device", &disk.device),
        ];
        let all = own.into_iter().chain(further);
        all.map(|(label, text)| (label, label_value(text)))
            .collect()
    }
}

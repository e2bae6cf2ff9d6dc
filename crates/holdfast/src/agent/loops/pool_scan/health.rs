//! Reads the counters of the disks beneath the pools, and has each disk judged.

use crate::agent::state::{DiskFigures, DiskReading, Errands, Machine};
use holdfast_disk::drive::{Drive, NvmeLog, Traffic};
use holdfast_plan::agent::disk_health::{self as plan, LATENCY_WINDOW};
use holdfast_plan::agent::pools::PoolScan;
use holdfast_plan::api::{DiskHealth, PoolStatus, is_served};
use jiff::Timestamp;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Scans follow each other closely while volumes come and go.
const COUNTERS_EVERY: Duration = Duration::from_secs(5);
/// The command wakes a drive that is saving power.
const NVME_EVERY: Duration = Duration::from_secs(300);
const NVME_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct HealthReader {
    /// By the pool's id.
    disks: BTreeMap<String, Disk>,
    errands: Errands,
}

#[derive(Default)]
struct Disk {
    reading: DiskReading,
    read_at: Option<Instant>,
    nvme_read_at: Option<Instant>,
    /// When the present window of latency began, and the counters then.
    window: Option<(Instant, Traffic)>,
    is_slow: bool,
}

impl HealthReader {
    /// Gives each served pool its disk's health. The others keep what was last known of theirs.
    pub fn assess(
        &mut self,
        machine: &Arc<Machine>,
        scan: &mut PoolScan,
        last: &PoolScan,
        figures: &DiskFigures,
    ) {
        self.disks.retain(|id, _| {
            scan.find(id)
                .is_some_and(|pool| is_served(pool) || pool.unresponsive)
        });
        for pool in scan.all_mut().filter(|pool| is_served(pool)) {
            let disk = self.disks.entry(pool.id.clone()).or_default();
            if is_due(&mut disk.read_at, COUNTERS_EVERY) {
                disk.read(machine, pool, &self.errands);
            }
            let before = last.find(&pool.id).and_then(|it| it.disk_health.as_deref());
            let health = plan::judge(before, &disk.figures(), Timestamp::now());
            pool.disk_health = (health != DiskHealth::default()).then(|| health.into());
        }
        let readings = self.disks.iter();
        let readings = readings.map(|(id, disk)| (id.clone(), disk.reading.clone()));
        figures.set(readings.collect());
    }
}

impl Disk {
    fn read(&mut self, machine: &Arc<Machine>, pool: &PoolStatus, errands: &Errands) {
        let Some(drive) = Drive::beneath(&machine.host, &pool.filesystem, &pool.device) else {
            return;
        };
        let mut nvme = self.reading.nvme;
        if drive.has_nvme() && is_due(&mut self.nvme_read_at, NVME_EVERY) {
            nvme = read_nvme(machine, &drive, errands).or(nvme);
        }
        self.reading = DiskReading {
            device: drive.name().into(),
            traffic: drive.traffic(),
            filesystem_errors: drive.filesystem_errors(),
            command_errors: drive.command_errors(),
            nvme,
        };
        self.follow_latency();
    }

    fn follow_latency(&mut self) {
        let Some(now) = self.reading.traffic else {
            return;
        };
        let (began, then) = *self.window.get_or_insert((Instant::now(), now));
        if began.elapsed() >= LATENCY_WINDOW {
            self.is_slow = plan::is_slow(
                now.requests().saturating_sub(then.requests()),
                now.milliseconds().saturating_sub(then.milliseconds()),
            );
            self.window = Some((Instant::now(), now));
        }
    }

    fn figures(&self) -> DiskHealth {
        let nvme = self.reading.nvme;
        // The API's integers are signed.
        let storable = |count: u64| count.min(i64::MAX as u64);
        DiskHealth {
            filesystem_errors: self.reading.filesystem_errors.map(storable),
            media_errors: nvme.map(|log| storable(log.media_errors)),
            wear_percent: nvme.map(|log| log.wear_percent.into()),
            critical_warning: nvme.map(|log| log.critical_warning.into()),
            slow: self.is_slow,
            ..DiskHealth::default()
        }
    }
}

fn read_nvme(machine: &Arc<Machine>, drive: &Drive, errands: &Errands) -> Option<NvmeLog> {
    let machine = machine.clone();
    let asked = drive.clone();
    let errand = errands.start(drive.name(), move || asked.nvme_log(&machine.host));
    errand
        .answer_by(Instant::now() + NVME_PATIENCE)?
        .inspect_err(|error| tracing::warn!(%error, "a drive's wear and warnings are unknown"))
        .ok()?
}

/// If it is, it counts as done now.
fn is_due(last: &mut Option<Instant>, every: Duration) -> bool {
    let is_due = last.is_none_or(|last| last.elapsed() >= every);
    if is_due {
        *last = Some(Instant::now());
    }
    is_due
}

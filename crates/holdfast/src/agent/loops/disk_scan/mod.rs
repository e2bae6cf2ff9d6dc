//! Looks at the classes' folders whenever they, the mount table or this node's objects change.

mod probe;
#[cfg(test)]
mod tests;
mod watches;

use self::probe::Prober;
use self::watches::Watches;
use crate::agent::backends::whole_disk::ledger::{Entry, Stage};
use crate::agent::backends::whole_disk::{self, WholeDisks};
use crate::agent::state::{DiskMetrics, Machine, NodeReport, Objects, Signals, blocking};
use holdfast_disk::Result;
use holdfast_plan::agent::disks::eligibility::{self, Eligibility, Found};
use holdfast_plan::agent::disks::tenancy;
use holdfast_plan::api::UnownedVolume;
use holdfast_plan::api::discovery::{DiscoveryConfig, DiscoveryStatus, DiskEntry, EntryState};
use holdfast_plan::base::duration;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::time::sleep;

/// Nothing announces that a disk was emptied, or that a device was let go.
const WHILE_IDLE: Duration = Duration::from_secs(10);
/// udev makes a device's links a moment after the device.
const AFTER_A_CHANGE: Duration = Duration::from_secs(1);
const COALESCE: Duration = Duration::from_millis(50);

pub struct DiskScanner {
    machine: Arc<Machine>,
    objects: Arc<Objects>,
    signals: Arc<Signals>,
    metrics: DiskMetrics,
    report: Arc<NodeReport>,
    disks: Arc<WholeDisks>,
    /// Started with the first class, as most nodes have none.
    watches: Option<Watches>,
    /// The id of each free disk's next tenancy, by identity.
    offers: BTreeMap<String, String>,
    seen: Vec<Seen>,
}

/// What a volume's health depends on, of one entry.
#[derive(PartialEq)]
struct Seen {
    path: String,
    identity: Option<String>,
    read_only: bool,
}

impl DiskScanner {
    pub fn new(disks: Arc<WholeDisks>, report: Arc<NodeReport>) -> Self {
        Self {
            machine: disks.machine.clone(),
            objects: disks.objects.clone(),
            signals: disks.signals.clone(),
            metrics: disks.metrics.clone(),
            report,
            disks,
            watches: None,
            offers: BTreeMap::new(),
            seen: Vec::new(),
        }
    }

    /// Scans in the background. Until the first scan ends, the status keeps what the last agent found.
    pub fn start(mut self) {
        let inventory = self.objects.inventory();
        let last = inventory.and_then(|it| it.status.as_ref()?.discovery.clone());
        if let Some(last) = &last {
            self.offers = tenancy::offers_in(last);
        }
        self.report.set_disks(last, Vec::new());
        tokio::spawn(self.run());
    }

    async fn run(mut self) {
        let mut changed = false;
        loop {
            if self.watches.is_none() && self.objects.discovery_spec().is_some() {
                self.watches = Some(Watches::start(&self.machine, &self.signals));
            }
            self = blocking(|| self.scan()).await;
            sleep(COALESCE).await;
            let patience = if changed {
                AFTER_A_CHANGE
            } else {
                self.resync_period()
            };
            changed = self.signals.disk_scan.raised_within(patience).await;
        }
    }

    fn resync_period(&self) -> Duration {
        let spec = self.objects.discovery_spec();
        let configured =
            spec.and_then(|spec| duration::parse(&spec.config.min_resync_period?).ok());
        configured.map_or(WHILE_IDLE, |period| {
            period.clamp(AFTER_A_CHANGE, WHILE_IDLE)
        })
    }

    fn scan(mut self) -> Self {
        if let Err(error) = self.try_scan() {
            tracing::warn!(%error, "cannot look for disks");
        }
        self
    }

    fn try_scan(&mut self) -> Result<()> {
        let started = Instant::now();
        let generation = self.objects.generation();
        let is_configured = self.objects.discovery_spec().is_some();
        let inspector = self.disks.inspector()?;
        let ledger = self.disks.ledger()?;
        let config = &inspector.spec.config;
        if let Some(watches) = &self.watches {
            watches.add_folders(&self.machine.host, config);
        }

        let found = inspector.entries();
        let records = ledger.all()?;
        let mut holders = Vec::new();
        let mut reserved = Vec::new();
        if !found.is_empty() {
            holders = inspector.holders(&found, &records);
            reserved = inspector.reserved();
        }

        // An id that a volume has had is never offered again.
        self.offers.retain(|_, id| {
            !records.contains_key(id) && holders.iter().all(|holder| holder.id != *id)
        });
        let eligibility = Eligibility {
            config,
            found: &found,
            holders: &holders,
            reserved: &reserved,
        };
        let mut entries = eligibility.entries(&mut Prober {
            node: &self.machine.name,
            inspector: &inspector,
            ledger: &ledger,
            offers: &mut self.offers,
        });
        if let Some(damage) = ledger.stray_damage(|id| self.objects.has_volume(id))? {
            for entry in &mut entries {
                eligibility::withhold(entry, &damage.to_string());
            }
        }
        self.offers.retain(|_, id| {
            entries
                .iter()
                .any(|entry| entry.volume.as_ref() == Some(id))
        });

        self.announce_changes(config, &entries, started);
        let status = is_configured.then_some(DiscoveryStatus {
            observed_generation: generation,
            entries,
        });
        self.report.set_disks(status, self.unowned(&found, records));
        self.wake_volumes_if_changed(found);
        Ok(())
    }

    fn announce_changes(&self, config: &DiscoveryConfig, entries: &[DiskEntry], started: Instant) {
        let before = self.report.discovery().unwrap_or_default().entries;
        for entry in entries.iter().filter(|entry| !before.contains(entry)) {
            let DiskEntry {
                class,
                path,
                state,
                reason,
                ..
            } = entry;
            let message = entry.message.as_deref().unwrap_or("disk surveyed");
            tracing::info!(class, path, ?state, ?reason, "{message}");
            if *state == EntryState::Free {
                self.metrics
                    .discovered(config.storage_class_map.get(class), started.elapsed());
            }
        }
    }

    /// The tenancies whose NodeVolumes are gone, and whose disks are here with their data.
    fn unowned(&self, found: &[Found], records: BTreeMap<String, Entry>) -> Vec<UnownedVolume> {
        let mut unowned = Vec::new();
        for (id, entry) in records {
            if entry.stage != Stage::Wiped
                && !self.objects.has_volume(&id)
                && let Some(spec) =
                    tenancy::rebuilt_spec(entry.description, &self.machine.name, found)
            {
                unowned.push(UnownedVolume { id, spec });
            }
        }
        unowned
    }

    fn wake_volumes_if_changed(&mut self, found: Vec<Found>) {
        let seen: Vec<_> = found.into_iter().map(Seen::of).collect();
        if seen == self.seen {
            return;
        }
        self.seen = seen;
        for (id, object) in self.objects.volumes() {
            if whole_disk::serves(&object.spec) {
                self.objects.wake(&id);
            }
        }
    }
}

impl Seen {
    fn of(found: Found) -> Self {
        let disk = found.disk.ok();
        Self {
            path: found.path,
            read_only: disk.as_ref().is_some_and(|disk| disk.read_only),
            identity: disk.map(|disk| disk.identity),
        }
    }
}

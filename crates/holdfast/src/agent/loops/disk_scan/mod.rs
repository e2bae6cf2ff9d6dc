//! Looks at the classes' folders whenever they, the mount table or this node's objects change.

#[cfg(test)]
mod tests;

use crate::agent::backends::whole_disk::inspector::DiskInspector;
use crate::agent::backends::whole_disk::ledger::{Entry, Ledger, Stage};
use crate::agent::backends::whole_disk::{ID_PREFIX, Report};
use crate::agent::state::agent::Agent;
use holdfast_disk::Result;
use holdfast_disk::mount_table::{MountTable, MountWatch};
use holdfast_disk::whole_disk::FolderWatch;
use holdfast_plan::agent::disks::eligibility::{self, Eligibility, Found, Probe};
use holdfast_plan::api::discovery::{
    DiscoveryStatus, DiskEntry, EntryReason, EntryState, PublishAs,
};
use holdfast_plan::api::{NodeVolumeSpec, UnownedVolume, VolumeKind};
use holdfast_plan::base::{duration, names};
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::time::{sleep, timeout};

/// Nothing announces that a disk was emptied, or that a device was let go.
const WHILE_IDLE: Duration = Duration::from_secs(10);
/// udev makes a device's links a moment after the device.
const AFTER_A_CHANGE: Duration = Duration::from_secs(1);
const COALESCE: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Scanner {
    /// Started with the first class, as most nodes have none.
    folders: Option<Arc<FolderWatch>>,
    watching: bool,
    /// The id of each free disk's next tenancy, by identity.
    offers: BTreeMap<String, String>,
    /// Each entry's path, identity and whether it is read-only.
    seen: Vec<(String, Option<(String, bool)>)>,
}

/// Scans in the background. Until the first scan ends, the status keeps what the last agent found.
pub fn start(node: &Arc<Agent>) {
    let last = node
        .state()
        .inventory
        .as_ref()
        .and_then(|inventory| inventory.status.as_ref()?.discovery.clone());
    let free = last
        .iter()
        .flat_map(|status| &status.entries)
        .filter(|entry| is_offer(entry));
    let offers = free
        .filter_map(|entry| entry.identity.clone().zip(entry.volume.clone()))
        .collect();
    node.state().discovery.status = last;
    let node = node.clone();
    let mut scanner = Scanner {
        offers,
        ..Scanner::default()
    };
    tokio::spawn(async move {
        let mut changed = false;
        loop {
            scanner.watch(&node);
            scanner = node.blocking(|node| scanner.scan(node)).await;
            sleep(COALESCE).await;
            let patience = if changed {
                AFTER_A_CHANGE
            } else {
                resync_period(&node)
            };
            changed = timeout(patience, node.discovery.scan_wanted.notified())
                .await
                .is_ok();
        }
    });
}

fn is_offer(entry: &DiskEntry) -> bool {
    entry.state == EntryState::Free || entry.reason == Some(EntryReason::ForeignVolume)
}

fn resync_period(node: &Agent) -> Duration {
    let state = node.state();
    let period = state
        .settings
        .discovery
        .as_ref()
        .and_then(|spec| spec.config.min_resync_period.as_deref());
    period
        .and_then(|text| duration::parse(text).ok())
        .unwrap_or(WHILE_IDLE)
        .clamp(AFTER_A_CHANGE, WHILE_IDLE)
}

impl Scanner {
    fn watch(&mut self, node: &Arc<Agent>) {
        if self.watching || node.state().settings.discovery.is_none() {
            return;
        }
        self.watching = true;
        let warn =
            |error| tracing::warn!(%error, "new disks will be noticed only every few seconds");
        self.folders = FolderWatch::new().map(Arc::new).map_err(warn).ok();
        if let Some((folders, node)) = self.folders.clone().zip(Some(node.clone())) {
            std::thread::spawn(move || {
                while folders.wait().is_ok() {
                    node.discovery.scan_wanted.notify_one();
                }
            });
        }
        if let Some((mounts, node)) = MountWatch::new().map_err(warn).ok().zip(Some(node.clone())) {
            std::thread::spawn(move || follow_mounts(&node, &mounts));
        }
    }

    fn scan(mut self, node: &Agent) -> Self {
        if let Err(error) = self.try_scan(node) {
            tracing::warn!(%error, "cannot look for disks");
        }
        self
    }

    pub fn try_scan(&mut self, node: &Agent) -> Result<()> {
        let started = Instant::now();
        // The generation is read first, so that it never claims a newer spec than the one used.
        let (generation, configured) = {
            let state = node.state();
            (
                state
                    .inventory
                    .as_ref()
                    .and_then(|it| it.metadata.generation),
                state.settings.discovery.is_some(),
            )
        };
        let inspector = DiskInspector::new(node)?;
        let ledger = Ledger::open(node)?;
        let config = &inspector.spec.config;
        for folder in config
            .storage_class_map
            .values()
            .map(|class| class.host_dir.as_str())
            .chain(["/dev"])
        {
            if let Some(Err(error)) = self
                .folders
                .as_ref()
                .map(|watch| watch.add(&node.host, Path::new(folder)))
            {
                tracing::debug!(%error, "a folder is not watched");
            }
        }
        let found = inspector.entries();
        let records = ledger.all()?;
        let (holders, reserved) = match found.is_empty() {
            true => Default::default(),
            false => (inspector.holders(&found, &records), inspector.reserved()),
        };
        self.offers.retain(|_, id| {
            !records.contains_key(id) && holders.iter().all(|holder| holder.id != *id)
        });
        let mut probe = Prober {
            inspector: &inspector,
            ledger: &ledger,
            offers: &mut self.offers,
        };
        let mut entries = Eligibility {
            config,
            found: &found,
            holders: &holders,
            reserved: &reserved,
        }
        .entries(&mut probe);
        if let Some(damage) = ledger.stray_damage(node)? {
            entries
                .iter_mut()
                .for_each(|entry| eligibility::withhold(entry, &damage.to_string()));
        }
        self.offers.retain(|_, id| {
            entries
                .iter()
                .any(|entry| entry.volume.as_ref() == Some(id))
        });
        let before = node
            .state()
            .discovery
            .status
            .clone()
            .unwrap_or_default()
            .entries;
        for entry in entries.iter().filter(|entry| !before.contains(entry)) {
            let DiskEntry {
                class,
                path,
                state,
                reason,
                message,
                ..
            } = entry;
            tracing::info!(
                class,
                path,
                ?state,
                ?reason,
                "{}",
                message.as_deref().unwrap_or("disk surveyed")
            );
            if *state == EntryState::Free {
                node.discovery
                    .metrics
                    .discovered(config.storage_class_map.get(class), started.elapsed());
            }
        }
        let status = configured.then(|| DiscoveryStatus {
            observed_generation: generation.unwrap_or(0),
            entries,
        });
        let report = Report {
            status,
            unowned: unowned(node, &found, records),
        };
        node.state().discovery = report;
        node.inventory_wanted.notify_one();
        self.wake_volumes_if_changed(node, found);
        Ok(())
    }

    fn wake_volumes_if_changed(&mut self, node: &Agent, found: Vec<Found>) {
        let essence = |found: Found| {
            (
                found.path,
                found.disk.ok().map(|disk| (disk.identity, disk.read_only)),
            )
        };
        let seen: Vec<_> = found.into_iter().map(essence).collect();
        if seen != self.seen {
            self.seen = seen;
            let objects = node.state().objects.clone();
            objects
                .iter()
                .filter(|(_, object)| object.spec.kind == VolumeKind::Disk)
                .for_each(|(id, _)| node.wake(id));
        }
    }
}

/// Pods come and go all the time, and their mounts bring no disk.
fn follow_mounts(node: &Agent, watch: &MountWatch) {
    let of_pods = |point: &Path| point.starts_with(&node.kubelet_dir) || point.starts_with("/run");
    let mut last = Vec::new();
    while watch.wait().is_ok() {
        let mut mounts = MountTable::read().map(|table| table.0).unwrap_or_default();
        mounts.retain(|mount| {
            node.host
                .path_on_node(&mount.point)
                .is_some_and(|point| !of_pods(&point))
        });
        if mounts != last {
            last = mounts;
            node.discovery.scan_wanted.notify_one();
        }
        std::thread::sleep(COALESCE);
    }
}

/// The tenancies whose NodeVolumes are gone, and whose disks are here with their data.
fn unowned(node: &Agent, found: &[Found], records: BTreeMap<String, Entry>) -> Vec<UnownedVolume> {
    let describe = |(id, entry): (String, Entry)| {
        let is_it = |found: &&Found| {
            found
                .disk
                .as_ref()
                .is_ok_and(|disk| disk.identity == entry.description.pool)
        };
        let found = found
            .iter()
            .find(is_it)
            .filter(|_| entry.stage != Stage::Wiped)?;
        let mut spec = NodeVolumeSpec {
            node: node.name.clone(),
            existing: true,
            ..entry.description
        };
        // Whatever PV it gets from here is a CSI one.
        let disk = spec.disk.get_or_insert_default();
        disk.path = found.path.clone();
        disk.publish_as = PublishAs::Csi;
        disk.mount_point = found.disk.as_ref().ok()?.mount_point.clone();
        Some(UnownedVolume { id, spec })
    };
    records
        .into_iter()
        .filter(|(id, _)| !node.state().objects.contains_key(id))
        .filter_map(describe)
        .collect()
}

struct Prober<'a> {
    inspector: &'a DiskInspector<'a>,
    ledger: &'a Ledger,
    offers: &'a mut BTreeMap<String, String>,
}

impl Probe for Prober<'_> {
    fn user(&mut self, path: &str) -> Result<Option<String>, String> {
        self.inspector
            .open(path)
            .and_then(|disk| self.inspector.user(&disk))
            .map_err(|error| error.to_string())
    }

    fn data(&mut self, path: &str) -> Result<Option<String>, String> {
        let look = || {
            let disk = self.inspector.open(path)?;
            disk.sign_of_data(
                self.ledger
                    .fingerprint(&disk.identity()?.unwrap_or_default())?
                    .as_deref(),
            )
        };
        look().map_err(|error| error.to_string())
    }

    fn next_id(&mut self, identity: &str) -> String {
        let fresh = || {
            names::digest(&[
                &self.inspector.node.name,
                identity,
                &jiff::Timestamp::now().to_string(),
            ])
        };
        self.offers
            .entry(identity.into())
            .or_insert_with(|| format!("{ID_PREFIX}{}", fresh()))
            .clone()
    }
}

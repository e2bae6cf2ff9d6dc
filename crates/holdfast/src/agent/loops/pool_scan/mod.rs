//! Looks at the pools whenever the mount table or the settings change, and every few seconds for their figures.

mod memory;
mod mounted;

use self::memory::Memory;
use self::mounted::MountedDisks;
use crate::agent::state::{
    Allocation, Allocations, Machine, NodeReport, Objects, Pools, Signals, blocking,
};
use holdfast_disk::mount_table::MountWatch;
use holdfast_disk::{Pool, Record, Result, Volume};
use holdfast_plan::agent::pools::PoolScan;
use holdfast_plan::api::{
    NodeVolumeSpec, PoolSpec, PoolState, PoolStatus, UnownedVolume, is_served,
};
use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::sleep;

const WHILE_IDLE: Duration = Duration::from_secs(10);
/// Filesystems free blocks in the background, so a change is followed by a second look.
const AFTER_A_CHANGE: Duration = Duration::from_secs(1);
const COALESCE: Duration = Duration::from_millis(200);
const MOST_UNOWNED: usize = 50;

pub struct PoolScanner {
    machine: Arc<Machine>,
    objects: Arc<Objects>,
    pools: Arc<Pools>,
    report: Arc<NodeReport>,
    signals: Arc<Signals>,
    memory: Memory,
    /// The pools whose records have been read into allocations.
    counted: BTreeSet<String>,
}

impl PoolScanner {
    pub fn new(
        machine: Arc<Machine>,
        objects: Arc<Objects>,
        pools: Arc<Pools>,
        report: Arc<NodeReport>,
        signals: Arc<Signals>,
    ) -> Self {
        Self {
            machine,
            objects,
            pools,
            report,
            signals,
            memory: Memory::default(),
            counted: BTreeSet::new(),
        }
    }

    /// Ends after the first scan, and goes on in the background.
    pub async fn start(self) -> Result<()> {
        let watch = MountWatch::new()?;
        let signals = self.signals.clone();
        std::thread::spawn(move || {
            while watch.wait().is_ok() {
                signals.pool_scan.raise();
                std::thread::sleep(COALESCE);
            }
        });
        let scanner = blocking(|| self.recall().scan()).await;
        tokio::spawn(scanner.run());
        Ok(())
    }

    async fn run(mut self) {
        let mut patience = WHILE_IDLE;
        loop {
            let changed = self.signals.pool_scan.raised_within(patience).await;
            patience = if changed { AFTER_A_CHANGE } else { WHILE_IDLE };
            self = blocking(|| self.scan()).await;
            sleep(COALESCE).await;
        }
    }

    fn recall(mut self) -> Self {
        self.memory = Memory::load(&self.machine);
        let status = self.objects.inventory().and_then(|it| it.status.clone());
        let listed = status.unwrap_or_default().pools;
        self.pools
            .recall(PoolScan::remembered(listed, self.memory.pools()));
        self
    }

    fn scan(mut self) -> Self {
        if let Err(error) = self.try_scan() {
            tracing::warn!(%error, "cannot survey the pools");
        }
        self
    }

    fn try_scan(&mut self) -> Result<()> {
        let generation = self.objects.generation();
        let specs = self.objects.pool_specs();
        let named = self.objects.named_pools();
        let last = self.pools.scan();

        let mut scan = self.look_and_set_up(&last, &specs, &named)?;
        self.find_sought_folders(&specs, &mut scan);
        let arrived = self.count_new_pools(&mut scan);
        self.memory.save(&self.machine, scan.listed(&named));

        let changed = !scan.has_same_states(&last);
        if changed {
            scan.listed(&named).for_each(log);
        }
        self.pools.absorb(scan, generation, &self.counted, arrived);
        if changed {
            self.objects.wake_all();
        }
        self.report.set_unowned_in_pools(self.unowned());
        Ok(())
    }

    fn look_and_set_up(
        &self,
        last: &PoolScan,
        specs: &[PoolSpec],
        named: &BTreeSet<String>,
    ) -> Result<PoolScan> {
        let disks = MountedDisks::read(&self.machine.host)?;
        let first = last.next(specs, named, &disks);
        if first.blank.is_empty() {
            return Ok(first);
        }
        let mut failures = Vec::new();
        for path in first.blank {
            if let Err(error) = disks.set_up(&path) {
                failures.push((path, error));
            }
        }
        let mut scan = last.next(specs, named, &disks);
        for (path, error) in failures {
            for pool in scan.configured.iter_mut().filter(|pool| pool.path == path) {
                pool.message = Some(error.to_string());
            }
        }
        Ok(scan)
    }

    fn open(&self, pool: &PoolStatus) -> Result<Pool> {
        Pool::open(&self.machine.host, Path::new(&pool.path), &pool.id)
    }

    /// Notes which of the folders that await adoption each base has.
    fn find_sought_folders(&self, specs: &[PoolSpec], scan: &mut PoolScan) {
        for (spec, status) in specs.iter().zip(&mut scan.configured) {
            let Some(base) = &spec.adopted else {
                continue;
            };
            if base.sought_folders.is_empty() || !is_served(status) {
                continue;
            }
            match self.open(status) {
                Ok(pool) => {
                    let sought = base.sought_folders.iter();
                    status.found_folders = sought
                        .filter(|path| pool.has_entry(path))
                        .cloned()
                        .collect();
                }
                // An empty list would say that they are not here.
                Err(error) => {
                    status.state = PoolState::Offline;
                    status.message = Some(error.to_string());
                }
            }
        }
    }

    /// Reads the records of pools that have just arrived. One whose records cannot be listed is not served.
    fn count_new_pools(&mut self, scan: &mut PoolScan) -> Allocations {
        let mut arrived = Allocations::new();
        let counted_before = std::mem::take(&mut self.counted);
        for pool in scan.all_mut().filter(|pool| is_served(pool)) {
            if !counted_before.contains(&pool.id) {
                match self.read_allocations(pool) {
                    Ok(allocations) => arrived.extend(allocations),
                    Err(error) => {
                        pool.state = PoolState::Offline;
                        pool.message = Some(error.to_string());
                        continue;
                    }
                }
            }
            self.counted.insert(pool.id.clone());
        }
        arrived
    }

    fn read_allocations(&self, status: &PoolStatus) -> Result<Allocations> {
        let pool = self.open(status)?;
        let mut allocations = Allocations::new();
        for id in pool.records.ids()? {
            let object = self.objects.volume(&id);
            let reported = object.and_then(|object| object.status.as_ref()?.used_bytes);
            let mut allocation = Allocation::new(&pool.id, reported.unwrap_or(0));
            match pool.records.read::<Record>(&id) {
                Ok(Some(record)) => allocation.describe(&record),
                Ok(None) => continue,
                Err(error) => tracing::warn!(volume = id, %error, "cannot read a record"),
            }
            allocations.insert(id, allocation);
        }
        Ok(allocations)
    }

    fn unowned(&self) -> Vec<UnownedVolume> {
        let orphans = self
            .pools
            .allocations(|id, it| it.needs_object && !self.objects.has_volume(id));
        orphans
            .into_keys()
            .filter_map(|id| self.describe_unowned(id))
            .take(MOST_UNOWNED)
            .collect()
    }

    fn describe_unowned(&self, id: String) -> Option<UnownedVolume> {
        let Volume { pool, record } = self.pools.open_volume(&id).ok()?;
        let mut spec: NodeVolumeSpec = serde_json::from_value(record.description).ok()?;
        // The disk may have come from another node, or another path.
        if let Some(folder) = &mut spec.folder {
            folder.base = pool.base.path().to_string_lossy().into();
        }
        let spec = NodeVolumeSpec {
            node: self.machine.name.clone(),
            pool: pool.id,
            size_bytes: record.size_bytes,
            existing: true,
            ..spec
        };
        Some(UnownedVolume { id, spec })
    }
}

fn log(pool: &PoolStatus) {
    let message = pool.message.as_deref().unwrap_or("pool surveyed");
    tracing::info!(pool = pool.name, path = pool.path, id = pool.id, state = ?pool.state, "{message}");
}

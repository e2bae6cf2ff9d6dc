//! Looks at the pools whenever the mount table or the settings change, and every few seconds for their figures.

mod health;
mod memory;
mod mounted;

use self::health::HealthReader;
use self::memory::Memory;
use self::mounted::MountedDisks;
use crate::agent::state::{
    Allocation, Allocations, Errands, Machine, NodeReport, Objects, Pools, Signals, blocking,
};
use holdfast_disk::mount_table::MountWatch;
use holdfast_disk::{Pool, Record, Result, Volume, point_in_time};
use holdfast_plan::agent::hang;
use holdfast_plan::agent::pools::PoolScan;
use holdfast_plan::api::{
    NodeVolumeSpec, PoolSpec, PoolState, PoolStatus, UnownedVolume, is_served,
};
use std::collections::BTreeSet;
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
    /// The pools that no earlier agent is still working in.
    taken_over: BTreeSet<String>,
    errands: Arc<Errands>,
    health: HealthReader,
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
            taken_over: BTreeSet::new(),
            errands: Arc::default(),
            health: HealthReader::default(),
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

        let machine = self.machine.clone();
        let errands = self.errands.clone();
        let disks = MountedDisks::read(&machine, &errands, self.pools.hung())?;
        let mut scan = look_and_set_up(&disks, &last, &specs, &named);
        find_sought_folders(&disks, &specs, &mut scan);
        self.health
            .assess(&machine, &mut scan, &last, &self.pools.disk_figures);
        let arrived = self.count_new_pools(&disks, &mut scan);
        self.memory.save(&self.machine, scan.listed(&named));

        let changed = !scan.has_same_states(&last);
        if changed {
            scan.listed(&named).for_each(log);
        }
        self.pools.absorb(scan, generation, &self.counted, arrived);
        if changed {
            self.objects.wake_all();
        }
        self.report.set_unowned_in_pools(self.unowned(&disks));
        Ok(())
    }

    /// Reads the records of pools that have just arrived. One whose records cannot be listed is not served.
    fn count_new_pools(&mut self, disks: &MountedDisks, scan: &mut PoolScan) -> Allocations {
        let mut arrived = Allocations::new();
        let counted_before = std::mem::take(&mut self.counted);
        for pool in scan.all_mut() {
            if counted_before.contains(&pool.id) {
                // The work that is stuck in a pool goes on later, and must find its promises kept.
                if is_served(pool) || pool.unresponsive {
                    self.counted.insert(pool.id.clone());
                }
            } else if is_served(pool)
                && let Some(allocations) = self.take_in(disks, pool)
            {
                arrived.extend(allocations);
                self.counted.insert(pool.id.clone());
                self.taken_over.insert(pool.id.clone());
            }
        }
        arrived
    }

    /// If it gives nothing, `status` says why.
    fn take_in(&self, disks: &MountedDisks, status: &mut PoolStatus) -> Option<Allocations> {
        let is_first_time = !self.taken_over.contains(&status.id);
        let visits = self.pools.visits.clone();
        let objects = self.objects.clone();
        let id = status.id.clone();
        let answer = disks.ask(&status.path, move |host, _, path| {
            if is_first_time && Pool::open(host, path, &id)?.has_visitors() {
                return Ok(None);
            }
            let pool = visits.open(host, path, &id)?;
            if is_first_time && let Err(error) = point_in_time::remove_stale_snapshots(&pool) {
                tracing::warn!(%error, "cannot remove a temporary snapshot");
            }
            read_allocations(&pool, &objects).map(Some)
        });
        let allocations = settle(status, answer)?;
        if allocations.is_none() {
            status.state = PoolState::Offline;
            status.unresponsive = true;
            status.message = Some(hang::held_by_earlier_agent(&status.path));
        }
        allocations
    }

    fn unowned(&self, disks: &MountedDisks) -> Vec<UnownedVolume> {
        let orphans = self
            .pools
            .allocations(|id, it| it.needs_object && !self.objects.has_volume(id));
        let describe = |(id, allocation): (String, Allocation)| {
            let pool = self.pools.status(&allocation.pool).filter(is_served)?;
            let pools = self.pools.clone();
            let node = self.machine.name.clone();
            disks.ask(&pool.path, move |_, _, _| {
                describe_unowned(&pools, node, id)
            })?
        };
        orphans
            .into_iter()
            .filter_map(describe)
            .take(MOST_UNOWNED)
            .collect()
    }
}

fn look_and_set_up(
    disks: &MountedDisks,
    last: &PoolScan,
    specs: &[PoolSpec],
    named: &BTreeSet<String>,
) -> PoolScan {
    disks.look_ahead(specs);
    let first = last.next(specs, named, disks);
    if first.blank.is_empty() {
        return first;
    }
    let mut failures = Vec::new();
    for path in first.blank {
        if let Err(error) = disks.set_up(&path) {
            failures.push((path, error));
        }
    }
    let mut scan = last.next(specs, named, disks);
    for (path, error) in failures {
        for pool in scan.configured.iter_mut().filter(|pool| pool.path == path) {
            pool.message = Some(error.to_string());
        }
    }
    scan
}

/// Notes which of the folders that await adoption each base has.
fn find_sought_folders(disks: &MountedDisks, specs: &[PoolSpec], scan: &mut PoolScan) {
    for (spec, status) in specs.iter().zip(&mut scan.configured) {
        let Some(base) = &spec.adopted else {
            continue;
        };
        if base.sought_folders.is_empty() || !is_served(status) {
            continue;
        }
        let mut folders = base.sought_folders.clone();
        let id = status.id.clone();
        let answer = disks.ask(&status.path, move |host, _, path| {
            let pool = Pool::open(host, path, &id)?;
            folders.retain(|folder| pool.has_entry(folder));
            Ok(folders)
        });
        // For a pool that is served, an empty list would say that they are not here.
        if let Some(found) = settle(status, answer) {
            status.found_folders = found;
        }
    }
}

/// Takes the pool out of service unless it has answered well.
fn settle<T>(pool: &mut PoolStatus, answer: Option<Result<T>>) -> Option<T> {
    pool.unresponsive = answer.is_none();
    pool.message = Some(match answer {
        Some(Ok(value)) => return Some(value),
        Some(Err(error)) => error.to_string(),
        None => hang::no_answer(&pool.path),
    });
    pool.state = PoolState::Offline;
    None
}

fn read_allocations(pool: &Pool, objects: &Objects) -> Result<Allocations> {
    let mut allocations = Allocations::new();
    for id in pool.records.ids()? {
        let object = objects.volume(&id);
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

fn describe_unowned(pools: &Pools, node: String, id: String) -> Option<UnownedVolume> {
    let Volume { pool, record } = pools.open_volume(&id).ok()?;
    let mut spec: NodeVolumeSpec = serde_json::from_value(record.description).ok()?;
    // The disk may have come from another node, or another path.
    if let Some(folder) = &mut spec.folder {
        folder.base = pool.base.path().to_string_lossy().into();
    }
    let spec = NodeVolumeSpec {
        node,
        pool: pool.id,
        size_bytes: record.size_bytes,
        existing: true,
        ..spec
    };
    Some(UnownedVolume { id, spec })
}

fn log(pool: &PoolStatus) {
    let message = pool.message.as_deref().unwrap_or("pool surveyed");
    tracing::info!(pool = pool.name, path = pool.path, id = pool.id, state = ?pool.state, "{message}");
}

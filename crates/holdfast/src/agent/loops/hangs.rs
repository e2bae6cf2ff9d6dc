//! Finds the pools that hang, and leaves the others to the next agent when this one stops.

use crate::agent::state::{Errand, Errands, Machine, Pools};
use holdfast_disk::Pool;
use holdfast_disk::drive::Drive;
use holdfast_plan::agent::hang::{Signs, Verdict, Watch};
use holdfast_plan::api::{PoolStatus, is_served};
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::time::sleep;

const TICK: Duration = Duration::from_secs(2);
const LAST_PROBE: Duration = Duration::from_secs(3);

pub struct HangWatcher {
    machine: Arc<Machine>,
    pools: Arc<Pools>,
    probes: Errands,
    /// By the pool's id.
    watched: BTreeMap<String, Watched>,
}

struct Watched {
    drive: Option<Drive>,
    /// The number of the filesystem for which `drive` was found.
    filesystem: String,
    watch: Watch,
}

impl HangWatcher {
    pub fn new(machine: Arc<Machine>, pools: Arc<Pools>) -> Self {
        Self {
            machine,
            pools,
            probes: Errands::default(),
            watched: BTreeMap::new(),
        }
    }

    /// It runs on the async thread, as it reads only the kernel's counters.
    pub async fn run(mut self) {
        let started = Instant::now();
        loop {
            sleep(TICK).await;
            let hung = self.look(started.elapsed());
            self.pools.set_hung(hung);
        }
    }

    /// Gives the ids of the pools that hang.
    fn look(&mut self, now: Duration) -> BTreeSet<String> {
        let scan = self.pools.scan();
        let visits = self.pools.visits.oldest();
        let mut before = std::mem::take(&mut self.watched);
        let mut hung = BTreeSet::new();
        for pool in scan.all() {
            let is_probe_running = self.probes.is_busy(&pool.id);
            let known = before.remove(&pool.id);
            let mut watched = match known {
                Some(known) if is_probe_running => known,
                _ if !is_served(pool) => continue,
                Some(known) if known.filesystem == pool.filesystem => known,
                _ => Watched {
                    drive: Drive::beneath(&self.machine.host, &pool.filesystem, &pool.device),
                    filesystem: pool.filesystem.clone(),
                    watch: Watch::default(),
                },
            };
            let traffic = watched.drive.as_ref().and_then(Drive::traffic);
            let oldest = visits.get(&pool.id);
            let signs = Signs {
                longest_work: oldest.map(Instant::elapsed).unwrap_or_default(),
                completed: traffic.map(|it| it.requests()),
                has_requests_in_flight: traffic.is_some_and(|it| it.in_flight > 0),
                is_probe_running,
            };
            match watched.watch.look(signs, now) {
                Verdict::Fine => {}
                Verdict::Probe => drop(self.probe(pool)),
                Verdict::Hung => drop(hung.insert(pool.id.clone())),
            }
            self.watched.insert(pool.id.clone(), watched);
        }
        hung
    }

    /// An error is an answer too, and the scan's to report.
    fn probe(&self, pool: &PoolStatus) -> Errand<()> {
        let machine = self.machine.clone();
        let path = PathBuf::from(&pool.path);
        let id = pool.id.clone();
        self.probes.start(&pool.id, move || {
            let _ = Pool::open(&machine.host, &path, &id).and_then(|pool| pool.probe());
        })
    }

    /// The agent's last act, which blocks so that no other task runs on. If a pool hangs, the process cannot wait for
    /// its work, and the pools' locks will not end with it. So it gives up those of the pools that answer, and ends here.
    pub fn leave(self, outcome: &anyhow::Result<()>) {
        self.pools.visits.close();
        let scan = self.pools.scan();
        let visits = self.pools.visits.oldest();
        let open = scan.all().filter(|pool| visits.contains_key(&pool.id));
        let probes: Vec<_> = open.map(|pool| (&pool.id, self.probe(pool))).collect();
        let deadline = Instant::now() + LAST_PROBE;
        let answered: Vec<_> = probes
            .into_iter()
            .filter_map(|(id, probe)| probe.answer_by(deadline).map(|()| id))
            .collect();
        if answered.len() < visits.len() || scan.all().any(|pool| pool.unresponsive) {
            tracing::warn!("a pool does not answer, so this process may linger until it does");
        } else if visits.is_empty() {
            return;
        }
        // A thread may also be stuck in a disk that is no pool.
        for id in answered {
            self.pools.visits.unlock(id);
        }
        if let Err(error) = outcome {
            tracing::error!("{error:#}");
        }
        std::process::exit(outcome.is_err().into());
    }
}

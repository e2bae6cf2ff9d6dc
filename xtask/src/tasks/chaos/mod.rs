//! `cargo xtask chaos`: workloads write synced records while their volumes change and faults strike.
//!
//! The seed fixes the faults and the dice behind each operation. The cluster's own timing still varies from run to run.

mod faults;
mod leaks;
mod ledger;
mod workloads;

use anyhow::{Context, Result};
use clap::builder::RangedU64ValueParser;
use faults::Fault;
use serde_json::json;
use std::time::{Duration, Instant};
use workloads::{Operation, Workloads};
use xtask::cluster::Cluster;
use xtask::lab::Options;

/// Each node's disks, which are pools of the same names. Images have their own, as they keep it from going read-only.
const DISKS: [&str; 2] = ["folders", "images"];

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long)]
    seed: u64,
    /// How many faults strike. Every kind strikes once before any strikes again
    #[arg(long, default_value_t = 500)]
    faults: usize,
    /// After this many faults, the run waits until every workload writes again
    #[arg(long, default_value_t = Fault::ALL.len(), value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    settle_every: usize,
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(2..=9))]
    nodes: u8,
    /// Operations to leave out
    #[arg(long, value_delimiter = ',')]
    without: Vec<Operation>,
    #[command(flatten)]
    build: super::Build,
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        self.build.continue_as_root()?;
        let cluster = Cluster::up("chaos", &Options::nodes(self.nodes.into()))?;
        cluster
            .reporting(|| self.perform(&cluster))
            .with_context(|| format!("seed {}", self.seed))
    }

    fn perform(&self, cluster: &Cluster) -> Result<()> {
        let start = Instant::now();
        let say = |what: &str| println!("[{:5} s] {what}", start.elapsed().as_secs());
        let nodes = cluster.lab.nodes();
        for (node, disk) in nodes.iter().flat_map(|node| DISKS.map(|disk| (node, disk))) {
            cluster.lab.disk(node, disk, "8G", "xfs")?;
        }
        let pools = DISKS.map(
            |disk| json!({"name": disk, "path": format!("/mnt/{disk}"), "requireMount": true}),
        );
        cluster.install(json!({"pools": pools, "storageClasses": workloads::classes()}))?;
        let room = leaks::room_at_rest(cluster)?;
        let mut workloads = Workloads::start(cluster)?;

        let mut dice = fastrand::Rng::with_seed(self.seed);
        let operations: Vec<_> = Operation::ALL
            .into_iter()
            .filter(|operation| !self.without.contains(operation))
            .collect();
        let mut fault_deck = Vec::new();
        let mut operation_deck = Vec::new();
        for number in 1..=self.faults {
            let fault = draw(&mut fault_deck, &Fault::ALL, &mut dice).context("no faults")?;
            let node = &nodes[dice.usize(..nodes.len())];
            let disk = DISKS[dice.usize(..DISKS.len())];
            let lead = dice.u64(..1500);
            let length = dice.u64(500..6000);
            let mut operate = || {
                let operation = draw(&mut operation_deck, &operations, &mut dice)
                    .context("every operation is left out")?;
                workloads
                    .perform(operation, &mut dice.fork())
                    .map(|done| say(&format!("  {done}")))
            };
            // One operation is under way when the fault strikes, and another begins while it lasts.
            operate()?;
            std::thread::sleep(Duration::from_millis(lead));
            say(&format!("fault {number}: {}", fault.describe(node, disk)));
            fault.strike(cluster, node, disk, || {
                std::thread::sleep(Duration::from_millis(length / 2));
                operate()?;
                std::thread::sleep(Duration::from_millis(length / 2));
                Ok(())
            })?;
            workloads.ledger.check()?;
            if number % self.settle_every == 0 && number < self.faults {
                say("waiting until every workload writes again");
                workloads.settle()?;
            }
        }

        say("reading every volume through a new pod");
        workloads.settle()?;
        workloads.read_back()?;
        say("deleting everything, and looking for leaks");
        let summary = workloads.finish()?;
        leaks::check(cluster, &room)?;
        say(&format!(
            "{} faults; {summary}; nothing lost, nothing leaked",
            self.faults
        ));
        Ok(())
    }
}

/// The next card of a shuffled deck, which is refilled when it runs out.
fn draw<T: Copy>(deck: &mut Vec<T>, cards: &[T], dice: &mut fastrand::Rng) -> Option<T> {
    if deck.is_empty() {
        deck.extend(cards);
        dice.shuffle(deck);
    }
    deck.pop()
}

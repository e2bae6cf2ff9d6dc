//! The cluster of one history, and the dice that its acts choose with.

use crate::sim::*;
use holdfast_plan::base::names;

/// A class that binds at once and retains.
pub const IMMEDIATE: &str = "immediate";
/// Every wait that people set is this short, so that it can run out within a history.
pub const SHORT_WAIT: &str = "30s";

pub struct Stage {
    pub sim: Sim,
    pub dice: fastrand::Rng,
    /// The number of the present step, which makes its objects' names unique.
    pub step: usize,
    /// Etcd as it was before each step. A restore drops those that are later than its own.
    pub backups: Vec<(usize, Etcd)>,
}

impl Stage {
    /// Three nodes, and a StatefulSet that has started.
    pub fn new(seed: u64) -> Self {
        let mut dice = fastrand::Rng::with_seed(seed);
        // The second path is where a disk from another node turns up.
        let pools = json!([{"path": "/own"}, {"path": "/spare", "requireMount": true}]);
        let settings = json!({"pools": pools, "capacityTracking": false});
        let mut sim = Sim::new(&settings, Faults::Seeded(seed));
        if dice.u8(..4) == 0 {
            sim.set_class(json!({"metadata": {"annotations": {names::KEEP_DELETED: SHORT_WAIT}}}));
        }
        if dice.u8(..4) == 0 {
            sim.set_class(json!({"parameters": {"kind": "image"}}));
        }
        let class = json!({
            "metadata": {"name": IMMEDIATE},
            "provisioner": names::DRIVER,
            "volumeBindingMode": "Immediate",
            "reclaimPolicy": "Retain",
        });
        sim.create(Kind::Class, class);
        for _ in 0..3 {
            let node = sim.add_node(&[20]);
            sim.machine(&node).storage.disks[0].has_snapshots = dice.u8(..4) > 0;
        }
        sim.run(2);
        sim.create(Kind::StatefulSet, stateful_set("db", 1, &["data"]));
        sim.run(3);
        Self {
            sim,
            dice,
            step: 0,
            backups: Vec::new(),
        }
    }

    pub fn new_name(&self, prefix: &str) -> String {
        format!("{prefix}{}", self.step)
    }

    pub fn one_in(&mut self, odds: u8) -> bool {
        self.dice.u8(..odds) == 0
    }

    /// The name of a random object that passes the test.
    pub fn pick(&mut self, kind: Kind, test: impl Fn(&Sim, &Value) -> bool) -> Option<String> {
        let suitable = self
            .sim
            .api
            .iter(kind)
            .filter(|object| test(&self.sim, object));
        let names: Vec<&str> = suitable.map(|object| name(object)).collect();
        self.dice.choice(names).map(String::from)
    }

    pub fn pick_any(&mut self, kind: Kind) -> Option<String> {
        self.pick(kind, |_, _| true)
    }

    /// A random machine. One that holds volumes is likelier.
    pub fn pick_machine(&mut self) -> String {
        let mut lots = Vec::new();
        for (node, machine) in &self.sim.machines {
            let holds_volumes = machine
                .storage
                .disks
                .iter()
                .any(|disk| !disk.volumes.is_empty());
            lots.extend(std::iter::repeat_n(node, if holds_volumes { 3 } else { 1 }));
        }
        self.dice.choice(lots).unwrap().clone()
    }
}

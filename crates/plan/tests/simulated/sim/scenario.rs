//! Runs a scripted scenario under each of the controller's faults, and checks how it ends.

use super::cluster::Sim;
use super::controller::Faults;
use super::machine::Machine;
use super::manifests::name;
use holdfast_plan::base::names;
use holdfast_plan::base::object::Kind;
use serde_json::Value;
use std::collections::BTreeSet;

/// The scenario asserts its own outcome; this adds that nothing leaks and all goes quiet.
/// `HOLDFAST_SEEDS` sets the number of seeded runs.
pub fn under_all_faults(settings: Value, scenario: impl Fn(&mut Sim)) {
    let run = |faults| {
        println!("with faults: {faults:?}");
        let mut sim = Sim::new(&settings, faults);
        scenario(&mut sim);
        sim.assert_settled();
        sim.controller.writes
    };
    let writes = run(Faults::None);
    for count in 1..=writes {
        run(Faults::CrashAfter(count));
    }
    let seeds = std::env::var("HOLDFAST_SEEDS").map_or(25, |count| count.parse().unwrap());
    for seed in 0..seeds {
        run(Faults::Seeded(seed));
    }
}

impl Sim {
    /// Each volume on a live node has its object and the reverse, and the controller has nothing more to write.
    pub fn assert_settled(&mut self) {
        self.run(20);
        let writes = self.controller.writes;
        self.run(30);
        let last = self.api.log.last().unwrap().object.json();
        assert_eq!(
            self.controller.writes, writes,
            "an idle cluster got writes: {last}"
        );
        assert!(
            !self.network.met_early_last_pass || self.api.restores > 0,
            "a last pass was ordered while a pod had the old copy"
        );
        for (node, machine) in &self.machines {
            self.assert_objects_match_disks(node, machine);
        }
        for volume in self.api.iter(Kind::NodeVolume) {
            assert!(self.has_purpose(volume), "leaked: {}", volume.json());
        }
    }

    fn assert_objects_match_disks(&self, node: &str, machine: &Machine) {
        let storage = &machine.storage;
        if !machine.runs_agent() || storage.all_disks().any(|disk| !disk.mounted) {
            return;
        }
        let ids = storage.all_disks().flat_map(|disk| disk.volumes.keys());
        let on_disk: BTreeSet<&str> = ids.map(String::as_str).collect();
        let known = self.api.iter(Kind::NodeVolume).filter(|volume| {
            let is_pooled_here = volume["spec"]["node"] == node && volume["spec"]["disk"].is_null();
            // The agent calls an unfinished copy that nothing fills Damaged.
            let health = &volume["status"]["health"];
            is_pooled_here && (health == "Healthy" || health == "Damaged")
        });
        assert_eq!(
            on_disk,
            known.map(|volume| name(volume)).collect(),
            "on {node}"
        );
    }

    fn has_purpose(&self, volume: &Value) -> bool {
        let spec = &volume["spec"];
        let is_leaving = !spec["trash"].is_null() || !spec["erase"].is_null();
        let is_snapshot = !spec["transfer"]["snapshot"].is_null();
        let has_pv = self.api.iter(Kind::Pv).any(|pv| {
            pv["spec"]["csi"]["volumeHandle"] == name(volume)
                || pv["metadata"]["annotations"][names::VOLUME] == name(volume)
        });
        let is_standby = spec["transfer"]["receive"]["standby"].is_object();
        is_leaving || is_snapshot || is_standby || has_pv
    }
}

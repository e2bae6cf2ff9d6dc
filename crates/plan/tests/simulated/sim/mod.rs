//! The simulated cluster, and what scenarios do to it.

pub mod api;
mod controller;
mod folders;
mod kubernetes;
pub mod machine;
mod transfer;
pub mod whole;

pub use api::{merge, name, text};
pub use controller::Faults;
pub use holdfast_plan::base::object::{Key, Kind};
pub use serde_json::{Value, json};

use api::Api;
use controller::Controller;
use holdfast_plan::base::names;
use holdfast_plan::config::settings::Settings;
use holdfast_plan::engine::{Step, after};
use holdfast_plan::model::World;
use machine::{Disk, Machine};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub const GIB: u64 = 1 << 30;
const ROUND: Duration = Duration::from_millis(100);

pub struct Sim {
    pub api: Api,
    pub machines: BTreeMap<String, Machine>,
    pub controller: Controller,
    pub controller_down: bool,
    /// Nodes that the scheduler rejects for a reason that Holdfast cannot see.
    pub shunned: BTreeSet<String>,
    /// Pods that run but do not turn Ready.
    pub sick: BTreeSet<String>,
    pub transfers: transfer::Transfers,
    /// The UIDs of the claims that a pod has written to.
    written: BTreeSet<String>,
}

/// Runs the scenario under every fault. It asserts its own outcome; this adds that nothing leaks and all goes quiet.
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
    let seeds = std::env::var("HOLDFAST_SEEDS").map_or(25, |count| count.parse().unwrap());
    for faults in (1..=writes)
        .map(Faults::CrashAfter)
        .chain((0..seeds).map(Faults::Seeded))
    {
        run(faults);
    }
}

pub fn local(name: &str) -> Key {
    Key::new("default", name)
}

pub fn claim(name: &str, size: &str) -> Value {
    json!({
        "metadata": {"namespace": "default", "name": name},
        "spec": {"storageClassName": "holdfast", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}},
    })
}

pub fn pod(name: &str, claims: &[&str]) -> Value {
    let volumes: Vec<Value> = claims
        .iter()
        .map(|claim| json!({"persistentVolumeClaim": {"claimName": claim}}))
        .collect();
    json!({"metadata": {"namespace": "default", "name": name}, "spec": {"volumes": volumes}})
}

pub fn stateful_set(name: &str, replicas: u32, templates: &[&str]) -> Value {
    let templates: Vec<Value> = templates
        .iter()
        .map(|template| claim(template, "1Gi"))
        .collect();
    json!({"metadata": {"namespace": "default", "name": name}, "spec": {"replicas": replicas, "volumeClaimTemplates": templates}})
}

pub fn with(mut object: Value, patch: Value) -> Value {
    merge(&mut object, &patch);
    object
}

impl Sim {
    pub fn new(settings: &Value, faults: Faults) -> Self {
        let mut api = Api::default();
        api.now = "2030-01-01T00:00:00Z".parse().unwrap();
        let class = json!({"provisioner": names::DRIVER, "volumeBindingMode": "WaitForFirstConsumer", "reclaimPolicy": "Delete"});
        api.create(
            Kind::Class,
            &with(class, json!({"metadata": {"name": "holdfast"}})),
        );
        let mut controller = Controller::new(
            Settings::parse(&settings.to_string(), "holdfast").unwrap(),
            faults,
            &api,
        );
        controller.restart(&api);
        let (machines, shunned, sick, transfers, written) = Default::default();
        Self {
            api,
            machines,
            controller,
            controller_down: false,
            shunned,
            sick,
            transfers,
            written,
        }
    }

    /// Adds `node-1` and so on, each with disks of these sizes in GiB.
    pub fn add_nodes(&mut self, nodes: &[&[u64]]) {
        for disks in nodes {
            let node = format!("node-{}", self.machines.len() + 1);
            let disks = disks.iter().map(|size| self.blank_disk(*size)).collect();
            self.machines.insert(
                node.clone(),
                Machine {
                    disks,
                    ..Machine::default()
                },
            );
            self.boot(&node);
        }
        self.run(5);
    }

    pub fn blank_disk(&mut self, gib: u64) -> Disk {
        static DISKS: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(0);
        let id = format!(
            "pool-{}",
            DISKS.fetch_add(1, std::sync::atomic::Ordering::Relaxed)
        );
        Disk {
            id,
            bytes: gib * GIB,
            mounted: true,
            volumes: BTreeMap::new(),
        }
    }

    pub fn machine(&mut self, node: &str) -> &mut Machine {
        self.machines.get_mut(node).unwrap()
    }

    /// Switches the machine on, and registers its Node if there is none. Its hostname label is unlike its name.
    pub fn boot(&mut self, node: &str) {
        let metadata =
            json!({"name": node, "labels": {names::HOSTNAME_LABEL: format!("host-{node}")}});
        self.api.create(
            Kind::Node,
            &json!({"metadata": metadata, "status": {"allocatable": {"pods": "110", "cpu": "2"}}}),
        );
        self.set_power(node, true);
    }

    pub fn switch_off(&mut self, node: &str) {
        self.set_power(node, false);
    }

    fn set_power(&mut self, node: &str, on: bool) {
        self.machine(node).on = on;
        let ready = json!({"type": "Ready", "status": if on { "True" } else { "Unknown" }});
        self.patch_global(Kind::Node, node, json!({"status": {"conditions": [ready]}}));
        for pod in self
            .api
            .list(Kind::Pod)
            .iter()
            .filter(|pod| pod["spec"]["nodeName"] == node)
        {
            self.api.patch(
                Kind::Pod,
                &api::key(pod),
                &json!({"status": {"conditions": []}}),
            );
        }
    }

    pub fn lose_node(&mut self, node: &str) {
        self.switch_off(node);
        self.api.delete(Kind::Node, &Key::global(node), None);
    }

    pub fn create(&mut self, kind: Kind, object: Value) {
        self.api.create(kind, &object).expect("the name is free");
    }

    /// Makes a pod with one new claim of the same name.
    pub fn start_app(&mut self, name: &str, size: &str) {
        self.create(Kind::Claim, claim(name, size));
        self.create(Kind::Pod, pod(name, &[name]));
    }

    pub fn delete_app(&mut self, name: &str) {
        self.api.delete(Kind::Pod, &local(name), None);
        self.api.delete(Kind::Claim, &local(name), None);
    }

    pub fn patch_global(&mut self, kind: Kind, name: &str, patch: Value) {
        self.api
            .patch(kind, &Key::global(name), &patch)
            .expect("the object exists");
    }

    pub fn set_class(&mut self, patch: Value) {
        self.patch_global(Kind::Class, "holdfast", patch);
    }

    pub fn get(&self, kind: Kind, name: &str) -> Value {
        self.api
            .get(kind, &local(name))
            .or(self.api.get(kind, &Key::global(name)))
            .cloned()
            .unwrap_or_default()
    }

    pub fn count(&self, kind: Kind) -> usize {
        self.api.list(kind).len()
    }

    pub fn uid(&self, claim: &str) -> String {
        text(&self.get(Kind::Claim, claim)["metadata"]["uid"]).into()
    }

    pub fn pv_of(&self, claim: &str) -> Value {
        self.get(
            Kind::Pv,
            text(&self.get(Kind::Claim, claim)["spec"]["volumeName"]),
        )
    }

    /// The node on which the pod is Ready, or "".
    pub fn ready_on(&self, pod: &str) -> String {
        let pod = self.get(Kind::Pod, pod);
        if pod["status"]["conditions"][0]["type"] == "Ready" {
            text(&pod["spec"]["nodeName"]).into()
        } else {
            String::new()
        }
    }

    /// What each volume on the node's disks holds: its content or "empty", and whether it is in the trash.
    pub fn contents(&self, node: &str) -> Vec<String> {
        let volumes = self.machines[node]
            .disks
            .iter()
            .flat_map(|disk| disk.volumes.values());
        let describe = |data: &machine::Data| {
            format!(
                "{}{}",
                data.content.as_deref().unwrap_or("empty"),
                if data.spec.trash.is_some() {
                    " (trash)"
                } else {
                    ""
                }
            )
        };
        let mut contents: Vec<String> = volumes.map(describe).collect();
        contents.sort();
        contents
    }

    pub fn erased(&self) -> Vec<&str> {
        self.machines
            .values()
            .flat_map(|machine| &machine.erased)
            .map(String::as_str)
            .collect()
    }

    /// Whether an Event with this reason had this text. One can be lost in a crash, unless its cause lasts.
    pub fn said(&self, reason: &str, text: &str) -> bool {
        self.controller
            .notices
            .iter()
            .any(|notice| notice.reason == reason && notice.message.contains(text))
    }

    /// Does what the kubectl plugin does: plans on a fresh list, and applies the step.
    pub fn command(
        &mut self,
        plan: impl FnOnce(&World) -> Result<Step, holdfast_plan::base::refusal::Refusal>,
    ) -> Result<(), String> {
        let mut plugin = Controller::new(Settings::default(), Faults::None, &self.api);
        plugin.restart(&self.api);
        plan(&plugin.engine.world)?
            .writes
            .iter()
            .for_each(|write| drop(self.api.write(write).unwrap()));
        Ok(())
    }

    pub fn run(&mut self, seconds: u64) {
        self.run_watching(seconds, |_| {});
    }

    /// `check` sees every state that the cluster passes through.
    pub fn run_watching(&mut self, seconds: u64, check: impl FnMut(&Self)) {
        self.rounds(seconds * 10, check);
    }

    /// A round is a tenth of a second, in which each actor takes one turn.
    pub fn run_rounds(&mut self, rounds: u64) {
        self.rounds(rounds, |_| {});
    }

    fn rounds(&mut self, rounds: u64, mut check: impl FnMut(&Self)) {
        let mut settled_at = None;
        for _ in 0..rounds {
            let changes = self.api.log.len();
            if settled_at != Some(changes) {
                self.run_kubernetes();
                self.machines
                    .iter_mut()
                    .for_each(|(node, machine)| machine.run_agent(node, &mut self.api));
                self.run_transfers();
                settled_at = Some(changes);
                check(self);
            }
            if !self.controller_down {
                self.controller.run(&mut self.api);
            }
            self.api.now = after(self.api.now, ROUND);
        }
    }

    /// Each volume on a live node has its object and the reverse, and the controller has nothing more to write.
    pub fn assert_settled(&mut self) {
        self.run(20);
        let writes = self.controller.writes;
        self.run(30);
        assert_eq!(
            self.controller.writes,
            writes,
            "an idle cluster got writes: {}",
            self.api.log.last().unwrap().json
        );
        let volumes = self.api.list(Kind::NodeVolume);
        let reachable = |machine: &Machine| {
            machine.on && !machine.agent_down && machine.disks.iter().all(|disk| disk.mounted)
        };
        for (node, machine) in self
            .machines
            .iter()
            .filter(|(_, machine)| reachable(machine))
        {
            let on_disk: BTreeSet<&str> = machine
                .disks
                .iter()
                .flat_map(|disk| disk.volumes.keys())
                .map(String::as_str)
                .collect();
            let known = volumes
                .iter()
                .filter(|volume| volume["spec"]["disk"].is_null())
                .filter(|volume| {
                    volume["spec"]["node"] == **node && volume["status"]["health"] == "Healthy"
                });
            assert_eq!(on_disk, known.map(name).collect(), "on {node}");
        }
        let pvs = self.api.list(Kind::Pv);
        for volume in volumes
            .iter()
            .filter(|volume| volume["spec"]["trash"].is_null() && volume["spec"]["erase"].is_null())
        {
            let names_it = |pv: &Value| {
                pv["spec"]["csi"]["volumeHandle"] == name(volume)
                    || pv["metadata"]["annotations"][names::VOLUME] == name(volume)
            };
            assert!(
                pvs.iter().any(names_it) || !volume["spec"]["transfer"]["snapshot"].is_null(),
                "leaked: {volume}"
            );
        }
    }
}

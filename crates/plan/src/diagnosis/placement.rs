//! Node by node: what keeps a claim, or the pod that uses it, off each one.

use super::judge::{location, reaches};
use super::views::{Claim, Class, Node, Pod};
use super::{Judge, Judgement, Reason};
use crate::api::PoolStatus;
use crate::base::object::{Key, Kind};
use crate::base::{names, quantity, selector};
use crate::config::parameters::Parameters;
use std::collections::BTreeMap;

impl<'a> Judge<'a> {
    /// Why the pod's own spec keeps it off the node, which will not pass by itself.
    pub(super) fn forbids(&self, pod: &Pod, node: &Node) -> Option<String> {
        let name = node.meta.name();
        let labels = &node.meta.labels;
        if !pod.node.is_empty() {
            return (pod.node != name).then(|| format!("the pod is assigned to {}", pod.node));
        }
        if !selector::has_labels(labels, &pod.node_selector) {
            return Some("the pod's nodeSelector does not match".into());
        }
        let unwanted = pod
            .affinity
            .as_ref()
            .is_some_and(|affinity| !selector::node_matches(affinity, name, labels));
        unwanted.then(|| "the pod's node affinity does not match".into())
    }

    /// Why the pod cannot be scheduled on the node now.
    pub(super) fn exclusion(&self, pod: &Pod, node: &Node) -> Option<String> {
        if let Some(cause) = self.forbids(pod, node) {
            return Some(cause);
        }
        if !pod.node.is_empty() {
            return None;
        }
        let taint = selector::untolerated(&node.taints, &pod.tolerations)?;
        Some(match taint.key.as_str() {
            "node.kubernetes.io/unschedulable" => "the node is cordoned".into(),
            key => format!("the pod does not tolerate taint {key}"),
        })
    }

    /// Only a CSI driver registers with kubelets, so other provisioners are not held to this.
    pub(super) fn unregistered(&self, driver: &str) -> Option<Judgement> {
        if !self.facts.sees(Kind::CsiNode) || !self.is_csi(driver) {
            return None;
        }
        let mut registered = self
            .facts
            .registrations
            .values()
            .flat_map(|node| &node.drivers);
        if registered.any(|name| name == driver) {
            return None;
        }
        let remedy = if driver == names::DRIVER {
            "Run `kubectl holdfast doctor` to see why the agents are not running or not registered."
        } else {
            "Check that its node pods are running, and that they use the kubelet's real folder."
        };
        let message = format!("No node has registered CSI driver {driver}.");
        Some(Reason::DriverNotRegistered.because(message).remedy(remedy))
    }

    fn is_csi(&self, driver: &str) -> bool {
        driver == names::DRIVER || self.facts.drivers.contains_key(&Key::global(driver))
    }

    /// The largest volume of the class that the node has room for, if its driver publishes that.
    pub(super) fn room_on(&self, class: &Class, node: &Node) -> Option<u64> {
        let driver = self.facts.drivers.get(&Key::global(&class.provisioner))?;
        if !driver.tracks_capacity || !self.facts.sees(Kind::Capacity) {
            return None;
        }
        let room = self.room.get_or_init(|| self.published_room());
        let largest = room.get(&(class.meta.name(), node.meta.name()));
        Some(largest.copied().unwrap_or(0))
    }

    fn published_room(&self) -> BTreeMap<(&'a str, &'a str), u64> {
        let mut room = BTreeMap::new();
        for capacity in self.facts.capacities.values() {
            let covers = |node: &&Node| {
                capacity
                    .nodes
                    .as_ref()
                    .is_some_and(|nodes| selector::labels_match(nodes, &node.meta.labels))
            };
            for node in self.facts.nodes.values().filter(covers) {
                let largest = room
                    .entry((capacity.class.as_str(), node.meta.name()))
                    .or_insert(0);
                *largest = capacity.largest_volume.max(*largest);
            }
        }
        room
    }

    /// Set when there are nodes that the claim may go to, and none has room for it.
    pub(super) fn no_room(&self, claim: &Claim, class: &Class, pods: &[&Pod]) -> Option<Judgement> {
        let eligible = self.facts.nodes.values().filter(|node| {
            selector::topology_allows(&class.topologies, &node.meta.labels)
                && (pods.is_empty() || pods.iter().any(|pod| self.exclusion(pod, node).is_none()))
        });
        let mut most: Option<(u64, &Node)> = None;
        let mut bad_disk = None;
        for node in eligible {
            let on_node = |why| format!("on {}, {why}", node.meta.name());
            bad_disk = bad_disk.or_else(|| self.bad_disk(class, node).map(on_node));
            let room = self
                .room_on(class, node)
                .filter(|room| *room < claim.request)?;
            if most.is_none_or(|(most, _)| room > most) {
                most = Some((room, node));
            }
        }
        if let Some(why) = bad_disk {
            let remedy = "See `kubectl holdfast doctor` for that disk, or add another.";
            return Some(no_room(claim, &why).remedy(remedy));
        }
        let detail = match most? {
            (0, _) => format!("none offers any for class {}", class.meta.name()),
            (room, node) => format!(
                "the most is {}, on {}",
                quantity::human(room),
                node.meta.name()
            ),
        };
        Some(no_room(claim, &detail))
    }

    /// Each node, with what stands in the way there, if anything that is known does.
    pub(super) fn node_by_node(
        &self,
        claim: &'a Claim,
        pod: Option<&'a Pod>,
    ) -> Vec<(&'a Node, Option<String>)> {
        let class = self.class(claim);
        let fitting = self.fitting(claim);
        let obstacle = |node: &Node| {
            if node.down {
                return Some("it is not ready".into());
            }
            if let Some(excluded) = pod.and_then(|pod| self.exclusion(pod, node)) {
                return Some(excluded);
            }
            if let Some(pv) = self.facts.pv(&claim.volume) {
                return (!reaches(node, pv))
                    .then(|| format!("the volume is on {}", location(pv).unwrap_or_default()));
            }
            if fitting.iter().any(|pv| reaches(node, pv)) {
                return None;
            }
            match class {
                Some(class) if class.provisioner != names::NO_PROVISIONER => {
                    self.cannot_provision(claim, class, node)
                }
                _ => self
                    .facts
                    .sees(Kind::Pv)
                    .then(|| "no volume that fits is here".into()),
            }
        };
        self.facts
            .nodes
            .values()
            .map(|node| (node, obstacle(node)))
            .collect()
    }

    fn cannot_provision(&self, claim: &Claim, class: &Class, node: &Node) -> Option<String> {
        let driver = &class.provisioner;
        if !selector::topology_allows(&class.topologies, &node.meta.labels) {
            return Some("it is outside the class's allowedTopologies".into());
        }
        if self.is_csi(driver) && self.facts.has_registered(node.meta.name(), driver) == Some(false)
        {
            return Some(format!("{driver} is not registered here"));
        }
        let room = self
            .room_on(class, node)
            .filter(|room| *room < claim.request)?;
        self.bad_disk(class, node).or(Some(format!(
            "it has room for {}, not {}",
            quantity::human(room),
            quantity::human(claim.request)
        )))
    }

    /// A disk of the class's pool that offers no room because it hangs or fails.
    fn bad_disk(&self, class: &Class, node: &Node) -> Option<String> {
        let parameters = Parameters::parse(&class.parameters).ok();
        let name = parameters
            .filter(|_| class.provisioner == names::DRIVER)?
            .pool;
        let inventory = self.facts.inventories.get(&node.meta.key)?;
        let describe = |pool: &PoolStatus| {
            let failing = pool.failing().map(|_| "on a failing disk");
            let state = pool.unresponsive.then_some("unresponsive").or(failing)?;
            Some(format!("pool {name} at {} is {state}", pool.path))
        };
        let pools = inventory.status.as_ref()?.pools.iter();
        pools.filter(|pool| pool.name == name).find_map(describe)
    }
}

pub(super) fn no_room(claim: &Claim, detail: &str) -> Judgement {
    Reason::NoRoom
        .because(format!(
            "No node that it may use has room for {}: {detail}.",
            quantity::human(claim.request)
        ))
        .remedy("Ask for less, free some space, or add a disk or a node.")
}

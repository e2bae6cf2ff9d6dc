//! The one judgement of a claim, over indexes that are built once for any number of claims.

use super::views::{Claim, Class, Event, Node, Pod, Pv};
use super::{Facts, Judgement, Reason};
use crate::api::NodeVolume;
use crate::base::object::{Key, Kind};
use crate::base::text::some_of;
use crate::base::{names, selector};
use crate::model::derived::move_holds_claim;
use jiff::{SignedDuration, Timestamp};
use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::BTreeMap;

const PROTECTION: &str = "kubernetes.io/pvc-protection";
/// How long the controller-manager and the kubelet may take over a deletion that nothing holds.
const DELETION_SLACK: SignedDuration = SignedDuration::from_secs(30);

type Index<'a, K, T> = BTreeMap<K, Vec<&'a T>>;

pub struct Judge<'a> {
    pub facts: &'a Facts,
    pub now: Timestamp,
    /// The one that Kubernetes picks comes first.
    pub(super) defaults: Vec<&'a Class>,
    pods_by_claim: Index<'a, (&'a str, &'a str), Pod>,
    events_by_uid: Index<'a, &'a str, Event>,
    nodes_by_hostname: Index<'a, &'a str, Node>,
    pub(super) pvs_by_claim: Index<'a, &'a Key, Pv>,
    /// PVs that no claim is using, by class.
    pub(super) spare_pvs: Index<'a, &'a str, Pv>,
    pub(super) volumes_by_claim: Index<'a, (&'a str, &'a str), NodeVolume>,
    /// The largest volume that fits, by class and node.
    pub(super) room: OnceCell<BTreeMap<(&'a str, &'a str), u64>>,
}

fn index<'a, K: Ord, T>(entries: impl Iterator<Item = (K, &'a T)>) -> Index<'a, K, T> {
    let mut index = Index::new();
    for (key, entry) in entries {
        index.entry(key).or_default().push(entry);
    }
    index
}

impl<'a> Judge<'a> {
    pub fn new(facts: &'a Facts, now: Timestamp) -> Self {
        let mut defaults: Vec<&Class> = facts
            .classes
            .values()
            .filter(|class| class.is_default)
            .collect();
        defaults.sort_by_key(|class| Reverse(class.meta.created));
        let uses = |pod: &'a Pod| {
            pod.uses
                .iter()
                .map(move |used| ((&*pod.meta.key.namespace, &*used.claim), pod))
        };
        let hostname =
            |node: &'a Node| Some((node.meta.labels.get(names::HOSTNAME_LABEL)?.as_str(), node));
        let made_for = |volume: &'a NodeVolume| {
            let claim = volume.spec.claim.as_ref()?;
            Some(((&*claim.namespace, &*claim.name), volume))
        };
        Self {
            facts,
            now,
            defaults,
            pods_by_claim: index(facts.pods.values().flat_map(uses)),
            events_by_uid: index(
                facts
                    .events
                    .values()
                    .map(|event| (event.about.as_str(), event)),
            ),
            nodes_by_hostname: index(facts.nodes.values().filter_map(hostname)),
            pvs_by_claim: index(
                facts
                    .pvs
                    .values()
                    .filter_map(|pv| Some((&pv.claim.as_ref()?.0, pv))),
            ),
            spare_pvs: index(
                facts
                    .pvs
                    .values()
                    .filter(|pv| pv.phase != "Bound")
                    .map(|pv| (pv.class.as_str(), pv)),
            ),
            volumes_by_claim: index(facts.volumes.values().filter_map(made_for)),
            room: OnceCell::new(),
        }
    }

    pub fn claim(&self, key: &Key) -> Judgement {
        if let Some(importing) = self.importing(key) {
            return importing;
        }
        let Some(claim) = self.facts.claims.get(key) else {
            return self.not_found(key);
        };
        if claim.meta.deleted.is_some() {
            return self.terminating(claim);
        }
        let mut judgement = match claim.phase.as_str() {
            "Bound" | "Lost" => self.bound(claim),
            _ => self.pending(claim),
        };
        judgement.warnings.extend(self.other_data(claim));
        // Admission writes the default into the claim, so one that names a default may have been given it.
        let is_default = |name: &str| self.defaults.iter().any(|class| class.meta.name() == name);
        if claim.class.as_deref().is_none_or(is_default)
            && let Some(warning) = self.several_defaults()
        {
            judgement.warnings.insert(0, warning);
        }
        judgement
    }

    pub(super) fn several_defaults(&self) -> Option<Judgement> {
        let names: Vec<&str> = self
            .defaults
            .iter()
            .map(|class| class.meta.name())
            .collect();
        let [newest, _, ..] = names[..] else {
            return None;
        };
        let all = names.join(", ");
        let message = format!(
            "Several classes are the default ({all}); Kubernetes picks the newest, {newest}."
        );
        Some(
            Reason::SeveralDefaultClasses
                .because(message)
                .remedy("Remove the is-default-class annotation from all but one."),
        )
    }

    fn not_found(&self, key: &Key) -> Judgement {
        // A slip of the keys seldom sorts far from what was meant.
        let before = self.facts.claims.range(..key).rev().take(4);
        let after = self.facts.claims.range(key..).take(4);
        let neighbours = before
            .chain(after)
            .filter(|(other, _)| other.namespace == key.namespace);
        let known: Vec<&str> = neighbours.map(|(other, _)| other.name.as_str()).collect();
        let missing = Reason::ClaimNotFound.because(format!(
            "There is no claim {} in namespace {}.",
            key.name, key.namespace
        ));
        match names::nearest(&key.name, &known) {
            Some(meant) => missing.remedy(format!("Create it, or did you mean {meant}?")),
            None => missing.remedy("Create it, or check the name and the namespace."),
        }
    }

    fn terminating(&self, claim: &'a Claim) -> Judgement {
        let overdue = |deleted: Option<Timestamp>| {
            deleted.is_some_and(|at| self.now.duration_since(at) > DELETION_SLACK)
        };
        // A pod holds a claim from when it is given a node until it is gone, even if it has finished.
        let holders = self.pods(claim).iter().filter(|pod| !pod.node.is_empty());
        let (stuck, leaving): (Vec<&Pod>, Vec<&Pod>) =
            holders.partition(|pod| pod.meta.deleted.is_none() || overdue(pod.meta.deleted));
        let held_by = |holder: String| {
            Reason::StuckTerminating
                .because(format!("It is being deleted, and is held by {holder}."))
        };
        if !stuck.is_empty() {
            let names: Vec<&str> = stuck.iter().map(|pod| pod.meta.name()).collect();
            return held_by(format!("pod {}", some_of(&names))).remedy(
                "Copy off any data that you need, as the deletion \
                 cannot be undone, then delete the pod.",
            );
        }
        let unexplained = leaving.is_empty() && overdue(claim.meta.deleted);
        let finalizers: Vec<&String> = claim
            .meta
            .finalizers
            .iter()
            .filter(|name| *name != PROTECTION || unexplained)
            .collect();
        if finalizers.is_empty() {
            return Reason::Deleting.because("It is being deleted.");
        }
        held_by(format!("finalizer {}", some_of(&finalizers))).remedy(
            "Check the controller that owns the finalizer; remove \
             it by hand only if that controller is gone.",
        )
    }

    /// Whether the claim's PV may be missing because it is changing node.
    pub(super) fn is_moving(&self, claim: &'a Claim) -> bool {
        let Key { namespace, name } = &claim.meta.key;
        let is_held = self.facts.moves.iter().any(|(key, order)| {
            key.namespace == *namespace
                && move_holds_claim(&order.spec, order.status.as_ref(), name)
        });
        is_held || (self.is_getting_another_volume(claim) && self.is_between_pvs(claim))
    }

    /// A volume is waiting to take over the claim's PV.
    pub(super) fn is_getting_another_volume(&self, claim: &'a Claim) -> bool {
        let Key { namespace, name } = &claim.meta.key;
        let is_next = |volume: &&&NodeVolume| {
            let annotations = volume.metadata.annotations.as_ref();
            let has_next_pv = annotations.is_some_and(|all| all.contains_key(names::NEXT_PV));
            let is_successor = |old: &&NodeVolume| {
                old.spec
                    .lineage()
                    .successor
                    .as_ref()
                    .is_some_and(|next| Some(&next.volume) == volume.metadata.name.as_ref())
            };
            let is_taking_over = volume.spec.standby().is_some()
                && self
                    .volumes_by_claim
                    .get(&(namespace, name))
                    .into_iter()
                    .flatten()
                    .any(is_successor);
            volume.spec.fate().is_live()
                && (has_next_pv || is_taking_over || volume.spec.predecessor().is_some())
        };
        let volumes = self
            .volumes_by_claim
            .get(&(namespace, name))
            .into_iter()
            .flatten();
        let mut owners = volumes
            .filter(is_next)
            .filter_map(|volume| volume.spec.claim.as_ref());
        owners.any(|owner| owner.uid.is_empty() || owner.uid == claim.meta.uid)
    }

    /// The PV is absent, or is back and the controller-manager has yet to bind it.
    pub(super) fn is_between_pvs(&self, claim: &Claim) -> bool {
        claim.phase == "Lost"
            || self.facts.sees(Kind::Pv)
                && self
                    .facts
                    .pv(&claim.volume)
                    .is_none_or(|pv| pv.meta.deleted.is_some())
    }

    /// The claim's class by name or by default: nothing if it has none.
    pub(super) fn class_name(&self, claim: &'a Claim) -> Option<&'a str> {
        claim
            .class
            .as_deref()
            .or(self.defaults.first().map(|class| class.meta.name()))
            .filter(|name| !name.is_empty())
    }

    pub(super) fn class(&self, claim: &'a Claim) -> Option<&'a Class> {
        self.facts
            .classes
            .get(&Key::global(self.class_name(claim)?))
    }

    pub(super) fn pods(&self, claim: &'a Claim) -> &[&'a Pod] {
        self.pods_by_claim
            .get(&(&claim.meta.key.namespace, claim.meta.name()))
            .map_or(&[], Vec::as_slice)
    }

    pub(super) fn consumers(&self, claim: &'a Claim) -> Vec<&'a Pod> {
        self.pods(claim)
            .iter()
            .copied()
            .filter(|pod| pod.is_active())
            .collect()
    }

    pub(super) fn events(&self, uid: &str) -> impl Iterator<Item = &'a Event> {
        self.events_by_uid.get(uid).into_iter().flatten().copied()
    }

    /// The latest Event with one of these reasons. Times are whole seconds, so the later reason wins a tie.
    pub(super) fn latest(&self, uid: &str, reasons: &[&str]) -> Option<&'a Event> {
        let rank = |event: &Event| reasons.iter().position(|reason| *reason == event.reason);
        self.events(uid)
            .filter(|event| rank(event).is_some())
            .max_by_key(|event| (event.last_seen, rank(event)))
    }

    /// The nodes that can reach a PV.
    pub(super) fn nodes_of(&self, pv: &'a Pv) -> Vec<&'a Node> {
        let reaches = |node: &&Node| reaches(node, pv);
        match pv.affinity.as_ref().and_then(selector::pinned_host) {
            Some(host) => {
                let by_label = self
                    .nodes_by_hostname
                    .get(host)
                    .into_iter()
                    .flatten()
                    .copied();
                let mut nodes: Vec<&Node> = by_label
                    .chain(self.facts.node(host))
                    .filter(reaches)
                    .collect();
                nodes.dedup_by_key(|node| &node.meta.key);
                nodes
            }
            None => self.facts.nodes.values().filter(reaches).collect(),
        }
    }
}

pub(super) fn reaches(node: &Node, pv: &Pv) -> bool {
    pv.affinity.as_ref().is_none_or(|affinity| {
        selector::node_matches(affinity, node.meta.name(), &node.meta.labels)
    })
}

/// Where a PV's affinity puts it, for people: a host, or the labels that it asks for.
pub(super) fn location(pv: &Pv) -> Option<String> {
    let affinity = pv.affinity.as_ref()?;
    if let Some(host) = selector::pinned_host(affinity) {
        return Some(host.into());
    }
    let mut rules = Vec::new();
    for term in &affinity.node_selector_terms {
        for rule in term.match_expressions.iter().flatten() {
            let values = rule.values.as_deref().unwrap_or_default();
            rules.push(format!("{}={}", rule.key, values.join("|")));
        }
    }
    Some(rules.join(","))
}

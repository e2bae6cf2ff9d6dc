//! Whether a claim can be imported, where to, and what its user should know first.

use super::order::{Import, Sharing, VOLUME_PREFIX};
use crate::api::transfer::{Receive, TransferSpec};
use crate::api::{ClaimRef, Feature, NodeVolumeSpec};
use crate::base::object::{Key, Kind};
use crate::base::refusal::Refusal;
use crate::base::selector::{node_matches, untolerated};
use crate::base::{names, quantity};
use crate::config::parameters::Parameters;
use crate::engine::{Guard, Step, Write};
use crate::model::{Claim, Class, Node, Pod, Pv, PvSource, View, World};
use crate::refusal;
use crate::rules::placement::{self, Need, NodeCapacity, Slot, Suitability};
use crate::rules::workload::{membership, stateful_set_of};
use crate::rules::{agents, budgets, claim_details};
use jiff::Timestamp;
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::time::Duration;

/// What a person asks for.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub class: String,
    pub to: Option<String>,
    pub size: Option<u64>,
    pub bytes_per_second: Option<u64>,
    pub stall_timeout: Duration,
    pub force: bool,
    pub ignore_budgets: bool,
    pub sys_admin: bool,
}

pub struct Plan<'a> {
    pub claim: &'a Claim,
    pub pv: &'a Pv,
    /// The name of the new NodeVolume, and of its PV.
    pub id: String,
    pub spec: NodeVolumeSpec,
    pub import: Import,
    /// Those that will be stopped.
    pub pods: Vec<&'a Pod>,
    pub warnings: Vec<String>,
}

pub fn plan<'a>(
    world: &'a World,
    key: &Key,
    request: &Request,
    now: Timestamp,
) -> Result<Plan<'a>, Refusal> {
    let (claim, pv) = source(world, key)?;
    let class = class(world, &request.class)?;
    let workload = membership(world, claim).workload;
    check_turn(world, key, &workload)?;
    let pods: Vec<&Pod> = world.pods_using(key).collect();
    if !request.force {
        check_pods(&pods)?;
    }
    let from = reading_node(world, pv, &pods)?;
    let need = Need {
        parameters: Parameters::parse(&class.parameters)
            .map_err(|error| refusal!("StorageClass {}: {error}", class.name()))?,
        topologies: class.allowed_topologies.clone(),
        bytes: request.size.or(claim.request).unwrap_or(pv.capacity),
        ..Need::default()
    };
    let site = Site {
        world,
        claim,
        need: &need,
        suitability: pods
            .iter()
            .map(|pod| Suitability::of(world, pod, &[key]))
            .collect(),
        now,
    };
    let (node, slot) = site.choose(request.to.as_deref(), from.as_deref())?;
    let import = Import {
        claim: claim.claim_ref(),
        old_pv: pv.name().into(),
        workload,
        sharing: Sharing::of(claim),
        request_bytes: need.bytes,
        stall_seconds: request.stall_timeout.as_secs().max(1),
        force: request.force,
        ignore_budgets: request.ignore_budgets,
        sys_admin: request.sys_admin,
        from,
        ..Import::default()
    };
    let id = VOLUME_PREFIX.to_owned() + &names::digest(&[&claim.meta.uid, &now.to_string()]);
    let mut details = claim_details::note(claim, !class.deletes()).details;
    if import.sharing == Sharing::ManyNodes {
        details.access_modes.clear();
    }
    let order = Receive {
        source: format!("{}{}", names::IMPORT_SOURCE, pv.name()),
        bytes_per_second: request.bytes_per_second,
        ..Receive::default()
    };
    let transfer = TransferSpec {
        receive: Some(order),
        ..TransferSpec::default()
    };
    let spec = NodeVolumeSpec {
        node: node.name().into(),
        kind: slot.kind,
        pool: slot.pool,
        size_bytes: slot.size_bytes,
        persistent_volume: Some(id.clone()),
        // It is for a claim of this name that does not exist yet.
        claim: Some(ClaimRef {
            uid: String::new(),
            ..claim.claim_ref()
        }),
        storage_class: Some(class.name().into()),
        fs_type: slot.fs_type,
        enforce_size: need.parameters.enforce_size,
        root: need.parameters.root,
        claim_details: Some(details.into()),
        transfer: Some(transfer.into()),
        ..NodeVolumeSpec::default()
    };
    Ok(Plan {
        claim,
        pv,
        id,
        spec,
        warnings: warnings(world, &import, &pods),
        import,
        pods,
    })
}

fn source<'a>(world: &'a World, key: &Key) -> Result<(&'a Claim, &'a Pv), Refusal> {
    let claim = world.claims.get(key);
    let claim = claim.ok_or_else(|| refusal!("there is no claim {key}; see kubectl get pvc"))?;
    let pv = world
        .pv_of(claim)
        .filter(|pv| claim.bound && !claim.meta.deleting && !pv.meta.deleting)
        .ok_or_else(|| refusal!("claim {key} is not bound, or it or its PV is being deleted"))?;
    if pv.volume_id().is_some() {
        return Err(refusal!(
            "claim {key} is on a Holdfast volume already; `move` changes its node or pool, and `clone` its class"
        ));
    }
    if claim.block {
        return Err(refusal!(
            "claim {key} is a raw block device, and only files can be imported; copy it with dd in a pod that has both claims"
        ));
    }
    if claim_details::is_ephemeral(claim) {
        return Err(refusal!(
            "claim {key} ends with its pod; change the class in the pod's template instead"
        ));
    }
    Ok((claim, pv))
}

fn class<'a>(world: &'a World, name: &str) -> Result<&'a Class, Refusal> {
    let is_ours = |class: &&Class| class.provisioner == names::DRIVER;
    world.classes.named(name).filter(is_ours).ok_or_else(|| {
        let ours = Vec::from_iter(world.classes.all().filter(is_ours).map(View::name));
        refusal!(
            "Holdfast has no class {name}{}; see kubectl get storageclass",
            names::hint(name, &ours)
        )
    })
}

/// Two at once could take two members down, or send one pod's claims to two nodes.
fn check_turn(world: &World, key: &Key, workload: &str) -> Result<(), Refusal> {
    let mut imports = world.volumes.all().filter_map(Import::on);
    match imports.find(|it| it.claim.namespace == key.namespace && it.workload == workload) {
        Some(other) => Err(refusal!(
            "claim {} of {workload} is being imported; let that end first",
            other.claim.name
        )),
        None => Ok(()),
    }
}

/// Fails if a pod would not come back after its eviction.
pub fn check_pods(pods: &[&Pod]) -> Result<(), Refusal> {
    for pod in pods {
        let name = pod.name();
        match pod.meta.owner() {
            None => {
                return Err(refusal!(
                    "pod {name} has no controller to create it again; delete it first, or allow its eviction with --force"
                ));
            }
            Some(owner) if &*owner.kind == "Job" => {
                return Err(refusal!(
                    "Job {} would count the eviction of pod {name} as a failure; let it finish, or allow that with --force",
                    owner.name
                ));
            }
            Some(_) => {}
        }
    }
    let nodes = BTreeSet::from_iter(pods.iter().filter_map(|pod| pod.node.as_deref()));
    if nodes.len() > 1 {
        return Err(refusal!(
            "its pods run on {} nodes, and a Holdfast volume serves one; accept that they share a node with --force",
            nodes.len()
        ));
    }
    Ok(())
}

fn reading_node(world: &World, pv: &Pv, pods: &[&Pod]) -> Result<Option<String>, Refusal> {
    let pinned = || {
        let host = pv.host.as_deref()?;
        let node = world.nodes.all().find(|it| it.hostname() == Some(host))?;
        Some(node.name().to_owned())
    };
    let node = pods.iter().find_map(|pod| pod.node.clone()).or_else(pinned);
    // Each node has a folder of that path, or gets an empty one.
    if node.is_none() && matches!(pv.source, PvSource::HostPath { .. }) {
        return Err(refusal!(
            "PV {} is a hostPath that names no node, so only a running pod shows where its data is; start the pod first",
            pv.name()
        ));
    }
    Ok(node)
}

/// What the new volume's node must offer.
struct Site<'a, 'b> {
    world: &'a World,
    claim: &'a Claim,
    need: &'b Need,
    suitability: Vec<Suitability<'a>>,
    now: Timestamp,
}

impl<'a> Site<'a, '_> {
    /// The pods stay on their node if it has room.
    fn choose(&self, to: Option<&str>, from: Option<&str>) -> Result<(&'a Node, Slot), Refusal> {
        let named = |name: &str| {
            let node = self.world.nodes.named(name);
            let node = node.ok_or(Refusal::from("there is no such node"))?;
            Ok::<_, Refusal>((node, self.slot_on(node)?))
        };
        if let Some(name) = to {
            return named(name).map_err(|cause| refusal!("{name} cannot take the claim: {cause}"));
        }
        if let Some(found) = from.and_then(|name| named(name).ok()) {
            return Ok(found);
        }
        let accept = |node: &Node| match untolerated(&node.taints, &[]) {
            Some(taint) if self.suitability.is_empty() => {
                Err(refusal!("the node has taint {}", taint.key))
            }
            _ => self.slot_on(node).map(drop),
        };
        let seed = &self.claim.meta.uid;
        let found = placement::search(self.world, &[self.need], seed, self.now, accept);
        let found = found.map_err(|causes| refusal!("no node can take the claim: {causes}"))?;
        Ok((found.node, self.slot_on(found.node)?))
    }

    fn slot_on(&self, node: &Node) -> Result<Slot, Refusal> {
        if node.cordoned {
            return Err("the node is cordoned".into());
        }
        self.suitability.iter().try_for_each(|it| it.check(node))?;
        self.check_siblings(node)?;
        let mut slots = NodeCapacity::on(self.world, node, self.now)?.fit(&[self.need])?;
        let slot = slots.pop().ok_or("it has no room")?;
        let fills_images = agents::has_feature(self.world, node.name(), Feature::Import);
        if slot.kind.rules().is_sealed() && fills_images != Some(true) {
            return Err("its agent is too old to import into an image (upgrade it)".into());
        }
        Ok(slot)
    }

    /// A member that is scaled down has no pod to tie its claims together.
    fn check_siblings(&self, node: &Node) -> Result<(), Refusal> {
        let Some((set, ordinal)) = stateful_set_of(self.world, self.claim) else {
            return Ok(());
        };
        for template in &set.templates {
            let name = format!("{template}-{}-{ordinal}", set.name());
            let sibling = self
                .world
                .claims
                .get(&Key::new(&set.key().namespace, &name));
            let affinity = sibling
                .filter(|sibling| sibling.name() != self.claim.name())
                .and_then(|sibling| self.world.pv_of(sibling)?.affinity());
            if affinity.is_some_and(|it| !node_matches(&it, node.name(), &node.labels)) {
                return Err(refusal!("the member's claim {name} is on another node"));
            }
        }
        Ok(())
    }
}

fn warnings(world: &World, import: &Import, pods: &[&Pod]) -> Vec<String> {
    let mut warnings = Vec::new();
    match import.sharing {
        Sharing::OnePod => warnings.push(
            "the claim is ReadWriteOncePod, so its pod is down for the whole copy; keep this command running".into(),
        ),
        Sharing::ManyNodes => warnings.push(
            "the new claim is ReadWriteOnce, and the last pass reads all of the data again while the pods are down. \
             Keep this command running, and stop whatever writes to the volume other than through this claim"
                .into(),
        ),
        Sharing::OneNode => {}
    }
    if let Some(why) = budgets::budget_refusal(world, pods) {
        warnings.push(if import.ignore_budgets {
            format!("its pods will be deleted, where it would otherwise be {why}")
        } else {
            format!("before it stops the pods it will be {why}. If that is for good, use --ignore-budgets")
        });
    }
    warnings
}

impl Plan<'_> {
    /// The kubelet applies `fsGroup` to every Holdfast volume. `policy` is the `fsGroupPolicy` of the PV's CSI driver.
    pub fn fs_group_warning(&self, policy: Option<&str>) -> Option<String> {
        let spec = &self.pv.manifest()["spec"];
        let csi = &spec["csi"];
        let applies_already = match policy {
            _ if csi.is_null() => spec["hostPath"].is_null() && spec["nfs"].is_null(),
            Some("File") => true,
            Some("None") => false,
            _ => csi["fsType"].is_string() && self.import.sharing != Sharing::ManyNodes,
        };
        let pod = self.pods.iter().find(|pod| pod.has_fs_group)?;
        (!applies_already).then(|| {
            format!(
                "the fsGroup of pod {} will start to apply, and turn modes such as 700 and 600 into ones that \
                 PostgreSQL refuses; remove fsGroup first, or have the pod set its modes as it starts",
                pod.name()
            )
        })
    }

    /// Orders the import.
    pub fn begin(&self) -> Step {
        let metadata = json!({"name": self.id, "annotations": {names::IMPORT: self.import.text()}});
        let volume = json!({"metadata": metadata, "spec": self.spec});
        let message = format!("copying it to volume {} on {}", self.id, self.spec.node);
        Step::from(Write::create(Kind::NodeVolume, volume))
            .guard(Guard::unchanged(self.claim))
            .inform(self.claim, "ImportStarted", message)
    }
}

/// The claim that takes the old one's place, bound to the PV named `id`.
pub fn next_claim(old: &Claim, import: &Import, id: &str, spec: &NodeVolumeSpec) -> Value {
    let mut annotations = old.meta.annotations.to_map();
    annotations.retain(|key, _| !claim_details::is_from_binding(key) && key != names::BETA_CLASS);
    let details = spec.claim_details.as_deref().cloned().unwrap_or_default();
    json!({
        "metadata": {
            "namespace": old.key().namespace,
            "name": old.name(),
            "labels": old.meta.labels,
            "annotations": annotations,
            "ownerReferences": old.meta.owners,
        },
        "spec": {
            "accessModes": claim_details::access_modes(&details),
            "storageClassName": spec.storage_class,
            "volumeName": id,
            "resources": {"requests": {"storage": quantity::exact(import.request_bytes)}},
        },
    })
}

//! Gives a node's free disks their PVs, adopts the static provisioner's, and withdraws those that must not be claimed.

use super::classes;
use super::objects::{Offer, marks, pv_name, volume_spec};
use crate::api::discovery::{DiscoverySpec, DiskEntry, EntryReason, EntryState, PublishAs};
use crate::api::{Health, NodeVolumeSpec};
use crate::base::names;
use crate::base::object::{Key, Kind, Notice, ObjectRef};
use crate::base::paths::overlap;
use crate::engine::{Guard, Planner, Step, Write, after};
use crate::model::{By, Inventory, Node, Pv, PvPhase, PvSource, View, Volume, World};
use crate::rules::discovery::foreign_pvs;
use crate::rules::transitions;
use jiff::Timestamp;
use serde_json::json;
use std::path::Path;
use std::time::Duration;

const DEFAULT_TAINT: &str = "sig-storage-local-static-provisioner/agent-not-ready";
const ANNOUNCE_AFTER: Duration = Duration::from_secs(3);

pub const PUBLISH: Planner = Planner {
    name: "discovery",
    subjects: &[Kind::NodeInventory],
    applies: |world, key| {
        world
            .inventories
            .get(key)
            .is_some_and(|inventory| inventory.spec.discovery.is_some())
    },
    plan: publish,
    delay: Duration::ZERO,
};

pub const ANNOUNCE: Planner = Planner {
    name: "announce",
    subjects: &[Kind::NodeVolume],
    applies: |world, key| world.volumes.get(key).is_some_and(is_unclaimed_disk),
    plan: announce,
    delay: Duration::ZERO,
};

pub const WITHDRAW: Planner = Planner {
    name: "withdraw",
    subjects: &[Kind::NodeVolume],
    applies: |world, key| world.volumes.get(key).is_some_and(is_unclaimed_disk),
    plan: withdraw,
    delay: Duration::ZERO,
};

fn publish(world: &World, key: &Key, _: Timestamp) -> Step {
    let (Some(inventory), Some(node)) = (world.inventories.get(key), world.nodes.get(key)) else {
        return Step::idle();
    };
    let Some(spec) = &inventory.spec.discovery else {
        return Step::idle();
    };
    let mut step = Step::idle().guard(Guard::unchanged(inventory));
    if let Some(problem) = &spec.problem {
        step = step.warn(inventory, "BadDiscoveryConfig", classes::kept(problem));
    }
    let status = inventory
        .status
        .as_ref()
        .and_then(|status| status.discovery.as_ref());
    let fresh = status.filter(|status| status.observed_generation >= inventory.meta.generation);
    let Some(status) =
        fresh.filter(|_| spec.node_uid == node.meta.uid && !node.is_out_of_service())
    else {
        return step;
    };
    let Some(host) = node.hostname() else {
        let message = format!(
            "its disks cannot be published until the Node has the label {}",
            names::HOSTNAME_LABEL
        );
        return step.warn(inventory, "NoHostnameLabel", message);
    };
    let mut publisher = Publisher {
        world,
        spec,
        node,
        host,
        chosen: Vec::new(),
    };
    let mut settled = spec.problem.is_none() || !spec.config.storage_class_map.is_empty();
    for entry in &status.entries {
        let is_new = |id: &&str| {
            world.volumes.named(id).is_none() && world.pvs.find(By::Volume, id).next().is_none()
        };
        let Some(id) = entry
            .volume
            .as_deref()
            .filter(is_new)
            .filter(|_| !publisher.is_taken(entry))
        else {
            continue;
        };
        if entry.state == EntryState::Free {
            settled = false;
            step = step.and(publisher.offer(id, entry).unwrap_or_default());
        } else if entry.reason == Some(EntryReason::ForeignVolume) {
            step = step.and(publisher.adopt(id, entry).unwrap_or_default());
        }
    }
    if settled && step.writes.is_empty() {
        step.and(lift_taint(spec, node))
    } else {
        step
    }
}

struct Publisher<'a> {
    world: &'a World,
    spec: &'a DiscoverySpec,
    node: &'a Node,
    host: &'a str,
    /// The names of the PVs that this step creates.
    chosen: Vec<String>,
}

impl Publisher<'_> {
    /// The agent checks this too, but may not have seen our latest objects.
    fn is_taken(&self, entry: &DiskEntry) -> bool {
        let same_disk = |spec: &NodeVolumeSpec| Some(&spec.pool) == entry.identity.as_ref();
        let noted = |pv: &Pv| serde_json::from_str(pv.annotation(names::VOLUME_SPEC)?).ok();
        self.world
            .volumes
            .find(By::Node, self.node.name())
            .any(|volume| same_disk(&volume.spec))
            || self
                .world
                .pvs
                .find(By::Node, self.node.name())
                .filter_map(noted)
                .any(|spec: NodeVolumeSpec| {
                    same_disk(&spec)
                        || spec
                            .disk
                            .is_some_and(|disk| overlap(&disk.path, &entry.path))
                })
    }

    fn foreign_at(&self, entry: &DiskEntry) -> impl Iterator<Item = &Pv> {
        foreign_pvs(self.world, self.node)
            .filter(|pv| pv.path().is_some_and(|path| overlap(path, &entry.path)))
    }

    /// The PV comes first, as the NodeVolume can be rebuilt from it.
    fn offer(&mut self, id: &str, entry: &DiskEntry) -> Option<Step> {
        let Self {
            world,
            spec,
            node,
            host,
            ..
        } = *self;
        let class = spec.config.storage_class_map.get(&entry.class)?;
        let storage_class = world
            .classes
            .named(&entry.class)
            .filter(|_| self.foreign_at(entry).next().is_none())?;
        let mut names = (0..).map(|round| pv_name(entry.name(), node.name(), &entry.class, round));
        let name =
            names.find(|name| world.pvs.named(name).is_none() && !self.chosen.contains(name))?;
        let volume = volume_spec(node, class, entry, &name);
        let pv = Offer {
            config: &spec.config,
            class,
            storage_class,
            node,
            host,
        }
        .pv(id, entry, &volume);
        let mut step =
            Step::from(Write::create(Kind::Pv, pv)).write(Write::create_volume(id, &volume));
        let inventory = world
            .inventories
            .get(node.key())
            .map_or(node.reference(), Inventory::reference);
        step = step.notice(published(inventory, entry, &name));
        self.chosen.push(name);
        Some(step)
    }

    fn adopt(&self, id: &str, entry: &DiskEntry) -> Option<Step> {
        let class = self.spec.config.storage_class_map.get(&entry.class)?;
        let (pv, former) = self.foreign_at(entry).find_map(|pv| {
            let former =
                pv.annotation(names::PROVISIONED_BY).filter(|name| name.starts_with(names::STATIC_PROVISIONER))?;
            let same = matches!(&pv.source, PvSource::Local { path } if Path::new(path) == Path::new(&entry.path));
            // Data that was given up is for the operator to look at, under the PV that names it.
            let live = pv.annotation(names::GIVEN_UP).is_none() && !pv.meta.deleting;
            (same && live && pv.class.as_ref() == Some(&entry.class)).then_some((pv, former))
        })?;
        let mut volume = NodeVolumeSpec {
            size_bytes: pv.capacity,
            claim: pv.claim_ref(),
            block: pv.block,
            fs_type: None,
            ..transitions::existing(volume_spec(self.node, class, entry, pv.name()))
        };
        if let Some(disk) = &mut volume.disk {
            disk.adopted = true;
            disk.publish_as = PublishAs::Local;
        }
        let mut annotations = marks(id, &volume);
        annotations[names::ADOPTED_FROM] = former.into();
        let message = format!(
            "Holdfast now looks after {} on {}, in place of {former}",
            entry.path, volume.node
        );
        Some(
            Step::from(Write::annotate(pv, annotations))
                .write(Write::create_volume(id, &volume))
                .inform(pv, "VolumeAdopted", message),
        )
    }
}

fn published(inventory: ObjectRef, entry: &DiskEntry, pv: &str) -> Notice {
    let message = format!("{} is offered as PV {pv}", entry.path);
    match &entry.message {
        Some(warning) => Notice::warning(
            inventory,
            "DiskPublished",
            format!("{message}, but {warning}"),
        ),
        None => Notice::normal(inventory, "DiskPublished", message),
    }
}

fn lift_taint(spec: &DiscoverySpec, node: &Node) -> Step {
    let key = spec
        .config
        .provisioner_not_ready_node_taint_key
        .as_deref()
        .unwrap_or(DEFAULT_TAINT);
    let others: Vec<_> = node
        .taints
        .iter()
        .filter(|taint| taint.key != key)
        .collect();
    if !spec.config.remove_node_not_ready_taint || others.len() == node.taints.len() {
        return Step::idle();
    }
    let message = format!("removed the taint {key}, as the node's disks are published");
    Step::from(Write::patch(node, json!({"spec": {"taints": others}}))).inform(
        node,
        "TaintRemoved",
        message,
    )
}

fn is_unclaimed_disk(volume: &Volume) -> bool {
    let spec = &volume.spec;
    let plain = spec.claim.is_none() && spec.fate().is_live();
    spec.rules().outlives_its_claims() && plain && !volume.was_handed_out()
}

/// The scheduler may retry a waiting pod before its own cache has the new PV, and then not again for five minutes,
/// unless a PV changes.
fn announce(world: &World, key: &Key, now: Timestamp) -> Step {
    let pv = world
        .volumes
        .get(key)
        .and_then(|volume| world.pv_naming(volume));
    let waits =
        |pv: &&Pv| pv.phase == PvPhase::Available && pv.claim.is_none() && !pv.meta.deleting;
    let Some(pv) = pv
        .filter(waits)
        .filter(|pv| pv.annotation(names::ANNOUNCED).is_none())
    else {
        return Step::idle();
    };
    match after(pv.meta.created, ANNOUNCE_AFTER) {
        due if now < due => Step::until(due),
        _ => Write::annotate(pv, json!({names::ANNOUNCED: "true"})).into(),
    }
}

/// The PV's precondition proves that nobody has claimed it, so there is no data to keep track of.
fn withdraw(world: &World, key: &Key, _: Timestamp) -> Step {
    let Some(volume) = world.volumes.get(key) else {
        return Step::idle();
    };
    let Some(pv) = world
        .pv_naming(volume)
        .filter(|pv| pv.claim.is_none() && !pv.meta.deleting)
    else {
        return Step::idle();
    };
    let cause = if matches!(
        volume.health(),
        Health::Offline | Health::Replaced | Health::Missing
    ) {
        volume.message()
    } else {
        let status = world
            .inventories
            .named(&volume.spec.node)
            .and_then(|inventory| inventory.status.as_ref());
        let mut entries = status
            .and_then(|status| status.discovery.as_ref())
            .into_iter()
            .flat_map(|it| &it.entries);
        let unfit = |entry: &&DiskEntry| matches!(entry.reason, Some(reason) if reason != EntryReason::ForeignVolume);
        let own = entries.find(|entry| {
            entry.state == EntryState::Skipped && entry.volume.as_ref() == Some(&key.name)
        });
        let Some(entry) = own.filter(unfit) else {
            return Step::idle();
        };
        entry.message.as_deref().unwrap_or_default()
    };
    Step::from(Write::delete(pv))
        .write(Write::delete(volume))
        .guard(Guard::unchanged(volume))
        .inform(
            pv,
            "VolumeRetired",
            format!("unclaimed, and no longer offered: {cause}"),
        )
}

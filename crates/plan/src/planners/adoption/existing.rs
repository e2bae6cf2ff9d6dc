//! Adopts an old PV where it lies: take it from its provisioner, have the agents look for its folder, then name a
//! volume on it.

use super::hand_back;
use crate::api::adoption::FolderSpec;
use crate::api::{NodeVolumeSpec, is_served};
use crate::base::object::{Key, Kind};
use crate::base::reasons::{NOT_ADOPTED, WAITING};
use crate::base::{names, selector, text};
use crate::config::adopt::is_host_path;
use crate::engine::{Guard, Planner, Step, Write};
use crate::model::{By, Inventory, Node, Pv, View, World};
use crate::rules::adoption::config::Config;
use crate::rules::adoption::{bases, neighbours};
use crate::rules::pv::{lasting_spec, volume_for};
use crate::rules::{ownership, transitions};
use jiff::Timestamp;
use serde_json::json;
use std::time::Duration;

/// Each is removed only by the provisioner that `provisioned-by` names.
const OLD_FINALIZERS: [&str; 2] = [
    "kubernetes.io/pv-controller",
    "external-provisioner.volume.kubernetes.io/finalizer",
];

pub const PLANNER: Planner = Planner {
    name: "adoption",
    subjects: &[Kind::Pv],
    applies: |world, key| {
        let is_old = |pv: &Pv| {
            pv.annotation(names::PROVISIONED_BY)
                .is_some_and(|by| world.settings.adopt.covers(by))
        };
        let concerns_us = |pv: &Pv| pv.former_provisioner().is_some() || is_old(pv);
        world
            .pvs
            .get(key)
            .is_some_and(|pv| pv.path().is_some() && concerns_us(pv))
    },
    plan,
    delay: Duration::ZERO,
};

fn plan(world: &World, key: &Key, _: Timestamp) -> Step {
    let Some(pv) = world.pvs.get(key) else {
        return Step::idle();
    };
    let covered = |name: &&str| world.settings.adopt.covers(name);
    if let Some(provisioner) = pv.annotation(names::PROVISIONED_BY).filter(covered) {
        return take(world, pv, provisioner);
    }
    let Some(provisioner) = pv.former_provisioner() else {
        return Step::idle();
    };
    if !covered(&provisioner) || world.volume_of(pv).is_some_and(ownership::is_disowned) {
        return hand_back::plan(world, pv, provisioner);
    }
    if pv.volume_id().is_some() || pv.meta.deleting || pv.annotation(names::GIVEN_UP).is_some() {
        return Step::idle();
    }
    settle(world, pv)
}

/// From here on, no other provisioner erases the volume.
fn take(world: &World, pv: &Pv, provisioner: &str) -> Step {
    let fault = match Config::current(world).filter(|_| !is_host_path(provisioner)) {
        Some(Ok(config)) => config
            .for_class(pv.class.as_deref().unwrap_or_default())
            .and_then(|paths| paths.as_ref().err().cloned()),
        config => config.and_then(Result::err),
    };
    if let Some(fault) = fault {
        return Step::idle().warn(pv, NOT_ADOPTED, fault.describe(world));
    }
    // Its provisioner's finalizer is all that still stands for an erase, and a deleted object takes no new one.
    if pv.meta.deleting && OLD_FINALIZERS.iter().any(|old| pv.meta.has_finalizer(old)) {
        return Step::idle().warn(
            pv,
            NOT_ADOPTED,
            "it is already being deleted, which its provisioner must finish",
        );
    }
    let finalizers: Vec<&str> = pv.meta.finalizers.iter().map(|held| &**held).collect();
    let finalizers: Vec<&str> = finalizers
        .into_iter()
        .filter(|held| !OLD_FINALIZERS.contains(held))
        .collect();
    let annotations =
        json!({names::PROVISIONED_BY: names::DRIVER, names::ADOPTED_FROM: provisioner});
    Write::patch(
        pv,
        json!({"metadata": {"annotations": annotations, "finalizers": finalizers}}),
    )
    .into()
}

/// A node that has the folder.
struct Home<'a> {
    node: &'a Node,
    pool: &'a str,
    folder: FolderSpec,
}

#[derive(Default)]
struct Search<'a> {
    homes: Vec<Home<'a>>,
    /// The inventories whose agents have looked.
    answers: Vec<&'a Inventory>,
    silent: Vec<&'a str>,
}

fn search<'a>(world: &'a World, pv: &Pv, nodes: &[&'a Node]) -> Search<'a> {
    let config = Config::current(world);
    let mut search = Search::default();
    for &node in nodes {
        let Some((base, path)) =
            bases::place(&bases::configured(world, config.as_ref(), node.name()), pv)
        else {
            continue;
        };
        let answer = world.inventories.named(node.name()).and_then(|inventory| {
            let asked = inventory
                .spec
                .pools
                .iter()
                .find(|pool| pool.path == base)?
                .adopted
                .as_ref()?;
            let status = inventory
                .status
                .as_ref()
                .filter(|_| asked.sought_folders.contains(&path))?;
            let pool = status
                .pools
                .iter()
                .find(|pool| pool.path == base && is_served(pool))?;
            let found = pool.found_folders.contains(&path);
            (found || status.observed_generation >= inventory.meta.generation)
                .then_some((inventory, pool, found))
        });
        let Some((inventory, pool, found)) = answer else {
            search.silent.push(node.name());
            continue;
        };
        search.answers.push(inventory);
        let folder = FolderSpec {
            base,
            path,
            take_over: true,
            direct: true,
            ..FolderSpec::default()
        };
        search.homes.extend(found.then_some(Home {
            node,
            pool: &pool.id,
            folder,
        }));
    }
    search
}

fn settle(world: &World, pv: &Pv) -> Step {
    let path = pv.path().unwrap_or_default();
    let refuse = |cause: String| {
        Step::idle().warn(
            pv,
            NOT_ADOPTED,
            format!("{cause}. Until then nothing is erased"),
        )
    };
    let mut nodes: Vec<&Node> = match &pv.host {
        Some(host) => world.nodes.find(By::Host, host).collect(),
        None => world.nodes.all().collect(),
    };
    nodes.retain(|node| {
        node.labels
            .get("kubernetes.io/os")
            .is_none_or(|os| os == "linux")
            && neighbours::reaches_node(pv, node)
    });
    if nodes.is_empty() {
        return refuse(
            "no node matches its affinity; bring its node back, or delete the PV".into(),
        );
    }
    let Search {
        homes,
        answers,
        silent,
    } = search(world, pv, &nodes);
    match &homes[..] {
        [_, _, ..] => {
            let names: Vec<&str> = homes.iter().map(|home| home.node.name()).collect();
            refuse(format!(
                "{path} is on several nodes ({}); rename it on all but one",
                names.join(", ")
            ))
        }
        _ if !silent.is_empty() => {
            let message = format!(
                "waiting for the agent to look for {path} on {}",
                text::some_of(&silent)
            );
            Step::idle().inform(pv, WAITING, message)
        }
        [home] => adopt(world, pv, home),
        [] if answers.is_empty() => refuse(format!(
            "{path} is not a folder beneath one of its provisioner's bases; add the base to config.json, or delete the PV"
        )),
        [] if pv.deletes && pv.is_released() && world.claim_of(pv).is_none() => {
            Step::from(Write::delete(pv))
                .guards(answers.into_iter().map(Guard::unchanged))
                .guards(
                    pv.claim
                        .iter()
                        .map(|(claim, _)| Guard::as_cached(&world.claims, claim)),
                )
                .inform(
                    pv,
                    "VolumeDelete",
                    format!("no node has {path}, so there was nothing to erase"),
                )
        }
        [] => Step::idle().inform(
            pv,
            WAITING,
            format!("no node has {path} yet; it is adopted once one does"),
        ),
    }
}

fn adopt(world: &World, pv: &Pv, Home { node, pool, folder }: &Home) -> Step {
    let stem: String = pv.name().chars().take(180).collect();
    let id = format!(
        "{stem}-{}",
        &names::digest(&["adopted", &pv.meta.uid, node.name()])[..8]
    );
    // An earlier adoption of this PV is still being undone.
    if world.volumes.named(&id).is_some() {
        return Step::idle();
    }
    let pods = world
        .claim_of(pv)
        .into_iter()
        .flat_map(|claim| world.pods_using(claim.key()));
    if let Some(other) = pods
        .filter_map(|pod| pod.node.as_deref())
        .find(|other| *other != node.name())
    {
        let message = format!(
            "its folder is on {}, but a pod has its claim on {other}; stop that pod",
            node.name()
        );
        return Step::idle().warn(pv, NOT_ADOPTED, message);
    }
    let spec = NodeVolumeSpec {
        node: node.name().into(),
        pool: pool.to_string(),
        size_bytes: pv.capacity,
        unbounded: true,
        folder: Some(folder.clone().into()),
        ..NodeVolumeSpec::default()
    };
    let mut patch = json!({"metadata": {"annotations": {names::VOLUME: id, names::VOLUME_SPEC: lasting_spec(&spec)}}});
    // Anywhere else, its pod would start on an empty folder.
    if let (None, Some(host)) = (pv.affinity(), node.hostname()) {
        patch["spec"] =
            json!({"nodeAffinity": {"required": selector::pin(names::HOSTNAME_LABEL, host)}});
    }
    let message = format!("adopted {} on {}", folder.path_on_node(), node.name());
    let unused_id = Guard::as_cached(&world.volumes, &Key::global(&id));
    Step::from(Write::patch(pv, patch))
        .write(volume_for(pv, &id, transitions::existing(spec)))
        .guard(unused_id)
        .inform(pv, "Adopted", message)
}

//! What `kubectl holdfast trash` lists, and does to one entry.

use crate::base::object::{Key, Kind};
use crate::base::refusal::Refusal;
use crate::base::{names, quantity};
use crate::engine::{Guard, Step, Write};
use crate::model::{View, Volume, World};
use crate::refusal;
use crate::rules::pv::repoint_pv;
use crate::rules::transitions::{self, erase};
use serde_json::json;

/// What is in the trash, and what waits to be erased on a node that is gone.
pub fn entries<'a>(world: &'a World, namespace: Option<&str>) -> Vec<&'a Volume> {
    let stranded = |volume: &Volume| {
        volume.spec.fate().has_erase_order() && world.nodes.named(&volume.spec.node).is_none()
    };
    let in_scope = |volume: &&Volume| {
        namespace.is_none_or(|only| {
            volume
                .spec
                .claim
                .as_ref()
                .is_some_and(|claim| claim.namespace == only)
        })
    };
    world
        .volumes
        .all()
        .filter(|volume| volume.spec.fate().is_in_trash() || stranded(volume))
        .filter(in_scope)
        .collect()
}

fn check_in_trash(world: &World, volume: &Volume) -> Result<(), Refusal> {
    match world.pv_naming(volume) {
        _ if !volume.spec.fate().is_in_trash() => Err("it is not in the trash".into()),
        Some(pv) => Err(refusal!(
            "PV {} still names it; wait until that is gone",
            pv.name()
        )),
        None => Ok(()),
    }
}

/// Makes a PV for the volume and a claim bound to it. The controller takes a volume that has a PV out of the trash.
pub fn restore(world: &World, volume: &Volume, claim: &Key) -> Result<Step, Refusal> {
    check_in_trash(world, volume)?;
    let spec = &volume.spec;
    if spec.fate().has_erase_order() {
        return Err("it is already being erased".into());
    }
    let node = world
        .nodes
        .named(&spec.node)
        .and_then(|node| node.hostname());
    let host = node.ok_or_else(|| {
        format!(
            "its node {} is gone; it can be restored when the node returns",
            spec.node
        )
    })?;
    let name = format!(
        "restored-{}",
        names::digest(&[volume.name(), &claim.to_string()])
    );
    let existing = world.claims.get(claim);
    if existing.is_some_and(|existing| existing.volume_name.as_ref() != Some(&name)) {
        return Err(refusal!(
            "claim {claim} exists; choose another name with --claim"
        ));
    }
    let class = spec.storage_class.as_deref().unwrap_or_default();
    let deletes = world
        .classes
        .named(class)
        .is_some_and(|class| class.deletes())
        && !spec.rules().outlives_its_claims();
    let pv = json!({
        "metadata": {"name": name},
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "claimRef": {"namespace": claim.namespace, "name": claim.name},
            "storageClassName": class,
            "persistentVolumeReclaimPolicy": if deletes { "Delete" } else { "Retain" },
            "mountOptions": world.classes.named(class).map(|class| &class.mount_options),
        },
    });
    let pv = repoint_pv(pv, volume.name(), spec, host);
    let new_claim = json!({
        "metadata": {"namespace": claim.namespace, "name": claim.name},
        "spec": {
            "accessModes": ["ReadWriteOnce"], "storageClassName": class, "volumeName": name,
            "volumeMode": pv["spec"]["volumeMode"], "resources": {"requests": {"storage": quantity::exact(spec.size_bytes)}},
        },
    });
    // The expiry goes first, so that no erase can follow. The claim precedes the PV, so that a retry finds its way.
    let mut step = Step::from(transitions::keep_until_purged(volume));
    if existing.is_none() {
        step = step.write(Write::create(Kind::Claim, new_claim));
    }
    Ok(step.write(Write::create(Kind::Pv, pv)).inform(
        volume,
        "Restored",
        format!("restored as claim {claim}"),
    ))
}

pub fn purge(world: &World, volume: &Volume) -> Result<Step, Refusal> {
    check_in_trash(world, volume)?;
    Ok(Step::from(erase(volume)).inform(
        volume,
        "Purged",
        format!("erasing it from {} on request", volume.spec.node),
    ))
}

/// Drops the record of a volume whose node will never return. If it does, the data comes back as unowned.
pub fn forget(world: &World, volume: &Volume) -> Result<Step, Refusal> {
    let node = Key::global(&volume.spec.node);
    if world.nodes.get(&node).is_some() || world.pv_naming(volume).is_some() {
        return Err(refusal!(
            "only volumes with no Node and no PV can be forgotten; purge it from {node} instead"
        ));
    }
    Ok(Step::from(Write::delete(volume)).guard(Guard::as_cached(&world.nodes, &node)))
}

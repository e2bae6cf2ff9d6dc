//! Once every claim is deleted, the cluster and the nodes are as they were before the first.

use super::DISKS;
use anyhow::{Result, ensure};
use holdfast_plan::base::quantity;
use std::collections::BTreeMap;
use xtask::cluster::Cluster;
use xtask::objects::{items, name, text};
use xtask::wait;

/// Less than the smallest volume, so that one leaked reservation shows.
const TOLERANCE: u64 = 24 << 20;

/// Published capacity in bytes, by object.
pub type Room = BTreeMap<String, u64>;

fn room(cluster: &Cluster) -> Result<Room> {
    let mut room = Room::new();
    for object in cluster.api()?.list("*:csistoragecapacities")? {
        let bytes = quantity::parse(text(&object["capacity"]))?;
        room.insert(name(&object).into(), bytes);
    }
    Ok(room)
}

pub fn room_at_rest(cluster: &Cluster) -> Result<Room> {
    let expected = cluster.lab.nodes().len() * items(&super::workloads::classes()).len();
    wait::until("each node's capacity", || {
        let room = room(cluster)?;
        ensure!(
            room.values().filter(|bytes| **bytes > 0).count() == expected,
            "there is {room:?}"
        );
        Ok(room)
    })
}

pub fn check(cluster: &Cluster, room_before: &Room) -> Result<()> {
    ["pvc", "pv", "volumemoves", "nodevolumes"]
        .iter()
        .try_for_each(|kind| cluster.wait_none(kind))?;
    for node in cluster.lab.nodes() {
        wait::until(&format!("{node} to be clean"), || {
            let pools = DISKS.map(|disk| format!("/mnt/{disk}/.holdfast")).join(" ");
            let files = cluster
                .lab
                .sh(&node, &format!("find {pools} -mindepth 2 -maxdepth 2"))?;
            ensure!(files.is_empty(), "these are left in its pools:\n{files}");
            let mounts = cluster
                .lab
                .sh(&node, "grep 'kubernetes.io.csi' /proc/mounts || true")?;
            ensure!(mounts.is_empty(), "these are still mounted:\n{mounts}");
            let devices = cluster.lab.loop_devices(&node)?;
            ensure!(devices.is_empty(), "{devices:?} are still attached");
            let beneath = cluster.lab.folder.join(&node).join("mnt");
            for disk in DISKS {
                ensure!(
                    std::fs::read_dir(beneath.join(disk))?.count() == 0,
                    "/mnt/{disk} was written to while unmounted"
                );
            }
            Ok(())
        })?;
    }
    wait::until("all room to be free again", || {
        let now = room(cluster)?;
        let is_back = |(name, before): (&String, &u64)| {
            now.get(name).is_some_and(|now| now + TOLERANCE >= *before)
        };
        ensure!(
            room_before.iter().all(is_back),
            "it was {room_before:?}, and is {now:?}"
        );
        Ok(())
    })
}

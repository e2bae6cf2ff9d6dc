//! rsync to its own daemon on the other node, with no SSH and so no encryption to pay for.

use super::subject::Place;
use anyhow::{Context, Result};
use std::process::{Child, Stdio};
use std::time::Instant;
use xtask::cluster::Cluster;
use xtask::objects::{items, text};
use xtask::{tools, wait};

/// Beside the default pool, so on the same filesystem.
const TARGET: &str = "/var/lib/rsync";

/// Its copy goes with it.
pub struct Daemon<'a> {
    cluster: &'a Cluster,
    place: &'a Place,
    address: String,
    process: Child,
}

impl<'a> Daemon<'a> {
    pub fn start(cluster: &'a Cluster, place: &'a Place) -> Result<Self> {
        tools::debian(&[("rsync", "rsync")])?;
        let lab = &cluster.lab;
        let to = place.other_node;
        let node = cluster.api()?.get(&format!("node/{to}"))?;
        let address = items(&node["status"]["addresses"])
            .iter()
            .find(|it| it["type"] == "InternalIP");
        let address = text(&address.context("the node has no address")?["address"]);
        let settings = format!(
            "pid file = /tmp/rsync.pid\nreverse lookup = no\n[copy]\npath = {TARGET}\nread only = no\nuid = 0\ngid = 0\nnumeric ids = yes\n"
        );
        lab.sh(
            to,
            &format!("mkdir -p {TARGET}; echo '{settings}' >/tmp/rsyncd.conf"),
        )?;
        let process = lab
            .on(to, "rsync")?
            .args(["--daemon", "--no-detach", "--config=/tmp/rsyncd.conf"])
            .args(["--address", address])
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let daemon = Self {
            cluster,
            place,
            address: address.into(),
            process,
        };
        wait::until("rsync's daemon", || {
            lab.sh(&place.node, &format!("rsync rsync://{address}/"))
        })?;
        Ok(daemon)
    }

    /// The seconds that one pass and a sync take.
    pub fn copy(&self) -> Result<f64> {
        let Place {
            node,
            path,
            other_node,
        } = self.place;
        let address = &self.address;
        let lab = &self.cluster.lab;
        let started = Instant::now();
        lab.sh(
            node,
            &format!("rsync -aHAXS --numeric-ids {path}/ rsync://{address}/copy/"),
        )?;
        lab.sh(other_node, &format!("sync -f {TARGET}"))?;
        Ok(started.elapsed().as_secs_f64())
    }
}

impl Drop for Daemon<'_> {
    fn drop(&mut self) {
        let script = format!("kill $(cat /tmp/rsync.pid); rm -r {TARGET}");
        if self.cluster.lab.sh(self.place.other_node, &script).is_ok() {
            let _ = self.process.wait();
        }
    }
}

//! The agent: it acts on one node's disks, and decides nothing cluster-wide.

mod backends;
mod csi;
mod loops;
mod metrics;
mod state;
mod transfer;

use crate::cluster::{Cluster, Events};
use crate::service;
use anyhow::Context;
use holdfast_disk::Host;
use holdfast_plan::api::{NodeInventorySpec, PoolSpec};
use holdfast_plan::base::names::DRIVER;
use loops::pool_scan::PoolScanner;
use loops::{disk_scan, inventory, objects, usage, volumes};
use state::agent::Agent;
use std::fs::{DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// This Node's name
    #[arg(long)]
    node: String,
    /// The kubelet's folder, which must have the same path here as on the node
    #[arg(long, default_value = "/var/lib/kubelet")]
    kubelet_dir: PathBuf,
    /// Where the node's root folder is mounted
    #[arg(long, default_value = "/")]
    host_root: PathBuf,
    /// Use no API server: serve only CSI, from one pool at this path
    #[arg(long, value_name = "POOL_PATH")]
    standalone: Option<String>,
    #[command(flatten)]
    transfer: transfer::Options,
    #[command(flatten)]
    service: service::Options,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let shutdown = service::shutdown()?;
    let kubelet_dir = std::path::absolute(&options.kubelet_dir)?;
    let own_dir = kubelet_dir.join("plugins").join(DRIVER);
    let _only_agent = lock_folder(&own_dir)?;
    let host = Host::open(&options.host_root)?;
    let transfers = transfer::Transfers::new(&options.transfer);
    let node = Arc::new(Agent::new(
        options.node.clone(),
        host,
        kubelet_dir,
        own_dir,
        transfers,
    ));
    let readiness = service::start(&options.service, metrics::registry(&node)).await?;
    transfer::thaw(&node);
    let cluster = match options.standalone {
        Some(_) => None,
        None => Some(Cluster::connect().await?),
    };
    let events = cluster
        .clone()
        .map(|cluster| Events::start(cluster, "agent", &node.name));
    let serve = async {
        match (&cluster, options.standalone) {
            (Some(cluster), _) => objects::follow(&node, cluster).await,
            (None, path) => {
                let pool = PoolSpec {
                    path: path.unwrap_or_default(),
                    ..PoolSpec::default()
                };
                node.state().settings = NodeInventorySpec {
                    pools: vec![pool],
                    ..NodeInventorySpec::default()
                };
            }
        }
        PoolScanner::start(&node).await?;
        tokio::spawn(usage::run(node.clone()));
        if let Some((cluster, events)) = cluster.clone().zip(events.clone()) {
            transfer::start(&node).await;
            disk_scan::start(&node);
            tokio::spawn(volumes::run(node.clone(), cluster.clone(), events));
            tokio::spawn(inventory::run(node.clone(), cluster));
        }
        readiness.set(cluster.is_none());
        csi::serve(&node, readiness.clone()).await
    };
    let outcome = tokio::select! {
        outcome = serve => outcome,
        () = shutdown => Ok(()),
    };
    transfer::leave(&node);
    if let Some((cluster, events)) = cluster.zip(events) {
        tokio::join!(inventory::sign_off(&node, &cluster), events.flush());
    }
    outcome
}

/// The per-volume locks are this process's own, so there must be no second agent.
fn lock_folder(folder: &Path) -> anyhow::Result<File> {
    let lock = DirBuilder::new()
        .recursive(true)
        .mode(0o750)
        .create(folder)
        .and_then(|()| File::open(folder));
    let lock =
        lock.with_context(|| format!("cannot make {}; check --kubelet-dir", folder.display()))?;
    lock.try_lock()
        .with_context(|| format!("another agent is using {}; stop it first", folder.display()))?;
    Ok(lock)
}

//! `drain`: every claim's volume and every snapshot off one node or disk. The controller sees to it that a workload's members go one at a time.

use super::cargo::Cargo;
use super::{Flags, Narrowing, check_node, disk, failed, observe};
use crate::cli::connection::{Selection, node_name};
use crate::cli::{Exit, terminal};
use crate::cluster::Cluster;
use holdfast_plan::base::object::{Key, Kind};
use holdfast_plan::engine::Engine;
use holdfast_plan::planners::moves::drain;
use serde_json::json;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The node to empty. Claims of all namespaces move, unless -n or -l narrows them
    #[arg(value_parser = node_name)]
    node: String,
    /// Empty only this disk, and leave the node schedulable: a pool's path, its mount point or its device
    #[arg(long, value_name = "PATH")]
    disk: Option<String>,
    /// Open the disk to new volumes again, and undo its unfinished moves
    #[arg(long, visible_alias = "undo", requires = "disk", conflicts_with_all = ["to", "pool", "bandwidth", "keep_old", "stall_timeout", "force", "ignore_budgets", "selector"])]
    cancel: bool,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    flags: Flags,
}

pub async fn run(options: Options) -> anyhow::Result<Exit> {
    let Options { node, flags, .. } = &options;
    flags.spec("")?;
    if options.disk.is_none() && flags.to.as_ref() == Some(node) {
        return Err(Exit::BadInput.because(format!(
            "--to names {node}, the node to be emptied; name another, or empty one of its disks with --disk"
        )));
    }
    let cluster = Cluster::from(flags.connection.connect().await?);
    let engine = observe(&cluster).await?;
    check_node(&engine.world, node)?;
    let narrowing = Narrowing::read(&cluster, &options.selection, flags).await?;
    match &options.disk {
        None => empty_node(&cluster, engine, node, &narrowing, flags).await,
        Some(path) if options.cancel => {
            disk::reopen(&cluster, &engine.world, node, path, flags).await
        }
        Some(path) => disk::empty(&cluster, engine, node, path, &narrowing, flags).await,
    }
}

async fn empty_node(
    cluster: &Cluster,
    mut engine: Engine,
    node: &str,
    narrowing: &Narrowing,
    flags: &Flags,
) -> anyhow::Result<Exit> {
    let cargo = Cargo::plan(&mut engine, node, &[], narrowing, flags)?;
    cargo.show(flags, None)?;
    let departing = Vec::from_iter(cargo.departures.iter().map(|one| one.volume.as_str()));
    for remark in drain::remarks(&engine.world, node, &departing) {
        terminal::note(&remark);
    }
    let question = format!("Cordon {node} and start {} moves?", cargo.count());
    if !flags.confirmation.ask(&question)? {
        return Ok(cargo.outlook());
    }
    let cordon = json!({"spec": {"unschedulable": true}});
    cluster
        .patch(Kind::Node, &Key::global(node), "", &cordon)
        .await
        .map_err(|error| failed("cordoning", error))?;
    terminal::note(&format!("Cordoned {node}."));
    cargo.send(cluster, flags, flags.deadline()).await
}

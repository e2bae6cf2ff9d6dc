//! `drain`: every claim's volume and every snapshot off one node. The controller sees to it that a workload's members go one at a time.

use super::follow::follow;
use super::{Flags, failed, observe, order, snapshots};
use crate::cli::connection::{Selection, node_name};
use crate::cli::{Exit, terminal};
use crate::cluster::Cluster;
use holdfast_plan::api::transfer::MovePhase;
use holdfast_plan::base::object::{Key, Kind};
use holdfast_plan::model::View;
use holdfast_plan::planners::copies::evacuation::{self, Wishes};
use holdfast_plan::planners::moves::drain;
use serde_json::json;
use std::time::Instant;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The node to empty. Claims of all namespaces move, unless -n or -l narrows them
    #[arg(value_parser = node_name)]
    node: String,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    flags: Flags,
}

pub async fn run(
    Options {
        node,
        selection,
        flags,
    }: Options,
) -> anyhow::Result<Exit> {
    let template = flags.spec("")?;
    let cluster = Cluster::from(flags.connection.connect().await?);
    let mut engine = observe(&cluster).await?;
    if engine.world.nodes.named(&node).is_none() {
        return Err(
            Exit::BadInput.because(format!("there is no node {node}; see kubectl get nodes"))
        );
    }
    let mut claims = drain::claims_on(&engine.world, &node);
    let namespace = flags.connection.namespace.clone();
    let namespace = namespace.filter(|_| !selection.all_namespaces);
    if let Some(namespace) = &namespace {
        claims.retain(|claim| claim.namespace == *namespace);
    }
    if let Some(selector) = &selection.selector {
        let labelled = super::labelled_claims(&cluster, selector).await?;
        claims.retain(|claim| labelled.contains(claim));
    }

    // A drain that is run again joins the moves that it began before.
    let mut moves = Vec::new();
    let mut unmoved = Vec::new();
    for claim in claims {
        match engine.world.move_holding(&claim) {
            Some(running) => moves.push(running.key().clone()),
            None => unmoved.push(claim),
        }
    }
    moves.sort();
    moves.dedup();
    let now = jiff::Timestamp::now();
    let (plans, mut left) = drain::plan(&mut engine, &unmoved, &template, now);
    let wishes = Wishes {
        namespace,
        to: flags.to.clone(),
        pool: flags.pool.clone(),
        bytes_per_second: flags.bandwidth,
    };
    // A selector speaks of claims, and a snapshot outlives its claim.
    let (departures, stuck) = match selection.selector {
        Some(_) => Default::default(),
        None => evacuation::plan(&mut engine, &node, &wishes, now),
    };
    left.extend(stuck);
    flags.show(&plans, &departures, &left)?;
    let departing: Vec<&str> = departures.iter().map(|one| one.volume.as_str()).collect();
    for remark in drain::remarks(&engine.world, &node, &departing) {
        terminal::note(&remark);
    }

    let whole = if left.is_empty() {
        Exit::Fine
    } else {
        Exit::Failed
    };
    let count = plans.len() + departures.len();
    if !flags
        .confirmation
        .ask(&format!("Cordon {node} and start {count} moves?"))?
    {
        return Ok(whole);
    }
    let cordon = json!({"spec": {"unschedulable": true}});
    cluster
        .patch(Kind::Node, &Key::global(&node), "", &cordon)
        .await
        .map_err(|error| failed("cordoning", error))?;
    terminal::note(&format!("Cordoned {node}."));
    for plan in &plans {
        moves.push(order(&cluster, plan, flags.spec(&plan.claim)?).await?);
    }
    let ordered = snapshots::order(&cluster, &departures).await;
    let deadline = flags
        .timeout
        .and_then(|timeout| Instant::now().checked_add(timeout));
    let mut outcomes = vec![whole];
    if ordered.len() < departures.len() {
        outcomes.push(Exit::Failed);
    }
    outcomes.push(follow(&cluster, &moves, MovePhase::Succeeded, &flags).await?);
    if !flags.no_wait {
        outcomes.push(snapshots::follow(&cluster, &ordered, deadline).await?);
    }
    let failure = outcomes.into_iter().find(|exit| *exit != Exit::Fine);
    Ok(failure.unwrap_or(Exit::Fine))
}

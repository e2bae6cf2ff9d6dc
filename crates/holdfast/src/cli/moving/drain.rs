//! `drain`: every claim's volume off one node. The controller sees to it that a workload's members go one at a time.

use super::follow::follow;
use super::{Flags, failed, node_name, observe, order};
use crate::cli::connection::Selection;
use crate::cli::{Exit, terminal};
use crate::cluster::Cluster;
use holdfast_plan::api::transfer::MovePhase;
use holdfast_plan::base::object::{Key, Kind};
use holdfast_plan::model::View;
use holdfast_plan::planners::moves::drain;
use serde_json::json;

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
    if let Some(namespace) = &flags.connection.namespace
        && !selection.all_namespaces
    {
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
    let (plans, left) = drain::plan(&mut engine, &unmoved, &template, jiff::Timestamp::now());
    flags.show(&plans, &left)?;
    for remark in drain::remarks(&engine.world, &node) {
        terminal::note(&remark);
    }

    let whole = if left.is_empty() {
        Exit::Fine
    } else {
        Exit::Failed
    };
    if !flags
        .confirmation
        .ask(&format!("Cordon {node} and start {} moves?", plans.len()))?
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
    match follow(&cluster, &moves, MovePhase::Succeeded, &flags).await? {
        Exit::Fine => Ok(whole),
        other => Ok(other),
    }
}

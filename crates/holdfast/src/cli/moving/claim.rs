//! `move`: one claim, and the other local claims of its pods.

use super::follow::follow;
use super::{Flags, failed, observe, order};
use crate::cli::connection::claim_name;
use crate::cli::{Exit, terminal};
use crate::cluster::Cluster;
use holdfast_plan::api::transfer::MovePhase;
use holdfast_plan::base::object::{Key, Kind};
use holdfast_plan::model::{Move, View};
use holdfast_plan::planners::moves::preflight;
use serde_json::json;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The claim to move
    #[arg(value_parser = claim_name)]
    claim: String,
    /// Undo the claim's unfinished move
    #[arg(long, conflicts_with_all = ["to", "pool", "bandwidth", "keep_old", "stall_timeout", "force", "ignore_budgets"])]
    cancel: bool,
    #[command(flatten)]
    flags: Flags,
}

pub async fn run(
    Options {
        claim,
        cancel,
        flags,
    }: Options,
) -> anyhow::Result<Exit> {
    let spec = flags.spec(&claim)?;
    let client = flags.connection.connect().await?;
    let claim = Key::new(client.default_namespace(), &claim);
    let cluster = Cluster::from(client);
    let world = observe(&cluster).await?.world;
    let running = world.move_holding(&claim);
    if cancel {
        return match running {
            Some(running) => undo(&cluster, running, &flags).await,
            None => Err(Exit::Failed.because(format!("claim {claim} is not being moved"))),
        };
    }
    if let Some(running) = running {
        return join(&cluster, &claim, running, &flags).await;
    }

    let plan = preflight(&world, &claim.namespace, &spec, "", jiff::Timestamp::now())
        .map_err(|why| Exit::Failed.because(why.into_text()))?;
    flags.show(&plan)?;
    if !flags.confirmation.ask(&format!("Move to {}?", plan.to))? {
        return Ok(Exit::Fine);
    }
    let key = order(&cluster, &plan, spec).await?;
    follow(&cluster, &[key], MovePhase::Succeeded, &flags).await
}

/// Follows a move that is already under way.
async fn join(
    cluster: &Cluster,
    claim: &Key,
    running: &Move,
    flags: &Flags,
) -> anyhow::Result<Exit> {
    let name = running.name();
    let to = running.status.to.as_ref().or(running.spec.to.as_ref());
    if flags.to.is_some() && flags.to.as_ref() != to {
        let why = format!(
            "claim {claim} is being moved elsewhere by {name}; stop that first with --cancel"
        );
        return Err(Exit::Failed.because(why));
    }
    terminal::note(&format!(
        "Claim {claim} is already being moved by {name}, with that move's settings."
    ));
    if flags.confirmation.dry_run {
        return Ok(Exit::Fine);
    }
    follow(
        cluster,
        &[running.key().clone()],
        MovePhase::Succeeded,
        flags,
    )
    .await
}

async fn undo(cluster: &Cluster, running: &Move, flags: &Flags) -> anyhow::Result<Exit> {
    if running.status.phase == MovePhase::Switching {
        return Err(Exit::Failed.because(
            "it is too late: the move has switched; let it finish, then move the claim back",
        ));
    }
    if !flags
        .confirmation
        .ask(&format!("Cancel move {}?", running.name()))?
    {
        return Ok(Exit::Fine);
    }
    let patch = json!({"metadata": {"uid": running.meta.uid}, "spec": {"cancel": true}});
    cluster
        .patch(Kind::VolumeMove, running.key(), "", &patch)
        .await
        .map_err(|error| failed("cancelling", error))?;
    follow(
        cluster,
        &[running.key().clone()],
        MovePhase::Cancelled,
        flags,
    )
    .await
}

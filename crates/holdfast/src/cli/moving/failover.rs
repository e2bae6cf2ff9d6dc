//! `failover`: gives a claim, and the other local claims of its pods, to their standbys.

use super::follow::follow;
use super::{Flags, observe, order};
use crate::cli::confirm::Confirmation;
use crate::cli::connection::Connection;
use crate::cli::connection::claim_name;
use crate::cli::decide::carry_out;
use crate::cli::exit::Exit;
use crate::cli::output::Output;
use crate::cli::table::Table;
use crate::cli::terminal;
use crate::cluster::{Cluster, StepError};
use holdfast_plan::api::transfer::MovePhase;
use holdfast_plan::base::duration;
use holdfast_plan::base::object::Key;
use holdfast_plan::model::{View, World};
use holdfast_plan::planners::moves::preflight;
use holdfast_plan::rules::failover::{self, Failover};
use holdfast_plan::rules::loss;
use jiff::Timestamp;
use serde_json::json;
use std::time::Duration;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The claim whose standby is to take over
    #[arg(value_parser = claim_name)]
    claim: String,
    /// With its node alive: evict even a pod that no controller will create again
    #[arg(long)]
    force: bool,
    /// With its node alive: delete the pods instead of evicting them, so that no disruption budget holds them
    #[arg(long)]
    ignore_budgets: bool,
    /// Return once the failover has been ordered
    #[arg(long)]
    no_wait: bool,
    /// Stop waiting after this long; the failover goes on
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, conflicts_with = "no_wait")]
    timeout: Option<Duration>,
    #[command(flatten)]
    confirmation: Confirmation,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    output: Output,
}

pub async fn run(options: Options) -> anyhow::Result<Exit> {
    let client = options.connection.connect().await?;
    let key = Key::new(client.default_namespace(), &options.claim);
    let cluster = Cluster::from(client);
    let world = observe(&cluster).await?.world;
    let claim = world
        .claims
        .get(&key)
        .ok_or_else(|| Exit::BadInput.because(format!("there is no claim {key}; check -n")))?;
    let plan = failover::plan(&world, claim)
        .map_err(|why| Exit::Failed.because(format!("claim {key} cannot fail over: {why}")))?;
    match plan
        .members
        .iter()
        .find_map(|(member, _)| loss::trouble(&world, member.pv))
    {
        Some(trouble) => without_last_writes(&cluster, &plan, &trouble, &options).await,
        None => by_a_move(&cluster, &world, &key, plan.node, options).await,
    }
}

async fn by_a_move(
    cluster: &Cluster,
    world: &World,
    claim: &Key,
    node: &str,
    options: Options,
) -> anyhow::Result<Exit> {
    let flags = Flags {
        to: Some(node.into()),
        pool: None,
        bandwidth: None,
        keep_old: None,
        stall_timeout: None,
        force: options.force,
        ignore_budgets: options.ignore_budgets,
        no_wait: options.no_wait,
        timeout: options.timeout,
        confirmation: options.confirmation,
        connection: options.connection,
        output: options.output,
    };
    let spec = flags.spec(&claim.name)?;
    let plan = preflight(world, &claim.namespace, &spec, "", Timestamp::now())
        .map_err(|why| Exit::Failed.because(why.into_text()))?;
    flags.show(&plan)?;
    terminal::note("Its node is alive, so the last changes are sent and nothing is lost.");
    if !flags.confirmation.ask(&format!("Fail over to {node}?"))? {
        return Ok(Exit::Fine);
    }
    let order = order(cluster, &plan, spec).await?;
    follow(cluster, &[order], MovePhase::Succeeded, &flags).await
}

async fn without_last_writes(
    cluster: &Cluster,
    plan: &Failover<'_>,
    trouble: &str,
    options: &Options,
) -> anyhow::Result<Exit> {
    let now = Timestamp::now();
    let taken_at = format!("{:.0}", plan.taken_at);
    let age = duration::format(plan.age_at(now));
    let mut table = Table::new(&["CLAIM", "FROM", "TO", "COPY-OF", "AGE"]);
    let mut items = Vec::new();
    for (member, _) in &plan.members {
        let key = member.claim.key();
        let from = &member.volume.spec.node;
        table.row(
            [key.to_string().as_str(), from, plan.node, &taken_at, &age]
                .into_iter()
                .map(Into::into)
                .collect(),
        );
        items.push(json!({"namespace": key.namespace, "name": key.name, "from": from, "to": plan.node, "takenAt": taken_at, "cause": trouble}));
    }
    options
        .output
        .print(&json!({"items": items}), |palette| table.render(palette))?;
    terminal::note(&format!("The last changes cannot be sent, as {trouble}."));
    terminal::note(&format!(
        "Writes since {taken_at} are LOST to the claim. If the old volume returns, it is kept in the trash."
    ));
    terminal::note("If a node is only unreachable, make sure first that it is off.");
    if options
        .confirmation
        .ask(&format!("Fail over to {}?", plan.node))?
    {
        begin(cluster, plan).await?;
        terminal::note("The failover has begun; `kubectl holdfast wait` follows it.");
    }
    Ok(Exit::Fine)
}

/// A standby reports each update, so the plan that was shown is made again from what is true now.
async fn begin(cluster: &Cluster, shown: &Failover<'_>) -> anyhow::Result<()> {
    const TRIES: usize = 10;
    let volumes = |plan: &Failover| -> Vec<[String; 2]> {
        let members = plan.members.iter();
        members
            .map(|(member, standby)| [member.volume.name().into(), standby.name().into()])
            .collect()
    };
    let changed = || Exit::Failed.because("its volumes changed meanwhile; try again");
    let (first, _) = shown.members.first().ok_or_else(changed)?;
    for _ in 0..TRIES {
        let world = observe(cluster).await?.world;
        let claim = world.claims.get(first.claim.key()).ok_or_else(changed)?;
        if failover::is_under_way(&world, claim) {
            return Ok(());
        }
        let is_as_shown = |plan: &Failover| {
            let mut members = plan.members.iter();
            members.any(|(member, _)| loss::trouble(&world, member.pv).is_some())
                && volumes(plan) == volumes(shown)
        };
        let plan = failover::plan(&world, claim).ok().filter(is_as_shown);
        let now = Timestamp::now();
        match carry_out(cluster, &plan.ok_or_else(changed)?.begin(now, now)).await {
            Err(error) if matches!(error.downcast_ref(), Some(StepError::Stale(_))) => {}
            outcome => return outcome,
        }
    }
    Err(changed())
}

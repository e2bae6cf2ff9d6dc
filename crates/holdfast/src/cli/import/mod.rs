//! `import`: brings another provisioner's claim into Holdfast, under its name.

mod attend;
mod checks;
mod follow;
mod show;

use super::confirm::Confirmation;
use super::connection::{Connection, claim_name, node_name};
use super::output::Output;
use super::{Exit, decide, terminal};
use crate::cluster::{Cluster, StepError};
use anyhow::Context;
use follow::{Ending, Follower};
use holdfast_plan::base::object::{Key, Kind};
use holdfast_plan::base::{duration, quantity};
use holdfast_plan::engine::Step;
use holdfast_plan::model::{View, Volume, World};
use holdfast_plan::rules::import::reader::Container;
use holdfast_plan::rules::import::{self, Import, Phase, VOLUME_PREFIX, preflight};
use jiff::Timestamp;
use serde_json::json;
use std::time::Duration;

/// The agent and the controller write to the volume too.
const CANCEL_TRIES: u32 = 10;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The claim to import
    #[arg(value_parser = claim_name)]
    claim: String,
    /// The Holdfast class of the new claim
    #[arg(long, value_name = "NAME", required_unless_present = "cancel")]
    class: Option<String>,
    /// The new volume's node, instead of the pods' own or the one with the most room
    #[arg(long, value_name = "NODE", value_parser = node_name)]
    to: Option<String>,
    /// The new claim's size, instead of the old one's request
    #[arg(long, value_parser = positive_quantity)]
    size: Option<u64>,
    /// The most bytes a second, such as 50Mi
    #[arg(long, value_name = "RATE", value_parser = positive_quantity)]
    bandwidth: Option<u64>,
    /// Undo an import that makes no progress for this long
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration::parse)]
    stall_timeout: Duration,
    /// The image of the pod that reads the old volume, instead of the installed one
    #[arg(long)]
    image: Option<String>,
    /// Evict even a pod that no controller will create again, a Job's pod, or pods on several nodes
    #[arg(long)]
    force: bool,
    /// Delete the pods instead of evicting them, so that no disruption budget holds the import
    #[arg(long)]
    ignore_budgets: bool,
    /// Give the pod that reads the old volume SYS_ADMIN, to copy trusted.* attributes; whoever may exec into it gets that too
    #[arg(long)]
    sys_admin: bool,
    /// Undo the claim's import, unless it has begun to switch
    #[arg(long)]
    cancel: bool,
    /// Return once the controller can go on by itself
    #[arg(long)]
    no_wait: bool,
    /// Stop waiting after this long; the same command resumes
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, conflicts_with = "no_wait")]
    timeout: Option<Duration>,
    #[command(flatten)]
    confirmation: Confirmation,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    output: Output,
}

fn positive_quantity(text: &str) -> Result<u64, String> {
    match quantity::parse(text) {
        Ok(0) => Err("it must be more than zero".into()),
        parsed => parsed.map_err(|error| error.to_string()),
    }
}

pub async fn run(options: Options) -> anyhow::Result<Exit> {
    use Kind::*;
    let cluster = Cluster::from(options.connection.connect().await?);
    let key = Key::new(cluster.default_namespace(), &options.claim);
    // The volumes come first, so that an import which ends meanwhile shows in its claim.
    let kinds = [
        NodeVolume,
        NodeInventory,
        Node,
        Pod,
        Claim,
        Pv,
        Class,
        StatefulSet,
    ];
    let mut engine = decide::observe(&cluster, &kinds, "").await?;
    decide::observe_if_allowed(&mut engine, &cluster, &[Budget]).await?;
    let world = &engine.world;
    match import::of_claim(world, &key) {
        Some((volume, import)) if options.cancel => options.cancel(&cluster, volume, &import).await,
        Some((volume, import)) => options.resume(&cluster, volume, &import).await,
        None if options.cancel => {
            Err(Exit::Failed.because(format!("claim {key} is not being imported")))
        }
        None => options.begin(&cluster, world, &key).await,
    }
}

impl Options {
    async fn begin(&self, cluster: &Cluster, world: &World, key: &Key) -> anyhow::Result<Exit> {
        let Some(claim) = world.claims.get(key) else {
            return Err(
                Exit::BadInput.because(format!("there is no claim {key}; see kubectl get pvc"))
            );
        };
        // The controller may have finished what an earlier command began.
        if let Some(volume) = world.pv_of(claim).and_then(|pv| world.volume_of(pv))
            && volume.name().starts_with(VOLUME_PREFIX)
            && claim.class == self.class
        {
            terminal::note(&format!("Claim {key} has been imported already."));
            self.report(key, volume, "Succeeded", "")?;
            return Ok(Exit::Fine);
        }
        let request = preflight::Request {
            class: self.class.clone().unwrap_or_default(),
            to: self.to.clone(),
            size: self.size,
            bytes_per_second: self.bandwidth,
            stall_timeout: self.stall_timeout,
            force: self.force,
            ignore_budgets: self.ignore_budgets,
            sys_admin: self.sys_admin,
        };
        let planned = preflight::plan(world, key, &request, Timestamp::now());
        let mut plan = planned.map_err(|why| Exit::Failed.because(why))?;
        let container =
            checks::container(cluster, &plan.import, &plan.id, self.image.as_deref()).await?;
        checks::check_writes(cluster, &plan).await?;
        let warnings = checks::warnings(cluster, &plan).await;
        plan.warnings.extend(warnings);
        let owners = checks::owners(cluster, world, &plan).await?;
        show::plan(&plan, &owners, self.output, self.confirmation.dry_run)?;
        let question = format!("Import claim {key}, and restart its pods?");
        if !self.confirmation.ask(&question)? {
            return Ok(Exit::Fine);
        }
        decide::carry_out(cluster, &plan.begin()).await?;
        self.follow(cluster, &plan.id, &plan.import, Some(container))
            .await
    }

    async fn resume(
        &self,
        cluster: &Cluster,
        volume: &Volume,
        import: &Import,
    ) -> anyhow::Result<Exit> {
        let key = import.claim_key();
        let spec = &volume.spec;
        if spec.storage_class != self.class || self.to.as_ref().is_some_and(|to| *to != spec.node) {
            return Err(Exit::Failed.because(format!(
                "claim {key} is being imported into class {} on {}; undo that first with --cancel",
                spec.storage_class.as_deref().unwrap_or_default(),
                spec.node
            )));
        }
        terminal::note(&format!(
            "Claim {key} is being imported already, with the settings that it began with."
        ));
        if !self.confirmation.allows_changes() {
            self.report(
                &key,
                volume,
                &format!("{:?}", import.phase),
                &import.message,
            )?;
            return Ok(Exit::Fine);
        }
        let container =
            checks::container(cluster, import, volume.name(), self.image.as_deref()).await?;
        self.follow(cluster, volume.name(), import, Some(container))
            .await
    }

    async fn cancel(
        &self,
        cluster: &Cluster,
        volume: &Volume,
        import: &Import,
    ) -> anyhow::Result<Exit> {
        check_may_cancel(import)?;
        let question = format!("Undo the import of claim {}?", import.claim_key());
        if !self.confirmation.ask_if_attended(&question)? {
            return Ok(Exit::Fine);
        }
        order_cancel(cluster, volume.name()).await?;
        if self.no_wait {
            return Ok(Exit::Fine);
        }
        self.follow(cluster, volume.name(), import, None).await
    }

    async fn follow(
        &self,
        cluster: &Cluster,
        id: &str,
        import: &Import,
        container: Option<Container>,
    ) -> anyhow::Result<Exit> {
        let key = import.claim_key();
        let follower = Follower::new(cluster, id, import, container);
        let (volume, ending) = follower.run(self.no_wait, self.timeout).await?;
        let old = &import.old_pv;
        let (phase, message, exit) = match ending {
            Ending::Imported => {
                let message =
                    format!("imported; the old data stays in PV {old} until you delete it");
                ("Succeeded".into(), message, Exit::Fine)
            }
            Ending::Undone(why) => {
                let message = format!("undone, as {why}; the data stays in PV {old}");
                if self.cancel {
                    ("Cancelled".into(), message, Exit::Fine)
                } else {
                    ("Failed".into(), message, Exit::Failed)
                }
            }
            Ending::Left(phase) => {
                let message = "the controller goes on, and the same command follows it again";
                (format!("{phase:?}"), message.into(), Exit::Fine)
            }
            Ending::TimedOut(phase) => {
                let message =
                    "stopped waiting; the same command resumes the import, and --cancel undoes it";
                (format!("{phase:?}"), message.into(), Exit::TimedOut)
            }
        };
        terminal::note(&format!("{key}: {phase}: {message}"));
        self.report(&key, &volume, &phase, &message)?;
        Ok(exit)
    }

    fn report(&self, key: &Key, volume: &Volume, phase: &str, message: &str) -> anyhow::Result<()> {
        let data = json!({
            "namespace": key.namespace,
            "claim": key.name,
            "class": volume.spec.storage_class,
            "to": volume.spec.node,
            "volume": volume.name(),
            "phase": phase,
            "message": message,
        });
        self.output.print(&data, |_| String::new())
    }
}

fn check_may_cancel(import: &Import) -> anyhow::Result<()> {
    if import.phase == Phase::Switching {
        return Err(Exit::Failed.because("the import has begun to switch, and can only finish"));
    }
    Ok(())
}

async fn order_cancel(cluster: &Cluster, id: &str) -> anyhow::Result<()> {
    let mut tries = 1;
    loop {
        let volume: Option<Volume> = attend::read(cluster, &Key::global(id)).await?;
        let ended = || Exit::Failed.because("the import has just ended; see kubectl describe pvc");
        let volume = volume.ok_or_else(ended)?;
        let mut import = Import::on(&volume).ok_or_else(ended)?;
        check_may_cancel(&import)?;
        import.cancel = true;
        match cluster
            .apply(&import.save(&volume, Step::idle()), &mut |_, _| {})
            .await
        {
            Err(StepError::Stale(_)) if tries < CANCEL_TRIES => tries += 1,
            outcome => return outcome.context("cancelling the import"),
        }
    }
}

//! `backup delete`: orders whole groups out of their targets.

use super::follow::{Look, Waiting, get};
use super::{Common, choice, listing, read, targets};
use crate::cli::confirm::Confirmation;
use crate::cli::connection::claim_name;
use crate::cli::decide::carry_out;
use crate::cli::{Exit, terminal};
use crate::cluster::Cluster;
use holdfast_plan::base::object::{Key, Kind};
use holdfast_plan::engine::Step;
use holdfast_plan::model::{Backup, View, World};
use holdfast_plan::rules::backup::catalog;
use std::collections::BTreeSet;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The backups' names. Those that were taken together with one go too
    #[arg(value_name = "BACKUP", required = true, value_parser = claim_name)]
    backups: Vec<String>,
    #[command(flatten)]
    waiting: Waiting,
    #[command(flatten)]
    confirmation: Confirmation,
    #[command(flatten)]
    common: Common,
}

pub async fn run(options: &Options) -> anyhow::Result<Exit> {
    let cluster = Cluster::from(options.common.connection.connect().await?);
    let world = read(&cluster, &[Kind::NodeVolume]).await?;
    let mut chosen: Vec<&Backup> = Vec::new();
    let mut step = Step::idle();
    for name in &options.backups {
        let key = Key::new(cluster.default_namespace(), name);
        let backup = choice::named(&world, &key)?.ok_or_else(|| {
            Exit::BadInput.because(format!(
                "no backup is named {name}; `kubectl holdfast backup list` gives the names"
            ))
        })?;
        if chosen.iter().all(|other| other.name() != backup.name()) {
            chosen.extend(catalog::group(&world, backup));
            step = step.and(catalog::delete(&world, backup));
        }
    }
    listing::show(&world, &chosen, options.common.output)?;
    targets::warn(&world, None);
    for caution in cautions(&world, &chosen) {
        terminal::note(&format!("warning: {caution}"));
    }
    let question = format!("Delete {} backup(s) for good?", chosen.len());
    if !options.confirmation.ask(&question)? {
        return Ok(Exit::Fine);
    }
    carry_out(&cluster, &step).await?;
    if !options.waiting.no_wait {
        let mut left = chosen.clone();
        let look = async || look(&cluster, &mut left).await;
        options.waiting.until(look).await?;
        terminal::note(&format!(
            "Deleted {} backup(s). Their room is freed after backup.pruneDelay.",
            chosen.len()
        ));
    }
    Ok(Exit::Fine)
}

fn cautions(world: &World, chosen: &[&Backup]) -> BTreeSet<String> {
    let going: BTreeSet<&str> = chosen.iter().map(|backup| backup.name()).collect();
    let mut cautions = BTreeSet::new();
    for backup in chosen {
        let name = backup.name();
        let claim = backup.claim_key();
        let stays_whole = |other: &Backup| {
            other.record().claim.uid == backup.record().claim.uid
                && !going.contains(other.name())
                && catalog::is_whole(world, other)
        };
        let has_another = catalog::of_name(world, &claim).into_iter().any(stays_whole);
        if catalog::is_whole(world, backup) && !has_another {
            cautions.insert(format!(
                "this removes the last whole backup of claim {claim}"
            ));
        }
        if backup.spec.foreign {
            cautions.insert(format!("backup {name} was taken by another cluster"));
        }
        if catalog::is_being_read(world, backup) || !backup.spec.grants.is_empty() {
            cautions.insert(format!(
                "a claim is to be restored from backup {name}, and may then not get its data"
            ));
        }
    }
    cautions
}

/// Takes those that are gone out of `left`.
async fn look(cluster: &Cluster, left: &mut Vec<&Backup>) -> anyhow::Result<Look<()>> {
    while let Some(backup) = left.last() {
        let name = backup.name();
        match get::<Backup>(cluster, backup.key()).await? {
            None => left.pop(),
            Some(live) if !live.is_doomed() => {
                return Err(Exit::Failed.because(format!(
                    "the order to delete backup {name} was taken back; run this again"
                )));
            }
            Some(live) => {
                let why = live.status.message.map(|why| format!(": {why}"));
                let state = format!("Deleting {name}{}", why.unwrap_or_default());
                return Ok(Look::waiting(state));
            }
        };
    }
    Ok(Look::Over(()))
}

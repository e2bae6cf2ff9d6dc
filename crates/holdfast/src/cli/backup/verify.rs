//! `backup verify`: has the controller read a backup's whole group back.

use super::choice::Filter;
use super::follow::{Look, Waiting, get};
use super::{Common, listing, read, targets};
use crate::cli::confirm::Confirmation;
use crate::cli::connection::claim_name;
use crate::cli::decide::carry_out;
use crate::cli::{Exit, terminal};
use crate::cluster::Cluster;
use anyhow::Context;
use holdfast_plan::base::object::Key;
use holdfast_plan::engine::Step;
use holdfast_plan::model::{Backup, View};
use holdfast_plan::rules::backup::catalog;
use jiff::Timestamp;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// A backup's name, or a claim's for its newest whole backup
    #[arg(value_name = "CLAIM|BACKUP", value_parser = claim_name)]
    source: String,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    waiting: Waiting,
    #[command(flatten)]
    confirmation: Confirmation,
    #[command(flatten)]
    common: Common,
}

pub async fn run(options: &Options) -> anyhow::Result<Exit> {
    let cluster = Cluster::from(options.common.connection.connect().await?);
    let output = options.common.output;
    let world = read(&cluster, &[]).await?;
    targets::warn(&world, options.filter.target.as_deref());
    let key = Key::new(cluster.default_namespace(), &options.source);
    let backup = options.filter.find(&world, &key)?;
    options.filter.note_passed_over(&world, &key, backup);
    let group = catalog::group(&world, backup);
    if options.confirmation.allows_changes() {
        let word = Timestamp::now().to_string();
        let orders = group.iter().map(|member| catalog::verify(member, &word));
        carry_out(&cluster, &orders.fold(Step::idle(), Step::write)).await?;
    }
    if options.confirmation.dry_run || options.waiting.no_wait {
        listing::show(&world, &group, output)?;
        return Ok(Exit::Fine);
    }
    let look = async || look(&cluster, &group).await;
    options.waiting.until(look).await?;

    let world = read(&cluster, &[]).await?;
    let name = backup.name();
    let backup = world.backups.named(name).with_context(|| gone(name))?;
    listing::show(&world, &catalog::group(&world, backup), output)?;
    catalog::check_whole(&world, backup).map_err(|why| Exit::Failed.because(why))?;
    terminal::note(&format!("Backup {name} was read back, and is whole."));
    Ok(Exit::Fine)
}

fn gone(name: &str) -> String {
    format!("backup {name} was deleted meanwhile")
}

async fn look(cluster: &Cluster, group: &[&Backup]) -> anyhow::Result<Look<()>> {
    for (index, member) in group.iter().enumerate() {
        let name = member.name();
        let live: Option<Backup> = get(cluster, member.key()).await?;
        // One that was made again has lost the order.
        let live = live.filter(|live| live.meta.uid == member.meta.uid);
        let live = live.with_context(|| gone(name))?;
        if live.awaits_verification() && !live.status.missing && !live.is_doomed() {
            let why = live.status.message.map(|why| format!(": {why}"));
            return Ok(Look::waiting(format!(
                "Reading back {name} of claim {}, {} of {}{}",
                member.claim_key(),
                index + 1,
                group.len(),
                why.unwrap_or_default()
            )));
        }
    }
    Ok(Look::Over(()))
}

//! `backup`: takes, lists, restores, reads back and deletes backups. The controller does the work.

mod choice;
mod create;
mod delete;
mod follow;
mod in_place;
mod listing;
mod rebuild;
mod restore;
mod targets;
mod verify;

use super::Exit;
use super::connection::Connection;
use super::decide::observe;
use super::output::Output;
use crate::cluster::{ApiError, Cluster};
use holdfast_plan::base::object::Kind;
use holdfast_plan::model::World;

#[derive(Debug, clap::Args)]
pub struct Options {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Back up a claim, and the other claims of its pods, at one instant
    Create(create::Options),
    /// List backups, oldest first for each claim
    List(listing::Options),
    /// Bring a backup back as a new claim, or under the existing one
    Restore(restore::Options),
    /// Read a backup back in full, and say whether it can be restored
    Verify(verify::Options),
    /// Remove backups from their target for good
    Delete(delete::Options),
}

#[derive(Debug, clap::Args)]
struct Common {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(Options { action }: Options) -> anyhow::Result<Exit> {
    match action {
        Action::Create(options) => create::run(&options).await,
        Action::List(options) => listing::run(&options).await,
        Action::Restore(options) => restore::run(&options).await,
        Action::Verify(options) => verify::run(&options).await,
        Action::Delete(options) => delete::run(&options).await,
    }
}

/// What says which backups there are.
const CATALOG: [Kind; 3] = [Kind::BackupTarget, Kind::StoredBackup, Kind::VolumeBackup];

/// Reads the catalog together with the `other` kinds.
async fn read(cluster: &Cluster, other: &[Kind]) -> anyhow::Result<World> {
    let kinds = [&CATALOG, other].concat();
    Ok(observe(cluster, &kinds, "").await?.world)
}

fn is_denied(error: &anyhow::Error) -> bool {
    error.downcast_ref().and_then(ApiError::code) == Some(403)
}

fn target_name(text: &str) -> Result<String, &'static str> {
    if !super::connection::is_name(text) {
        return Err("a target's name has only lower-case letters, digits and '-'");
    }
    Ok(text.into())
}

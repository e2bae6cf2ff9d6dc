//! `backup create`: makes a VolumeBackup and follows it. It needs rights only in the claim's namespace.

use super::follow::{Look, Waiting, get};
use super::{Common, is_denied, listing, read, target_name};
use crate::cli::confirm::Confirmation;
use crate::cli::connection::{claim_name, is_name};
use crate::cli::output::Output;
use crate::cli::{Exit, terminal};
use crate::cluster::Cluster;
use anyhow::Context;
use holdfast_plan::api::backup::{BackupPhase, VolumeBackupSpec};
use holdfast_plan::base::names;
use holdfast_plan::base::object::{Key, Kind};
use holdfast_plan::model::{BackupRequest, Claim, View};
use holdfast_plan::rules::backup::catalog;
use http::Method;
use serde_json::json;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The claim to back up
    #[arg(value_parser = claim_name)]
    claim: String,
    /// The target, instead of that of the claim's policy, or else the first
    #[arg(long, value_parser = target_name)]
    target: Option<String>,
    /// The VolumeBackup's name, instead of one that is made from the claim's
    #[arg(long, value_parser = request_name)]
    name: Option<String>,
    #[command(flatten)]
    waiting: Waiting,
    #[command(flatten)]
    confirmation: Confirmation,
    #[command(flatten)]
    common: Common,
}

fn request_name(text: &str) -> Result<String, &'static str> {
    if !is_name(text) {
        return Err("a VolumeBackup's name has only lower-case letters, digits, '-' and '.'");
    }
    Ok(text.into())
}

pub async fn run(options: &Options) -> anyhow::Result<Exit> {
    let cluster = Cluster::from(options.common.connection.connect().await?);
    let output = options.common.output;
    let claim = Key::new(cluster.default_namespace(), &options.claim);
    check_claim(&cluster, &claim).await?;
    let spec = VolumeBackupSpec {
        claim: claim.name.clone(),
        target: options.target.clone(),
        ..VolumeBackupSpec::default()
    };
    let request = match read_earlier_try(&cluster, options, &spec).await? {
        Some(request) => request,
        None => create(&cluster, options, &spec).await?,
    };
    if !options.confirmation.allows_changes() || options.waiting.no_wait {
        listing::show_requests(&[&request], output)?;
        return Ok(Exit::Fine);
    }
    let look = async || look(&cluster, &request).await;
    let ended = options.waiting.until(look).await?;
    if ended.status.phase != BackupPhase::Succeeded {
        if output.is_data() {
            listing::show_requests(&[&ended], output)?;
        }
        return Err(Exit::Failed.because(listing::state(&ended)));
    }
    show(&cluster, &ended, output).await?;
    terminal::note(&format!(
        "Claim {claim} is backed up, as VolumeBackup {}.",
        ended.name()
    ));
    Ok(Exit::Fine)
}

/// Someone who may not read claims hears the same from the controller.
async fn check_claim(cluster: &Cluster, key: &Key) -> anyhow::Result<()> {
    match get::<Claim>(cluster, key).await {
        Ok(None) => Err(Exit::BadInput.because(format!("there is no claim {key}; check -n"))),
        Err(error) if !is_denied(&error) => Err(error),
        _ => Ok(()),
    }
}

/// A command that is run again with the same `--name` follows the backup that it began before.
async fn read_earlier_try(
    cluster: &Cluster,
    options: &Options,
    spec: &VolumeBackupSpec,
) -> anyhow::Result<Option<BackupRequest>> {
    let Some(name) = &options.name else {
        return Ok(None);
    };
    let key = Key::new(cluster.default_namespace(), name);
    match get::<BackupRequest>(cluster, &key).await? {
        Some(other) if other.spec != *spec || other.status.phase.is_finished() => {
            Err(Exit::Failed.because(format!("VolumeBackup {key} exists; choose another name")))
        }
        earlier => Ok(earlier),
    }
}

async fn create(
    cluster: &Cluster,
    options: &Options,
    spec: &VolumeBackupSpec,
) -> anyhow::Result<BackupRequest> {
    let kind = Kind::VolumeBackup;
    let metadata = match &options.name {
        Some(name) => json!({"name": name}),
        None => json!({"generateName": format!("{}-", names::stem(&spec.claim))}),
    };
    let manifest = json!({"apiVersion": kind.api_version(), "kind": kind.as_str(), "metadata": metadata, "spec": spec});
    let mut path = kind.path(cluster.default_namespace());
    if options.confirmation.dry_run {
        path += "?dryRun=All";
    }
    let created = match cluster.request(Method::POST, &path, Some(&manifest)).await {
        Err(error) if error.code() == Some(404) => {
            return Err(Exit::Failed
                .because("this cluster has no VolumeBackups; install or upgrade Holdfast"));
        }
        answer => answer.context("creating a VolumeBackup")?,
    };
    Ok(BackupRequest::parse(&created)?)
}

async fn look(cluster: &Cluster, begun: &BackupRequest) -> anyhow::Result<Look<BackupRequest>> {
    let request: Option<BackupRequest> = get(cluster, begun.key()).await?;
    let request = request.filter(|request| request.meta.uid == begun.meta.uid);
    let request = request
        .with_context(|| format!("VolumeBackup {} was deleted before it ended", begun.key()))?;
    Ok(if request.status.phase.is_finished() {
        Look::Over(request)
    } else {
        Look::Going(listing::state(&request), request.status.progress)
    })
}

/// The whole group with the claim's own backup first, or the request alone for a user who may see no more.
async fn show(cluster: &Cluster, request: &BackupRequest, output: Output) -> anyhow::Result<()> {
    if let Ok(world) = read(cluster, &[]).await
        && let Some(backup) = request.stored().and_then(|name| world.backups.named(name))
    {
        let mut group = catalog::group(&world, backup);
        group.sort_by_key(|member| member.name() != backup.name());
        return listing::show(&world, &group, output);
    }
    listing::show_requests(&[request], output)
}

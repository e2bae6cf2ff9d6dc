//! `backup list`, and the table of backups that the other commands show.

use super::{Common, is_denied, read, target_name, targets};
use crate::cli::connection::claim_name;
use crate::cli::decide::observe;
use crate::cli::output::Output;
use crate::cli::trash::listing::print;
use crate::cli::{Exit, terminal};
use crate::cluster::Cluster;
use holdfast_plan::api::backup::BackupPhase;
use holdfast_plan::base::object::{Key, Kind};
use holdfast_plan::model::{Backup, BackupRequest, By, View, World, using_backup};
use holdfast_plan::rules::backup::catalog;
use serde_json::{Value, json};

#[derive(Debug, clap::Args)]
pub struct Options {
    /// Only those of claims of this name, which need not exist
    #[arg(value_parser = claim_name)]
    claim: Option<String>,
    /// Look in every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Only those in this target
    #[arg(long, value_parser = target_name)]
    target: Option<String>,
    #[command(flatten)]
    common: Common,
}

/// Each column's heading, and the field that it shows of what [`describe`] gives.
const COLUMNS: [(&str, &str); 12] = [
    ("NAME", "name"),
    ("NAMESPACE", "namespace"),
    ("CLAIM", "claim"),
    ("TAKEN", "takenAt"),
    ("DATA", "bytes"),
    ("TARGET", "target"),
    ("POLICY", "policy"),
    ("STANDING", "standing"),
    ("VERIFIED", "verifiedAt"),
    ("SNAPSHOT", "snapshot"),
    ("REPOSITORY", "repository"),
    ("MESSAGE", "message"),
];
const NARROW_COLUMNS: usize = 9;

/// The same for [`describe_request`].
const REQUEST_COLUMNS: [(&str, &str); 7] = [
    ("VOLUMEBACKUP", "volumeBackup"),
    ("NAMESPACE", "namespace"),
    ("CLAIM", "claim"),
    ("TAKEN", "takenAt"),
    ("PHASE", "phase"),
    ("BACKUP", "name"),
    ("MESSAGE", "message"),
];

pub async fn run(options: &Options) -> anyhow::Result<Exit> {
    let cluster = Cluster::from(options.common.connection.connect().await?);
    let namespace = if options.all_namespaces {
        ""
    } else {
        cluster.default_namespace()
    };
    let is_wanted = |claim: &Key| {
        (namespace.is_empty() || claim.namespace == namespace)
            && options.claim.iter().all(|name| *name == claim.name)
    };
    let is_in = |target: &str| options.target.iter().all(|name| name == target);
    let is_wanted_request = |request: &&BackupRequest| {
        is_wanted(&request.claim_key()) && request.spec.target.as_deref().is_none_or(is_in)
    };
    let output = options.common.output;
    let world = match read(&cluster, &[]).await {
        Err(error) if is_denied(&error) => {
            let engine = observe(&cluster, &[Kind::VolumeBackup], namespace).await?;
            let requests = engine.world.backup_requests.all();
            let mut requests: Vec<&BackupRequest> = requests.filter(is_wanted_request).collect();
            requests.sort_by_key(|request| (request.claim_key(), request.meta.created));
            terminal::note("You may not list what the targets hold, so these are VolumeBackups.");
            show_requests(&requests, output)?;
            return Ok(Exit::Fine);
        }
        outcome => outcome?,
    };
    let mut backups: Vec<&Backup> = world.backups.all().collect();
    backups.retain(|backup| is_wanted(&backup.claim_key()) && is_in(&backup.spec.target));
    backups.sort_by_key(|backup| (backup.claim_key(), backup.taken_at()));
    targets::warn(&world, options.target.as_deref());
    show(&world, &backups, output)?;
    let requests = world.backup_requests.all().filter(is_wanted_request);
    for request in requests.filter(|it| it.status.phase != BackupPhase::Succeeded) {
        terminal::note(&state(request));
    }
    Ok(Exit::Fine)
}

pub fn state(request: &BackupRequest) -> String {
    let status = &request.status;
    let why = status.message.as_ref().map(|why| format!(": {why}"));
    format!(
        "VolumeBackup {} is {:?}{}",
        request.key(),
        status.phase,
        why.unwrap_or_default()
    )
}

fn describe(world: &World, backup: &Backup) -> Value {
    let spec = &backup.spec;
    let record = backup.record();
    let flaw = catalog::check_whole(world, backup).err().map(String::from);
    let mut requests = world
        .backup_requests
        .find(By::Mark, &using_backup(backup.name()));
    let request = requests.find(|request| request.claim_key() == backup.claim_key());
    json!({
        "name": backup.name(),
        "namespace": record.claim.namespace,
        "claim": record.claim.name,
        "volumeBackup": request.map(View::name),
        "target": spec.target,
        "repository": spec.url,
        "snapshot": spec.snapshot,
        "takenAt": record.taken_at,
        "kind": record.kind,
        "storageClass": record.storage_class,
        "sizeBytes": record.size_bytes,
        "bytes": record.bytes,
        "files": record.files,
        "policy": record.run.as_ref().map(|run| &run.policy),
        "group": record.group,
        "members": record.members,
        "foreign": spec.foreign,
        "claimDeleted": spec.claim_deleted,
        "standing": catalog::standing(world, backup),
        "verifiedAt": backup.status.verified_at,
        "message": backup.status.message.clone().or(flaw),
    })
}

fn describe_request(request: &BackupRequest) -> Value {
    json!({
        "name": request.stored(),
        "namespace": request.key().namespace,
        "claim": request.spec.claim,
        "volumeBackup": request.name(),
        "target": request.spec.target,
        "takenAt": request.status.taken_at,
        "phase": request.status.phase,
        "message": request.status.message,
    })
}

pub fn show(world: &World, backups: &[&Backup], output: Output) -> anyhow::Result<()> {
    let items = backups.iter().map(|backup| describe(world, backup));
    let columns = if output.is_wide() {
        &COLUMNS[..]
    } else {
        &COLUMNS[..NARROW_COLUMNS]
    };
    show_items(&Vec::from_iter(items), columns, output)
}

pub fn show_requests(requests: &[&BackupRequest], output: Output) -> anyhow::Result<()> {
    let items = requests.iter().copied().map(describe_request);
    show_items(&Vec::from_iter(items), &REQUEST_COLUMNS, output)
}

fn show_items(items: &[Value], columns: &[(&str, &str)], output: Output) -> anyhow::Result<()> {
    if items.is_empty() && !output.is_data() {
        terminal::note("No backups were found there.");
        return Ok(());
    }
    print(items, columns, output)
}

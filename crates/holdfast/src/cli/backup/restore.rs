//! `backup restore`: its flags, and one group as new claims.

use super::choice::Filter;
use super::follow::Waiting;
use super::rebuild::{self, Request};
use super::{Common, in_place, is_denied, read, targets};
use crate::cli::confirm::Confirmation;
use crate::cli::connection::{self, claim_name};
use crate::cli::decide::carry_out;
use crate::cli::trash::listing::print;
use crate::cli::trash::rebuild::{Existing, create_namespaces};
use crate::cli::{Exit, terminal, wait};
use crate::cluster::Cluster;
use holdfast_plan::base::object::{Key, Kind};
use holdfast_plan::engine::Step;
use holdfast_plan::model::{Backup, View, World};
use holdfast_plan::rules::backup::catalog;
use holdfast_plan::rules::backup::rebuild::{new_names, restore};
use serde_json::json;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// A backup's name, or a claim's for its newest whole backup. The claim need not exist
    #[arg(value_name = "CLAIM|BACKUP", value_parser = claim_name, required_unless_present = "all", conflicts_with = "all")]
    source: Option<String>,
    #[command(flatten)]
    filter: Filter,
    /// The new claim's name, instead of the former one. The rest of its group get names to match
    #[arg(long, value_name = "NEW", value_parser = claim_name, conflicts_with_all = ["all", "in_place"])]
    claim: Option<String>,
    /// The claim's namespace, instead of the former one
    #[arg(long, value_name = "NAMESPACE", value_parser = connection::namespace, conflicts_with = "all")]
    to_namespace: Option<String>,
    /// The new claims' class, instead of the former one
    #[arg(long, conflicts_with = "in_place")]
    class: Option<String>,
    /// Put the data under the existing claim, and stop its pods. The volume that it has goes to the trash
    #[arg(long, conflicts_with = "all")]
    in_place: bool,
    /// Call off the restore in place that this claim is waiting for
    #[arg(long, conflicts_with_all = ["all", "claim", "to_namespace", "class", "alone"])]
    cancel: bool,
    /// Leave out the claims that were backed up together with this one
    #[arg(long, conflicts_with = "all")]
    alone: bool,
    /// The newest backup of every claim that the targets hold, as in a new cluster
    #[arg(long)]
    all: bool,
    /// With --all: in every namespace
    #[arg(short = 'A', long, conflicts_with = "source")]
    all_namespaces: bool,
    /// With --all: what to do for a claim that already has other data, instead of asking
    #[arg(long, value_name = "CHOICE", conflicts_with = "source")]
    existing: Option<Existing>,
    #[command(flatten)]
    waiting: Waiting,
    #[command(flatten)]
    confirmation: Confirmation,
    #[command(flatten)]
    common: Common,
}

const COLUMNS: [(&str, &str); 7] = [
    ("NAMESPACE", "namespace"),
    ("CLAIM", "claim"),
    ("CLASS", "storageClass"),
    ("SIZE", "sizeBytes"),
    ("BACKUP", "backup"),
    ("OF", "source"),
    ("TAKEN", "takenAt"),
];

pub async fn run(options: &Options) -> anyhow::Result<Exit> {
    let client = options.common.connection.connect().await?;
    let cluster = Cluster::from(client.clone());
    let Some(name) = &options.source else {
        let request = Request {
            namespace: (!options.all_namespaces).then(|| cluster.default_namespace()),
            filter: &options.filter,
            class: options.class.as_deref(),
            existing: options.existing,
            waiting: options.waiting,
            confirmation: options.confirmation,
            output: options.common.output,
        };
        return rebuild::run(&client, &request).await;
    };
    let key = Key::new(cluster.default_namespace(), name);
    if options.cancel {
        return in_place::cancel(&cluster, &key, options.confirmation).await;
    }
    let world = options.observe(&cluster, &key).await?;
    let backup = options.filter.find(&world, &key)?;
    options.filter.note_passed_over(&world, &key, backup);
    catalog::check_whole(&world, backup).map_err(|why| Exit::Failed.because(why))?;
    let namespace = options.namespace_for(backup)?;
    let members = options.members(&world, backup);
    if !options.in_place {
        return as_new_claims(&client, &world, &members, namespace, options).await;
    }
    let request = in_place::Request {
        namespace,
        waiting: options.waiting,
        confirmation: options.confirmation,
        output: options.common.output,
    };
    in_place::run(&cluster, &world, &members, &request).await
}

impl Options {
    /// A cluster knows its own backups while a target is down. Another's are all known only once it is ready.
    async fn observe(&self, cluster: &Cluster, key: &Key) -> anyhow::Result<World> {
        let kinds: &[Kind] = if self.in_place {
            &in_place::KINDS
        } else {
            &rebuild::KINDS
        };
        let world = match read(cluster, kinds).await {
            Err(error) if is_denied(&error) => return Err(error.context(
                "this needs rights beyond a namespace; within one, name a VolumeBackup in a new claim's dataSourceRef",
            )),
            outcome => outcome?,
        };
        let target = self.filter.target.as_deref();
        let found = self.filter.find(&world, key);
        if targets::are_ready(&world, target) || found.is_ok_and(|backup| !backup.spec.foreign) {
            targets::warn(&world, target);
            return Ok(world);
        }
        targets::wait(cluster, target, self.waiting).await?;
        read(cluster, kinds).await
    }

    fn namespace_for<'a>(&'a self, backup: &'a Backup) -> anyhow::Result<&'a str> {
        let former = &backup.record().claim.namespace;
        match (&self.to_namespace, &self.common.connection.namespace) {
            (Some(wanted), _) => Ok(wanted),
            (None, Some(given)) if given != former => Err(Exit::BadInput.because(format!(
                "backup {} is of namespace {former}; to restore it elsewhere, add --to-namespace {given}",
                backup.name()
            ))),
            (None, _) => Ok(former),
        }
    }

    /// The backup comes first.
    fn members<'a>(&self, world: &'a World, backup: &'a Backup) -> Vec<&'a Backup> {
        let mut others = catalog::group(world, backup);
        others.retain(|other| other.name() != backup.name());
        if self.alone {
            for other in others.drain(..) {
                terminal::note(&format!(
                    "warning: claim {} was backed up together with it, and is left out",
                    other.claim_key()
                ));
            }
        }
        [vec![backup], others].concat()
    }
}

async fn as_new_claims(
    client: &kube::Client,
    world: &World,
    members: &[&Backup],
    namespace: &str,
    options: &Options,
) -> anyhow::Result<Exit> {
    let former: Vec<&str> = members.iter().map(|it| &*it.record().claim.name).collect();
    let names = new_names(&former, options.claim.as_deref());
    let names = names.map_err(|why| Exit::BadInput.because(why))?;
    let keys: Vec<Key> = names.iter().map(|name| Key::new(namespace, name)).collect();
    let class = options.class.as_deref();
    let mut step = Step::idle();
    let mut items = Vec::new();
    for (backup, key) in members.iter().zip(&keys) {
        let planned = restore(world, backup, key, class).map_err(|why| {
            if *key == keys[0] {
                return Exit::Failed.because(why);
            }
            let other = &backup.record().claim.name;
            Exit::Failed.because(format!(
                "claim {other} was backed up together with it (--alone leaves that out): {why}"
            ))
        });
        step = step.and(planned?);
        let record = backup.record();
        let present = world.claims.get(key).and_then(|it| it.class.as_deref());
        items.push(json!({
            "namespace": key.namespace,
            "claim": key.name,
            "storageClass": present.or(class).or(record.storage_class.as_deref()),
            "sizeBytes": record.size_bytes,
            "backup": backup.name(),
            "source": backup.claim_key().to_string(),
            "takenAt": record.taken_at,
        }));
    }
    print(&items, &COLUMNS, options.common.output)?;
    let question = format!("Restore {} claim(s)?", keys.len());
    if !options.confirmation.ask_if_attended(&question)? {
        return Ok(Exit::Fine);
    }
    let cluster = Cluster::from(client.clone());
    create_namespaces(&cluster, [namespace].into()).await?;
    carry_out(&cluster, &step).await?;
    for (backup, key) in members.iter().zip(&keys) {
        terminal::note(&format!("Claim {key} gets backup {}.", backup.name()));
    }
    if options.waiting.no_wait {
        return Ok(Exit::Fine);
    }
    wait::for_copies(client, keys, false, options.waiting.timeout).await
}

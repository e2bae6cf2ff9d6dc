//! `backup restore --all`: shows the plan for every claim that the targets hold, and carries it out.

use super::choice::Filter;
use super::follow::Waiting;
use super::in_place::{self, Part};
use super::{read, targets};
use crate::cli::confirm::{self, Confirmation};
use crate::cli::decide::carry_out;
use crate::cli::output::Output;
use crate::cli::trash::listing::print;
use crate::cli::trash::rebuild::{Existing, create_namespaces};
use crate::cli::{Exit, terminal, wait};
use crate::cluster::Cluster;
use anyhow::Context;
use holdfast_plan::base::object::{Key, Kind};
use holdfast_plan::base::text::some_of;
use holdfast_plan::model::{Backup, View, World};
use holdfast_plan::rules::backup::catalog;
use holdfast_plan::rules::backup::rebuild::{self, Action, Item};
use serde_json::{Value, json};
use std::collections::BTreeSet;

/// What the plan for new claims reads.
pub const KINDS: [Kind; 5] = [
    Kind::Class,
    Kind::Claim,
    Kind::Pv,
    Kind::Pod,
    Kind::NodeVolume,
];

/// Each column's heading, and the field that it shows of what [`describe`] gives.
const COLUMNS: [(&str, &str); 8] = [
    ("NAMESPACE", "namespace"),
    ("CLAIM", "claim"),
    ("ACTION", "action"),
    ("BACKUP", "backup"),
    ("TARGET", "target"),
    ("SIZE", "sizeBytes"),
    ("TAKEN", "takenAt"),
    ("NOTE", "note"),
];

pub struct Request<'a> {
    /// Nothing stands for all.
    pub namespace: Option<&'a str>,
    pub filter: &'a Filter,
    pub class: Option<&'a str>,
    pub existing: Option<Existing>,
    pub waiting: Waiting,
    pub confirmation: Confirmation,
    pub output: Output,
}

/// What has been ordered so far.
#[derive(Default)]
struct Orders {
    new_claims: Vec<Key>,
    replacements: Vec<Vec<Part>>,
    /// The backups for whose groups someone has chosen.
    decided: BTreeSet<String>,
}

pub async fn run(client: &kube::Client, request: &Request<'_>) -> anyhow::Result<Exit> {
    let cluster = Cluster::from(client.clone());
    targets::wait(&cluster, request.filter.target.as_deref(), request.waiting).await?;
    let world = read(&cluster, &KINDS).await?;
    let is_wanted = |backup: &&Backup| {
        let former = &backup.record().claim.namespace;
        request.filter.admits(backup) && request.namespace.is_none_or(|name| name == former)
    };
    let backups: Vec<&Backup> = world.backups.all().filter(is_wanted).collect();
    let items = rebuild::plan(&world, &backups, request.class);
    show(&items, request)?;

    let count = |action| items.iter().filter(|item| item.action == action).count();
    let wanted = count(Action::Create) + count(Action::Fill) + count(Action::Choose);
    let mut left = count(Action::Blocked);
    let mut orders = Orders::default();
    let question = format!("Go ahead with {wanted} claim(s)?");
    if wanted > 0 && request.confirmation.ask(&question)? {
        left += orders.give(&cluster, &world, &items, request).await?;
    }
    for parts in orders.replacements {
        let count = parts.len();
        match in_place::follow(&cluster, parts, request.waiting).await {
            Err(error) if Exit::of(&error) == Exit::Failed => {
                left += count;
                terminal::note(&format!("{error:#}."));
            }
            outcome => outcome?,
        }
    }
    if left > 0 {
        terminal::note(&format!("{left} claim(s) still need your attention."));
    }
    // The others get their data where their pods land.
    let mut binding = orders.new_claims;
    binding.retain(|key| !waits_for_pod(&world, &items, key, request.class));
    if !binding.is_empty() && !request.waiting.no_wait {
        wait::for_copies(client, binding, false, request.waiting.timeout).await?;
    }
    let is_complete = note_unreadable(&world, request.filter.target.as_deref()) && left == 0;
    Ok(if is_complete {
        Exit::Fine
    } else {
        Exit::Failed
    })
}

/// False if a target may hold claims that the plan knows nothing of.
fn note_unreadable(world: &World, only: Option<&str>) -> bool {
    let mut is_all_read = true;
    for target in world.targets.all() {
        let status = &target.status;
        if status.unreadable > 0 && only.is_none_or(|name| name == target.name()) {
            is_all_read = false;
            terminal::note(&format!(
                "Claims may be missing, as {} repositories of target {} cannot be read: {}",
                status.unreadable,
                target.name(),
                status.problems.join("; ")
            ));
        }
    }
    is_all_read
}

fn waits_for_pod(world: &World, items: &[Item], key: &Key, class: Option<&str>) -> bool {
    let item = items.iter().find(|item| item.claim == *key);
    let former = item.and_then(|item| item.backup.record().storage_class.as_deref());
    let class = match world.claims.get(key) {
        Some(claim) => world.class_of(claim),
        None => class.or(former).and_then(|name| world.classes.named(name)),
    };
    class.is_some_and(|class| class.waits_for_consumer())
}

impl Orders {
    /// Gives the number of claims that it could not see to. One that fails holds up no other.
    async fn give(
        &mut self,
        cluster: &Cluster,
        world: &World,
        items: &[Item<'_>],
        request: &Request<'_>,
    ) -> anyhow::Result<usize> {
        let new_claims = items.iter().filter(|item| item.action == Action::Create);
        let namespaces = new_claims.map(|item| item.claim.namespace.as_str());
        create_namespaces(cluster, namespaces.collect()).await?;
        let mut left = 0;
        for item in items {
            let outcome = match item.action {
                Action::LeaveOut | Action::Blocked => continue,
                Action::Choose => self.choose(cluster, world, item, request).await,
                Action::Create | Action::Fill => self.fill(cluster, world, item, request).await,
            };
            if let Err(error) = outcome {
                left += 1;
                terminal::note(&format!("Claim {} is not restored: {error:#}.", item.claim));
            }
        }
        Ok(left)
    }

    async fn fill(
        &mut self,
        cluster: &Cluster,
        world: &World,
        item: &Item<'_>,
        request: &Request<'_>,
    ) -> anyhow::Result<()> {
        let key = &item.claim;
        let step = rebuild::restore(world, item.backup, key, request.class);
        carry_out(cluster, &step.map_err(|why| Exit::Failed.because(why))?).await?;
        terminal::note(&format!("Claim {key} gets backup {}.", item.backup.name()));
        self.new_claims.push(key.clone());
        Ok(())
    }

    /// One choice holds for the whole group.
    async fn choose(
        &mut self,
        cluster: &Cluster,
        world: &World,
        item: &Item<'_>,
        request: &Request<'_>,
    ) -> anyhow::Result<()> {
        if self.decided.contains(item.backup.name()) {
            return Ok(());
        }
        if world.claims.get(&item.claim).is_none() {
            return Err(Exit::Failed.because(&item.note));
        }
        let group = catalog::group(world, item.backup);
        let claims: Vec<String> = group.iter().map(|it| it.claim_key().to_string()).collect();
        let claims = some_of(&claims);
        let choice = match request.existing {
            Some(choice) => choice,
            None => ask_which(&claims, item.backup)?,
        };
        if choice == Existing::Replace {
            self.replacements.push(replace(cluster, item).await?);
        } else {
            terminal::note(&format!("Left as it is: {claims}."));
        }
        self.decided.extend(group.iter().map(|it| it.name().into()));
        Ok(())
    }
}

/// Reads the cluster again, as each restore takes room.
async fn replace(cluster: &Cluster, item: &Item<'_>) -> anyhow::Result<Vec<Part>> {
    let world = read(cluster, &in_place::KINDS).await?;
    let backup = world.backups.named(item.backup.name());
    let group = catalog::group(&world, backup.context("its backup is gone")?);
    let planned = in_place::plan(&world, &group, &item.claim.namespace);
    let (step, parts) = planned.map_err(|why| Exit::Failed.because(why))?;
    carry_out(cluster, &step).await?;
    Ok(parts)
}

fn ask_which(claims: &str, backup: &Backup) -> anyhow::Result<Existing> {
    let question = format!(
        "Replace the data of {claims} with the backup of {:.0}, or keep it?",
        backup.taken_at()
    );
    match confirm::choose(&question, &["replace", "keep"])? {
        Some("replace") => Ok(Existing::Replace),
        Some(_) => Ok(Existing::Keep),
        None => Err(Exit::Failed
            .because("it has other data; choose with --existing keep or --existing replace")),
    }
}

fn describe(item: &Item, class: Option<&str>) -> Value {
    let record = item.backup.record();
    json!({
        "namespace": item.claim.namespace,
        "claim": item.claim.name,
        "action": item.action,
        "backup": item.backup.name(),
        "target": item.backup.spec.target,
        "storageClass": class.or(record.storage_class.as_deref()),
        "sizeBytes": record.size_bytes,
        "takenAt": record.taken_at,
        "note": item.note,
    })
}

fn show(items: &[Item], request: &Request) -> anyhow::Result<()> {
    if items.is_empty() && !request.output.is_data() {
        terminal::note(&match request.namespace {
            Some(name) => {
                format!("No backup has a claim of namespace {name} to bring back; -A looks in all.")
            }
            None => "No backup has a claim to bring back.".into(),
        });
        return Ok(());
    }
    let described = items.iter().map(|item| describe(item, request.class));
    print(&Vec::from_iter(described), &COLUMNS, request.output)
}

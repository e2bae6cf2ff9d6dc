//! `trash restore --all`: shows the plan for every claim that the disks hold, and carries it out.

use super::listing::print;
use crate::cli::confirm::{self, Confirmation};
use crate::cli::decide::carry_out;
use crate::cli::output::Output;

use crate::cli::{Exit, terminal};
use crate::cluster::Cluster;
use anyhow::Context;
use holdfast_plan::base::refusal::Refusal;
use holdfast_plan::engine::Step;
use holdfast_plan::model::{View, World};
use holdfast_plan::planners::lifecycle::rebuild::{self, Action, Item};
use holdfast_plan::planners::lifecycle::restore;
use holdfast_plan::rules::lineage::DataCopy;
use jiff::Timestamp;
use serde_json::{Value, json};
use std::collections::BTreeSet;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Existing {
    /// The claim keeps its volume, and the data that was found stays where it is
    Keep,
    /// The claim's pods are stopped, it gets the data that was found, and its volume goes to the trash
    Replace,
}

pub struct Request<'a> {
    /// Nothing stands for all.
    pub namespace: Option<&'a str>,
    pub existing: Option<Existing>,
    pub confirmation: Confirmation,
    pub output: Output,
}

pub async fn run(cluster: &Cluster, world: &World, request: &Request<'_>) -> anyhow::Result<Exit> {
    let mut items = rebuild::plan(world, request.namespace);
    for item in &mut items {
        if let Err(refusal) = step_for(world, item, request.existing) {
            item.action = Action::Blocked;
            item.note = refusal.to_string();
        }
    }
    show(&items, request.output)?;
    let is_complete = note_unseen_nodes(world);

    let count = |action| items.iter().filter(|item| item.action == action).count();
    let wanted = count(Action::Create) + count(Action::Fill) + count(Action::Choose);
    let mut left = count(Action::Blocked);
    if wanted > 0
        && request
            .confirmation
            .ask(&format!("Go ahead with {wanted} claim(s)?"))?
    {
        left += restore_all(cluster, world, &items, request).await?;
    }
    if left > 0 {
        terminal::note(&format!("{left} claim(s) still need your attention."));
    }
    Ok(if left == 0 && is_complete {
        Exit::Fine
    } else {
        Exit::Failed
    })
}

fn step_for(world: &World, item: &Item, choice: Option<Existing>) -> Result<Step, Refusal> {
    let now = Timestamp::now();
    match (item.action, choice, world.claims.get(&item.claim)) {
        (Action::Create | Action::Fill, ..) => {
            restore::restore(world, item.volume, &item.claim, now)
        }
        (Action::Choose, Some(Existing::Replace), Some(claim)) => {
            restore::replace(world, item.volume, claim, now)
        }
        (Action::Choose, Some(Existing::Keep), _) => Ok(restore::pass_over(item.volume, now)),
        _ => Ok(Step::idle()),
    }
}

/// Gives the number of claims that it could not see to. One that fails holds up no other.
async fn restore_all(
    cluster: &Cluster,
    world: &World,
    items: &[Item<'_>],
    request: &Request<'_>,
) -> anyhow::Result<usize> {
    let new_claims = items.iter().filter(|item| item.action == Action::Create);
    let namespaces: BTreeSet<&str> = new_claims
        .map(|item| item.claim.namespace.as_str())
        .collect();
    create_namespaces(cluster, namespaces).await?;
    let mut left = 0;
    for item in items
        .iter()
        .filter(|item| !matches!(item.action, Action::LeaveOut | Action::Blocked))
    {
        match restore_one(cluster, world, item, request).await {
            Ok(outcome) => terminal::note(&format!("Claim {} {outcome}.", item.claim)),
            Err(error) => {
                left += 1;
                terminal::note(&format!("Claim {} is not restored: {error:#}.", item.claim));
            }
        }
    }
    Ok(left)
}

pub async fn create_namespaces(
    cluster: &Cluster,
    namespaces: BTreeSet<&str>,
) -> anyhow::Result<()> {
    for namespace in namespaces {
        let created = cluster.ensure_namespace(namespace).await;
        if created.with_context(|| format!("creating namespace {namespace}"))? {
            terminal::note(&format!("Created namespace {namespace}."));
        }
    }
    Ok(())
}

async fn restore_one(
    cluster: &Cluster,
    world: &World,
    item: &Item<'_>,
    request: &Request<'_>,
) -> anyhow::Result<&'static str> {
    let choice = match request.existing {
        _ if item.action != Action::Choose => None,
        Some(choice) => Some(choice),
        None => Some(ask_which(item)?),
    };
    let step = step_for(world, item, choice).map_err(|cause| Exit::Failed.because(cause))?;
    carry_out(cluster, &step).await?;
    Ok(if choice == Some(Existing::Keep) {
        "keeps its volume"
    } else {
        "is restored"
    })
}

fn ask_which(item: &Item) -> anyhow::Result<Existing> {
    let question = format!(
        "For {}, {}. Replace that with volume {} on {}, or keep it?",
        item.claim,
        item.note,
        item.volume.name(),
        item.volume.spec.node
    );
    match confirm::choose(&question, &["replace", "keep"])? {
        Some("replace") => Ok(Existing::Replace),
        Some(_) => Ok(Existing::Keep),
        None => Err(Exit::Failed
            .because("it has another volume; choose with --existing keep or --existing replace")),
    }
}

/// Says which nodes may hold claims that the plan lacks. False if more are known to be on their way.
fn note_unseen_nodes(world: &World) -> bool {
    let mut is_complete = true;
    for inventory in world.inventories.all() {
        let node = inventory.name();
        let Some(status) = &inventory.status else {
            terminal::note(&format!(
                "No agent has reported from {node}, so its disks are not in this plan."
            ));
            continue;
        };
        if status
            .unowned
            .iter()
            .any(|found| world.volumes.named(&found.id).is_none())
        {
            terminal::note(&format!(
                "More volumes are being taken in from {node}; run this again."
            ));
            is_complete = false;
        }
    }
    is_complete
}

fn describe(item: &Item) -> Value {
    let spec = &item.volume.spec;
    let last_mount = DataCopy::from(item.volume).last_mount();
    json!({
        "namespace": item.claim.namespace,
        "claim": item.claim.name,
        "action": item.action,
        "id": item.volume.name(),
        "node": spec.node,
        "storageClass": spec.storage_class,
        "sizeBytes": spec.size_bytes,
        "lastMountedAt": last_mount.and_then(|mount| mount.at.as_ref()),
        "note": item.note,
    })
}

/// Each column's heading, and the field that it shows of what [`describe`] gives.
const COLUMNS: [(&str, &str); 8] = [
    ("NAMESPACE", "namespace"),
    ("CLAIM", "claim"),
    ("ACTION", "action"),
    ("ID", "id"),
    ("NODE", "node"),
    ("SIZE", "sizeBytes"),
    ("LAST-MOUNTED", "lastMountedAt"),
    ("NOTE", "note"),
];

fn show(items: &[Item], output: Output) -> anyhow::Result<()> {
    if items.is_empty() && !output.is_data() {
        terminal::note("The trash there has no claim to bring back.");
        return Ok(());
    }
    let described: Vec<Value> = items.iter().map(describe).collect();
    print(&described, &COLUMNS, output)
}

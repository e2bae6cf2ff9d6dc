//! `backup restore --in-place`: new volumes are filled beside the claims' own, and then take over.

use super::follow::{Look, Waiting, get};
use crate::cli::confirm::Confirmation;
use crate::cli::decide::{carry_out, observe};
use crate::cli::output::Output;
use crate::cli::trash::listing::print;
use crate::cli::{Exit, terminal};
use crate::cluster::{Cluster, Collection, Seen, StepError};
use holdfast_plan::base::object::{Key, Kind};
use holdfast_plan::base::refusal::Refusal;
use holdfast_plan::diagnosis::views::Event;
use holdfast_plan::engine::Step;
use holdfast_plan::model::{Backup, By, Claim, Pv, View, Volume, World};
use holdfast_plan::rules::backup::takeover;
use holdfast_plan::rules::workload::gather;
use jiff::Timestamp;
use serde_json::{Value, json};
use std::time::{Duration, Instant};

/// What the choice of a node reads.
pub const KINDS: [Kind; 9] = [
    Kind::VolumeMove,
    Kind::NodeVolume,
    Kind::NodeInventory,
    Kind::Node,
    Kind::Pod,
    Kind::Claim,
    Kind::Pv,
    Kind::Class,
    Kind::StatefulSet,
];
const CANCEL_TRIES: usize = 10;
/// The Event that says why a restore was called off follows the deed.
const EVENT_DELAY: Duration = Duration::from_secs(5);

const COLUMNS: [(&str, &str); 7] = [
    ("NAMESPACE", "namespace"),
    ("CLAIM", "claim"),
    ("BACKUP", "backup"),
    ("TAKEN", "takenAt"),
    ("NODE", "node"),
    ("TO-TRASH", "replaces"),
    ("STOPS-PODS", "pods"),
];

pub struct Request<'a> {
    pub namespace: &'a str,
    pub waiting: Waiting,
    pub confirmation: Confirmation,
    pub output: Output,
}

/// One claim's part in a restore.
pub struct Part {
    claim: Key,
    claim_uid: String,
    /// The volume that is to take over.
    volume: String,
    description: Value,
    /// When that volume was ordered, by the API server's clock.
    since: Option<Timestamp>,
    given_up_at: Option<Instant>,
}

pub async fn run(
    cluster: &Cluster,
    world: &World,
    members: &[&Backup],
    request: &Request<'_>,
) -> anyhow::Result<Exit> {
    let planned = plan(world, members, request.namespace);
    let (step, parts) = planned.map_err(|why| Exit::Failed.because(why))?;
    let items: Vec<Value> = parts.iter().map(|part| part.description.clone()).collect();
    print(&items, &COLUMNS, request.output)?;
    let goes_ahead = if step.writes.is_empty() {
        terminal::note("This restore is already under way.");
        request.confirmation.allows_changes()
    } else {
        note_claims_left_out(world, &parts);
        terminal::note(
            "Once the backup is whole on the node, the pods are stopped and the claims get it. What was written since it was taken stays only in the trash.",
        );
        let question = format!("Replace the data of {} claim(s)?", parts.len());
        request.confirmation.ask(&question)?
    };
    if goes_ahead {
        carry_out(cluster, &step).await?;
        follow(cluster, parts, request.waiting).await?;
    }
    Ok(Exit::Fine)
}

pub async fn cancel(
    cluster: &Cluster,
    key: &Key,
    confirmation: Confirmation,
) -> anyhow::Result<Exit> {
    // The volume's progress may be reported between the reading and the order.
    for _ in 0..CANCEL_TRIES {
        let world = observe(cluster, &[Kind::Claim, Kind::NodeVolume], &key.namespace)
            .await?
            .world;
        let step = world
            .claims
            .get(key)
            .and_then(|claim| takeover::cancel(&world, claim));
        let step = step.ok_or_else(|| {
            Exit::Failed.because(format!("no restore in place of claim {key} is under way"))
        })?;
        if !confirmation.allows_changes() {
            return Ok(Exit::Fine);
        }
        match carry_out(cluster, &step).await {
            Err(error) if matches!(error.downcast_ref(), Some(StepError::Stale(_))) => continue,
            outcome => outcome?,
        }
        terminal::note("The restore is called off, unless its claims have begun to change over.");
        return Ok(Exit::Fine);
    }
    Err(Exit::Failed.because("its volume keeps changing; try again"))
}

/// The step is idle if an earlier command has begun the same restore.
pub fn plan(
    world: &World,
    members: &[&Backup],
    namespace: &str,
) -> Result<(Step, Vec<Part>), Refusal> {
    let begun = members.iter().map(|it| begun(world, it, namespace));
    if let Some(parts) = begun.collect() {
        return Ok((Step::idle(), parts));
    }
    let restore = takeover::plan(world, members, namespace, Timestamp::now())?;
    let step = restore.begin(world, false);
    let node = restore.placement.node.name();
    let volumes = step.writes.iter().map(|write| &write.target().1.name);
    let parts = restore.members.iter().zip(volumes);
    let parts = parts
        .map(|((old, backup), new)| part(world, old.claim, backup, old.volume.name(), new, node))
        .collect();
    Ok((step, parts))
}

fn begun(world: &World, backup: &Backup, namespace: &str) -> Option<Part> {
    let key = Key::new(namespace, &backup.record().claim.name);
    let mut volumes = world.volumes.find(By::Claim, &key.to_string());
    volumes.find_map(|new| {
        let order = new.spec.restoring()?;
        let takeover = order.takeover.as_ref()?;
        let claim = world.claim_behind(new)?;
        let node = &new.spec.node;
        (order.stored == backup.name() && !takeover.if_lost)
            .then(|| part(world, claim, backup, &takeover.from, new.name(), node))
    })
}

fn part(world: &World, claim: &Claim, backup: &Backup, old: &str, new: &str, node: &str) -> Part {
    let key = claim.key();
    let pods: Vec<&str> = world.pods_using(key).map(View::name).collect();
    Part {
        claim: key.clone(),
        claim_uid: claim.meta.uid.clone(),
        volume: new.into(),
        description: json!({
            "namespace": key.namespace,
            "claim": key.name,
            "backup": backup.name(),
            "takenAt": backup.record().taken_at,
            "node": node,
            "volume": new,
            "replaces": old,
            "pods": pods,
        }),
        since: None,
        given_up_at: None,
    }
}

fn note_claims_left_out(world: &World, parts: &[Part]) {
    let Some(first) = parts.first().and_then(|part| world.claims.get(&part.claim)) else {
        return;
    };
    for claim in gather(world, first).0.into_values() {
        if parts.iter().all(|part| part.claim != *claim.key()) {
            terminal::note(&format!(
                "warning: claim {} is used together with it, and keeps its present data",
                claim.key()
            ));
        }
    }
}

/// Until every claim is bound to its new volume. An error if the restore is called off.
pub async fn follow(
    cluster: &Cluster,
    mut parts: Vec<Part>,
    waiting: Waiting,
) -> anyhow::Result<()> {
    if waiting.no_wait {
        terminal::note("The restore has begun; `kubectl holdfast wait` follows it.");
        return Ok(());
    }
    let look = async || {
        let mut states = Vec::new();
        for part in &mut parts {
            states.push(part.look(cluster).await?);
        }
        let going = states.into_iter().flatten();
        // A copy that is still being filled has more to tell than one that waits for it.
        let busiest =
            going.max_by_key(|look| matches!(look, Look::Going(_, it) if it.total_bytes > 0));
        Ok(busiest.unwrap_or(Look::Over(())))
    };
    waiting.until(look).await?;
    for part in parts {
        terminal::note(&format!(
            "Claim {} is restored. Its former volume is in the trash.",
            part.claim
        ));
    }
    Ok(())
}

impl Part {
    /// Nothing once the claim has its new volume.
    async fn look(&mut self, cluster: &Cluster) -> anyhow::Result<Option<Look<()>>> {
        let volume: Option<Volume> = get(cluster, &Key::global(&self.volume)).await?;
        self.since = self.since.or(volume.as_ref().map(|it| it.meta.created));
        let is_live = |volume: &Volume| volume.spec.fate().is_live() && !volume.meta.deleting;
        let Some(volume) = volume.filter(is_live) else {
            return self.called_off(cluster).await.map(Some);
        };
        let key = &self.claim;
        if volume.spec.takeover().is_some() && !volume.is_filled() {
            let reception = volume.reception().cloned().unwrap_or_default();
            let why = reception.message.map(|why| format!(": {why}"));
            let state = format!("{key}: {:?}{}", reception.state, why.unwrap_or_default());
            return Ok(Some(Look::Going(state, reception.progress)));
        }
        let is_done = self.has_new_volume(cluster).await?;
        Ok((!is_done)
            .then(|| Look::waiting(format!("{key}: changing over to the restored volume"))))
    }

    async fn has_new_volume(&self, cluster: &Cluster) -> anyhow::Result<bool> {
        let claim: Option<Claim> = get(cluster, &self.claim).await?;
        let Some(claim) = claim.filter(|claim| claim.meta.uid == self.claim_uid) else {
            return Err(Exit::Failed.because(format!("claim {} has been deleted", self.claim)));
        };
        let Some(name) = claim.volume_name.as_ref().filter(|_| claim.bound) else {
            return Ok(false);
        };
        let pv: Option<Pv> = get(cluster, &Key::global(name)).await?;
        Ok(pv.is_some_and(|pv| pv.volume_id() == Some(&self.volume) && !pv.meta.deleting))
    }

    async fn called_off(&mut self, cluster: &Cluster) -> anyhow::Result<Look<()>> {
        let given_up_at = *self.given_up_at.get_or_insert_with(Instant::now);
        let why = match self.reason(cluster).await {
            Some(why) => why,
            None if given_up_at.elapsed() < EVENT_DELAY => {
                return Ok(Look::waiting(format!("{}: called off", self.claim)));
            }
            None => "the restore of its backup is called off; see its Events".into(),
        };
        Err(Exit::Failed.because(format!("claim {}: {why}", self.claim)))
    }

    async fn reason(&self, cluster: &Cluster) -> Option<String> {
        let fields = format!(
            "involvedObject.uid={},reason=RestoreCalledOff",
            self.claim_uid
        );
        let mut collection = Collection::with_fields(Kind::Event, &fields);
        collection.namespace.clone_from(&self.claim.namespace);
        let mut events = Vec::new();
        let mut gather = |seen: Seen| {
            if let Seen::Present(json) = seen
                && let Ok(object) = serde_json::from_str::<Value>(json)
            {
                events.push(Event::from(&object));
            }
        };
        cluster.list(&collection, &mut gather).await.ok()?;
        let latest = events.into_iter().max_by_key(|event| event.last_seen)?;
        (Some(latest.last_seen) >= self.since).then_some(latest.message)
    }
}

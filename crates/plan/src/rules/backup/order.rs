//! What it takes to carry out a VolumeBackup now, or why that cannot be done.

use super::{catalog, schedule};
use crate::api::backup::{BackupRecord, Run};
use crate::api::transfer::{Offer, PauseLimit};
use crate::api::{Feature, VolumePhase};
use crate::base::refusal::Refusal;
use crate::model::{Backup, BackupRequest, By, Claim, View, World, asked_by};
use crate::refusal;
use crate::rules::copies::Original;
use crate::rules::standby::Group;
use crate::rules::workload::{gather, volume_of};
use crate::rules::{agents, claim_details, lineage, loss, pause};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

#[derive(Clone, Debug, PartialEq)]
pub enum Obstacle {
    Passing(Refusal),
    /// Waiting will not help.
    Lasting(Refusal),
}

#[derive(Clone, Debug)]
pub struct Order {
    pub target: String,
    pub node: String,
    pub agent: Offer,
    pub members: Vec<Member>,
}

#[derive(Clone, Debug)]
pub struct Member {
    pub repository: String,
    /// It lacks only what the backup itself will show, and the cluster.
    pub record: BackupRecord,
    /// The snapshot that it builds on.
    pub parent: Option<String>,
    pub pause: PauseLimit,
}

/// The whole backup that was taken of the request's claim at its asking.
pub fn answer<'a>(world: &'a World, request: &BackupRequest) -> Option<&'a Backup> {
    let mut taken = world.backups.find(By::Mark, &asked_by(&request.meta.uid));
    taken.find(|backup| {
        backup.claim_key() == request.claim_key() && catalog::is_whole(world, backup)
    })
}

/// Where this term's controller reaches the node's agent.
pub fn agent_on(world: &World, node: &str) -> Result<Offer, Refusal> {
    if agents::has_feature(world, node, Feature::Backup) == Some(false) {
        return Err(refusal!(
            "the agent on {node} is too old for backups; upgrade it"
        ));
    }
    let status = world
        .inventories
        .named(node)
        .and_then(|it| it.status.as_ref());
    let is_for_us =
        |offer: &Offer| Some(&offer.target) == world.settings.backup.fingerprint.as_ref();
    status
        .and_then(|status| status.backup_offer.clone())
        .filter(|offer| is_for_us(offer) && agents::is_live(world, node))
        .ok_or_else(|| refusal!("waiting for the agent on {node}"))
}

pub fn plan(world: &World, request: &BackupRequest, now: Timestamp) -> Result<Order, Obstacle> {
    use Obstacle::{Lasting, Passing};
    let name = &request.spec.claim;
    let claim = world.claims.get(&request.claim_key());
    let claim =
        claim.ok_or_else(|| Lasting(refusal!("there is no claim {name} in this namespace")))?;
    let policy = schedule::policy_of(world, claim).ok().flatten();
    let of_policy = policy.map(|policy| policy.target.as_str());
    let settings = &world.settings.backup;
    let target = request
        .spec
        .target
        .as_deref()
        .or(of_policy)
        .unwrap_or_default();
    let target = &settings.target(target).map_err(Lasting)?.name;
    let group = group_of(world, claim)?;
    let node = &group.members[0].volume.spec.node;
    let run = policy
        .filter(|_| request.spec.scheduled && request.spec.target.is_none())
        .and_then(|policy| {
            Some(Run {
                policy: policy.name.clone(),
                due: Some(Time(schedule::latest_run(policy, claim, now)?)),
            })
        });
    let shared = BackupRecord {
        members: group
            .members
            .iter()
            .map(|it| it.claim.name().into())
            .collect(),
        request: request.meta.uid.clone(),
        run,
        ..BackupRecord::default()
    };
    let members = group
        .members
        .iter()
        .map(|it| member(world, target, *it, &shared));
    Ok(Order {
        target: target.clone(),
        node: node.clone(),
        agent: agent_on(world, node).map_err(Passing)?,
        members: members.collect(),
    })
}

/// It has at least one member.
fn group_of<'a>(world: &'a World, claim: &'a Claim) -> Result<Group<'a>, Obstacle> {
    use Obstacle::{Lasting, Passing};
    let name = claim.name();
    let Some(group) = Group::of(world, claim) else {
        let is_foreign = world
            .pv_of(claim)
            .is_some_and(|pv| pv.volume_id().is_none());
        return Err(if is_foreign {
            Lasting(refusal!("claim {name} is not on a Holdfast volume"))
        } else {
            Passing(refusal!("waiting for claim {name} to be bound"))
        });
    };
    if group
        .members
        .iter()
        .all(|member| member.claim.key() != claim.key())
    {
        return Err(Lasting(refusal!(
            "claim {name} ends with its pod or is on a whole raw device, so it cannot be backed up"
        )));
    }
    if group.is_in_flux {
        return Err(Passing(
            "waiting for a move, a failover or a restore of its claims to end".into(),
        ));
    }
    // Its pod may be writing to a claim that the cache does not show as bound yet.
    let is_arriving = |other: &&Claim| match world.pv_of(other) {
        Some(pv) => pv.volume_id().is_some() && world.volume_of(pv).is_none(),
        None => other.volume_name.is_some() || other.selected_node().is_some(),
    };
    if let Some(other) = gather(world, claim).0.into_values().find(is_arriving) {
        return Err(Passing(refusal!(
            "waiting for claim {} of its pod to be bound",
            other.name()
        )));
    }
    for member in &group.members {
        let name = member.claim.name();
        if let Some(trouble) = loss::trouble(world, member.pv) {
            return Err(Passing(refusal!(
                "waiting for the volume of claim {name}: {trouble}"
            )));
        }
        let volume = member.volume;
        if volume.phase() != VolumePhase::Ready || lineage::was_displaced(world, volume) {
            return Err(Passing(refusal!(
                "waiting for claim {name} to have its newest data"
            )));
        }
    }
    Ok(group)
}

fn member(world: &World, target: &str, original: Original, shared: &BackupRecord) -> Member {
    let Original { claim, pv, volume } = original;
    let is_parent =
        |backup: &&Backup| backup.spec.target == target && catalog::is_whole(world, backup);
    let parent = catalog::of_claim(world, claim).into_iter().find(is_parent);
    Member {
        repository: catalog::repository_of(claim.key(), &claim.meta.uid),
        record: BackupRecord {
            claim: claim.claim_ref(),
            claim_details: claim_details::note(claim, !pv.deletes).details,
            storage_class: claim.class.clone(),
            kind: volume.spec.copied_as().unwrap_or_default(),
            block: volume.spec.block,
            fs_type: volume.spec.sealed_fs_type(),
            size_bytes: original.size_of_copy(),
            volume: volume.name().into(),
            epoch: volume.epoch(),
            ..shared.clone()
        },
        parent: parent.map(|parent| parent.spec.snapshot.clone()),
        pause: pause::limit(world, volume).pause,
    }
}

/// Whether the claim still has the very data that was read. If not, the backup would pass for newer than it is.
pub fn is_still_current(world: &World, record: &BackupRecord) -> bool {
    let Some(volume) = world.volumes.named(&record.volume) else {
        return false;
    };
    let present = world
        .claim_behind(volume)
        .and_then(|claim| volume_of(world, claim));
    present.is_some_and(|present| present.name() == record.volume)
        && volume.spec.claim.as_ref() == Some(&record.claim)
        && volume
            .spec
            .lineage()
            .includes(&record.volume, &record.epoch)
        && volume.spec.fate().is_live()
        && !volume.is_ahead()
}

//! What a move would take along and where to, or why it cannot. The command line shows the same answer.

use super::downtime::{self, Subject};
use super::obstacle::Obstacle;
use super::pods;
use crate::api::transfer::{Downtime, MovedVolume, Receive, VolumeMoveSpec};
use crate::api::{Health, NodeVolumeSpec, VolumePhase};
use crate::base::object::Key;
use crate::base::refusal::Refusal;
use crate::base::{duration, names, quantity};
use crate::rules::followers;

use crate::model::{By, Claim, Node, Pod, Pv, View, Volume, World};
use crate::refusal;
use crate::rules::claim_details::is_ephemeral;
use crate::rules::copies::Original;
use crate::rules::ownership::is_getting_another_pv;
use crate::rules::placement::{self, Need, NodeCapacity, Placement, pool_name};
use crate::rules::standby;
use crate::rules::workload::{membership, volume_of};
use jiff::Timestamp;

/// Below this, the agents would take the silence between two frames for a dead connection.
const LEAST_BANDWIDTH: u64 = 100_000;

#[derive(Debug)]
pub struct MovePlan {
    pub namespace: String,
    /// The claim that was asked for.
    pub claim: String,
    pub from: String,
    pub to: String,
    pub workload: String,
    /// Each with the spec of its new copy.
    pub volumes: Vec<(MovedVolume, NodeVolumeSpec)>,
    /// For each volume, the paths of its old pool and its new one.
    pub disks: Vec<[String; 2]>,
    /// The ids of the pools that it was asked to leave.
    pub from_pools: Vec<String>,
    /// The pods that will be evicted.
    pub pods: Vec<String>,
    /// What the user may not expect, each with its remedy.
    pub warnings: Vec<String>,
    pub downtime: Downtime,
}

/// Checks what the API server's patterns cannot.
pub fn check(spec: &VolumeMoveSpec) -> Result<(), Refusal> {
    let read = |text: &Option<String>| {
        text.as_deref()
            .map(duration::parse)
            .transpose()
            .map_err(|error| refusal!("{error}"))
    };
    read(&spec.keep_old)?;
    if read(&spec.stall_timeout)?.is_some_and(|timeout| timeout.as_secs() == 0) {
        return Err("the stall time-out must be at least 1s".into());
    }
    bandwidth(spec).map(drop)
}

pub fn bandwidth(spec: &VolumeMoveSpec) -> Result<Option<u64>, Refusal> {
    match spec
        .bandwidth
        .as_deref()
        .map(quantity::parse)
        .transpose()
        .map_err(|error| format!("bandwidth: {error}"))?
    {
        Some(rate) if rate < LEAST_BANDWIDTH => Err(refusal!(
            "a bandwidth of {rate} bytes a second is too low; give at least 100k"
        )),
        rate => Ok(rate),
    }
}

/// A claim that moves.
struct MovingClaim<'a> {
    claim: &'a Claim,
    pv: &'a Pv,
    source: &'a Volume,
    target: String,
}

/// `uid` is the VolumeMove's, and makes the new copies' ids.
pub fn preflight(
    world: &World,
    namespace: &str,
    spec: &VolumeMoveSpec,
    uid: &str,
    now: Timestamp,
) -> Result<MovePlan, Obstacle> {
    check(spec)?;
    let claim = world.claims.get(&Key::new(namespace, &spec.claim));
    let home = claim
        .and_then(|claim| volume_of(world, claim))
        .filter(|_| spec.to.is_none() && !spec.from_pools.is_empty());
    let Some(home) = home else {
        return plan_move(world, namespace, spec, uid, now);
    };
    let within_node = VolumeMoveSpec {
        to: Some(home.spec.node.clone()),
        ..spec.clone()
    };
    plan_move(world, namespace, &within_node, uid, now)
        .or_else(|_| plan_move(world, namespace, spec, uid, now))
}

fn plan_move(
    world: &World,
    namespace: &str,
    spec: &VolumeMoveSpec,
    uid: &str,
    now: Timestamp,
) -> Result<MovePlan, Obstacle> {
    let key = Key::new(namespace, &spec.claim);
    let asked = world.claims.get(&key).ok_or(refusal!(
        "there is no claim {key}; check its name and namespace"
    ))?;
    let first = moving_claim(world, asked, uid)?;
    let from = &first.source.spec.node;
    let is_leaving = |volume: &Volume| spec.from_pools.contains(&volume.spec.pool);
    if !spec.from_pools.is_empty() && !is_leaving(first.source) {
        return Err(refusal!("claim {key} is not on the disk that it was to leave").into());
    }
    let changes_disk = !spec.from_pools.is_empty() && spec.to.as_ref() == Some(from);
    let workload = membership(world, asked).workload;
    let (claims, pods) = standby::gather_with_standbys(world, asked);
    let must_go = |it: &Volume| it.spec.node == *from && (!changes_disk || is_leaving(it));
    let is_here =
        |claim: &&&Claim| volume_of(world, claim).is_some_and(must_go) && !is_ephemeral(claim);
    let mut all: Vec<MovingClaim> = claims
        .values()
        .filter(is_here)
        .map(|claim| moving_claim(world, claim, uid))
        .collect::<Result<_, _>>()?;
    let is_stopped = |pod: &&Pod| {
        let mut used = pod.claim_keys();
        !changes_disk || used.any(|key| all.iter().any(|moving| *moving.claim.key() == key))
    };
    let users: Vec<&Pod> = pods.into_values().filter(is_stopped).collect();
    let scheduled: Vec<&Pod> = users
        .iter()
        .copied()
        .filter(|pod| pod.node.is_some() && !pod.meta.deleting)
        .collect();
    if !spec.force {
        scheduled
            .iter()
            .try_for_each(|pod| pods::check_replaceable(pod))?;
    }
    let mut warnings =
        Vec::from_iter(world.unwatched(|| pods::budget_warning(world, &scheduled, spec)));
    warnings.extend(
        all.iter()
            .filter_map(|moving| pods::fs_group_warning(world, moving.claim, moving.pv)),
    );

    let needs: Vec<Need> = all
        .iter()
        .map(|moving| Need {
            leaves: spec.from_pools.clone(),
            ..moving.original().need(world, spec.pool.as_deref())
        })
        .collect();
    let stays_in_its_pool = all
        .iter()
        .all(|moving| pool_name(world, moving.source) == spec.pool.as_deref());
    let stays_put = |node: &Node| {
        let changes_pool = spec.to.is_some() && spec.pool.is_some() && !stays_in_its_pool;
        node.name() == from && !changes_pool && !changes_disk
    };
    let going: Vec<&Key> = claims
        .values()
        .filter(|claim| is_here(claim) || is_ephemeral(claim))
        .map(|claim| claim.key())
        .collect();
    let suitabilities = world.unwatched(|| followers::demands(world, asked, &users, &going));
    let accept = |node: &Node| {
        if stays_put(node) {
            return Err("the volume is there already".into());
        }
        if node.cordoned {
            return Err("the node is cordoned".into());
        }
        if node.is_closed() {
            return Err("an autoscaler is retiring the node".into());
        }
        if suitabilities.is_empty() && spec.to.is_none() {
            followers::check_taints(world.nodes.named(from), node)?;
        }
        suitabilities
            .iter()
            .try_for_each(|suitability| suitability.check(node))
    };
    let is_wanted =
        |node: &Node| spec.to.as_ref().is_none_or(|to| to == node.name()) && accept(node).is_ok();
    let is_fresh = spec.pool.is_some()
        || changes_disk
        || all
            .iter()
            .any(|moving| world.volumes.named(&moving.target).is_some());
    let originals: Vec<Original> = all.iter().map(MovingClaim::original).collect();
    let standbys = (!is_fresh)
        .then(|| standby::to_move_onto(world, &originals, is_wanted))
        .flatten();
    let to = standbys
        .as_ref()
        .map(|(node, _)| node.name())
        .or(spec.to.as_deref());
    for (moving, standby) in all
        .iter_mut()
        .zip(standbys.iter().flat_map(|(_, standbys)| standbys))
    {
        moving.target = standby.name().into();
    }
    let reserved: Vec<Option<&Volume>> = all
        .iter()
        .map(|moving| world.volumes.named(&moving.target))
        .collect();
    let unreserved: Vec<&Need> = needs
        .iter()
        .zip(&reserved)
        .filter(|(_, copy)| copy.is_none())
        .map(|(need, _)| need)
        .collect();
    let placed = world.unwatched(|| place(world, to, &unreserved, (asked, &workload), now, accept));
    let Placement { node, slots } =
        placed.map_err(|why| match format!("claim {key} cannot move: {why}") {
            why if unreserved.is_empty() => Obstacle::Passing(why),
            why => Obstacle::Lasting(why),
        })?;

    let mut slots = slots.into_iter();
    let limit = bandwidth(spec)?;
    let volumes: Vec<(MovedVolume, NodeVolumeSpec)> = all
        .iter()
        .zip(needs.iter().zip(reserved))
        .filter_map(|(moving, (need, reserved))| {
            let pool = reserved
                .map(|copy| copy.spec.pool.clone())
                .or_else(|| Some(slots.next()?.pool))?;
            Some(moving.order(node, pool, need, limit))
        })
        .collect();
    let path_of = |spec: &NodeVolumeSpec| {
        let path = world.unwatched(|| placement::pool_path(world, spec));
        path.unwrap_or_default().to_owned()
    };
    let disks = all
        .iter()
        .zip(&volumes)
        .map(|(moving, (_, new))| [path_of(&moving.source.spec), path_of(new)])
        .collect();
    let subjects = all.iter().map(|moving| Subject {
        claim: moving.claim.name(),
        source: moving.source,
        draft: None,
    });
    Ok(MovePlan {
        downtime: downtime::estimate(world, node.name(), subjects),
        namespace: namespace.into(),
        claim: spec.claim.clone(),
        from: from.clone(),
        to: node.name().into(),
        workload,
        volumes,
        disks,
        from_pools: spec.from_pools.clone(),
        pods: scheduled.iter().map(|pod| pod.name().into()).collect(),
        warnings,
    })
}

fn moving_claim<'a>(
    world: &'a World,
    claim: &'a Claim,
    uid: &str,
) -> Result<MovingClaim<'a>, Obstacle> {
    let name = claim.key();
    let lasting = |why: &str| Obstacle::Lasting(format!("claim {name} {why}"));
    let passing = |why: &str| Obstacle::Passing(format!("claim {name} {why}"));
    if let Some(other) = world
        .moves
        .find(By::Claim, &name.to_string())
        .find(|other| other.meta.uid != uid)
    {
        return Err(passing(&format!("is being moved by {}", other.name())));
    }
    let pv = world
        .pv_of(claim)
        .ok_or_else(|| lasting("has no volume; `kubectl holdfast why` says why"))?;
    let source = world
        .volume_of(pv)
        .ok_or_else(|| lasting("is not on a Holdfast volume; adopt or discover it first"))?;
    let target = format!(
        "pvc-{}-{}",
        claim.meta.uid,
        &names::digest(&["move", uid])[..8]
    );
    // Growth that is asked for during a move waits for its end.
    let is_growing = source.spec.rules().can_grow()
        && (source.spec.size_bytes > pv.capacity
            || claim
                .request
                .is_none_or(|request| request > source.spec.size_bytes));
    if claim.meta.deleting || pv.meta.deleting {
        return Err(lasting("or its PV is being deleted"));
    }
    if is_ephemeral(claim) {
        return Err(lasting("is ephemeral, and ends with its pod"));
    }
    if source.spec.rules().copied_as(pv.block).is_none() {
        return Err(lasting("is on a whole raw device, which cannot be moved"));
    }
    if pv.lost_since().is_some() || source.health().is_gone() {
        return Err(lasting("has lost its data; see `kubectl holdfast recover`"));
    }
    if is_growing && world.successor_of(source).is_none() {
        return Err(lasting(
            "is being resized; let it grow, or lower its request",
        ));
    }
    let mut successors = world.volumes.find(By::Volume, source.name());
    if successors.any(|other| other.name() != target && other.spec.standby().is_none())
        || is_getting_another_pv(source)
    {
        return Err(passing("is being moved"));
    }
    if !claim.bound || source.phase() != VolumePhase::Ready {
        return Err(passing("is not ready yet"));
    }
    if source.health() == Health::Offline {
        return Err(passing(&format!("is offline: {}", source.message())));
    }
    Ok(MovingClaim {
        claim,
        pv,
        source,
        target,
    })
}

impl<'a> MovingClaim<'a> {
    fn original(&self) -> Original<'a> {
        Original {
            claim: self.claim,
            pv: self.pv,
            volume: self.source,
        }
    }

    fn order(
        &self,
        node: &Node,
        pool: String,
        need: &Need,
        bytes_per_second: Option<u64>,
    ) -> (MovedVolume, NodeVolumeSpec) {
        let source = self.source.name().to_owned();
        let receive = Receive {
            source: source.clone(),
            bytes_per_second,
            ..Receive::default()
        };
        let spec = NodeVolumeSpec {
            replaces: Some(source.clone()),
            ..self.original().copy_on(node.name(), pool, need, receive)
        };
        let claim = self.claim.name().into();
        let claim_uid = self.claim.meta.uid.clone();
        let persistent_volume = self.pv.name().into();
        let target = self.target.clone();
        (
            MovedVolume {
                claim,
                claim_uid,
                persistent_volume,
                source,
                target,
                saved: None,
            },
            spec,
        )
    }
}

/// Left to choose, it keeps the members of a workload apart if it can: they are each other's replicas.
fn place<'a>(
    world: &'a World,
    to: Option<&str>,
    needs: &[&Need],
    (claim, workload): (&Claim, &str),
    now: Timestamp,
    accept: impl Fn(&Node) -> Result<(), Refusal>,
) -> Result<Placement<'a>, Refusal> {
    if let Some(name) = to {
        let node = world
            .nodes
            .named(name)
            .ok_or(format!("there is no node {name}"))?;
        let fit = || -> Result<_, Refusal> {
            accept(node)?;
            NodeCapacity::on(world, node, now)?.fit(needs)
        };
        let slots = fit().map_err(|why| refusal!("{name}: {why}"))?;
        return Ok(Placement { node, slots });
    }
    let has_member = |node: &Node| {
        let live = world
            .volumes
            .find(By::Node, node.name())
            .filter(|volume| !volume.spec.fate().is_in_trash());
        let mut claims = live.filter_map(|volume| world.claim_behind(volume));
        claims.any(|other| {
            other.key().namespace == claim.key().namespace
                && membership(world, other).workload == workload
        })
    };
    let apart = |node: &Node| {
        accept(node)?;
        if has_member(node) {
            return Err("it has another member of the workload".into());
        }
        Ok(())
    };
    placement::search(world, needs, &claim.meta.uid, now, apart)
        .or_else(|_| placement::search(world, needs, &claim.meta.uid, now, &accept))
}

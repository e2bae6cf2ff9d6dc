//! Plans the few moves that relieve the full disks, and then fill those that are far emptier than their peers.
//!
//! From a disk it takes the smallest member that is enough, or else the largest. Each member moves once at most.

mod load;

pub use load::Disk;

use self::load::Weight;
use super::drain::assume;
use super::preflight::{MovePlan, preflight};
use crate::api::transfer::VolumeMoveSpec;
use crate::base::object::Key;
use crate::base::refusal::Refusal;
use crate::engine::Engine;
use crate::model::{By, Claim, View, Volume, World};
use crate::refusal;
use crate::rules::claim_details::is_ephemeral;
use crate::rules::followers;
use crate::rules::standby::gather_with_standbys;
use crate::rules::workload::{membership, volume_of};
use jiff::Timestamp;
use std::collections::BTreeSet;

/// Where no moves can relieve a disk, one that frees fewer points than this is not worth a pod's restart.
const NOTICEABLE: f64 = 1.0;

/// What the flags say.
pub struct Aims<'a> {
    /// A disk above this percentage is relieved, and none is filled beyond it.
    pub threshold: f64,
    /// A disk that is this many points below the average of its peers is filled.
    pub tolerance: f64,
    /// Only the disks of the pools with this name.
    pub pool: Option<&'a str>,
    /// Only this node takes volumes.
    pub to: Option<&'a str>,
    /// The claims that may be chosen. Those of the same pods go along.
    pub may_move: &'a dyn Fn(&Key) -> bool,
    /// The settings of each move.
    pub template: &'a VolumeMoveSpec,
}

pub struct Rebalance {
    pub moves: Vec<MovePlan>,
    /// Each disk as it is, and its percentage once the old copies are gone.
    pub disks: Vec<(Disk, f64)>,
    /// The disks that stay too full, each with the cause.
    pub left: Vec<String>,
}

/// The claims of one pod or member that lie on one disk.
#[derive(Clone)]
struct Candidate {
    claim: Key,
    /// Its disk's index.
    source: usize,
    weight: Weight,
}

/// The percentages within which a move must leave the disks.
#[derive(Clone, Copy)]
struct Bounds {
    /// For each disk that takes a volume.
    ceiling: f64,
    /// The one disk that is to be filled.
    target: Option<usize>,
}

struct Balancing<'a> {
    engine: &'a mut Engine,
    aims: &'a Aims<'a>,
    now: Timestamp,
    disks: Vec<Disk>,
    candidates: Vec<Candidate>,
    moves: Vec<MovePlan>,
}

/// The engine's world then has the planned copies too.
pub fn plan(engine: &mut Engine, aims: &Aims, now: Timestamp) -> Rebalance {
    let before = load::disks(&engine.world, now);
    let mut chosen: Vec<usize> = (0..before.len()).collect();
    chosen.retain(|&disk| aims.pool.is_none_or(|name| before[disk].pool == name));
    chosen.sort_by(|&one, &other| before[other].percent().total_cmp(&before[one].percent()));
    let candidates = chosen
        .iter()
        .flat_map(|&disk| candidates_on(&engine.world, &before[disk], disk, aims))
        .collect();
    let mut balancing = Balancing {
        engine,
        aims,
        now,
        disks: before.clone(),
        candidates,
        moves: Vec::new(),
    };
    let left = chosen
        .iter()
        .filter_map(|&disk| balancing.relieve(disk).err())
        .map(String::from)
        .collect();
    for &disk in chosen.iter().rev() {
        balancing.fill(disk);
    }
    chosen.sort_unstable();
    let outcome = |&disk: &usize| (before[disk].clone(), balancing.disks[disk].percent());
    Rebalance {
        disks: chosen.iter().map(outcome).collect(),
        moves: balancing.moves,
        left,
    }
}

fn candidates_on(world: &World, disk: &Disk, index: usize, aims: &Aims) -> Vec<Candidate> {
    let is_here = |volume: &&Volume| disk.has(&volume.spec.node, &volume.spec.pool);
    let volumes = world.volumes.find(By::Node, &disk.node).filter(is_here);
    let claims = volumes.filter_map(|volume| world.claim_of(world.pv_naming(volume)?));
    let mut seen = BTreeSet::new();
    let mut candidates = Vec::new();
    for claim in claims {
        let key = claim.key();
        let is_free = !is_ephemeral(claim) && world.move_holding(key).is_none();
        if seen.contains(key) || !is_free || !(aims.may_move)(key) {
            continue;
        }
        let (tied, _) = gather_with_standbys(world, claim);
        seen.extend(tied.values().map(|claim| claim.key()));
        let lasting = tied.values().filter(|claim| !is_ephemeral(claim));
        let weight = lasting
            .filter_map(|claim| volume_of(world, claim))
            .filter(is_here)
            .fold(Weight::default(), |sum, it| sum + disk.weight_of(it));
        candidates.push(Candidate {
            claim: key.clone(),
            source: index,
            weight,
        });
    }
    candidates
}

/// Those that are enough come first, from the smallest, and then the others from the largest.
fn rank(candidates: &mut [Candidate], gain: impl Fn(&Candidate) -> f64, needed: f64) {
    let place = |candidate: &Candidate| match gain(candidate) {
        gain if gain >= needed => (false, gain),
        gain => (true, -gain),
    };
    candidates.sort_by(|one, other| {
        let one = place(one);
        let other = place(other);
        one.0.cmp(&other.0).then(one.1.total_cmp(&other.1))
    });
}

impl Balancing<'_> {
    fn relieve(&mut self, source: usize) -> Result<(), Refusal> {
        let threshold = self.aims.threshold;
        let bounds = Bounds {
            ceiling: threshold,
            target: None,
        };
        while self.disks[source].percent() > threshold {
            let candidates = self.worth_taking_from(source);
            self.take_first(&candidates, bounds).map_err(|why| {
                let disk = &self.disks[source];
                let percent = disk.percent();
                refusal!(
                    "{} on {} stays {percent:.0}% full: {why}",
                    disk.path,
                    disk.node
                )
            })?;
        }
        Ok(())
    }

    fn worth_taking_from(&self, source: usize) -> Vec<Candidate> {
        let disk = &self.disks[source];
        let mut candidates = self.candidates.clone();
        candidates.retain(|candidate| candidate.source == source);
        let weights = candidates.iter().map(|candidate| candidate.weight);
        let all = weights.fold(Weight::default(), |sum, weight| sum + weight);
        let gain = |it: &Candidate| disk.percent() - disk.percent_without(it.weight);
        let can_succeed = disk.percent_without(all) <= self.aims.threshold;
        let least = if can_succeed { 0.0 } else { NOTICEABLE };
        candidates.retain(|candidate| gain(candidate) > least);
        let needed = disk.percent() - self.aims.threshold;
        rank(&mut candidates, gain, needed);
        // One move that does both jobs saves a second.
        candidates.sort_by_cached_key(|it| !(gain(it) >= needed && self.would_fill_a_disk(it)));
        candidates
    }

    /// Whether it would lift the emptiest of its disk's peers into the band around their average.
    fn would_fill_a_disk(&self, candidate: &Candidate) -> bool {
        let source = &self.disks[candidate.source];
        let average = self.average_of(&source.pool);
        let band = average - self.aims.tolerance..=average + self.aims.tolerance;
        let is_peer = |disk: &&Disk| disk.pool == source.pool && disk.is_schedulable;
        let peers = self.disks.iter().filter(is_peer);
        let emptiest = peers.min_by(|one, other| one.percent().total_cmp(&other.percent()));
        emptiest.is_some_and(|disk| {
            !band.contains(&disk.percent())
                && band.contains(&disk.percent_with(candidate.weight))
                && source.percent_without(candidate.weight) >= *band.start()
        })
    }

    /// No disk leaves the band around the average for this, so a second rebalance finds nothing to take back.
    fn fill(&mut self, target: usize) {
        let average = self.average_of(&self.disks[target].pool);
        let floor = average - self.aims.tolerance;
        let bounds = Bounds {
            ceiling: self.aims.threshold.min(average + self.aims.tolerance),
            target: Some(target),
        };
        while self.disks[target].is_schedulable && self.disks[target].percent() < floor {
            let disk = &self.disks[target];
            let gain = |it: &Candidate| disk.percent_with(it.weight) - disk.percent();
            let mut candidates = self.candidates.clone();
            candidates.retain(|it| {
                let source = &self.disks[it.source];
                let can_spare =
                    source.percent() > average && source.percent_without(it.weight) >= floor;
                source.pool == disk.pool && can_spare && gain(it) > 0.0
            });
            // Of equal candidates, the one on the fullest disk goes.
            let fullness = |it: &Candidate| self.disks[it.source].percent();
            candidates.sort_by(|one, other| fullness(other).total_cmp(&fullness(one)));
            rank(&mut candidates, gain, floor - disk.percent());
            if self.take_first(&candidates, bounds).is_err() {
                return;
            }
        }
    }

    fn average_of(&self, pool: &str) -> f64 {
        let mut held = Weight::default();
        let mut room = Weight::default();
        for disk in &self.disks {
            if disk.pool == pool && disk.is_schedulable {
                held = held + disk.held;
                room = room + disk.room;
            }
        }
        held.percent_of(room)
    }

    /// Plans the first of the moves that can be made. The error tells of the first that cannot.
    fn take_first(&mut self, candidates: &[Candidate], bounds: Bounds) -> Result<(), Refusal> {
        let mut obstacle = None;
        for candidate in candidates {
            for node in self.nodes_for(candidate, bounds) {
                match self.try_move(candidate, &node, bounds) {
                    Ok((plan, disks)) => {
                        self.accept(plan, disks);
                        return Ok(());
                    }
                    Err(why) => drop(obstacle.get_or_insert(why)),
                }
            }
        }
        Err(match obstacle {
            Some(why) => why,
            None if candidates.is_empty() => "it holds no claim whose move would help".into(),
            None => "no other disk of its pool has room for any of its claims; add one".into(),
        })
    }

    /// Its own node comes first, as its pods' other claims then stay. The emptiest disks' nodes follow.
    fn nodes_for(&self, candidate: &Candidate, bounds: Bounds) -> Vec<String> {
        let source = &self.disks[candidate.source];
        let is_wanted = |&(index, disk): &(usize, &Disk)| {
            index != candidate.source
                && disk.pool == source.pool
                && disk.is_schedulable
                && bounds.target.is_none_or(|target| target == index)
                && self.aims.to.is_none_or(|to| to == disk.node)
                && disk.percent_with(candidate.weight) <= bounds.ceiling
        };
        let wanted = self.disks.iter().enumerate().filter(is_wanted);
        let mut disks: Vec<&Disk> = wanted.map(|(_, disk)| disk).collect();
        disks.sort_by(|one, other| one.percent().total_cmp(&other.percent()));
        disks.sort_by_key(|disk| disk.node != source.node);
        let mut seen = BTreeSet::new();
        disks.retain(|disk| seen.insert(disk.node.as_str()));
        disks.iter().map(|disk| disk.node.clone()).collect()
    }

    /// The move, and the disks as it would leave them.
    fn try_move(
        &self,
        candidate: &Candidate,
        node: &str,
        bounds: Bounds,
    ) -> Result<(MovePlan, Vec<Disk>), Refusal> {
        let world = &self.engine.world;
        let key = &candidate.claim;
        let spec = VolumeMoveSpec {
            claim: key.name.clone(),
            to: Some(node.into()),
            pool: None,
            from_pools: self.disks[candidate.source].pools.clone(),
            ..self.aims.template.clone()
        };
        let plan = preflight(world, &key.namespace, &spec, "", self.now)
            .map_err(|obstacle| obstacle.into_text())?;
        let refuse = |why: Refusal| refusal!("claim {key} cannot move: {node}: {why}");
        check_company(world, &plan).map_err(refuse)?;
        let disks = self.disks_after(&plan, bounds).map_err(refuse)?;
        Ok((plan, disks))
    }

    fn disks_after(&self, plan: &MovePlan, bounds: Bounds) -> Result<Vec<Disk>, Refusal> {
        let world = &self.engine.world;
        let mut disks = self.disks.clone();
        for (moved, new) in &plan.volumes {
            // The old copy would become the standby, and free nothing.
            if world.volumes.named(&moved.target).is_some() {
                return Err("its standby is there".into());
            }
            let old = world.volumes.named(&moved.source).ok_or("it is gone")?;
            for disk in &mut disks {
                if disk.has(&old.spec.node, &old.spec.pool) {
                    disk.held = disk.held - disk.weight_of(old);
                }
                if disk.has(&new.node, &new.pool) {
                    disk.held = disk.held + disk.weight_of(old);
                    if disk.percent() > bounds.ceiling {
                        return Err(refusal!("{} would be too full", disk.path));
                    }
                }
            }
        }
        let misses = |target: usize| disks[target].percent() <= self.disks[target].percent();
        if bounds.target.is_some_and(misses) {
            return Err("it would go to another disk".into());
        }
        Ok(disks)
    }

    fn accept(&mut self, plan: MovePlan, disks: Vec<Disk>) {
        assume(self.engine, &plan, self.now);
        self.disks = disks;
        // The plan lacks a member's claims that stay on the node. They wait for the next rebalance.
        let world = &self.engine.world;
        let asked = world.claims.get(&Key::new(&plan.namespace, &plan.claim));
        let tied = asked.map(|claim| gather_with_standbys(world, claim).0);
        let tied = tied.unwrap_or_default();
        self.candidates.retain(|it| {
            it.claim.namespace != plan.namespace || !tied.contains_key(it.claim.name.as_str())
        });
        self.moves.push(plan);
    }
}

/// A move leaves these two checks to whoever names its node.
fn check_company(world: &World, plan: &MovePlan) -> Result<(), Refusal> {
    if plan.to == plan.from {
        return Ok(());
    }
    if members_on(world, &plan.to, plan) >= members_on(world, &plan.from, plan) {
        return Err(refusal!("it has another member of {}", plan.workload));
    }
    match world.nodes.named(&plan.to) {
        Some(to) if plan.pods.is_empty() => {
            followers::check_taints(world.nodes.named(&plan.from), to)
        }
        _ => Ok(()),
    }
}

/// How many members of the plan's workload the node will have once the earlier moves have ended.
fn members_on(world: &World, node: &str, plan: &MovePlan) -> usize {
    let stays = |volume: &&Volume| {
        let spec = &volume.spec;
        spec.fate().is_live() && spec.standby().is_none() && world.successor_of(volume).is_none()
    };
    let volumes = world.volumes.find(By::Node, node).filter(stays);
    let members: BTreeSet<String> = volumes
        .filter_map(|volume| world.claim_behind(volume))
        .filter(|claim: &&Claim| claim.key().namespace == plan.namespace)
        .map(|claim| membership(world, claim))
        .filter(|it| it.workload == plan.workload)
        .map(|it| it.member)
        .collect();
    members.len()
}

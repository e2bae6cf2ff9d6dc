//! Gives a pod's claims to their standbys, without the writes since the last copy.
//!
//! The first write, which puts a primary in the trash, commits to it. From then on the standbys' planner sees it through.

use super::agents;
use super::copies::Original;
use super::ownership::{is_being_moved, is_changing_pv, is_getting_another_pv};
use super::pv_swap::NextPv;
use super::standby::{self, Group, Site};
use super::transitions::standby as transitions;
use super::workload::volume_of;
use crate::base::refusal::Refusal;
use crate::base::{duration, names};
use crate::engine::{Guard, Step};
use crate::model::{By, Claim, View, Volume, World};
use crate::refusal;
use jiff::Timestamp;
use std::time::Duration;

pub struct Failover<'a> {
    pub node: &'a str,
    pub members: Vec<(Original<'a>, &'a Volume)>,
    /// The copy holds all that was written before this time.
    pub taken_at: Timestamp,
}

/// The newest whole copy of the claim and of all that belong with it. The error says why there is none.
pub fn plan<'a>(world: &'a World, claim: &'a Claim) -> Result<Failover<'a>, Refusal> {
    let group = Group::of(world, claim).filter(|group| !group.members.is_empty());
    let group = group.ok_or_else(|| {
        refusal!(
            "claim {} is not on a Holdfast volume that can have a standby",
            claim.name()
        )
    })?;
    let is_busy = |it: &Original| {
        let is_leaving = it.pv.meta.deleting
            || it.pv.annotation(names::GIVEN_UP).is_some()
            || !it.volume.spec.fate().is_live();
        is_leaving
            || is_being_moved(world, it.claim)
            || is_changing_pv(world, it.volume)
            || it.volume.is_ahead()
    };
    if let Some(busy) = group.members.iter().find(|member| is_busy(member)) {
        return Err(refusal!(
            "claim {} is being moved, recovered or given another copy",
            busy.claim.name()
        ));
    }
    let mut cause = refusal!("claim {} has no standby", claim.name());
    let mut found = Vec::new();
    for site in group.sites(world) {
        match check(world, &group, &site) {
            Ok(failover) => found.push(failover),
            Err(why) => cause = why,
        }
    }
    found
        .into_iter()
        .max_by_key(|failover| failover.taken_at)
        .ok_or(cause)
}

fn check<'a>(
    world: &'a World,
    group: &Group<'a>,
    site: &Site<'a>,
) -> Result<Failover<'a>, Refusal> {
    let node = site.node;
    let mut members = Vec::new();
    for (member, standby) in group.members.iter().zip(&site.standbys) {
        let standby = standby.filter(|standby| standby::is_whole((*standby).into()));
        members.push((
            *member,
            standby.ok_or_else(|| {
                refusal!(
                    "claim {} has no whole standby on {node}",
                    member.claim.name()
                )
            })?,
        ));
    }
    if !agents::is_live(world, node) {
        return Err(refusal!(
            "its standby's node {node} or the agent there is down"
        ));
    }
    let instants = || site.present().filter_map(Volume::instant);
    if instants().any(|instant| Some(&instant.id) != instants().next().map(|first| &first.id)) {
        return Err(refusal!(
            "the standbys of its pod's claims on {node} do not hold the same instant yet"
        ));
    }
    let taken_at = instants()
        .filter_map(|instant| Some(instant.taken_at.as_ref()?.0))
        .min()
        .unwrap_or_default();
    Ok(Failover {
        node,
        members,
        taken_at,
    })
}

impl Failover<'_> {
    pub fn age_at(&self, time: Timestamp) -> Duration {
        time.duration_since(self.taken_at)
            .try_into()
            .unwrap_or_default()
    }

    /// `lost_at` is when the primary stopped, as far as anyone knows.
    pub fn begin(&self, lost_at: Timestamp, now: Timestamp) -> Step {
        let mut step = Step::idle();
        for (member, standby) in &self.members {
            let message = format!(
                "it fails over to {}, whose copy was {} old: writes since {:.0} are not in it. If volume {} on {} returns, they are kept in the trash",
                self.node,
                duration::format(self.age_at(lost_at)),
                self.taken_at,
                member.volume.name(),
                member.volume.spec.node
            );
            let giving_up = transitions::give_up(member.volume, standby, now).warn(
                member.claim,
                "FailedOver",
                message,
            );
            step = step
                .and(giving_up)
                .guards([Guard::unchanged(member.pv), Guard::unchanged(*standby)]);
        }
        step
    }
}

/// The primary that was given up in favour of this standby, or of this restored volume.
pub fn given_up_for<'a>(world: &'a World, standby: &'a Volume) -> Option<&'a Volume> {
    let primary = volume_of(world, world.claim_behind(standby)?)?;
    let is_for_it = primary
        .spec
        .lineage()
        .successor
        .as_ref()
        .is_some_and(|next| next.switched && next.volume == standby.name());
    (is_for_it && primary.spec.is_superseded() && !primary.is_ahead()).then_some(primary)
}

/// The next step of a failover that has begun in the standby's group. All are given up before any standby takes over.
pub fn go_on(world: &World, standby: &Volume, now: Timestamp) -> Option<Step> {
    let ids = &standby.spec.receive()?.group;
    let mut group: Vec<&Volume> = ids
        .iter()
        .filter_map(|id| world.volumes.named(id))
        .collect();
    group.retain(|member| member.spec.standby().is_some() && member.spec.predecessor().is_none());
    group
        .iter()
        .find_map(|member| given_up_for(world, member))?;
    for member in &group {
        let primary = world
            .claim_behind(member)
            .and_then(|claim| volume_of(world, claim));
        let is_left = |primary: &&Volume| {
            primary.spec.fate().is_live()
                && standby::stands_for(member, primary)
                && !is_changing_pv(world, primary)
        };
        if let Some(primary) = primary.filter(is_left) {
            return Some(transitions::give_up(primary, member, now));
        }
    }
    take_over(world, standby, false)
}

/// Gives the claim to the volume in whose favour its primary was given up.
pub fn take_over(world: &World, standby: &Volume, stops_every_pod: bool) -> Option<Step> {
    let primary = given_up_for(world, standby)?;
    let pv = world.pv_naming(primary)?;
    let host = &world.inventories.named(&standby.spec.node)?.spec.hostname;
    let mut next = NextPv::instead_of(pv, standby.name(), &standby.spec, host);
    if primary.spec.rules().outlives_its_claims() {
        next.manifest = next.manifest.without_mount_options();
    }
    next.abandons_pods = true;
    next.stops_every_pod = stops_every_pod;
    let step = next.order(standby, transitions::take_over(standby, primary));
    Some(step.guards([Guard::unchanged(pv), Guard::unchanged(primary)]))
}

pub fn is_under_way(world: &World, claim: &Claim) -> bool {
    let mut volumes = world.volumes.find(By::Claim, &claim.key().to_string());
    volumes.any(|volume| {
        let has_taken_over =
            is_getting_another_pv(volume) && !volume.spec.lineage().displaced.is_empty();
        let may_take_over = volume.spec.standby().is_some() || volume.spec.takeover().is_some();
        has_taken_over || may_take_over && given_up_for(world, volume).is_some()
    })
}

//! Finds a node for a group's standbys, and creates those that are missing.

use super::{amend, is_marked};
use crate::api::standby::Standby;
use crate::api::transfer::Receive;
use crate::api::{Feature, VolumePhase};
use crate::base::names;
use crate::base::object::{Key, Kind};
use crate::base::refusal::Refusal;
use crate::engine::{Planner, Step, Write, after};
use crate::model::{Claim, Node, View, Volume, World};
use crate::refusal;
use crate::rules::claim_details::is_ephemeral;
use crate::rules::copies::Original;
use crate::rules::placement::{self, Need, NodeCapacity, Placement};
use crate::rules::standby::{self, Group, Setting, Site};
use crate::rules::{agents, followers, lineage, loss};
use jiff::Timestamp;
use std::time::Duration;

const ZONE: &str = "topology.kubernetes.io/zone";
/// Room and other nodes are read unwatched.
const LOOK_AGAIN: Duration = Duration::from_secs(10);

pub const PLACE: Planner = Planner {
    name: "standby-place",
    subjects: &[Kind::Pv],
    applies: is_marked,
    plan,
    delay: Duration::from_millis(100),
};

fn plan(world: &World, key: &Key, now: Timestamp) -> Step {
    let claim = world
        .pvs
        .get(key)
        .and_then(|pv| world.claim_of(pv))
        .filter(|claim| claim.bound && !claim.meta.deleting);
    let Some((claim, group)) = claim.and_then(|claim| Some((claim, Group::of(world, claim)?)))
    else {
        return Step::idle();
    };
    let Some(own) = group
        .members
        .iter()
        .find(|member| member.claim.key() == claim.key())
    else {
        let what = if is_ephemeral(claim) {
            "ends with its pod"
        } else {
            "is on a whole raw device"
        };
        return Step::idle().warn(
            claim,
            "StandbyUnplaced",
            format!(
                "it {what}, so it can have no standby; set {} to none on the claim",
                names::STANDBY
            ),
        );
    };
    let bad = |why: Refusal| Step::idle().warn(claim, "BadAnnotation", why);
    if let Err(why) = Setting::of(world, claim, own.pv) {
        return bad(why);
    }
    let Ok(Some(setting)) = group.setting(world) else {
        return Step::idle();
    };
    let step = setting
        .grace(world, claim)
        .err()
        .map(bad)
        .unwrap_or_default();
    let is_usable = |member: &Original| {
        member.volume.phase() == VolumePhase::Ready
            && loss::trouble(world, member.pv).is_none()
            && !lineage::was_displaced(world, member.volume)
    };
    if group.is_in_flux || !group.members.iter().all(is_usable) {
        return step;
    }
    let placing = Placing {
        world,
        claim,
        group: &group,
        setting,
        now,
    };
    step.and(placing.step().unwrap_or_else(|why| {
        let message = format!(
            "no node can take its standby: {why}. Add a node with room on which its pod could run"
        );
        Step::until(after(now, LOOK_AGAIN)).warn(claim, "StandbyUnplaced", message)
    }))
}

struct Placing<'a> {
    world: &'a World,
    claim: &'a Claim,
    group: &'a Group<'a>,
    setting: Setting,
    now: Timestamp,
}

impl<'a> Placing<'a> {
    fn step(&self) -> Result<Step, Refusal> {
        let Self {
            world, group, now, ..
        } = *self;
        let home = &group.members[0].volume.spec.node;
        if agents::has_feature(world, home, Feature::Standby) != Some(true) {
            return Err(refusal!(
                "the agent on its own node {home} is too old to serve one; upgrade that"
            ));
        }
        let best = group
            .best_site(world, now)
            .filter(|site| group.can_stay_at(world, site, now));
        let patience = best
            .as_ref()
            .and_then(|site| site.patience_ends(world))
            .map(Step::until)
            .unwrap_or_default();
        match best {
            Some(site) if site.is_complete() => Ok(patience),
            Some(site) => self.complete(&site).or_else(|_| self.search(home)),
            None => self.search(home),
        }
    }

    fn complete(&self, site: &Site) -> Result<Step, Refusal> {
        let pairs = self.group.members.iter().zip(&site.standbys);
        let missing: Vec<Original> = pairs
            .filter(|(_, standby)| standby.is_none())
            .map(|(member, _)| *member)
            .collect();
        let needs: Vec<Need> = missing
            .iter()
            .map(|member| member.need(self.world, None))
            .collect();
        let node = self
            .world
            .nodes
            .named(site.node)
            .ok_or("the node is gone")?;
        let slots = self.world.unwatched(|| {
            NodeCapacity::on(self.world, node, self.now)?.fit(&Vec::from_iter(&needs))
        })?;
        let placement = Placement { node, slots };
        Ok(self.create(&missing, &needs, placement, site.set, site.ids()))
    }

    fn search(&self, home: &str) -> Result<Step, Refusal> {
        let Self {
            world, group, now, ..
        } = *self;
        let needs: Vec<Need> = group
            .members
            .iter()
            .map(|member| member.need(world, None))
            .collect();
        let is_going = |key: &Key| {
            group.members.iter().any(|member| member.claim.key() == key)
                || world.claims.get(key).is_some_and(is_ephemeral)
        };
        let going: Vec<Key> = group
            .pods
            .iter()
            .flat_map(|pod| pod.claim_keys())
            .filter(is_going)
            .collect();
        let demands = world.unwatched(|| {
            followers::demands(world, self.claim, &group.pods, &Vec::from_iter(&going))
        });
        let present: Vec<&Volume> = group
            .members
            .iter()
            .flat_map(|member| standby::of_claim(world, member.claim))
            .collect();
        // Standbys that only have to leave a disk may go to their node's others.
        let mut closed = group.sites(world);
        closed.retain(|site| site.is_on_closed_disk(world));
        let taken: Vec<&str> = present
            .iter()
            .filter(|it| !closed.iter().any(|site| site.has(it)))
            .map(|it| it.spec.node.as_str())
            .collect();
        let accept = |node: &Node| -> Result<(), Refusal> {
            if node.name() == home {
                return Err("the volume itself is there".into());
            }
            if !standby::is_open_to_standbys(world, node.name()) {
                return Err("the node is cordoned, or its agent is too old".into());
            }
            if taken.contains(&node.name()) {
                return Err("its standby there is not usable".into());
            }
            if demands.is_empty() {
                followers::check_taints(world.nodes.named(home), node)?;
            }
            demands.iter().try_for_each(|demand| demand.check(node))
        };
        let zone = world
            .nodes
            .named(home)
            .and_then(|node| node.labels.get(ZONE));
        let in_another_zone = |node: &Node| {
            if node.labels.get(ZONE) == zone {
                Err("it is in the same zone".into())
            } else {
                accept(node)
            }
        };
        let wanted = Vec::from_iter(&needs);
        let seed = &self.claim.meta.uid;
        let placement = placement::search(world, &wanted, seed, now, in_another_zone)
            .or_else(|_| placement::search(world, &wanted, seed, now, accept))?;
        let sites = present.iter().map(|it| standby::site_of(it));
        let beside = sites.filter(|(node, _)| *node == placement.node.name());
        let set = beside
            .map(|(_, set)| set.wrapping_add(1))
            .max()
            .unwrap_or(0);
        Ok(self.create(&group.members, &needs, placement, set, Vec::new()))
    }

    /// `ids` are those that the set has already.
    fn create(
        &self,
        members: &[Original],
        needs: &[Need],
        placement: Placement,
        set: u32,
        mut ids: Vec<String>,
    ) -> Step {
        let node = placement.node.name();
        let id_for = |member: &Original| {
            // An earlier standby on that node may still be in the trash.
            let earlier = lineage::related(self.world, member.volume)
                .into_iter()
                .map(View::name);
            let epoch = member.volume.epoch();
            let parts: Vec<&str> = ["standby", node, &epoch]
                .into_iter()
                .chain(earlier)
                .collect();
            format!(
                "pvc-{}-{}",
                member.claim.meta.uid,
                &names::digest(&parts)[..8]
            )
        };
        ids.extend(members.iter().map(id_for));
        ids.sort();
        let mut step = Step::idle();
        for ((member, need), slot) in members.iter().zip(needs).zip(placement.slots) {
            let mut order = Receive {
                source: member.volume.name().into(),
                standby: Some(Standby {
                    set,
                    ..Standby::default()
                }),
                ..Receive::default()
            };
            amend(
                &mut order,
                self.world,
                self.group,
                self.setting,
                ids.clone(),
            );
            let creation = Write::create_volume(
                &id_for(member),
                &member.copy_on(node, slot.pool, need, order),
            );
            step = step.write(creation).inform(
                member.claim,
                "StandbyPlaced",
                format!("keeping a standby on {node}"),
            );
        }
        step
    }
}

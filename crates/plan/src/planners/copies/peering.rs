//! Introduces the two agents of a copy to each other, and withdraws the introduction afterwards.

use crate::api::standby::StandbyGrant;
use crate::api::transfer::{Goal, Grant, Receive};
use crate::base::object::{Key, Kind};
use crate::engine::{Planner, Step};
use crate::model::{View, Volume, World};
use crate::rules::{pause, transitions};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use std::time::Duration;

pub const PEERING: Planner = Planner {
    name: "relay",
    subjects: &[Kind::NodeVolume],
    applies: |world, key| {
        world.volumes.get(key).is_some_and(|volume| {
            volume.spec.filling().is_some() || !volume.spec.grants().is_empty()
        })
    },
    plan,
    delay: Duration::ZERO,
};

fn plan(world: &World, key: &Key, now: Timestamp) -> Step {
    let Some(volume) = world.volumes.get(key) else {
        return Step::idle();
    };
    let is_wanted = |grant: &Grant| {
        let order = world
            .volumes
            .named(&grant.target)
            .and_then(|target| target.spec.filling());
        order.is_some_and(|order| order.source == volume.name())
    };
    if volume.spec.grants().iter().all(is_wanted) {
        introduce(world, volume, now)
    } else {
        transitions::amend_grants(volume, |grants| grants.retain(is_wanted))
    }
}

fn introduce(world: &World, target: &Volume, now: Timestamp) -> Step {
    let Some(order) = target.spec.filling() else {
        return Step::idle();
    };
    if target.is_filled() {
        return finish(world, target, order, now);
    }
    let Some(source) = world.volumes.named(&order.source) else {
        return Step::idle();
    };
    if !is_group_ordered(world, order) {
        return Step::idle();
    }
    // A standby gets nothing before its primary has recorded it.
    if order.standby.is_some()
        && !source
            .spec
            .lineage()
            .standbys
            .iter()
            .any(|id| id == target.name())
    {
        return Step::idle();
    }
    let limit =
        (wants_one_instant(order) || order.standby.is_some()).then(|| pause::limit(world, source));
    let fingerprint = target
        .reception()
        .and_then(|reception| reception.fingerprint.clone());
    let grant = Grant {
        target: target.name().into(),
        fingerprint,
        pause: limit.as_ref().map(|limit| limit.pause),
        standby: order.standby.as_ref().map(|it| StandbyGrant {
            grace_milliseconds: it.grace_milliseconds,
        }),
    };
    let granting = transitions::amend_grants(source, |grants| {
        match grants.iter_mut().find(|old| old.target == grant.target) {
            Some(old) => *old = grant,
            None => grants.push(grant),
        }
    });
    let offers = source
        .transfer_status()
        .map_or(&[][..], |status| &status.offers);
    let offer = offers.iter().find(|offer| offer.target == target.name());
    let step = granting.and(transitions::amend_filling(target, |order| {
        order.peer = offer.cloned()
    }));
    match limit.and_then(|limit| limit.warning) {
        Some(warning) => step.notice(warning),
        None => step,
    }
}

fn wants_one_instant(order: &Receive) -> bool {
    matches!(order.goal, Goal::Consistent | Goal::BestEffort)
}

fn is_group_ordered(world: &World, order: &Receive) -> bool {
    order.group.iter().all(|member| {
        world
            .volumes
            .named(member)
            .is_some_and(|member| member.spec.filling().is_some())
    })
}

fn finish(world: &World, target: &Volume, order: &Receive, now: Timestamp) -> Step {
    // A move ends its own order. A clone keeps it until it has a PV, so it can never be made again empty.
    let is_settled = target.spec.snapshot().is_some() || world.pv_naming(target).is_some();
    let is_whole = |member: &String| {
        let member = world.volumes.named(member);
        member.is_some_and(|member| member.is_filled() || member.spec.is_existing())
    };
    if !is_settled || !wants_one_instant(order) || !order.group.iter().all(is_whole) {
        return Step::idle();
    }
    let taken_at = target.reception().and_then(|reception| {
        let instant = reception.taken_at.as_ref();
        instant.or(reception.finished_at.as_ref()).cloned()
    });
    transitions::finish_copy(target, taken_at.unwrap_or(Time(now)))
}

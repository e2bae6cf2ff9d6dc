//! The moves of a drain: ordering them, trying them again, saying what holds them, and calling them off.

use super::cargo::Cargo;
use crate::api::transfer::MovePhase;
use crate::base::names;
use crate::base::object::{Key, Kind};
use crate::engine::{Step, Write, after};
use crate::model::{By, Claim, Move, Node, View, World, draining};
use crate::rules::workload::{Membership, membership};
use jiff::Timestamp;
use serde_json::json;
use std::collections::BTreeMap;
use std::time::Duration;

/// A failed move is tried again after as long as it took, within these bounds, so that large copies leave the disks a rest.
const SHORTEST_REST: Duration = Duration::from_secs(15);
const LONGEST_REST: Duration = Duration::from_secs(10 * 60);
/// Kubernetes forgets an Event after an hour.
const REMINDER: Duration = Duration::from_secs(25 * 60);

/// The next step towards a node that the cargo has left.
pub fn send_off(world: &World, node: &Node, cargo: &[Cargo], now: Timestamp) -> Step {
    if !node.ready {
        let message = "the drain waits, as data cannot leave a node that is not Ready; bring it back, or give its data up with `kubectl holdfast recover`";
        return Step::idle().warn(node, "DrainBlocked", message);
    }
    let mut members: BTreeMap<(&str, Membership), Vec<&Claim>> = BTreeMap::new();
    let mut step = Step::until(after(now, REMINDER));
    for item in cargo {
        match item {
            Cargo::Claim(claim) => {
                let member = (claim.key().namespace.as_str(), membership(world, claim));
                members.entry(member).or_default().push(claim);
            }
            Cargo::InTransit(claim) => step = step.and(await_transit(world, node, claim)),
            Cargo::Undecided(claim, why) => step = step.and(blocked(node, claim, why.as_str())),
            Cargo::Move(order) => step = step.and(explain_wait(node, order)),
        }
    }
    for claims in members.values() {
        step = step.and(send_member(world, node, claims, now));
    }
    step
}

/// One move takes all of a member's claims.
fn send_member(world: &World, node: &Node, claims: &[&Claim], now: Timestamp) -> Step {
    if let Some(order) = claims
        .iter()
        .find_map(|claim| world.move_holding(claim.key()))
    {
        return explain_other_move(node, order);
    }
    let Some(claim) = claims.iter().min_by_key(|claim| claim.name()) else {
        return Step::idle();
    };
    let key = move_key(claim);
    match world.moves.get(&key) {
        Some(ended) => clear_away(node, claim, ended, now),
        None => order_move(node, claim, &key),
    }
}

/// Always the same for a claim, so that its drains leave one record between them.
fn move_key(claim: &Claim) -> Key {
    let id = names::digest(&["drain", &claim.meta.uid]);
    let name = format!("drain-{}-{id:.8}", names::stem(claim.name()));
    Key::new(&claim.key().namespace, &name)
}

fn order_move(node: &Node, claim: &Claim, key: &Key) -> Step {
    let metadata = json!({
        "namespace": key.namespace,
        "name": key.name,
        "annotations": {names::DRAINED_NODE: node.name()},
    });
    let order = json!({"metadata": metadata, "spec": {"claim": claim.name()}});
    let message = format!(
        "{} is being drained, so claim {} leaves it by move {}",
        node.name(),
        claim.key(),
        key.name
    );
    Step::from(Write::create(Kind::VolumeMove, order))
        .inform(node, "DrainMoving", &message)
        .inform(claim, "DrainMoving", message)
}

/// Makes way for the next try.
fn clear_away(node: &Node, claim: &Claim, ended: &Move, now: Timestamp) -> Step {
    if ended.meta.deleting {
        return Step::idle();
    }
    let status = &ended.status;
    let finished = status
        .finished_at
        .as_ref()
        .map_or(ended.meta.created, |time| time.0);
    let took = finished.duration_since(ended.meta.created).unsigned_abs();
    let retry = after(finished, took.clamp(SHORTEST_REST, LONGEST_REST));
    if status.phase != MovePhase::Failed || now >= retry {
        return Write::delete(ended).into();
    }
    let why = status.message.as_deref().unwrap_or("its move failed");
    blocked(node, claim, &format!("{why}. It will be tried again")).again_at(retry)
}

fn blocked(node: &Node, claim: &Claim, why: &str) -> Step {
    let message = format!(
        "the drain of {} waits for claim {}: {why}. To leave its data behind, annotate it with {}=stay",
        node.name(),
        claim.key(),
        names::ON_DRAIN
    );
    Step::idle()
        .warn(node, "DrainBlocked", &message)
        .warn(claim, "DrainBlocked", message)
}

fn await_transit(world: &World, node: &Node, claim: &Claim) -> Step {
    if let Some(order) = world.move_holding(claim.key()) {
        return explain_other_move(node, order);
    }
    let message = format!(
        "the drain waits for claim {}, whose volume here has no PV yet; if that lasts, see `kubectl holdfast why`",
        claim.key()
    );
    Step::idle().inform(node, "DrainWaiting", message)
}

/// The drain's own moves are cargo, and are explained as that.
fn explain_other_move(node: &Node, order: &Move) -> Step {
    if order.drained_node() == Some(node.name()) {
        return Step::idle();
    }
    explain_wait(node, order)
}

/// Passes on the reason of a move that waits with no time-out.
fn explain_wait(node: &Node, order: &Move) -> Step {
    let status = &order.status;
    let is_waiting = status.held || status.phase == MovePhase::Pending;
    let Some(why) = status.message.as_ref().filter(|_| is_waiting) else {
        return Step::idle();
    };
    let message = format!("the drain waits for move {}: {why}", order.key());
    Step::idle().inform(node, "DrainWaiting", message)
}

/// Cancels the drain's moves that have not switched.
pub fn call_off(world: &World, node: &Node) -> Step {
    let mut step = Step::idle();
    for order in world.moves.find(By::Mark, &draining(node.name())) {
        if order.is_cancelled() || order.status.phase == MovePhase::Switching {
            continue;
        }
        let message = format!(
            "the node is open to pods again, so move {} is cancelled",
            order.key()
        );
        let cancel = Write::patch(order, json!({"spec": {"cancel": true}}));
        step = step.write(cancel).inform(node, "DrainCalledOff", message);
    }
    step
}

//! Counts a volume as lost once its node has been silent for the claim's `unreachable-grace`.

use super::is_marked;
use crate::base::names;
use crate::base::object::{Key, Kind};
use crate::engine::{Planner, Step, Write, after};
use crate::model::{Pv, World};
use crate::rules::silence::{self, Note, Witnesses};
use crate::rules::transitions;
use jiff::Timestamp;
use serde_json::json;
use std::time::Duration;

/// For clocks that run at different rates, and a watchdog that is slow to act.
const MARGIN: Duration = Duration::from_secs(10);
const BRAKE_RECHECK: Duration = Duration::from_secs(5);

pub const UNREACHABLE: Planner = Planner {
    name: "unreachable",
    subjects: &[Kind::Pv],
    applies: is_marked,
    plan,
    delay: Duration::from_millis(200),
};

fn plan(world: &World, key: &Key, now: Timestamp) -> Step {
    let Some(pv) = world.pvs.get(key) else {
        return Step::idle();
    };
    let noted = Note::on(pv);
    let Some(witnesses) = silence::witnesses(world, pv) else {
        return noted.map(|_| note(pv, None)).unwrap_or_default();
    };
    let Some(noted) = noted.filter(|noted| noted.witnesses == witnesses.digest) else {
        return note(
            pv,
            Some(Note {
                since: now,
                witnesses: witnesses.digest,
                lost: false,
            }),
        );
    };
    let due = after(noted.since, witnesses.lease + MARGIN);
    if noted.lost {
        return Step::idle();
    }
    if now < due {
        return Step::until(due);
    }
    if let Some(step) = brake(world, pv, now).or_else(|| ask_again(&witnesses)) {
        return step;
    }
    note(
        pv,
        Some(Note {
            lost: true,
            ..noted
        }),
    )
    .guards(witnesses.guards)
}

fn note(pv: &Pv, note: Option<Note>) -> Step {
    Write::annotate(
        pv,
        json!({names::SILENCE: note.map(|note| json!(note).to_string())}),
    )
    .into()
}

/// When many nodes fall silent at once, the fault is more likely in the network or with us.
fn brake(world: &World, pv: &Pv, now: Timestamp) -> Option<Step> {
    let of = world.unwatched(|| world.nodes.all().count());
    let down = world.unwatched(|| world.nodes.all().filter(|node| !node.ready).count());
    let claim = world
        .claim_of(pv)
        .filter(|_| world.settings.recovery.is_outage(down, of))?;
    let message = format!(
        "{down} of {of} nodes are unreachable, which looks like an outage. `kubectl holdfast failover` goes ahead anyway"
    );
    Some(Step::until(after(now, BRAKE_RECHECK)).warn(claim, "RecoveryPaused", message))
}

/// A standby that has heard from its primary again may not have been able to say so.
fn ask_again(witnesses: &Witnesses) -> Option<Step> {
    let question = &witnesses.digest;
    witnesses.standbys.iter().find_map(|standby| {
        if !standby.spec.probes.contains(question) {
            return Some(transitions::probe(standby, question, |_| false));
        }
        standby.answer().is_none().then(Step::idle)
    })
}

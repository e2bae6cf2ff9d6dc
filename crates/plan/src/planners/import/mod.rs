//! Carries out the import that a NodeVolume's annotation orders. Until it switches, any obstacle undoes it.

mod copy;
mod importing;
mod switch;
mod undo;

use crate::base::names;
use crate::base::object::{Key, Kind};
use crate::engine::{Guard, Planner, Step, Write};
use crate::model::{View, World};
use crate::rules::import::parking::Parked;
use crate::rules::import::{self, Import, Phase};
use importing::Importing;
use jiff::Timestamp;
use serde_json::json;
use std::time::Duration;

pub const IMPORTS: Planner = Planner {
    name: "import",
    subjects: &[Kind::NodeVolume],
    applies: |world, key| world.volumes.get(key).is_some_and(import::is_target),
    plan,
    delay: Duration::ZERO,
};

/// Gives a parked PV back if its import has vanished, as when the NodeVolume was deleted.
pub const STRANDED: Planner = Planner {
    name: "import-stranded",
    subjects: &[Kind::Pv],
    applies: |world, key| world.pvs.get(key).and_then(Parked::on).is_some(),
    plan: give_back_stranded,
    delay: Duration::ZERO,
};

fn plan(world: &World, key: &Key, now: Timestamp) -> Step {
    let Some(volume) = world.volumes.get(key).filter(|it| !it.is_ahead()) else {
        return Step::idle();
    };
    let Some(import) = Import::on(volume) else {
        let message = format!("{} could not be read, and was removed", names::IMPORT);
        let removal = Write::annotate(volume, json!({names::IMPORT: null}));
        return Step::from(removal).warn(volume, "BadAnnotation", message);
    };
    let importing = Importing::new(world, volume, &import, now);
    // This comes before the switch for a second reason: once the cache shows the deletion, it also shows every pod that
    // had the volume during the last pass.
    if let Some(reader) = importing.readers.spent() {
        return Step::from(Write::delete(reader)).guard(Guard::unchanged(volume));
    }
    let outcome = match import.phase {
        Phase::Copying => importing.copy(),
        Phase::Stopping => importing.stop(),
        Phase::Syncing => importing.sync(),
        Phase::Switching => importing.switch(),
        Phase::Undoing => Ok(importing.undo()),
    };
    outcome.unwrap_or_else(|why| importing.begin_undo(why))
}

fn give_back_stranded(world: &World, key: &Key, _: Timestamp) -> Step {
    let pv = world.pvs.get(key);
    let Some((pv, parked)) = pv.and_then(|pv| Some((pv, Parked::on(pv)?))) else {
        return Step::idle();
    };
    let volume = Key::global(&parked.volume);
    if world.volumes.get(&volume).is_some_and(import::is_target) {
        return Step::idle();
    }
    let message = format!(
        "the import into {volume} has vanished, so {} names its own claim again",
        pv.name()
    );
    parked
        .give_back(world, pv)
        .guard(Guard::as_cached(&world.volumes, &volume))
        .warn(pv, "ImportFailed", message)
}

//! Reads the reason for each order to erase again: it confirms the order to an agent that asks, or calls it off.

use crate::api::EraseReason;
use crate::base::object::{Key, Kind};
use crate::engine::{Guard, Planner, Step};
use crate::model::{Volume, World};
use crate::rules::erasure::{Clearance, grounds};
use crate::rules::ownership::{is_disowned, is_getting_another_pv};
use crate::rules::transitions;
use jiff::Timestamp;
use std::time::Duration;

pub const PLANNER: Planner = Planner {
    name: "confirm-erase",
    subjects: &[Kind::NodeVolume],
    applies: |world, key| world.volumes.get(key).is_some_and(awaits_erase),
    plan,
    delay: Duration::ZERO,
};

fn awaits_erase(volume: &Volume) -> bool {
    let is_undecided = volume.is_ahead() || is_getting_another_pv(volume);
    volume.spec.fate().is_doomed() && !volume.is_erased() && !is_disowned(volume) && !is_undecided
}

fn plan(world: &World, key: &Key, now: Timestamp) -> Step {
    let Some(volume) = world.volumes.get(key) else {
        return Step::idle();
    };
    let Some(order) = &volume.spec.erase else {
        return Step::idle();
    };
    let pv = world.pv_naming(volume);
    // An order of the first release gives no reason, but one for a volume with a PV can have had only this one.
    let Some(reason) = order.reason.or(pv.map(|_| EraseReason::ClaimDeleted)) else {
        return Step::idle();
    };
    let grounds = match grounds(world, volume, reason, now) {
        Ok(grounds) => grounds,
        Err(why) => {
            let message = format!("the order to erase it is called off, as {why}");
            // After a restore of etcd, a stale view of the PV would make the disk's very epoch a second time.
            let step = transitions::call_off_erase(volume, pv.is_some_and(|pv| !pv.deletes))
                .guards(pv.map(Guard::unchanged));
            return match pv {
                Some(pv) => step.inform(pv, "EraseCalledOff", message),
                None => step.inform(volume, "EraseCalledOff", message),
            };
        }
    };
    let challenge = volume
        .status
        .as_ref()
        .and_then(|status| status.erase_challenge.as_ref());
    let Some(challenge) = challenge.filter(|asked| order.confirmation.as_ref() != Some(asked))
    else {
        return Step::idle();
    };
    match grounds.clear(world, volume, challenge) {
        Clearance::Clear(step) => step.write(transitions::confirm_erase(volume, challenge)),
        Clearance::NotYet(step) => step,
    }
}

//! Decides what an order to erase does to an adopted folder. Every route to an erase passes here.

use crate::api::adoption::Disposal;
use crate::base::object::{Key, Kind};
use crate::base::paths;
use crate::engine::{Guard, Planner, Step};
use crate::model::{Pv, View, Volume, World};
use crate::rules::adoption::neighbours;
use crate::rules::ownership;
use crate::rules::transitions::{self, set_disposal};
use jiff::Timestamp;
use std::time::Duration;

pub const PLANNER: Planner = Planner {
    name: "disposal",
    subjects: &[Kind::NodeVolume],
    applies: |world, key| {
        let is_due = |volume: &Volume| {
            volume.spec.folder.is_some() && !volume.meta.uid.is_empty() && !volume.is_erased()
        };
        world.volumes.get(key).is_some_and(is_due)
    },
    plan,
    delay: Duration::ZERO,
};

fn plan(world: &World, key: &Key, _: Timestamp) -> Step {
    let Some((volume, folder)) = world
        .volumes
        .get(key)
        .and_then(|it| Some((it, it.spec.folder.as_ref()?)))
    else {
        return Step::idle();
    };
    let path = folder.path_on_node();
    let pv = world.pv_naming(volume);
    // An old provisioner that still runs gives the claim's PV and folder the same names as we do, and may be first.
    let pv_key = volume.spec.persistent_volume.as_deref().map(Key::global);
    let namesake = pv_key.as_ref().and_then(|key| world.pvs.get(key));
    let lost_race = pv.is_none()
        && namesake.is_some_and(|pv| pv.path().map(paths::clean).as_ref() == Some(&path));
    let step = Step::idle().guards(pv_key.iter().map(|key| Guard::as_cached(&world.pvs, key)));
    if ownership::is_disowned(volume) || lost_race {
        if pv.is_some() || ownership::is_disowned(volume) && volume.spec.fate().is_doomed() {
            return Step::idle();
        }
        return step.and(transitions::disown(volume));
    }
    if !volume.spec.fate().has_erase_order() {
        return folder
            .disposal
            .map(|_| set_disposal(volume, None).into())
            .unwrap_or_default();
    }
    // Of volumes that share a folder and go together, none may keep it for the other's sake.
    let stays = |other: &neighbours::Neighbour| {
        other.volume.is_none_or(|it| {
            it.name() != volume.name()
                && (!it.spec.fate().is_doomed() || ownership::is_disowned(it))
        })
    };
    let keeper = neighbours::neighbours(world, &volume.spec.node, &path)
        .into_iter()
        .find(stays);
    let node = &volume.spec.node;
    let own_path = pv.and_then(Pv::path).map(paths::clean);
    let why_kept = match (keeper, own_path.filter(|own_path| *own_path != path)) {
        (Some(keeper), _) => Some(format!("{} reaches {}", keeper.what, keeper.path)),
        // Such a PV was made from a copy of another's manifest.
        (None, Some(own_path)) => Some(format!("its PV is for {own_path}")),
        (None, None) => None,
    };
    let disposal = Some(if why_kept.is_some() {
        Disposal::Keep
    } else {
        Disposal::Erase
    });
    if disposal == folder.disposal {
        return Step::idle();
    }
    let step = step.write(set_disposal(volume, disposal));
    let Some(why) = why_kept.filter(|_| volume.spec.fate().is_doomed()) else {
        return step;
    };
    let message = format!("{path} stays on {node}, as {why}; remove it by hand if need be");
    match pv {
        Some(pv) => step.warn(pv, "FolderKept", message),
        None => step.warn(volume, "FolderKept", message),
    }
}

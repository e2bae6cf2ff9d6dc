//! Gives an adopted PV back to its provisioner. The volume is disowned first, so that no order can erase its folder.

use crate::api::adoption::Disposal;
use crate::base::names;
use crate::engine::{Guard, Step, Write};
use crate::model::{Pv, View, World};
use crate::rules::ownership::{is_being_moved, is_disowned, is_in_transit};
use crate::rules::transitions::set_disposal;
use serde_json::json;

pub fn plan(world: &World, pv: &Pv, provisioner: &str) -> Step {
    let volume = world.volume_of(pv);
    match volume {
        Some(volume) if is_disowned(volume) => {}
        // What has begun under Holdfast ends under it.
        _ if pv.annotation(names::RECOVERY).is_some() => return Step::idle(),
        Some(volume) => {
            let leaving = !volume.spec.fate().is_live();
            let moving = is_in_transit(world, volume)
                || world
                    .claim_of(pv)
                    .is_some_and(|it| is_being_moved(world, it));
            if leaving || moving {
                return Step::idle();
            }
            let disown = set_disposal(volume, Some(Disposal::Disown));
            return Step::from(disown).guard(Guard::unchanged(pv));
        }
        // Its NodeVolume is about to be rebuilt, and the agent's record can only be removed through that.
        None if pv.volume_id().is_some() && !pv.meta.deleting => return Step::idle(),
        None => {}
    }
    let annotations = json!({
        names::PROVISIONED_BY: provisioner,
        names::ADOPTED_FROM: null, names::VOLUME: null, names::VOLUME_SPEC: null, names::KEEP_DELETED: null,
    });
    let finalizers = pv.meta.finalizers_without(names::DATA_FINALIZER);
    Step::from(Write::patch(
        pv,
        json!({"metadata": {"annotations": annotations, "finalizers": finalizers}}),
    ))
    .guards(volume.map(Guard::unchanged))
    .inform(
        pv,
        "HandedBack",
        format!("it belongs to {provisioner} again; its data was not touched"),
    )
}

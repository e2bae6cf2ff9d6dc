//! Plain drains at random, and what must be so when one returns.

use super::stage::Stage;
use crate::sim::*;
use holdfast_plan::base::names;
use holdfast_plan::model::{Pv, Volume};

const PATIENCE_SECONDS: u64 = 15;

pub fn set_on_drain(stage: &mut Stage) -> Option<String> {
    let policy = if stage.one_in(4) { "stay" } else { "move" };
    let annotations = json!({names::ON_DRAIN: policy});
    stage
        .sim
        .set_class(json!({"metadata": {"annotations": annotations}}));
    Some(format!("set on-drain: {policy} on the class"))
}

/// Whatever comes next meets the drain half done.
pub fn start(stage: &mut Stage) -> Option<String> {
    let node = stage.pick_any(Kind::Node)?;
    stage.sim.kubectl_drain(&node, &[]);
    Some(format!("kubectl drain {node}"))
}

/// Follows the drain of a guarded node. If it returns, the data must have left.
pub fn follow(stage: &mut Stage) -> Option<String> {
    let is_guard = |pod: &Value| key(pod).namespace == "holdfast" && !is_deleting(pod);
    let guard = stage.pick(Kind::Pod, |_, pod| is_guard(pod))?;
    let sim = &mut stage.sim;
    let guard = Value::clone(sim.api.get(Kind::Pod, &Key::new("holdfast", &guard))?);
    let node = text(&guard["spec"]["nodeName"]);
    let object = sim.api.get(Kind::Node, &Key::global(node))?;
    if object
        .view::<holdfast_plan::model::Node>()
        .is_out_of_service()
    {
        return None;
    }
    let before = data_to_move(sim, node);
    sim.kubectl_drain(node, &[]);
    for _ in 0..PATIENCE_SECONDS {
        sim.run(1);
        let present = sim.api.get(Kind::Pod, &key(&guard));
        if present.is_some_and(|pod| uid(pod) == uid(&guard)) {
            continue;
        }
        let mut left = data_to_move(sim, node);
        left.retain(|volume| before.contains(volume));
        assert!(
            left.is_empty(),
            "the drain of {node} left {left:?}\n{}",
            sim.story()
        );
        return Some(format!("kubectl drain {node}, which returns"));
    }
    Some(format!("kubectl drain {node}, which waits"))
}

/// The volumes on the node that hold the data of a bound claim whose class says `move`.
fn data_to_move(sim: &Sim, node: &str) -> Vec<String> {
    let of_claim = |claim: &Value| {
        let class = Key::global(claim["spec"]["storageClassName"].as_str()?);
        let class = sim.api.get(Kind::Class, &class)?;
        let pv = Key::global(claim["spec"]["volumeName"].as_str()?);
        let pv = sim.api.get(Kind::Pv, &pv)?;
        let id = pv.view::<Pv>().volume_id()?;
        let volume = sim.api.get(Kind::NodeVolume, &Key::global(id))?;
        let volume = volume.view::<Volume>();
        let is_bound = pv["spec"]["claimRef"]["uid"] == uid(claim) && !is_deleting(claim);
        let must_move = class["metadata"]["annotations"][names::ON_DRAIN] == "move";
        let has_data = volume.spec.fate().is_live() && !volume.health().is_gone();
        (is_bound && must_move && has_data && volume.spec.node == node).then(|| id.to_owned())
    };
    let claims = sim.api.iter(Kind::Claim);
    claims.filter_map(|claim| of_claim(claim)).collect()
}

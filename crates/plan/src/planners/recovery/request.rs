//! An operator's order to recover now, which `kubectl holdfast recover` leaves on the PV.

use super::brakes::{Member, members};
use crate::base::names;
use crate::base::refusal::Refusal;
use crate::engine::{Step, Write};
use crate::model::{Claim, Pv, View, World};
use crate::refusal;
use crate::rules::loss::{is_node_local, trouble};
use crate::rules::workload::has_maker;
use serde_json::json;

/// The claims whose volumes on the node, given by its name or its hostname label, are in trouble.
pub fn troubled_on<'a>(world: &'a World, node: &str) -> Vec<&'a Claim> {
    let label = world.nodes.named(node).and_then(|node| node.hostname());
    let host = label
        .or_else(|| Some(&world.inventories.named(node)?.spec.hostname))
        .unwrap_or(node);
    let there = |pv: &&Pv| {
        pv.host.as_deref() == Some(host)
            || world
                .volume_of(pv)
                .is_some_and(|volume| volume.spec.node == node)
    };
    let troubled = world
        .pvs
        .all()
        .filter(there)
        .filter(|pv| is_node_local(pv) && trouble(world, pv).is_some());
    troubled.filter_map(|pv| world.claim_of(pv)).collect()
}

/// What would happen to one claim.
pub struct Item<'a> {
    pub claim: &'a Claim,
    pub pv: &'a Pv,
    pub trouble: String,
    /// Its owner makes the new claim; otherwise Holdfast does.
    pub left_to_owner: bool,
    pub pods: Vec<&'a str>,
}

/// The plan for these claims, and for the other troubled claims of their pods. An error names a claim that is refused.
pub fn plan<'a>(world: &'a World, claims: &[&'a Claim]) -> Result<(Vec<Item<'a>>, Step), Refusal> {
    let troubled = |claim: &Claim| {
        world
            .pv_of(claim)
            .filter(|pv| is_node_local(pv) && trouble(world, pv).is_some())
    };
    if let Some(claim) = claims.iter().find(|claim| troubled(claim).is_none()) {
        return Err(match world.pv_of(claim) {
            Some(pv) if is_node_local(pv) => {
                refusal!(
                    "the volume of {} is healthy; use `kubectl holdfast move` to take it elsewhere",
                    claim.key()
                )
            }
            _ => refusal!(
                "{} is not bound to a volume on one node, so there is nothing to recover",
                claim.key()
            ),
        });
    }
    let pods = claims
        .iter()
        .flat_map(|claim| world.pods_using(claim.key()));
    let siblings = pods
        .flat_map(|pod| pod.claim_keys())
        .filter_map(|key| world.claims.get(&key));
    let pvs = claims.iter().copied().chain(siblings).filter_map(troubled);
    let asked = |member: &Member| {
        member
            .lost
            .iter()
            .any(|lost| claims.iter().any(|claim| claim.key() == lost.claim.key()))
    };
    let mut items = Vec::new();
    let mut step = Step::idle();
    for lost in members(world, pvs)
        .into_iter()
        .filter(asked)
        .flat_map(|member| member.lost)
    {
        let claim = lost.claim;
        let pv = lost.pv;
        let order = Write::annotate(pv, json!({names::RECOVER_REQUESTED: claim.meta.uid}));
        step = step.write(order).inform(
            claim,
            "RecoveryRequested",
            "an operator asked to give the volume up",
        );
        let pods = world.pods_using(claim.key()).map(View::name).collect();
        items.push(Item {
            claim,
            pv,
            trouble: trouble(world, pv).unwrap_or_default(),
            left_to_owner: has_maker(world, claim),
            pods,
        });
    }
    Ok((items, step))
}

//! Keeps new pods off another provisioner's volume, by promising its PV to another claim for a while.
//!
//! The old claim turns Lost, so the scheduler places no pod that has it, and the kubelet mounts no PV for a claim that
//! the PV does not name. The PV is never deleted, so its driver's finalizers and attachments stay as they are.

use crate::api::ClaimRef;
use crate::base::names;
use crate::base::object::Key;
use crate::engine::{Guard, Step, Write};
use crate::model::{Claim, Pv, View, World};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const POLICY: &str = "persistentVolumeReclaimPolicy";

/// What a parked PV was. It is noted on the PV itself, so that the way back does not rest on another object.
#[derive(Deserialize, Serialize)]
pub struct Parked {
    /// The import's new volume.
    pub volume: String,
    claim: ClaimRef,
    policy: Value,
}

/// The claim that the PV is promised to. It exists only if a reader has to mount the volume anew.
pub fn stand_in_name(volume: &str) -> String {
    format!("{volume}-source")
}

fn claim_ref(namespace: &str, name: &str, uid: Option<&str>) -> Value {
    json!({"namespace": namespace, "name": name, "uid": uid, "resourceVersion": null})
}

pub fn park(pv: &Pv, claim: &Claim, volume: &str) -> Write {
    let parked = Parked {
        volume: volume.into(),
        claim: claim.claim_ref(),
        policy: pv.manifest()["spec"][POLICY].take(),
    };
    let promise = claim_ref(&claim.key().namespace, &stand_in_name(volume), None);
    let patch = json!({
        "metadata": {"annotations": {names::PARKED: json!(parked).to_string()}},
        "spec": {POLICY: "Retain", "claimRef": promise},
    });
    Write::patch(pv, patch)
}

/// Whether this import has parked the PV, and nobody has given it to another claim since.
pub fn is_parked_for(pv: &Pv, volume: &str) -> bool {
    let promised = pv.claim.as_ref().map(|(key, _)| &key.name);
    Parked::on(pv).is_some_and(|parked| parked.volume == volume)
        && promised == Some(&stand_in_name(volume))
}

impl Parked {
    pub fn on(pv: &Pv) -> Option<Self> {
        serde_json::from_str(pv.annotation(names::PARKED)?).ok()
    }

    /// Makes the PV name its claim again. If that is gone, the PV ends up Released and keeps Retain.
    pub fn give_back(&self, world: &World, pv: &Pv) -> Step {
        let mut patch = json!({"metadata": {"annotations": {names::PARKED: null}}});
        if !is_parked_for(pv, &self.volume) {
            return Write::patch(pv, patch).into();
        }
        let own = &self.claim;
        patch["spec"]["claimRef"] = claim_ref(&own.namespace, &own.name, Some(&own.uid));
        let key = Key::new(&own.namespace, &own.name);
        let is_in_use = |claim: &Claim| claim.meta.uid == own.uid && !claim.meta.deleting;
        if world.claims.get(&key).is_some_and(is_in_use) {
            patch["spec"][POLICY] = self.policy.clone();
        }
        Step::from(Write::patch(pv, patch)).guard(Guard::as_cached(&world.claims, &key))
    }
}

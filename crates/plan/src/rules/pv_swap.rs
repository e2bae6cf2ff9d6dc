//! Gives a bound claim another volume: its PV is saved, withdrawn, and created again.
//!
//! A PV's node and handle cannot be edited. While it is away the claim is Lost and no pod can start
//! on it. A PV of the same name and `claimRef` binds the claim again, with the same UID.

use super::pv::repoint_pv;
use crate::base::names;
use crate::base::object::Kind;
use crate::engine::{Step, Write};
use crate::model::{Claim, Pv, PvPhase, View, Volume, World};
use serde_json::{Value, json};

const POLICY: &str = "persistentVolumeReclaimPolicy";

/// A PV's manifest. The caller stores its text in the API before it withdraws the PV.
pub struct SavedPv(Value);

impl SavedPv {
    pub fn of(pv: &Pv) -> Self {
        Self(pv.manifest())
    }

    /// With its finalizers and owners, so that another provisioner's PV can come back as it was.
    pub fn exactly(pv: &Pv) -> Self {
        let mut manifest = pv.manifest();
        manifest["metadata"]["finalizers"] = json!(pv.meta.finalizers);
        manifest["metadata"]["ownerReferences"] = json!(pv.meta.owners);
        Self(manifest)
    }

    pub fn parse(text: &str) -> Option<Self> {
        let manifest: Value = serde_json::from_str(text).ok()?;
        let is_whole = manifest["metadata"].is_object() && manifest["spec"].is_object();
        is_whole.then_some(Self(manifest))
    }

    pub fn text(&self) -> String {
        self.0.to_string()
    }

    pub fn deletes(&self) -> bool {
        self.0["spec"][POLICY] == "Delete"
    }

    pub fn is_csi(&self) -> bool {
        self.0["spec"]["csi"].is_object()
    }

    /// Drops all that belongs to the old node or to another provisioner.
    pub fn without_origin(mut self) -> Self {
        self.keep("/metadata", |key| {
            key != "finalizers" && key != "ownerReferences"
        });
        self.keep("/metadata/labels", |key| {
            key != names::HOSTNAME_LABEL && !key.starts_with("topology.kubernetes.io/")
        });
        self.keep("/metadata/annotations", |key| {
            let is_mark =
                key.starts_with("holdfast.storage/") || key.starts_with("local.path.provisioner/");
            key == names::KEEP_DELETED || !is_mark
        });
        self
    }

    pub fn without_mount_options(mut self) -> Self {
        self.keep("/spec", |key| key != "mountOptions");
        self
    }

    fn keep(&mut self, pointer: &str, is_kept: impl Fn(&str) -> bool) {
        if let Some(Value::Object(fields)) = self.0.pointer_mut(pointer) {
            fields.retain(|key, _| is_kept(key));
        }
    }

    /// Creates the PV as it was.
    pub fn recreate(self) -> Write {
        Write::create(Kind::Pv, self.0)
    }

    /// Creates the PV for another volume, on the node whose hostname label is `host`.
    pub fn recreate_for(self, volume: &Volume, host: &str) -> Write {
        Write::create(
            Kind::Pv,
            repoint_pv(self.0, volume.name(), &volume.spec, host),
        )
    }
}

/// The next write towards the PV's absence. Its finalizers go too, as its claim stays.
pub fn withdraw(pv: &Pv) -> Write {
    if pv.meta.deleting {
        Write::patch(pv, json!({"metadata": {"finalizers": null}}))
    } else {
        Write::delete(pv)
    }
}

/// The same, with Retain set first, so that no provisioner takes the deletion as an order to erase.
pub fn retain_and_withdraw(pv: &Pv) -> Step {
    if pv.deletes {
        return set_policy(pv, "Retain").into();
    }
    let step = Step::from(withdraw(pv));
    if pv.meta.deleting {
        return step;
    }
    step.inform(pv, "Withdrawn", "deleted while its volume moves")
}

pub fn set_policy(pv: &Pv, policy: &str) -> Write {
    Write::patch(pv, json!({"spec": {POLICY: policy}}))
}

/// Has a Lost claim bound again. Kubernetes looks at one only every 15 s, unless it changes.
pub fn nudge(world: &World, claim: &Claim) -> Option<Write> {
    let pv = world.pv_of(claim).filter(|pv| pv.phase == PvPhase::Bound)?;
    if claim.annotation(names::REBOUND) == Some(&pv.meta.uid) {
        return None;
    }
    Some(Write::annotate(claim, json!({names::REBOUND: pv.meta.uid})))
}

//! Switching: a claim's class cannot change, so the old claim is deleted and a new one takes its name.
//!
//! In between, a StatefulSet or a GitOps tool may make the claim from its old manifest, which would get an empty volume.
//! So a *decoy* PV is promised to the name first. Kubernetes binds such a claim to it, no node can mount it, and the claim
//! is deleted in its turn.

use super::importing::{Importing, Outcome};
use crate::base::object::Kind;
use crate::base::{names, selector};
use crate::engine::{Guard, Step, Write, after};
use crate::model::{By, Claim, Pod, Pv, PvPhase, View};
use crate::rules::import::Sharing;
use crate::rules::pv::pv_for_restore;
use crate::rules::pv_swap;
use serde_json::json;
use std::time::Duration;

/// How long Kubernetes may take to bind a claim to the PV that is promised to it.
const BINDING: Duration = Duration::from_secs(10);
const PROTECTION: &str = "kubernetes.io/pvc-protection";
/// No node has this label, and no driver this name.
const NOWHERE: &str = "nowhere.holdfast.storage";

impl<'a> Importing<'a> {
    pub(super) fn switch(&self) -> Outcome {
        // The switch may have been decided on a status that a restore of etcd brought back.
        let old_claim = self.import.old_claim(self.world);
        if old_claim.is_some_and(|it| !it.meta.deleting) && self.decoys().is_empty() {
            let volume = self.volume;
            if volume.answer().is_none() {
                let why = format!("waiting for the agent on {}", volume.spec.node);
                return self.wait(why, Duration::ZERO);
            }
            if volume.health().is_gone() || !volume.spec.fate().is_live() && !self.was_used() {
                return Err("its new volume was set aside or lost before the switch".into());
            }
        }
        let step = match (
            self.world.pvs.named(self.id()),
            self.world.claims.get(&self.import.claim_key()),
        ) {
            (Some(pv), _) => self.settle(pv),
            (None, None) => self.create_claim(),
            (None, Some(claim)) if claim.volume_name.as_deref() == Some(self.id()) => {
                self.create_pv(claim)
            }
            (None, Some(claim)) => self.clear_name(claim),
        };
        Ok(step.guard(Guard::unchanged(self.volume)))
    }

    fn decoy_prefix(&self) -> String {
        format!("{}-decoy-", self.id())
    }

    fn decoys(&self) -> Vec<&'a Pv> {
        let prefix = self.decoy_prefix();
        let promised = self
            .world
            .pvs
            .find(By::Claim, &self.import.claim_key().to_string());
        promised
            .filter(|pv| pv.name().starts_with(&prefix))
            .collect()
    }

    /// Deletes the old claim, or one that has taken its place too early.
    fn clear_name(&self, claim: &Claim) -> Step {
        let name = claim.name();
        if claim.meta.deleting {
            // No running pod has it mounted, but one that finished long ago would hold it for ever.
            if claim.meta.has_finalizer(PROTECTION) {
                return Write::remove_finalizer(claim, PROTECTION).into();
            }
            let finalizers = claim.meta.finalizers.join(", ");
            return self.say(format!(
                "waiting for the old claim to go; {finalizers} holds it"
            ));
        }
        // It is about to take the free decoy, unless that does not fit it.
        let bound_by = after(claim.meta.created, BINDING);
        if claim.is_pending() && self.now < bound_by {
            return Step::until(bound_by);
        }
        if let Some(pv) = self
            .world
            .pv_of(claim)
            .filter(|pv| !pv.name().starts_with(&self.decoy_prefix()))
        {
            return self.say(format!(
                "claim {name} is bound to PV {}, which may hold data; delete the claim to let the import finish",
                pv.name()
            ));
        }
        let decoys = self.decoys();
        let is_free = |pv: &&&Pv| pv.claim.as_ref().is_some_and(|(_, uid)| uid.is_empty());
        match decoys.iter().find(is_free) {
            None => self.create_decoy(claim),
            // Kubernetes has to know of it before the name is free.
            Some(decoy) if decoy.phase != PvPhase::Available => Step::idle(),
            Some(decoy) => Step::from(Write::delete(claim))
                .guard(Guard::unchanged(*decoy))
                .inform(
                    claim,
                    "ReplacedByImport",
                    "deleted, so that a Holdfast claim can take its name",
                ),
        }
    }

    /// It fits any claim that is like this one.
    fn create_decoy(&self, claim: &Claim) -> Step {
        let mut names = (0_u64..).map(|number| format!("{}{number}", self.decoy_prefix()));
        let name = names.find(|name| self.world.pvs.named(name).is_none());
        let access_modes = match Sharing::of(claim) {
            Sharing::OnePod => json!(claim.access_modes),
            _ => json!(["ReadWriteOnce", "ReadOnlyMany", "ReadWriteMany"]),
        };
        let pv = json!({
            "metadata": {"name": name},
            "spec": {
                "accessModes": access_modes,
                "capacity": {"storage": "1Ei"},
                "claimRef": {"namespace": claim.key().namespace, "name": claim.name()},
                "csi": {"driver": NOWHERE, "volumeHandle": name},
                "nodeAffinity": {"required": selector::pin(NOWHERE, "true")},
                "persistentVolumeReclaimPolicy": "Retain",
                "storageClassName": claim.class.as_deref().unwrap_or_default(),
                "volumeAttributesClassName": claim.attributes_class,
            },
        });
        Write::create(Kind::Pv, pv).into()
    }

    fn create_claim(&self) -> Step {
        match self.import.next_claim.clone().filter(|it| it.is_object()) {
            Some(manifest) => Write::create(Kind::Claim, manifest).into(),
            None => self.say(format!(
                "the new claim's manifest is lost; create it with volumeName: {}",
                self.id()
            )),
        }
    }

    /// It comes after its claim and names that one's UID, so that no other can take it.
    fn create_pv(&self, claim: &Claim) -> Step {
        if let Some(pod) = self.pod_on_decoy() {
            let message = "deleted, as it was given a node while its claim had no volume";
            return Step::from(Write::delete(pod)).inform(pod, "EvictedForImport", message);
        }
        let node = &self.volume.spec.node;
        let Some(inventory) = self.world.inventories.named(node) else {
            return self.say(format!("the NodeInventory of {node} is missing"));
        };
        let host = &inventory.spec.hostname;
        let pv = pv_for_restore(self.world, self.volume, self.id(), &claim.claim_ref(), host);
        Write::create(Kind::Pv, pv).into()
    }

    /// The scheduler overlooks the affinity of a PV that is bound just as it places the pod. That pod would wait for ever.
    fn pod_on_decoy(&self) -> Option<&'a Pod> {
        let was_taken = |pv: &&Pv| pv.claim.as_ref().is_some_and(|(_, uid)| !uid.is_empty());
        let pod = self.writers().into_iter().find(|pod| !pod.meta.deleting);
        pod.filter(|_| self.decoys().iter().any(was_taken))
    }

    fn settle(&self, pv: &Pv) -> Step {
        let claim = self.world.claim_of(pv);
        if let Some(unbound) = claim.filter(|claim| !claim.bound && !claim.meta.deleting) {
            return pv_swap::nudge(self.world, unbound)
                .map(Step::from)
                .unwrap_or_default();
        }
        if let Some(step) = self.unpark() {
            return step;
        }
        if let Some(decoy) = self.decoys().into_iter().find(|it| !it.meta.deleting) {
            return Write::delete(decoy).into();
        }
        let end = Step::from(Write::annotate(self.volume, json!({names::IMPORT: null})));
        let message = format!(
            "imported into volume {} on {}; the old data stays in PV {}",
            self.id(),
            self.volume.spec.node,
            self.import.old_pv
        );
        match claim {
            Some(claim) => end.inform(claim, "Imported", message),
            None => end,
        }
    }
}

//! Whether an existing PV fits a claim, by the controller-manager's rules, and the nearest miss if none does.

use super::judge::location;
use super::views::{Claim, Node, Pod, Pv};
use super::{Judge, Judgement, Reason};
use crate::base::object::Kind;
use crate::base::{quantity, selector};

pub(super) fn mode(block: bool) -> &'static str {
    if block { "Block" } else { "Filesystem" }
}

impl<'a> Judge<'a> {
    /// The PVs that the claim could mean: the one that it names, or those reserved for it or spare in its class.
    pub(super) fn candidates(&self, claim: &'a Claim) -> Vec<&'a Pv> {
        if !claim.volume.is_empty() {
            return self.facts.pv(&claim.volume).into_iter().collect();
        }
        let reserved = self.pvs_by_claim.get(&claim.meta.key).into_iter().flatten();
        let spare = self
            .spare_pvs
            .get(self.class_name(claim).unwrap_or_default())
            .into_iter()
            .flatten();
        reserved.chain(spare).copied().collect()
    }

    /// Each way in which the PV does not fit, nodes aside.
    fn misfits(&self, claim: &'a Claim, pv: &Pv) -> Vec<String> {
        let mut misfits = Vec::new();
        // A PV that was picked by name is held to fewer rules.
        let reserved = is_reserved(claim, pv);
        match &pv.claim {
            _ if pv.meta.deleted.is_some() => misfits.push("is being deleted".into()),
            Some((owner, _)) if !reserved && pv.phase == "Released" => {
                misfits.push(format!("is Released and still holds the data of {owner}"));
            }
            Some((owner, _)) if !reserved => misfits.push(format!("is taken by {owner}")),
            _ => {}
        }
        if pv.capacity < claim.request {
            let has = quantity::exact(pv.capacity);
            let needs = quantity::exact(claim.request);
            misfits.push(format!(
                "is too small ({has}, and the claim asks for {needs})"
            ));
        }
        if pv.block != claim.block {
            misfits.push(format!(
                "has the wrong volume mode ({}, not {})",
                mode(pv.block),
                mode(claim.block)
            ));
        }
        if let Some(lacking) = claim
            .access_modes
            .iter()
            .find(|wanted| !pv.access_modes.contains(wanted))
        {
            misfits.push(format!(
                "has the wrong access mode ({}, not {lacking})",
                pv.access_modes.join(" and ")
            ));
        }
        if pv.attributes_class != claim.attributes_class {
            misfits.push("has another VolumeAttributesClass".into());
        }
        let named = !claim.volume.is_empty();
        let class = if named {
            claim.class.as_deref()
        } else {
            self.class_name(claim)
        };
        let class = class.unwrap_or_default();
        if !reserved && pv.class != class {
            misfits.push(format!(
                "has the wrong class ({:?}, not {class:?})",
                pv.class
            ));
        }
        if !reserved
            && !named
            && let Some(wanted) = &claim.selector
            && !selector::labels_match(wanted, &pv.meta.labels)
        {
            misfits.push("lacks the labels that the claim selects".into());
        }
        misfits
    }

    pub(super) fn fitting(&self, claim: &'a Claim) -> Vec<&'a Pv> {
        // The cheap tests go first: thousands of claims may each face thousands of Released volumes.
        let plausible = |pv: &&Pv| {
            pv.capacity >= claim.request && (pv.claim.is_none() || is_reserved(claim, pv))
        };
        self.candidates(claim)
            .into_iter()
            .filter(plausible)
            .filter(|pv| self.misfits(claim, pv).is_empty())
            .collect()
    }

    /// Whether a pod could run where the PV is, or with no pod, whether any node is there.
    pub(super) fn is_within_reach(&self, pv: &'a Pv, pods: &[&'a Pod]) -> bool {
        let usable = |node: &Node| {
            pods.is_empty() || pods.iter().any(|pod| self.exclusion(pod, node).is_none())
        };
        pv.affinity.is_none()
            || !self.facts.sees(Kind::Node)
            || self.nodes_of(pv).into_iter().any(usable)
    }

    pub(super) fn no_matching_volume(&self, claim: &'a Claim, pods: &[&'a Pod]) -> Judgement {
        let misses = self.candidates(claim).into_iter().map(|pv| {
            let mut misfits = self.misfits(claim, pv);
            if !self.is_within_reach(pv, pods) {
                let why = pods.first().map_or("which does not exist".into(), |pod| {
                    format!("where pod {} cannot run", pod.meta.name())
                });
                misfits.push(format!(
                    "is on the wrong node ({}, {why})",
                    location(pv).unwrap_or_default()
                ));
            }
            (pv, misfits)
        });
        let nearest = misses.filter(|(_, misfits)| !misfits.is_empty());
        let nearest = nearest.min_by_key(|(pv, misfits)| {
            (
                misfits.len(),
                pv.claim.is_some(),
                pv.capacity.abs_diff(claim.request),
            )
        });
        let message = match (nearest, self.class_name(claim)) {
            (Some((pv, misfits)), _) => {
                format!(
                    "No volume fits; the nearest, {}, {}.",
                    pv.meta.name(),
                    misfits.join(" and ")
                )
            }
            (None, _) if !claim.volume.is_empty() => {
                format!("It names volume {}, which does not exist.", claim.volume)
            }
            (None, Some(class)) => {
                format!("No volume of class {class} is available, and the class makes none.")
            }
            (None, None) => {
                "It asks for no class, and no volume without a class is available.".into()
            }
        };
        let wanted = format!(
            "{}, {}, {}",
            quantity::exact(claim.request),
            claim.access_modes.join(" and "),
            mode(claim.block)
        );
        Reason::NoMatchingVolume.because(message).remedy(format!(
            "Add a PersistentVolume that fits ({wanted}), or change the claim."
        ))
    }
}

pub(super) fn is_reserved(claim: &Claim, pv: &Pv) -> bool {
    pv.claim.as_ref().is_some_and(|(key, uid)| {
        *key == claim.meta.key && (uid.is_empty() || *uid == claim.meta.uid)
    })
}

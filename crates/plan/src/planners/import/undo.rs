//! Undoing: the old claim has its PV again, and the new volume is let go.

use super::importing::Importing;
use crate::base::names;
use crate::base::refusal::Refusal;
use crate::engine::{Guard, Step, Write, after};
use crate::model::{Claim, View};
use crate::rules::import::{self, Phase, parking};
use crate::rules::{pv_swap, transitions};
use serde_json::json;
use std::time::Duration;

/// How long the cause stays in the order, for a command that follows it.
const SHOWN_FOR: Duration = Duration::from_secs(2);
/// How long it waits for the new volume's agent to say what its disk knows.
const ANSWER_WITHIN: Duration = Duration::from_secs(30);
const WAS_USED: &str = "pods had already used its new volume, as before a restore of etcd";

impl Importing<'_> {
    pub(super) fn begin_undo(&self, why: Refusal) -> Step {
        let step = transitions::call_off_import(self.volume, self.now);
        self.enter_with(step, Phase::Undoing, |it| it.message = why.into())
    }

    /// The old volume lacks what pods wrote to the new one, so none runs on it until a person chooses.
    fn hold(&self, claim: &Claim) -> Step {
        let message = format!(
            "{WAS_USED}, so its pods wait. {}",
            import::choices(self.import, self.id())
        );
        let step = if self.import.message == WAS_USED {
            self.keep_pods_off(claim).unwrap_or_default()
        } else {
            self.say(WAS_USED)
        };
        step.warn(claim, "OtherDataFound", message)
    }

    fn keep_pods_off(&self, claim: &Claim) -> Option<Step> {
        let pv = self.world.pvs.named(&self.import.old_pv)?;
        let write = if pv.claim_ref().as_ref() == Some(&self.import.claim) {
            parking::park(pv, claim, self.id())
        } else {
            // Until the claim is Lost, the scheduler would place the next pod.
            let mut writers = self.writers().into_iter();
            let pod = writers.find(|pod| !claim.bound && !pod.meta.deleting)?;
            Write::Evict {
                target: pod.reference(),
            }
        };
        Some(Step::from(write).guard(Guard::unchanged(self.volume)))
    }

    pub(super) fn undo(&self) -> Step {
        let kept = self.import.old_claim(self.world);
        if let Some(claim) = kept.filter(|it| !it.meta.deleting)
            && self.was_used()
            && !self.import.cancel
        {
            return self.hold(claim);
        }
        let answer_by = after(self.progressed_at(), ANSWER_WITHIN);
        if self.volume.answer().is_none() && self.now < answer_by {
            return Step::until(answer_by);
        }
        if let Some(step) = self.unpark() {
            return step.guard(Guard::unchanged(self.volume));
        }
        let claim = self.import.old_claim(self.world);
        // A claim whose PV is gone is past an import's help.
        if let Some(lost) = claim.filter(|it| !it.bound && self.world.pv_of(it).is_some()) {
            return pv_swap::nudge(self.world, lost)
                .map(Step::from)
                .unwrap_or_default();
        }
        let shown_until = after(self.progressed_at(), SHOWN_FOR);
        if self.now < shown_until {
            return Step::until(shown_until);
        }
        let release = if self.volume.spec.filling().is_some() {
            transitions::call_off_restore(self.volume, self.now)
        } else {
            Step::idle()
        };
        let end = transitions::annotated(self.volume, release, json!({names::IMPORT: null}));
        let message = format!(
            "{}; the data stays in PV {}",
            self.import.message, self.import.old_pv
        );
        match claim {
            Some(claim) if self.import.cancel => end.inform(claim, "ImportCancelled", message),
            Some(claim) => end.warn(claim, "ImportFailed", message),
            None => end.warn(self.volume, "ImportFailed", message),
        }
    }
}

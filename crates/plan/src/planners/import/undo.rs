//! Undoing: the old claim has its PV again, and the new volume is let go.

use super::importing::Importing;
use crate::base::names;
use crate::engine::{Guard, Step, after};
use crate::rules::{pv_swap, transitions};
use serde_json::json;
use std::time::Duration;

/// How long the cause stays in the order, for a command that follows it.
const SHOWN_FOR: Duration = Duration::from_secs(2);

impl Importing<'_> {
    pub(super) fn undo(&self) -> Step {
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

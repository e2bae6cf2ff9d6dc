//! Undoing: the old copy is the volume again. The new one goes to the trash, and is erased from there only once
//! the old one is shown to be whole.

use super::{CANCELLED, Moving, first_write, saved_pv};
use crate::api::transfer::{MovePhase, MovedVolume};
use crate::engine::{Guard, Step};
use crate::model::Volume;
use crate::rules::{pv_swap, transitions};

impl Moving<'_> {
    pub(super) fn undo(self) -> Step {
        let is_ahead = |moved: &MovedVolume| {
            self.world
                .volumes
                .named(&moved.target)
                .is_some_and(Volume::is_ahead)
        };
        if self.volumes().iter().any(is_ahead) {
            return Step::idle();
        }
        let steps = self.volumes().iter().map(|moved| self.restore(moved));
        let discards = self
            .volumes()
            .iter()
            .filter_map(|moved| self.world.volumes.named(&moved.target));
        let discards = discards
            .filter(|target| self.world.pv_naming(target).is_none())
            .map(|target| transitions::set_aside(target, self.now));
        if let Some(step) = first_write(steps.chain(discards)) {
            return step.guard(Guard::unchanged(self.order));
        }
        if let Some(step) = self.rebind() {
            return step;
        }
        let why = self.order.status.message.clone().unwrap_or_default();
        let message = format!(
            "{why}; the data stays on {}",
            self.order.status.from.as_deref().unwrap_or("its node")
        );
        let end = |phase| self.enter(phase, |status| status.message = Some(message.clone()));
        if why == CANCELLED {
            end(MovePhase::Cancelled).inform(self.order, "MoveCancelled", &message)
        } else {
            end(MovePhase::Failed).warn(self.order, "MoveFailed", &message)
        }
    }

    /// After a restore of etcd, the new copy's disk may show that this move had long since switched.
    fn release(self, source: &Volume, moved: &MovedVolume) -> Step {
        match self.world.volumes.named(&moved.target) {
            Some(target)
                if target.spec.predecessor().is_none()
                    && target.spec.standby().is_none()
                    && target.spec.unfinished().is_none()
                    && target.was_handed_out() =>
            {
                transitions::retire(source, target, self.now, None)
            }
            _ => transitions::unfence(source),
        }
    }

    /// One step towards the old copy and its PV as they were.
    fn restore(self, moved: &MovedVolume) -> Step {
        let source = self.world.volumes.named(&moved.source);
        if let Some(source) = source.filter(|source| source.spec.is_fenced()) {
            return self.release(source, moved);
        }
        let Some(saved) = saved_pv(moved) else {
            return Step::idle();
        };
        let is_reclaimed = source.is_some_and(|source| source.spec.fate().has_erase_order());
        match self.world.pvs.named(&moved.persistent_volume) {
            None if is_reclaimed => Step::idle(),
            None => saved.recreate().into(),
            Some(pv) if pv.volume_id() != Some(&moved.source) || pv.deletes => Step::idle(),
            Some(pv) if pv.meta.deleting => pv_swap::withdraw(pv).into(),
            Some(pv) if saved.deletes() => pv_swap::set_policy(pv, "Delete").into(),
            Some(_) => Step::idle(),
        }
    }
}

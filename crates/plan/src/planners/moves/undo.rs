//! Undoing: the old copy is the volume again, and the new one, which no pod ever had, is erased.

use super::{CANCELLED, Moving, first_write};
use crate::api::EraseOrder;
use crate::api::transfer::{MovePhase, MovedVolume};
use crate::engine::{Guard, Step};
use crate::model::{View, Volume};
use crate::rules::pv_swap;
use crate::rules::transitions::edit;

impl Moving<'_> {
    pub(super) fn undo(self) -> Step {
        let steps = self.volumes().iter().map(|moved| self.restore(moved));
        let discards = self
            .volumes()
            .iter()
            .filter_map(|moved| self.world.volumes.named(&moved.target));
        let discards = discards
            .filter(|target| self.world.pv_naming(target).is_none())
            .map(discard);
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
        match why == CANCELLED {
            true => end(MovePhase::Cancelled).inform(self.order, "MoveCancelled", &message),
            false => end(MovePhase::Failed).warn(self.order, "MoveFailed", &message),
        }
    }

    fn restore(self, moved: &MovedVolume) -> Step {
        let source = self.world.volumes.named(&moved.source);
        match source.filter(|source| source.spec.is_fenced()) {
            Some(source) => edit(source, |_, transfer| transfer.fenced = false),
            None => pv_swap::restore(self.world, moved),
        }
    }
}

pub fn discard(target: &Volume) -> Step {
    let step = edit(target, |spec, _| {
        spec.erase = Some(EraseOrder {
            volume: target.name().into(),
            only_if_unused: false,
        });
        spec.replaces = None;
    });
    step.inform(
        target,
        "Erasing",
        "erasing the unfinished copy of a move that was undone",
    )
}

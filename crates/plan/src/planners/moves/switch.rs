//! Stopping, Syncing and Switching: the pod's downtime.

use super::{KEEP_OLD, Leg, Moving, Outcome, first_write, gates, given_or, preflight, saved_pv};
use crate::api::Health;
use crate::api::standby::{HeldInstant, Standby};
use crate::api::transfer::Receive;
use crate::api::transfer::{MovePhase, MovedVolume, Progress};
use crate::base::duration;
use crate::base::object::Key;
use crate::base::refusal::Refusal;
use crate::engine::{Guard, Step, Write};
use crate::model::{Claim, Pod, View, Volume};
use crate::refusal;
use crate::rules::standby;
use crate::rules::{placement, pv_swap, transitions};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use std::time::Duration;

impl Moving<'_> {
    pub(super) fn stop(self) -> Outcome {
        let legs = self.legs()?;
        if let Some(step) = self.quiesce(&legs)? {
            return Ok(step);
        }
        Ok(self.enter(MovePhase::Syncing, |status| {
            status.progress = Progress::default()
        }))
    }

    /// The next step towards old copies that nothing can write to, or nothing once they are so.
    fn quiesce(self, legs: &[Leg]) -> Result<Option<Step>, Refusal> {
        for leg in legs {
            if let Some(step) = self.keep_new_pods_off(leg)? {
                return Ok(Some(step));
            }
        }
        if let Some(step) = self.stop_pods()? {
            return Ok(Some(step));
        }
        self.await_unmount(legs)
    }

    fn keep_new_pods_off(self, leg: &Leg) -> Result<Option<Step>, Refusal> {
        let name = &leg.moved.persistent_volume;
        let step = match self.world.pvs.named(name) {
            Some(pv) if pv.volume_id() == Some(&leg.moved.source) => {
                pv_swap::retain_and_withdraw(pv)
            }
            Some(_) => return Err(refusal!("PV {name} was replaced")),
            None if !leg.source.spec.is_fenced() => transitions::fence(leg.source, leg.target),
            // Until then the scheduler might still send the replacement to the old copy.
            None if leg.claim.bound => {
                let why = format!("waiting for Kubernetes to see that PV {name} is gone");
                return self.wait(why, Duration::ZERO).map(Some);
            }
            None => return Ok(None),
        };
        Ok(Some(step.guard(Guard::unchanged(self.order))))
    }

    fn stop_pods(self) -> Result<Option<Step>, Refusal> {
        let mut scheduled = self.pods();
        scheduled.retain(|pod| pod.node.is_some());
        if let Some(pod) = scheduled.iter().find(|pod| !pod.meta.deleting) {
            return self.evict(pod).map(Some);
        }
        let Some(slowest) = scheduled.iter().max_by_key(|pod| pod.grace_seconds) else {
            return Ok(None);
        };
        let why = format!("waiting for pod {} to stop", slowest.name());
        self.wait(why, Duration::from_secs(slowest.grace_seconds.into()))
            .map(Some)
    }

    fn evict(self, pod: &Pod) -> Outcome {
        if self.order.spec.ignore_budgets {
            let message = format!(
                "deleted, whatever its disruption budget, so that its volumes can move to {}",
                self.to()
            );
            let step = Step::from(Write::delete(pod)).guard(Guard::unchanged(self.order));
            return Ok(step.inform(pod, "EvictedForMove", message));
        }
        if let Some(why) = gates::budget_refusal(self.world, &[pod]) {
            return self.wait(why, Duration::ZERO);
        }
        // An eviction can be refused for ever, as by a webhook, so the time-out applies to it too.
        let why = format!("the API server does not let pod {} be evicted", pod.name());
        let deadline = self.wait(why, Duration::ZERO)?.again;
        let mut step = Step::from(Write::Evict {
            target: pod.reference(),
        });
        step.again = deadline;
        let message = format!("evicted so that its volumes can move to {}", self.to());
        Ok(step
            .guard(Guard::unchanged(self.order))
            .inform(pod, "EvictedForMove", message))
    }

    fn await_unmount(self, legs: &[Leg]) -> Result<Option<Step>, Refusal> {
        let is_unmounted = |leg: &&Leg| {
            let transfer = leg
                .source
                .answer()
                .and_then(|status| status.transfer.as_ref());
            transfer.is_some_and(|transfer| transfer.fenced)
        };
        let Some(Leg { moved, source, .. }) = legs.iter().find(|leg| !is_unmounted(leg)) else {
            return Ok(None);
        };
        let why = format!(
            "waiting for the agent on {} to find claim {} unmounted",
            source.spec.node, moved.claim
        );
        if self.order.status.message.as_ref() == Some(&why) {
            return self.wait(why, Duration::ZERO).map(Some);
        }
        // That the pods have stopped is progress: their grace period may have outlasted the time-out.
        let progress = self.report(|status| {
            status.message = Some(why);
            status.progressed_at = Some(Time(self.now));
        });
        Ok(Some(progress))
    }

    pub(super) fn sync(self) -> Outcome {
        let legs = self.legs()?;
        let is_used = self.pods().iter().any(|pod| pod.node.is_some());
        let is_back = legs
            .iter()
            .any(|leg| self.world.pvs.named(&leg.moved.persistent_volume).is_some());
        if is_back || legs.iter().any(|leg| !leg.source.spec.is_fenced()) {
            return Err("a PV came back, or a fence was lifted, during the last pass".into());
        }
        let limit = preflight::bandwidth(&self.order.spec)?;
        let order_final = |leg: &Leg| {
            // The limit comes first, or the last pass could run through under an earlier one.
            let limiting =
                transitions::amend_filling(leg.target, |order| order.bytes_per_second = limit);
            if !limiting.writes.is_empty() {
                return limiting;
            }
            transitions::order_last_pass(leg.target, leg.source)
        };
        if let Some(step) = first_write(legs.iter().map(order_final)) {
            return Ok(step);
        }
        if !legs.iter().all(|leg| leg.target.is_filled()) {
            return self.follow(&legs, "sending the last changes");
        }
        // A pod that names its node skips the scheduler. It cannot mount, but it must not stay there.
        if is_used && let Some(step) = self.quiesce(&legs)? {
            return Ok(step);
        }
        let is_sound =
            |leg: &Leg| matches!(leg.target.health(), Health::Healthy | Health::OverSize);
        if !legs.iter().all(is_sound)
            || !self
                .world
                .nodes
                .named(self.to())
                .is_some_and(|node| node.ready)
        {
            return self.wait(
                format!("waiting for {} and its pool to be healthy", self.to()),
                Duration::ZERO,
            );
        }
        let guards = legs.iter().flat_map(|leg| {
            let pv = Key::global(&leg.moved.persistent_volume);
            [
                Guard::unchanged(leg.source),
                Guard::unchanged(leg.target),
                Guard::as_cached(&self.world.pvs, &pv),
            ]
        });
        let progress = self.total(&legs);
        Ok(self
            .enter(MovePhase::Switching, |status| status.progress = progress)
            .guards(guards))
    }

    pub(super) fn switch(self) -> Step {
        let steps = self.volumes().iter().map(|moved| self.hand_over(moved));
        if let Some(step) = steps.flatten().next().or_else(|| self.rebind()) {
            return step;
        }
        let kept = duration::format(given_or(&self.order.spec.keep_old, KEEP_OLD));
        let stands_by = |moved: &MovedVolume| {
            self.world
                .volumes
                .named(&moved.source)
                .is_some_and(|old| old.spec.standby().is_some())
        };
        let fate = if self.volumes().iter().all(stands_by) {
            "is now the standby".into()
        } else {
            format!("stays in the trash for {kept}")
        };
        let place = if self.order.status.from == self.order.status.to {
            format!("another disk of {}", self.to())
        } else {
            self.to().into()
        };
        let message = format!("moved to {place}; the old copy {fate}");
        let step = self.enter(MovePhase::Succeeded, |status| {
            status.message = Some(message.clone())
        });
        let claims = self.volumes().iter().filter_map(|moved| self.claim(moved));
        claims.fold(step.inform(self.order, "Moved", &message), |step, claim| {
            step.inform(claim, "Moved", &message)
        })
    }

    fn hand_over(self, moved: &MovedVolume) -> Option<Step> {
        let name = &moved.persistent_volume;
        let target = self.world.volumes.named(&moved.target);
        let is_handed_over = target.is_none_or(|target| target.spec.predecessor().is_none());
        match self.world.pvs.named(name) {
            Some(pv) if pv.volume_id() == Some(&moved.target) => {}
            Some(pv) => {
                return Some(self.say(format!(
                    "someone else has created PV {}; delete it to let the move finish",
                    pv.name()
                )));
            }
            // The PV was made, and has been reclaimed since.
            None if is_handed_over && self.claim(moved).is_none() => {}
            None => {
                let creation = target.and_then(|target| self.pv_for_target(moved, target));
                return Some(match creation {
                    Some(write) => Step::from(write).guard(Guard::unchanged(self.order)),
                    None => self.say(format!(
                        "NodeVolume {} or its node's inventory is missing",
                        moved.target
                    )),
                });
            }
        }
        let keep = given_or(&self.order.spec.keep_old, KEEP_OLD);
        let source = self.world.volumes.named(&moved.source);
        // One that is no longer fenced has been set aside, or its disk has shown that it has another role by now.
        let fenced = source.filter(|source| source.spec.is_fenced());
        let retire = fenced
            .zip(target)
            .map(|(old, new)| match self.order_to_stand_by(new) {
                Some(order) => transitions::standby::demote(old, new, order),
                None => transitions::retire(old, new, self.now, Some(keep)),
            });
        let promote = target.map(transitions::promote);
        // Both at once: the new copy cannot be mounted before its turn comes.
        first_write([retire.unwrap_or_default().and(promote.unwrap_or_default())])
    }

    /// What the old copy is to do, if the new one was its standby and the old ones can all take that part.
    fn order_to_stand_by(self, new: &Volume) -> Option<Receive> {
        let settings = new.spec.standby()?;
        let can_stand_by = |moved: &MovedVolume| {
            let old = self.world.volumes.named(&moved.source);
            old.is_some_and(|old| {
                old.spec.rules().lies_in_pool()
                    && !placement::is_in_shunned_pool(self.world, old)
                    && standby::is_open_to_standbys(self.world, &old.spec.node)
            })
        };
        let mut group: Vec<String> = self
            .volumes()
            .iter()
            .map(|moved| moved.source.clone())
            .collect();
        group.sort();
        let inherited = HeldInstant {
            id: self.order.meta.uid.clone(),
            taken_at: self.order.status.stopped_at.clone(),
            group: group.clone(),
            last_pass_of: None,
        };
        let standby = Standby {
            interval_milliseconds: settings.interval_milliseconds,
            inherited: Some(inherited),
            ..Standby::default()
        };
        let order = Receive {
            source: new.name().into(),
            group,
            standby: Some(standby),
            ..Receive::default()
        };
        self.volumes().iter().all(can_stand_by).then_some(order)
    }

    /// An ordinary Holdfast PV, with nothing left of the old node or of another provisioner.
    fn pv_for_target(self, moved: &MovedVolume, target: &Volume) -> Option<Write> {
        let host = &self
            .world
            .inventories
            .named(&target.spec.node)?
            .spec
            .hostname;
        let mut saved = saved_pv(moved)?.without_origin();
        // A whole disk's mount options are its filesystem's, and mean nothing to a directory.
        let source = self.world.volumes.named(&moved.source);
        let was_disk = source.is_some_and(|source| source.spec.rules().outlives_its_claims());
        if was_disk || !saved.is_csi() {
            saved = saved.without_mount_options();
        }
        Some(saved.recreate_for(target, host))
    }

    /// The next step towards claims that are Bound again, or nothing once they are.
    pub(super) fn rebind(self) -> Option<Step> {
        let claims = self.volumes().iter().filter_map(|moved| self.claim(moved));
        let lost: Vec<&Claim> = claims.filter(|claim| !claim.bound).collect();
        if let Some(nudge) = lost
            .iter()
            .find_map(|claim| pv_swap::nudge(self.world, claim))
        {
            return Some(nudge.into());
        }
        // A claim with no PV at all is past a move's help.
        let is_awaited = lost.iter().any(|claim| self.world.pv_of(claim).is_some());
        is_awaited.then(Step::idle)
    }
}

//! Stopping, Syncing and Switching: the pod's downtime.

use super::{KEEP_OLD, Leg, Moving, Outcome, first_write, gates, given_or, preflight};
use crate::api::transfer::{Goal, MovePhase, MovedVolume};
use crate::api::{Health, Trash, TrashReason};
use crate::base::object::Key;
use crate::base::{duration, names};
use crate::engine::{Guard, Step, Write, after};
use crate::model::{Claim, PvPhase, View};
use crate::rules::pv_swap;
use crate::rules::transitions::edit;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::json;
use std::time::Duration;

impl Moving<'_> {
    pub(super) fn stop(self) -> Outcome {
        let legs = self.legs()?;
        Ok(self.quiesce(&legs)?.unwrap_or_else(|| {
            self.enter(MovePhase::Syncing, |status| {
                status.progress = Default::default()
            })
        }))
    }

    /// The next step towards old copies that nothing can write to, or nothing once they are so.
    fn quiesce(self, legs: &[Leg]) -> Result<Option<Step>, String> {
        let wait = |why: String, grace| self.wait(why, grace).map(Some);
        for Leg {
            moved,
            claim,
            source,
            ..
        } in legs
        {
            if let Some(pv) = self.world.pvs.named(&moved.persistent_volume) {
                if pv.volume_id() != Some(&moved.source) {
                    return Err(format!("PV {} was replaced", pv.name()));
                }
                return Ok(Some(
                    pv_swap::withdraw(pv).guard(Guard::unchanged(self.order)),
                ));
            }
            if !source.spec.is_fenced() {
                return Ok(Some(
                    edit(source, |_, transfer| transfer.fenced = true)
                        .guard(Guard::unchanged(self.order)),
                ));
            }
            // Until then the scheduler might still send the replacement to the old copy.
            if claim.bound {
                return wait(
                    format!(
                        "waiting for Kubernetes to see that PV {} is gone",
                        moved.persistent_volume
                    ),
                    Duration::ZERO,
                );
            }
        }
        let scheduled: Vec<_> = self
            .pods()
            .into_iter()
            .filter(|pod| pod.node.is_some())
            .collect();
        if let Some(pod) = scheduled.iter().find(|pod| !pod.meta.deleting) {
            if let Some(why) = gates::budget_refusal(self.world, &[pod]) {
                return wait(why, Duration::ZERO);
            }
            // An eviction can be refused for ever, as by a webhook, so the time-out applies to it too.
            let deadline = self.wait(
                format!("the API server does not let pod {} be evicted", pod.name()),
                Duration::ZERO,
            )?;
            let step = Step {
                again: deadline.again,
                ..Write::Evict {
                    target: pod.reference(),
                }
                .into()
            };
            let message = format!("evicted so that its volumes can move to {}", self.to());
            return Ok(Some(step.guard(Guard::unchanged(self.order)).inform(
                *pod,
                "EvictedForMove",
                message,
            )));
        }
        if let Some(pod) = scheduled.iter().max_by_key(|pod| pod.grace_seconds) {
            return wait(
                format!("waiting for pod {} to stop", pod.name()),
                Duration::from_secs(pod.grace_seconds.into()),
            );
        }
        let is_fenced = |leg: &&Leg| {
            leg.source
                .answer()
                .and_then(|status| status.transfer.as_ref())
                .is_some_and(|it| it.fenced)
        };
        match legs.iter().find(|leg| !is_fenced(leg)) {
            Some(Leg { moved, source, .. }) => {
                let why = format!(
                    "waiting for the agent on {} to find claim {} unmounted",
                    source.spec.node, moved.claim
                );
                // That the pods have stopped is progress: their grace period may have outlasted the time-out.
                if self.order.status.message.as_ref() != Some(&why) {
                    let now = Some(Time(self.now));
                    return Ok(Some(self.report(|status| {
                        (status.message, status.progressed_at) = (Some(why), now)
                    })));
                }
                wait(why, Duration::ZERO)
            }
            None => Ok(None),
        }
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
            edit(leg.target, |_, transfer| {
                transfer
                    .receive
                    .iter_mut()
                    .for_each(|order| (order.goal, order.bytes_per_second) = (Goal::Final, limit));
            })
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
        let message = format!(
            "moved to {}; the old copy stays in the trash for {kept}",
            self.to()
        );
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
        let is_handed_over = target.is_none_or(|target| target.spec.replaces.is_none());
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
                return Some(
                    match target.and_then(|target| pv_swap::for_target(self.world, moved, target)) {
                        Some(write) => Step::from(write).guard(Guard::unchanged(self.order)),
                        None => self.say(format!(
                            "NodeVolume {} or its node's inventory is missing",
                            moved.target
                        )),
                    },
                );
            }
        }
        let until = Some(Time(after(
            self.now,
            given_or(&self.order.spec.keep_old, KEEP_OLD),
        )));
        let retire = self.world.volumes.named(&moved.source).map(|source| {
            edit(source, |spec, transfer| {
                spec.trash.get_or_insert(Trash {
                    reason: TrashReason::Moved,
                    since: Time(self.now),
                    until,
                });
                transfer.fenced = false;
            })
        });
        let settle = target.map(|target| {
            edit(target, |spec, transfer| {
                (spec.existing, spec.replaces, transfer.receive) = (true, None, None)
            })
        });
        first_write(retire.into_iter().chain(settle))
    }

    /// Kubernetes looks at a Lost claim only every 15 s, unless the claim changes.
    pub(super) fn rebind(self) -> Option<Step> {
        let lost: Vec<_> = self
            .volumes()
            .iter()
            .filter_map(|moved| self.claim(moved))
            .filter(|claim| !claim.bound)
            .collect();
        let nudge = |claim: &&Claim| {
            let pv = self
                .world
                .pv_of(claim)
                .filter(|pv| pv.phase == PvPhase::Bound)?;
            let is_nudged = claim.annotation(names::REBOUND) == Some(&pv.meta.uid);
            (!is_nudged)
                .then(|| Write::annotate(*claim, json!({names::REBOUND: pv.meta.uid})).into())
        };
        // A claim with no PV at all is past a move's help.
        let awaited = lost.iter().any(|claim| self.world.pv_of(claim).is_some());
        lost.iter().find_map(nudge).or(awaited.then(Step::idle))
    }
}

//! The passes of one update, and putting them on the disks.

use super::Task;
use super::member::Member;
use crate::agent::transfer::engine::{describe_pass, not_now, refusal};
use crate::agent::transfer::fill::Job;
use crate::agent::transfer::incoming::IncomingCopies;
use crate::agent::transfer::orders::Desk;
use crate::agent::transfer::orders::Orders;
use crate::agent::transfer::staging::Staging;
use holdfast_copy::{Control, Form, Result};
use holdfast_plan::api::standby::HeldInstant;
use holdfast_plan::api::transfer::PassReport;
use holdfast_plan::base::object::{Kind, Notice, ObjectRef};
use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

pub struct Passed {
    pub is_exact: bool,
    /// One for each member.
    pub reports: Vec<PassReport>,
}

impl Task<'_> {
    /// Ends what was interrupted, and learns what each member holds.
    pub(super) async fn settle(&mut self, orders: &Orders) -> Result<()> {
        let ids: Vec<String> = orders.keys().cloned().collect();
        let settle = move |copies: &IncomingCopies| {
            ids.iter()
                .map(|id| locked(copies, id, || copies.pooled.settle_standby(id)))
                .collect()
        };
        let held: Vec<_> = self.desk.on_thread(settle).await?;
        for (id, held) in orders.keys().zip(held) {
            let filler = &self.desk.copies.filler;
            self.members
                .entry(id.clone())
                .or_insert_with(|| Member::new(filler.new_replica()))
                .held = held;
        }
        Ok(())
    }

    /// Whether the controller has introduced every member's primary.
    pub(super) fn find_routes(&mut self, orders: &Orders) -> bool {
        let members = orders.iter().zip(self.members.values_mut());
        let routes: Vec<_> = members
            .map(|((id, order), member)| self.desk.route(id, order, &mut member.key))
            .collect();
        routes.iter().all(Option::is_some)
    }

    /// One pass for each member. Without `instant`, each is asked for what suits it.
    pub(super) async fn pass(&mut self, orders: &Orders, instant: Option<Form>) -> Result<Passed> {
        let desk = self.desk;
        let wanted: Vec<Option<String>> = self
            .members
            .iter()
            .map(|(id, member)| member.held.as_ref().map(|_| id.clone()))
            .collect();
        let stagings = desk
            .on_thread(move |copies| {
                wanted
                    .iter()
                    .map(|id| id.as_deref().map(|id| staging_for(copies, id)).transpose())
                    .collect::<Result<Vec<_>>>()
            })
            .await?;
        let mut jobs = Vec::new();
        for (((id, order), member), staging) in
            orders.iter().zip(self.members.values_mut()).zip(&stagings)
        {
            let control = Arc::new(Control::drawing_on(desk.copies.standby_budget.clone()));
            control.limit(order.bytes_per_second);
            let route = desk
                .route(id, order, &mut member.key)
                .ok_or_else(|| not_now("its volume's agent has not been introduced"))?;
            let form = instant.unwrap_or(if member.passes.is_empty() {
                Form::Compared
            } else {
                Form::Patch
            });
            jobs.push(Job {
                target: id.clone(),
                order: order.clone(),
                route,
                drafted: !member.needs_whole_pass(),
                form,
                staging: staging.clone(),
                has_connected: AtomicBool::new(false),
                replica: member.replica.clone(),
                files: Arc::default(),
                control,
            });
        }
        let controls: Vec<_> = jobs.iter().map(|job| job.control.clone()).collect();
        let shows_progress = super::is_moving(orders) || stagings.iter().any(Option::is_none);
        let started = Instant::now();
        let outcome = desk
            .supervise(jobs, shows_progress, |copies, jobs| {
                Ok(copies.filler.fill_each(jobs))
            })
            .await?;
        let mut reports = Vec::new();
        for (((member, staging), control), outcome) in self
            .members
            .values_mut()
            .zip(stagings)
            .zip(controls)
            .zip(&outcome)
        {
            desk.copies
                .filler
                .sources
                .operations
                .standby_bytes
                .inc_by(control.progress().sent);
            if outcome.is_ok() {
                member.keep(staging);
            }
            reports.push(describe_pass(
                &member.replica.lock(),
                started.elapsed(),
                control.progress().done,
            ));
        }
        let is_exact = crate::agent::transfer::fill::together(outcome)?;
        Ok(Passed { is_exact, reports })
    }

    /// Makes the passes so far the group's new instant.
    pub(super) async fn commit(&mut self, orders: &Orders, instant: HeldInstant) -> Result<()> {
        let mut updates = Vec::new();
        for ((id, order), member) in orders.iter().zip(self.members.values_mut()) {
            let last_pass_of = order
                .standby
                .as_ref()
                .and_then(|standby| standby.last_pass_of.clone());
            updates.push((
                id.clone(),
                std::mem::take(&mut member.passes),
                HeldInstant {
                    last_pass_of,
                    ..instant.clone()
                },
            ));
        }
        let prepare = move |copies: &IncomingCopies| {
            updates.into_iter().try_for_each(|(id, passes, instant)| {
                let passes: Vec<&File> = passes.iter().map(|pass| &***pass).collect();
                locked(copies, &id, || {
                    copies.pooled.prepare_update(&id, &passes, instant)
                })
            })
        };
        self.reported_at = Instant::now();
        let prepared = self.desk.on_thread(prepare).await;
        // If any member failed, this is what lets the others' updates go.
        let settled = prepared.and(self.settle(orders).await);
        let is_applied = self.members.values().all(|member| {
            member
                .held
                .as_ref()
                .is_some_and(|held| held.id == instant.id)
        });
        if settled.is_err() || !is_applied {
            self.members.values_mut().for_each(Member::start_afresh);
        }
        orders
            .keys()
            .for_each(|id| self.desk.copies.objects.wake(id));
        settled
    }

    /// Puts on record that the group's instant was still current at the last look.
    pub(super) async fn record_confirmation(&mut self, orders: &Orders) -> Result<()> {
        let Some(later) = self.confirmed.take() else {
            return Ok(());
        };
        confirm(self.desk, orders, later).await?;
        self.reported_at = Instant::now();
        Ok(())
    }

    /// After a pass that compared everything.
    pub(super) fn tell_of_differences(&self) {
        for (id, member) in &self.members {
            let files = member.silent_differences(jiff::Timestamp::now());
            let object = self.desk.copies.objects.volume(id).filter(|_| files > 0);
            let Some((claim, node)) = object
                .as_ref()
                .and_then(|it| Some((it.spec.claim.as_ref()?, &it.spec.node)))
            else {
                continue;
            };
            let about = ObjectRef::new(Kind::Claim, &claim.namespace, &claim.name, &claim.uid);
            let message = format!(
                "{files} files of its standby on {node} differed from the volume's, although their sizes and times did not. \
                They are copied again; check both nodes' disks"
            );
            self.desk.copies.filler.sources.events.post(Notice::warning(
                about,
                "StandbyDiffered",
                message,
            ));
        }
    }
}

pub async fn confirm(desk: Desk<'_>, orders: &Orders, later: HeldInstant) -> Result<()> {
    let ids: Vec<String> = orders.keys().cloned().collect();
    let confirm = move |copies: &IncomingCopies| {
        ids.iter()
            .try_for_each(|id| locked(copies, id, || copies.pooled.confirm_instant(id, &later)))
    };
    desk.on_thread(confirm).await?;
    orders.keys().for_each(|id| desk.copies.objects.wake(id));
    Ok(())
}

fn locked<T>(
    copies: &IncomingCopies,
    id: &str,
    work: impl FnOnce() -> holdfast_disk::Result<T>,
) -> Result<T> {
    let _lock = copies.filler.sources.locks.blocking_lock(id);
    work().map_err(refusal)
}

fn staging_for(copies: &IncomingCopies, id: &str) -> Result<Arc<Staging>> {
    let pools = &copies.pooled.pools;
    // It changes like a volume that a pod has, and is measured as often.
    pools.update(id, |allocation| allocation.set_published(true));
    let file = pools
        .open_volume(id)
        .and_then(|volume| volume.pool.nameless_file());
    file.map(Staging::new).map_err(refusal)
}

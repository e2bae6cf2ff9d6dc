//! Fills a group's volumes in step: pass after pass, until their orders are met or withdrawn.

use super::engine::{describe_pass, new_party, not_now};
use super::fill::Job;
use super::incoming::IncomingCopies;
use super::orders::{Desk, Orders};
use crate::agent::state::{Turn, Work};
use holdfast_copy::tls::Key;
use holdfast_copy::{Control, Error, Form, Replica, Result};
use holdfast_disk::Data;
use holdfast_plan::agent::copy::{self as plan, Series};
use holdfast_plan::api::transfer::ReceiveState;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// How often a copy that has nothing to do looks again unasked.
const WHILE_IDLE: Duration = Duration::from_secs(60);

struct Task<'a> {
    desk: Desk<'a>,
    targets: BTreeMap<String, Target>,
    /// It is kept from draft to draft, or the source would run away from them.
    turn: Option<Turn>,
    /// Every target has just had a whole pass.
    has_passed: bool,
    failures: u32,
}

struct Target {
    key: Option<Arc<Key>>,
    replica: Arc<Mutex<Replica>>,
    files: Arc<Mutex<Option<Data>>>,
    series: Series,
}

pub async fn run(desk: Desk<'_>) {
    let mut task = Task {
        desk,
        targets: BTreeMap::new(),
        turn: None,
        has_passed: false,
        failures: 0,
    };
    while let Some(orders) = desk.orders() {
        let rest = match task.round(&orders).await {
            Ok(rest) => rest,
            Err(error) => task.after_failure(&orders, error),
        };
        if let Some(rest) = rest {
            task.turn = None;
            desk.rest(&orders, rest).await;
        }
    }
}

fn sort_of(copies: &IncomingCopies, orders: &Orders) -> Work {
    let is_new_snapshot = |id: &String| {
        let volume = copies.objects.volume(id);
        volume.is_some_and(|volume| volume.spec.snapshot().is_some_and(|it| it.handle.is_none()))
    };
    if orders.keys().all(is_new_snapshot) {
        Work::Snapshot
    } else {
        Work::Copy
    }
}

impl Task<'_> {
    /// One pass into each target. Gives the rest to take after it.
    async fn round(&mut self, orders: &Orders) -> Result<Option<Duration>> {
        let desk = self.desk;
        let unmet = orders
            .iter()
            .find(|(id, order)| !plan::is_met(order, &desk.status(id)));
        let Some((_, order)) = unmet else {
            return Ok(Some(WHILE_IDLE));
        };
        let group = order.group.clone();
        if !group.is_empty()
            && desk
                .on_thread(move |copies| copies.filler.has_begun_to_finish(&group))
                .await?
        {
            self.finish(orders).await?;
            orders
                .keys()
                .for_each(|id| desk.report(id, |status| status.state = ReceiveState::Complete));
            return Ok(None);
        }
        if !order.group.iter().all(|id| orders.contains_key(id)) {
            return Err(not_now(
                "another volume of its group is not ready to be filled",
            ));
        }
        let is_of_one_instant = plan::is_of_one_instant(order.goal);
        let wants_instant = is_of_one_instant
            && self.has_passed
            && self.targets.values().all(|it| it.series.is_drafted());
        let form = if wants_instant {
            Form::Instant(new_party(orders.len())?)
        } else {
            Form::Compared
        };
        let Some(jobs) = self.jobs(orders, form) else {
            return Ok(Some(WHILE_IDLE));
        };
        if is_of_one_instant && self.turn.is_none() {
            self.turn = Some(desk.turn(sort_of(desk.copies, orders), orders).await?);
        }

        let began = Timestamp::now();
        let started = Instant::now();
        let is_exact = desk
            .supervise(jobs, true, |copies, jobs| copies.filler.fill_group(jobs))
            .await?;
        for id in orders.keys() {
            desk.report(id, |status| {
                status.finished_at = Some(Time(Timestamp::now()));
                status.taken_at = (is_exact && is_of_one_instant).then_some(Time(began));
            });
        }
        if is_exact {
            self.finish(orders).await?;
        }
        self.after_passes(orders, is_exact, started.elapsed());
        Ok((wants_instant && !is_exact).then(|| self.after_miss(orders)))
    }

    /// Nothing until each has a route.
    fn jobs(&mut self, orders: &Orders, form: Form) -> Option<Vec<Job>> {
        let mut jobs = Vec::new();
        for (id, order) in orders {
            let target = self.targets.entry(id.clone()).or_insert_with(|| Target {
                key: None,
                replica: Arc::new(Mutex::new(self.desk.copies.filler.new_replica())),
                files: Arc::default(),
                series: Series::default(),
            });
            let Some(route) = self.desk.route(id, order, &mut target.key) else {
                continue;
            };
            let control = Arc::new(Control::default());
            control.limit(order.bytes_per_second);
            jobs.push(Job {
                target: id.clone(),
                order: order.clone(),
                route,
                drafted: self.has_passed,
                form,
                staging: None,
                has_connected: AtomicBool::new(false),
                replica: target.replica.clone(),
                files: target.files.clone(),
                control,
            });
        }
        (jobs.len() == orders.len()).then_some(jobs)
    }

    async fn finish(&self, orders: &Orders) -> Result<()> {
        let orders = orders.clone();
        self.desk
            .on_thread(move |copies| {
                let mut members = orders.iter().filter(|(_, order)| !order.group.is_empty());
                members.try_for_each(|(id, _)| copies.filler.note_group_instant(id))?;
                orders
                    .iter()
                    .try_for_each(|(id, order)| copies.filler.finish(id, order))
            })
            .await
    }

    fn after_passes(&mut self, orders: &Orders, is_whole: bool, took: Duration) {
        self.has_passed = true;
        self.failures = 0;
        for ((id, order), target) in orders.iter().zip(self.targets.values_mut()) {
            let pass = describe_pass(
                &target.replica.lock(),
                took,
                self.desk.status(id).progress.done_bytes,
            );
            tracing::debug!(volume = id, goal = ?order.goal, ?pass, "a pass ended");
            let state = target.series.after_pass(order.goal, is_whole, &pass);
            self.desk.report(id, |status| {
                status.round = order.round;
                status.last_pass = Some(pass);
                if is_whole || !self.desk.is_missing_pauses() {
                    status.state = state;
                    plan::tell(status, None, Timestamp::now());
                }
            });
        }
    }

    fn after_miss(&mut self, orders: &Orders) -> Duration {
        self.start_over();
        let miss = self
            .targets
            .values()
            .find_map(|target| target.replica.lock().tracking().miss.clone());
        let Some(why) = miss else {
            return plan::after_misses(0);
        };
        self.desk.tell(orders, ReceiveState::Waiting, Some(why));
        plan::after_misses(
            self.desk
                .copy
                .misses
                .fetch_add(1, Relaxed)
                .saturating_add(1),
        )
    }

    fn after_failure(&mut self, orders: &Orders, error: Error) -> Option<Duration> {
        self.start_over();
        if matches!(error, Error::Cancelled) {
            return None;
        }

        let setback = plan::after_failure(error.is_lasting(), self.failures);
        self.failures = self.failures.saturating_add(1);
        if setback.is_worth_telling || !self.desk.is_missing_pauses() {
            self.desk.tell(
                orders,
                setback.state,
                setback.is_worth_telling.then(|| error.to_string()),
            );
        }
        Some(setback.pause)
    }

    /// The source is not paused again before a whole draft has made that short.
    fn start_over(&mut self) {
        self.has_passed = false;
        self.targets
            .values_mut()
            .for_each(|target| target.series = Series::default());
    }
}

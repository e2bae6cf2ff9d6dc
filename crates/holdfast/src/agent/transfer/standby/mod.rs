//! Keeps a group of standbys up to date: at each interval, drafts until little is left, and then one instant.

mod member;
mod passes;

use self::member::Member;
use super::engine::{new_party, not_now};
use super::orders::{Desk, Orders};
use crate::agent::state::Work;
use holdfast_copy::{Error, Form, Result};
use holdfast_plan::agent::copy::{self as plan, Series};
use holdfast_plan::agent::standby::{IDLE_REPORT, VERIFY_EVERY, taken_at};
use holdfast_plan::api::standby::HeldInstant;
use holdfast_plan::api::transfer::{Goal, PassReport, Receive, ReceiveState};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// How often a standby that waits for its orders looks again unasked.
const WHILE_WAITING: Duration = Duration::from_secs(60);
/// More bytes than a filesystem writes by itself after it is thawed.
const TRACES_OF_A_THAW: u64 = 4 << 20;
/// An idle standby's look at its primary may take this long, or else one interval, before its true age is reported.
const QUICK_LOOK: Duration = Duration::from_secs(2);

struct Task<'a> {
    desk: Desk<'a>,
    members: BTreeMap<String, Member>,
    failures: u32,
    compared_at: Instant,
    /// The instant that the group holds, with a later time at which nothing had changed. It is not on record yet.
    confirmed: Option<HeldInstant>,
    reported_at: Instant,
}

enum Outcome {
    Updated,
    Idle,
    Missed(Option<String>),
}

pub async fn run(desk: Desk<'_>) {
    let mut task = Task {
        desk,
        members: BTreeMap::new(),
        failures: 0,
        compared_at: Instant::now(),
        confirmed: None,
        reported_at: Instant::now(),
    };
    while let Some(orders) = desk.orders() {
        let rest = match task.round(&orders).await {
            Ok(rest) => rest,
            Err(error) => task.after_failure(&orders, error).await,
        };
        desk.rest(&orders, rest).await;
    }
}

fn is_moving(orders: &Orders) -> bool {
    orders
        .values()
        .any(|order| order.standby.as_ref().is_some_and(|it| it.moving))
}

fn interval(orders: &Orders) -> Duration {
    let intervals = orders
        .values()
        .filter_map(|order| Some(order.standby.as_ref()?.interval()));
    intervals
        .min()
        .unwrap_or(WHILE_WAITING)
        .max(Duration::from_secs(1))
}

/// An idle standby counts as one interval old, which is no longer so once an update is overdue. It never returns.
async fn stop_passing_for_current(
    desk: Desk<'_>,
    orders: &Orders,
    confirmed: Option<HeldInstant>,
) -> Infallible {
    tokio::time::sleep(interval(orders).max(QUICK_LOOK)).await;
    if let Some(later) = confirmed
        && let Err(error) = passes::confirm(desk, orders, later).await
    {
        tracing::warn!(%error, "cannot record a standby's age");
    }
    for id in orders.keys() {
        desk.report(id, |status| status.idle = false);
    }
    std::future::pending().await
}

impl Task<'_> {
    /// Gives the rest to take after it.
    async fn round(&mut self, orders: &Orders) -> Result<Duration> {
        let started = Instant::now();
        self.settle(orders).await?;
        let Some(first) = orders.values().next() else {
            return Ok(WHILE_WAITING);
        };
        let has_routes = self.find_routes(orders);
        if first.group.len() > orders.len() {
            return Err(not_now("another standby of its group is not ready"));
        }
        if !has_routes {
            return Err(not_now(
                "its volume's agent has not answered; check that agent",
            ));
        }
        // A move orders its last passes one at a time.
        if orders.values().any(|order| order.goal != first.goal) {
            return Ok(WHILE_WAITING);
        }
        if self.compared_at.elapsed() > VERIFY_EVERY && !is_moving(orders) {
            self.members.values_mut().for_each(Member::start_afresh);
        }
        for (id, member) in &mut self.members {
            member.prune(
                self.desk
                    .copies
                    .objects
                    .volume(id)
                    .map_or(0, |it| it.spec.size_bytes),
            );
        }
        if first.goal == Goal::Final {
            return self.last_pass(orders).await.map(|()| WHILE_WAITING);
        }

        let overdue = stop_passing_for_current(self.desk, orders, self.confirmed.clone());
        let (outcome, reports) = tokio::select! {
            updated = self.update_in_turn(orders) => updated?,
            never = overdue => match never {},
        };
        self.report(orders, &outcome, reports);
        Ok(match outcome {
            Outcome::Missed(_) => plan::after_misses(self.desk.copy.misses.load(Relaxed)),
            _ => interval(orders).saturating_sub(started.elapsed()),
        })
    }

    async fn update_in_turn(&mut self, orders: &Orders) -> Result<(Outcome, Vec<PassReport>)> {
        let is_long = self.members.values().any(Member::needs_whole_pass);
        let sort = if is_long { Work::Copy } else { Work::Update };
        let _turn = self.desk.turn(sort, orders).await?;
        self.update(orders).await
    }

    /// Also gives the reports of the last draft.
    async fn update(&mut self, orders: &Orders) -> Result<(Outcome, Vec<PassReport>)> {
        let began = Timestamp::now();
        let current = self
            .common_instant()
            .filter(|_| self.members.values().all(|member| member.passes.is_empty()));
        let mut reports = self.pass(orders, None).await?.reports;
        if reports.iter().all(|report| !report.incremental) {
            self.compared_at = Instant::now();
        }
        self.tell_of_differences();
        if let Some(current) = current
            && self.is_whole_and_unchanged()
        {
            self.confirmed = Some(HeldInstant {
                taken_at: taken_at(began),
                ..current
            });
            if self.reported_at.elapsed() > IDLE_REPORT {
                self.record_confirmation(orders).await?;
            }
            return Ok((Outcome::Idle, reports));
        }
        // It is about to stop passing for current, so its age must be right.
        self.record_confirmation(orders).await?;
        orders
            .keys()
            .for_each(|id| self.desk.report(id, |status| status.idle = false));

        let mut series = vec![Series::default(); reports.len()];
        let mut may_be_at_rest = self.may_be_at_rest(&reports);
        loop {
            for (series, report) in series.iter_mut().zip(&reports) {
                series.after_pass(Goal::Consistent, false, report);
            }
            if !std::mem::take(&mut may_be_at_rest) && series.iter().all(Series::is_drafted) {
                break;
            }
            let began = Timestamp::now();
            reports = self.pass(orders, None).await?.reports;
            // Nothing changed between the last two drafts, so they hold one instant without a pause.
            if self.is_whole_and_unchanged() {
                self.commit(orders, instant(new_party(0)?.number, began, orders))
                    .await?;
                return Ok((Outcome::Updated, reports));
            }
        }
        let party = new_party(orders.len())?;
        let began = Timestamp::now();
        if !self
            .pass(orders, Some(Form::Instant(party)))
            .await?
            .is_exact
        {
            let why = self
                .members
                .values()
                .find_map(|member| member.tracking().miss);
            return Ok((Outcome::Missed(why), reports));
        }
        self.commit(orders, instant(party.number, began, orders))
            .await?;
        Ok((Outcome::Updated, reports))
    }

    fn is_whole_and_unchanged(&self) -> bool {
        self.members
            .values()
            .all(|member| member.held.is_some() && member.tracking().is_unchanged)
    }

    /// A thaw writes to an image's filesystem, so one that is frozen for each change would never be idle.
    fn may_be_at_rest(&self, drafts: &[PassReport]) -> bool {
        let is_image = |id: &String| {
            self.desk
                .copies
                .objects
                .volume(id)
                .is_some_and(|it| it.spec.rules().is_sealed())
        };
        self.members.keys().any(is_image)
            && drafts
                .iter()
                .all(|draft| draft.compared_bytes <= TRACES_OF_A_THAW)
    }

    fn common_instant(&self) -> Option<HeldInstant> {
        let first = self.members.values().next()?.held.clone()?;
        self.members
            .values()
            .all(|member| member.held.as_ref().is_some_and(|held| held.id == first.id))
            .then_some(first)
    }

    /// The primary is fenced and unmounted, and the standby is about to take its place.
    async fn last_pass(&mut self, orders: &Orders) -> Result<()> {
        let is_met = |(order, member): (&Receive, &Member)| {
            let wanted = order.standby.as_ref().map(|standby| &standby.last_pass_of);
            member.held.as_ref().map(|held| &held.last_pass_of) == wanted
        };
        if !orders.values().zip(self.members.values()).all(is_met) {
            let began = Timestamp::now();
            if !self.pass(orders, None).await?.is_exact {
                return Err(not_now("the old copy changed during the last pass"));
            }
            self.commit(orders, instant(new_party(0)?.number, began, orders))
                .await?;
        }
        self.desk.tell(orders, ReceiveState::Complete, None);
        Ok(())
    }

    fn report(&mut self, orders: &Orders, outcome: &Outcome, reports: Vec<PassReport>) {
        self.failures = 0;
        let misses = &self.desk.copy.misses;
        match outcome {
            Outcome::Missed(None) => {}
            Outcome::Missed(why) => {
                misses.fetch_add(1, Relaxed);
                self.desk.tell(orders, ReceiveState::Waiting, why.clone());
            }
            Outcome::Updated | Outcome::Idle => {
                misses.store(0, Relaxed);
                self.desk.tell(orders, ReceiveState::Complete, None);
            }
        }
        let is_moving = is_moving(orders);
        for ((id, order), pass) in orders.iter().zip(reports) {
            self.desk.report(id, |status| {
                status.idle = matches!(outcome, Outcome::Idle);
                status.silent_since = None;
                // A move needs no instant, only a recent draft.
                if is_moving {
                    status.state = ReceiveState::Drafted;
                    status.round = order.round;
                    status.last_pass = Some(pass);
                    status.finished_at = Some(Time(Timestamp::now()));
                }
            });
        }
    }

    async fn after_failure(&mut self, orders: &Orders, error: Error) -> Duration {
        // A pass that broke off has left these useless, and their room may be what it lacked.
        self.members
            .values_mut()
            .filter(|member| member.needs_whole_pass())
            .for_each(Member::start_afresh);
        if matches!(error, Error::Cancelled) {
            return Duration::ZERO;
        }
        if let Err(error) = self.record_confirmation(orders).await {
            tracing::warn!(%error, "cannot record a standby's age");
        }
        let setback = plan::after_failure(error.is_lasting(), self.failures);
        self.failures = self.failures.saturating_add(1);
        self.desk.tell(
            orders,
            setback.state,
            setback.is_worth_telling.then(|| error.to_string()),
        );
        for id in orders.keys() {
            self.desk.report(id, |status| {
                let since = status.silent_since.take().or(taken_at(Timestamp::now()));
                status.silent_since = since.filter(|_| matches!(error, Error::Link(_)));
                status.idle = false;
            });
        }
        setback.pause
    }
}

fn instant(number: u64, began: Timestamp, orders: &Orders) -> HeldInstant {
    HeldInstant {
        id: format!("{number:016x}"),
        taken_at: taken_at(began),
        group: orders.keys().cloned().collect(),
        last_pass_of: None,
    }
}

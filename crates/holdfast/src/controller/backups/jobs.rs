//! Starts the work that is due as soon as it may run, and tries again what failed.

use super::desk::Desk;
use super::store::Opened;
use super::target::Keeper;
use super::{chores, restore, take};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use holdfast_backup::{Error, Result};
use holdfast_plan::rules::backup::mirror;
use holdfast_plan::rules::backup::work::{self, Job, Task};
use jiff::Timestamp;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A look reads only the cache.
const LOOK_EVERY: Duration = Duration::from_millis(250);
const ROUTINE_EVERY: Duration = Duration::from_secs(5);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LAST_RETRY: Duration = Duration::from_secs(120);

struct Setback {
    wait: Duration,
    at: Instant,
}

/// Never returns.
pub async fn run(desk: &Desk<'_>, keepers: &[Keeper<'_>]) {
    desk.report(mirror::drop_unnamed_targets).await;
    let mut running = FuturesUnordered::new();
    let mut under_way: Vec<Job> = Vec::new();
    let mut started = HashSet::new();
    let mut setbacks: HashMap<String, Setback> = HashMap::new();
    let mut routine_at = Instant::now();
    loop {
        let has_routine = routine_at.elapsed() > ROUTINE_EVERY;
        let look = desk.read(|world| {
            let mut jobs = work::ordered(world, Timestamp::now());
            if has_routine {
                jobs.extend(work::routine(world, Timestamp::now()));
            }
            jobs
        });
        let due = tokio::select! {
            Some(ended) = running.next() => {
                let (job, outcome): (Job, Outcome) = ended;
                under_way.retain(|other| other.id != job.id);
                started.remove(&job.id);
                note(&mut setbacks, job, outcome);
                continue;
            }
            due = async { tokio::time::sleep(LOOK_EVERY).await; look.await } => due,
        };
        if has_routine {
            routine_at = Instant::now();
            setbacks.retain(|_, setback| setback.at.elapsed() < 10 * LAST_RETRY);
        }
        for job in due {
            let keeper = keepers
                .iter()
                .find(|keeper| keeper.setting.name == job.target);
            let Some((keeper, state)) = keeper.and_then(|keeper| Some((keeper, keeper.state()?)))
            else {
                continue;
            };
            let is_resting = setbacks
                .get(&job.id)
                .is_some_and(|it| it.at.elapsed() < it.wait);
            if is_resting || started.contains(&job.id) {
                continue;
            }
            // A job that is only told that its target is down takes no other's turn.
            if state.is_ok() {
                if !job.may_start_beside(&Vec::from_iter(&under_way), &desk.settings) {
                    continue;
                }
                under_way.push(job.clone());
            }
            started.insert(job.id.clone());
            running.push(attempt(keeper, state, job));
        }
    }
}

/// Even a job that succeeded rests a moment, as the cache may not show its end yet.
fn note(setbacks: &mut HashMap<String, Setback>, job: Job, outcome: Outcome) {
    let before = setbacks.get(&job.id).map(|setback| setback.wait);
    let wait = match outcome {
        Outcome::Failed => before.map_or(FIRST_RETRY, |wait| LAST_RETRY.min(wait * 2)),
        Outcome::Done | Outcome::PutOff => FIRST_RETRY,
    };
    setbacks.insert(
        job.id,
        Setback {
            wait,
            at: Instant::now(),
        },
    );
}

enum Outcome {
    Done,
    /// Its target is not ready.
    PutOff,
    Failed,
}

async fn attempt(keeper: &Keeper<'_>, state: Result<Arc<Opened>>, job: Job) -> (Job, Outcome) {
    let opened = match state {
        Ok(opened) => opened,
        Err(error) => {
            let why = format!("backup target {} is not ready: {error}", job.target);
            tell(keeper, &job, &why, error.is_lasting()).await;
            return (job, Outcome::PutOff);
        }
    };
    let outcome = match &job.task {
        Task::BackUp { request, order } => take::run(keeper, &opened, request, order).await,
        Task::Restore(order) => restore::run(keeper, &opened, order).await,
        Task::Delete(name) => chores::delete(keeper, &opened, name).await,
        Task::Verify(name, word) => chores::verify(keeper, &opened, name, word.as_deref()).await,
        Task::Prune(repository) => chores::prune(keeper, &opened, repository).await,
    };
    holdfast_disk::release_memory();
    let Err(error) = outcome else {
        return (job, Outcome::Done);
    };
    if error != Error::Cancelled {
        tracing::warn!(job = job.id, %error, "work on a backup failed");
        keeper.doubt();
        tell(keeper, &job, &error.to_string(), error.is_lasting()).await;
    }
    (job, Outcome::Failed)
}

async fn tell(keeper: &Keeper<'_>, job: &Job, why: &str, is_lasting: bool) {
    let setback = |world: &_| work::tell_of_setback(world, job, why, is_lasting, Timestamp::now());
    keeper.desk.report(setback).await;
}

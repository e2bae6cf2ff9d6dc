//! Plays histories on every core until enough faults have been passed, or one fails.

use super::acts::Act;
use super::history::{History, Outcome};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::time::Instant;

const DEFAULT_FAULTS: u64 = 1500;

#[derive(Default)]
struct Tally {
    started: u64,
    deeds: usize,
    faults: usize,
    mishaps: usize,
    failure: Option<String>,
}

pub fn run(mix: &[Act]) {
    let wanted = setting("HOLDFAST_FAULTS").unwrap_or(DEFAULT_FAULTS) as usize;
    let first_seed = setting("HOLDFAST_FIRST_SEED").unwrap_or(0);
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let tally = Mutex::new(Tally::default());
    let began = Instant::now();
    std::thread::scope(|scope| {
        for _ in 0..threads.min(wanted) {
            scope.spawn(|| {
                while let Some(number) = next_history(&tally, wanted) {
                    play(first_seed + number, mix, &tally);
                }
            });
        }
    });
    let tally = tally.into_inner().unwrap();
    let seconds = began.elapsed().as_secs_f64();
    println!(
        "{} faults of nodes, disks and the API in {seconds:.1} s on {threads} threads, {:.0} a second, \
         beside {} faults of the controller and {} deeds, in {} histories",
        tally.faults,
        tally.faults as f64 / seconds,
        tally.mishaps,
        tally.deeds,
        tally.started
    );
    if let Some(failure) = tally.failure {
        panic!("{failure}");
    }
}

fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().expect("a whole number"))
}

fn next_history(tally: &Mutex<Tally>, wanted: usize) -> Option<u64> {
    let mut tally = tally.lock().unwrap();
    if tally.failure.is_some() || tally.faults >= wanted {
        return None;
    }
    tally.started += 1;
    Some(tally.started - 1)
}

fn play(seed: u64, mix: &[Act], tally: &Mutex<Tally>) {
    let history = History::draw(seed, mix);
    let rerun = format!("play it again with HOLDFAST_FIRST_SEED={seed} HOLDFAST_FAULTS=1");
    let Ok(outcome) = catch_unwind(AssertUnwindSafe(|| history.play())) else {
        tally.lock().unwrap().failure = Some(format!("seed {seed} panicked; {rerun}"));
        return;
    };
    if count(&outcome, tally) {
        let shortest = history.shrink(outcome);
        let violation = shortest.violation.unwrap();
        let report = format!("seed {seed}: {violation}\n{}{rerun}", shortest.trace);
        tally.lock().unwrap().failure = Some(report);
    }
}

/// Whether this is the first failure. It stops the other threads.
fn count(outcome: &Outcome, tally: &Mutex<Tally>) -> bool {
    let mut tally = tally.lock().unwrap();
    tally.deeds += outcome.deeds;
    tally.faults += outcome.faults;
    tally.mishaps += outcome.mishaps;
    if tally.failure.is_some() {
        return false;
    }
    tally.failure = outcome.violation.as_ref().map(ToString::to_string);
    tally.failure.is_some()
}

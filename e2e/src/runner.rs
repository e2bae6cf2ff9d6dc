//! Runs named scenarios that share a cluster.
//!
//! Rust's own runner cannot keep an order, or take down what its tests share. This one takes the same arguments for
//! listing and choosing tests, and prints the same verdicts.

use std::process::ExitCode;
use std::time::Instant;
use xtask::guest;

struct Scenario<T> {
    name: String,
    body: Box<dyn Fn(&T) + Sync>,
}

/// Scenarios that share what one function sets up, and run in the order given.
///
/// Each must also pass alone, as it gets a fresh setup when it is chosen by name or the one before it has failed.
pub struct Group<T> {
    name: &'static str,
    setup: Box<dyn Fn() -> T + Sync>,
    scenarios: Vec<Scenario<T>>,
    in_guest: bool,
}

/// A function's own name, without its module.
fn name_of<F>(_: &F) -> &'static str {
    let path = std::any::type_name::<F>();
    path.rsplit("::").next().unwrap_or(path)
}

impl Group<()> {
    /// One scenario that starts a cluster of its own, or needs none.
    pub fn alone(body: impl Fn() + Sync + 'static) -> Self {
        let name = name_of(&body);
        let scenario = Scenario {
            name: name.into(),
            body: Box::new(move |()| body()),
        };
        Self {
            name,
            setup: Box::new(|| ()),
            scenarios: vec![scenario],
            in_guest: false,
        }
    }
}

impl<T> Group<T> {
    /// The group is named after `setup`, which runs only if one of its scenarios is chosen.
    pub fn sharing(setup: impl Fn() -> T + Sync + 'static) -> Self {
        Self {
            name: name_of(&setup),
            setup: Box::new(setup),
            scenarios: Vec::new(),
            in_guest: false,
        }
    }

    /// Adds the scenario `GROUP::FUNCTION`.
    pub fn scenario(mut self, body: impl Fn(&T) + Sync + 'static) -> Self {
        let name = format!("{}::{}", self.name, name_of(&body));
        self.scenarios.push(Scenario {
            name,
            body: Box::new(body),
        });
        self
    }

    /// Runs the whole group in one boot of Debian's kernel.
    pub fn in_guest(mut self) -> Self {
        self.in_guest = true;
        self
    }
}

/// A [`Group`], whatever it shares.
pub trait Scenarios {
    fn names(&self) -> Vec<&str>;
    /// Runs the scenarios with these names, and returns how many passed.
    fn run(&self, chosen: &[&str]) -> usize;
}

impl<T: Send> Scenarios for Group<T> {
    fn names(&self) -> Vec<&str> {
        self.scenarios.iter().map(|it| it.name.as_str()).collect()
    }

    fn run(&self, chosen: &[&str]) -> usize {
        if self.in_guest && !guest::is_inside() {
            return run_in_guest(chosen);
        }
        let keeps_failures = std::env::var_os("HOLDFAST_KEEP").is_some();
        let mut shared = None;
        let mut obstacle = None;
        let mut passed = 0;
        for scenario in &self.scenarios {
            let name = scenario.name.as_str();
            if !chosen.contains(&name) {
                continue;
            }
            if let Some(obstacle) = obstacle {
                println!("test {name} ... FAILED (not run, as {obstacle})");
                continue;
            }
            let start = Instant::now();
            let Some(state) = shared.take().or_else(|| on_thread(name, &self.setup)) else {
                println!("test {name} ... FAILED (in its setup)");
                obstacle = Some("the setup failed");
                continue;
            };
            // A panic drops the state, so a cluster writes its report and no later scenario meets what was left.
            let body = &scenario.body;
            shared = on_thread(name, move || {
                body(&state);
                state
            });
            let seconds = start.elapsed().as_secs();
            if shared.is_some() {
                println!("test {name} ... ok ({seconds} s)");
                passed += 1;
            } else {
                println!("test {name} ... FAILED ({seconds} s)");
                obstacle = keeps_failures.then_some("a failed cluster is being kept");
            }
        }
        passed
    }
}

/// Gives nothing after a panic. The thread's name is in the panic's message, and in the name of a cluster.
fn on_thread<T: Send>(name: &str, work: impl FnOnce() -> T + Send) -> Option<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().name(name.into());
        let running = thread.spawn_scoped(scope, work).expect("a new thread");
        running.join().ok()
    })
}

fn run_in_guest(chosen: &[&str]) -> usize {
    let program = std::env::current_exe().expect("this program's path");
    let mut command = vec![program.to_string_lossy().into_owned(), "--exact".into()];
    command.extend(chosen.iter().map(|name| name.to_string()));
    let mut passed = 0;
    let status = guest::run(&command, |line| {
        if line.starts_with("test result: ") {
            return;
        }
        println!("{line}");
        if line.starts_with("test ") && line.contains(" ... ok") {
            passed += 1;
        }
    });
    if let Err(error) = status {
        eprintln!("{error:#}");
    }
    passed
}

#[derive(Default)]
struct Choice {
    list: bool,
    exact: bool,
    only_ignored: bool,
    filters: Vec<String>,
    skips: Vec<String>,
}

impl Choice {
    fn parse(mut words: impl Iterator<Item = String>) -> Self {
        let mut choice = Self::default();
        while let Some(word) = words.next() {
            match word.as_str() {
                "--list" => choice.list = true,
                "--exact" => choice.exact = true,
                "--ignored" => choice.only_ignored = true,
                "--skip" => choice.skips.extend(words.next()),
                // These mean nothing here, where scenarios run one at a time and print as they go.
                "--format" | "--test-threads" | "--color" => drop(words.next()),
                "--nocapture" | "--no-capture" | "--show-output" | "--include-ignored"
                | "--quiet" | "-q" => {}
                flag if flag.starts_with("--test-threads=") => {}
                flag if flag.starts_with('-') => panic!("unknown flag {flag}"),
                _ => choice.filters.push(word),
            }
        }
        choice
    }

    fn takes(&self, name: &str) -> bool {
        let matches = |filter: &String| match self.exact {
            true => name == filter,
            false => name.contains(filter),
        };
        let is_wanted = self.filters.is_empty() || self.filters.iter().any(matches);
        is_wanted && !self.only_ignored && !self.skips.iter().any(matches)
    }
}

/// The `main` of a file of scenarios. The file needs `harness = false` in `e2e/Cargo.toml`.
pub fn run(groups: &[&dyn Scenarios]) -> ExitCode {
    let choice = Choice::parse(std::env::args().skip(1));
    let mut passed = 0;
    let mut total = 0;
    for group in groups {
        let mut chosen = group.names();
        chosen.retain(|name| choice.takes(name));
        if choice.list {
            chosen.iter().for_each(|name| println!("{name}: test"));
        } else if !chosen.is_empty() {
            total += chosen.len();
            passed += group.run(&chosen);
        }
    }
    if choice.list {
        return ExitCode::SUCCESS;
    }
    let failed = total - passed;
    let verdict = if failed == 0 { "ok" } else { "FAILED" };
    println!("test result: {verdict}. {passed} passed; {failed} failed");
    ExitCode::from(u8::from(failed > 0))
}

/// Names the next step of an ordered story, so that a failure shows how far it came.
pub fn step(name: &str) {
    println!("step: {name}");
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    fn first(_: &()) {}
    fn broken(_: &()) {
        panic!("as intended");
    }
    fn last(_: &()) {}

    /// How many of the chosen scenarios passed, and how often the setup ran.
    fn run_with(filters: &str, setup: fn()) -> (usize, usize) {
        let setups = Arc::new(AtomicUsize::new(0));
        let counter = Arc::clone(&setups);
        let group = Group::sharing(move || {
            counter.fetch_add(1, SeqCst);
            setup();
        });
        let group = group.scenario(first).scenario(broken).scenario(last);
        let choice = Choice::parse(filters.split_whitespace().map(String::from));
        let mut chosen = group.names();
        chosen.retain(|name| choice.takes(name));
        (group.run(&chosen), setups.load(SeqCst))
    }

    #[test]
    fn scenarios_that_pass_share_one_setup() {
        assert_eq!(run_with("first last", || ()), (2, 1));
        assert_eq!(run_with("--skip broken", || ()), (2, 1));
    }

    #[test]
    fn after_a_failure_the_rest_run_on_a_fresh_setup() {
        assert_eq!(run_with("", || ()), (2, 2));
    }

    #[test]
    fn a_failed_setup_fails_every_scenario_and_is_not_tried_again() {
        assert_eq!(run_with("", || panic!("as intended")), (0, 1));
    }

    #[test]
    fn nothing_is_set_up_for_no_scenario() {
        assert_eq!(run_with("--exact first", || ()), (0, 0));
    }
}

//! `cargo xtask test`: builds as the user, then runs every test as root, the scenarios a few clusters at a time.

use super::Build;
use anyhow::{Context, Result, ensure};
use serde_json::Value;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::time::Instant;
use xtask::artifacts::{self, DIST_VARIABLE};
use xtask::objects::text;
use xtask::process::{Outcome, Run, as_root};
use xtask::{cmd, tools, workspace};

/// A test that hangs must not take the whole run's time.
const LIMIT: &str = "20m";
const CHAOS: &str = "chaos";
/// What `.cargo/config.toml` sets for tests, and `sudo` would drop.
const FROM_CARGO: [&str; 2] = ["RUST_TEST_THREADS", "PROPTEST_RNG_SEED"];

#[derive(clap::Args)]
pub struct Arguments {
    /// Run only the scenarios whose `file::test` name has one of these in it
    names: Vec<String>,
    /// How many tests run at once
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    jobs: u8,
    #[command(flatten)]
    build: Build,
}

struct Job {
    name: String,
    command: Command,
}

/// A test program, and the folder of its package.
struct Program {
    name: String,
    path: PathBuf,
    package: PathBuf,
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        tools::for_cluster()?;
        artifacts::lab_init()?;
        let dist = self.build.folder()?;
        let (scenarios, units): (Vec<_>, Vec<_>) = build()?
            .into_iter()
            .partition(|test| test.package.ends_with("e2e"));
        let job = |name: String, program: &Path, package: &Path, words: &[&str]| {
            let mut command = as_root("env");
            command
                .arg(format!("{DIST_VARIABLE}={}", dist.display()))
                .current_dir(package);
            command.arg(format!("CARGO_MANIFEST_DIR={}", package.display()));
            command.args(
                FROM_CARGO
                    .iter()
                    .filter_map(|name| Some(format!("{name}={}", std::env::var(name).ok()?))),
            );
            command.arg(format!(
                "INSTA_WORKSPACE_ROOT={}",
                workspace::root().display()
            ));
            command
                .args(["timeout", "--foreground", LIMIT])
                .arg(program)
                .args(words);
            Job { name, command }
        };
        let chaos = [CHAOS, "--seed", "1", "--faults", "11", "--nodes", "2"];
        let mut jobs = vec![job(
            CHAOS.into(),
            &std::env::current_exe()?,
            workspace::root(),
            &chaos,
        )];
        for file in &scenarios {
            let listed = cmd!(file.path, "--list", "--format", "terse").read()?;
            for test in listed
                .lines()
                .filter_map(|line| line.strip_suffix(": test"))
            {
                let words = ["--exact", test, "--include-ignored"];
                jobs.push(job(
                    format!("{}::{test}", file.name),
                    &file.path,
                    &file.package,
                    &words,
                ));
            }
        }
        if self.names.is_empty() {
            let mut examples = workspace::cargo();
            examples.args(["test", "--doc", "--locked"]);
            let quick = units
                .iter()
                .map(|unit| job(unit.name.clone(), &unit.path, &unit.package, &[]));
            jobs.splice(
                ..0,
                quick.chain([Job {
                    name: "examples in comments".into(),
                    command: examples,
                }]),
            );
        } else {
            for name in &self.names {
                ensure!(
                    jobs.iter().any(|job| job.name.contains(name)),
                    "no scenario has {name:?} in its name"
                );
            }
            jobs.retain(|job| self.names.iter().any(|name| job.name.contains(name)));
        }
        run_all(jobs, self.jobs)
    }
}

fn build() -> Result<Vec<Program>> {
    let mut cargo = workspace::cargo();
    cargo.args([
        "test",
        "--no-run",
        "--locked",
        "--message-format=json-render-diagnostics",
    ]);
    let output = cargo
        .stderr(Stdio::inherit())
        .output()
        .context("cannot start cargo")?;
    ensure!(output.status.success(), "the tests do not build");
    let program = |message: Value| {
        let package = Path::new(message["manifest_path"].as_str()?)
            .parent()?
            .to_owned();
        let name = text(&message["target"]["name"]).into();
        let path = message["executable"].as_str()?.into();
        (message["profile"]["test"] == true).then_some(Program {
            name,
            path,
            package,
        })
    };
    let messages = output
        .stdout
        .split(|byte| *byte == b'\n')
        .filter_map(|line| serde_json::from_slice(line).ok());
    let mut programs: Vec<_> = messages.filter_map(program).collect();
    programs.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(programs)
}

/// How many tests passed and failed. A program that is no test runner, or that crashed, counts as one.
fn tally(outcome: &Outcome) -> (u32, u32) {
    let summaries: Vec<_> = outcome
        .stdout
        .lines()
        .filter(|line| line.starts_with("test result: "))
        .collect();
    let count = |word: &str| -> u32 {
        let figures = summaries.iter().filter_map(|line| {
            line.split_once(word)?
                .0
                .rsplit(' ')
                .next()?
                .parse::<u32>()
                .ok()
        });
        figures.sum()
    };
    match outcome.code {
        0 if summaries.is_empty() => (1, 0),
        0 => (count(" passed"), 0),
        _ => (count(" passed"), count(" failed").max(1)),
    }
}

fn run_all(jobs: Vec<Job>, at_once: u8) -> Result<()> {
    let queue = Mutex::new(jobs.into_iter());
    let (give, take) = std::sync::mpsc::channel();
    let mut passed = 0;
    let mut failed = 0;
    let mut failures = Vec::new();
    std::thread::scope(|scope| {
        for give in vec![give; at_once.into()] {
            let queue = &queue;
            scope.spawn(move || {
                while let Some(mut job) = queue.lock().ok().and_then(|mut jobs| jobs.next()) {
                    let start = Instant::now();
                    let unstarted = |error| Outcome {
                        code: -1,
                        stdout: String::new(),
                        stderr: format!("{error:#}"),
                    };
                    give.send((
                        job.name,
                        job.command.outcome().unwrap_or_else(unstarted),
                        start.elapsed(),
                    ))
                    .ok();
                }
            });
        }
        for (name, outcome, took) in take {
            let (good, bad) = tally(&outcome);
            passed += good;
            failed += bad;
            if bad > 0 {
                println!("FAILED {name} after {} s: {outcome}", took.as_secs());
                failures.push(name);
            } else if good > 0 {
                println!("ok     {name} ({good} in {} s)", took.as_secs());
            }
        }
    });
    println!("{passed} passed, {failed} failed");
    ensure!(failures.is_empty(), "these failed: {}", failures.join(", "));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crash_is_a_failure_whatever_was_printed() {
        let tally = |code, stdout: &str| {
            tally(&Outcome {
                code,
                stdout: stdout.into(),
                stderr: String::new(),
            })
        };
        assert_eq!(
            tally(0, "test result: ok. 12 passed; 0 failed; 0 ignored"),
            (12, 0)
        );
        assert_eq!(
            tally(101, "test result: FAILED. 3 passed; 2 failed; 0 ignored"),
            (3, 2)
        );
        assert_eq!(tally(124, "running 1 test"), (0, 1));
        assert_eq!(tally(0, "no leak"), (1, 0));
    }
}

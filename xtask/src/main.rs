//! Builds, tests and measures Holdfast on a real cluster.

mod tasks;

use clap::Parser;

fn main() -> std::process::ExitCode {
    match tasks::Task::parse().run() {
        Ok(()) => std::process::ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            std::process::ExitCode::FAILURE
        }
    }
}

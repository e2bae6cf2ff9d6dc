//! The command line.

use clap::Parser;
use std::process::ExitCode;

#[derive(Parser)]
#[command(name = "kubectl-holdfast", version, about)]
enum Command {
    /// Run the node agent
    #[cfg(target_os = "linux")]
    Agent(crate::agent::Options),
    /// Run the controller
    Controller(crate::controller::Options),
}

pub fn main() -> ExitCode {
    let command = Command::parse();
    let run = async {
        match command {
            #[cfg(target_os = "linux")]
            Command::Agent(options) => crate::agent::run(options).await,
            Command::Controller(options) => crate::controller::run(options).await,
        }
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    match runtime.map_err(anyhow::Error::from).and_then(|runtime| runtime.block_on(run)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

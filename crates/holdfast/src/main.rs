//! One binary: the node agent, the controller and the kubectl plugin.

#[cfg(target_os = "linux")]
mod agent;
mod cli;
mod controller;

fn main() -> std::process::ExitCode {
    cli::main()
}

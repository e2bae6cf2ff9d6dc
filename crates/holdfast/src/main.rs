//! One binary: the node agent, the controller and the kubectl plugin.

#[cfg(target_os = "linux")]
mod agent;
mod cli;
mod cluster;
mod controller;
mod guard;
#[cfg(target_os = "linux")]
mod import_reader;
mod service;

fn main() -> std::process::ExitCode {
    cli::main()
}

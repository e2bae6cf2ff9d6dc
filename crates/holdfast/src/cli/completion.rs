//! `completion`: scripts for shells.

use super::{Command, Exit, terminal};
use clap::CommandFactory;

#[derive(Debug, clap::Args)]
pub struct Options {
    shell: clap_complete::Shell,
}

pub fn run(options: Options) -> anyhow::Result<Exit> {
    let mut script = Vec::new();
    clap_complete::generate(options.shell, &mut Command::command(), "kubectl-holdfast", &mut script);
    terminal::print(&String::from_utf8_lossy(&script))?;
    Ok(Exit::Fine)
}

//! The most memory that each program held while some work went on, with its child processes.

use super::{CONTROLLERS_NODE, NODE};
use anyhow::Result;
use std::fs;
use std::path::Path;
use std::time::Duration;
use xtask::lab::Lab;

const INTERVAL: Duration = Duration::from_millis(50);

/// In MiB.
#[derive(Default)]
pub struct Peaks {
    pub restic: f64,
    pub agent: f64,
    pub controller: f64,
}

impl Peaks {
    pub fn during(lab: &Lab, work: impl FnOnce() -> Result<()> + Send) -> Result<Self> {
        let node = lab.path_on(NODE, "/proc")?;
        let controllers_node = lab.path_on(CONTROLLERS_NODE, "/proc")?;
        let mut peaks = Self::default();
        std::thread::scope(|scope| {
            let worker = scope.spawn(work);
            while !worker.is_finished() {
                peaks.restic = peaks.restic.max(resident(&node, "restic", ""));
                peaks.agent = peaks.agent.max(resident(&node, "holdfast", ""));
                let controller = resident(&controllers_node, "holdfast", "controller");
                peaks.controller = peaks.controller.max(controller);
                std::thread::sleep(INTERVAL);
            }
            let ended = worker.join();
            ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })?;
        Ok(peaks)
    }
}

/// The sum over a node's processes whose program ends in `program`, and whose command line has `word`.
fn resident(proc: &Path, program: &str, word: &str) -> f64 {
    let of_process = |folder: &Path| {
        let path = fs::read_link(folder.join("exe")).ok()?;
        path.to_str().filter(|path| path.ends_with(program))?;
        let words = fs::read_to_string(folder.join("cmdline")).ok()?;
        words.find(word)?;
        let status = fs::read_to_string(folder.join("status")).ok()?;
        let (_, rest) = status.split_once("VmRSS:")?;
        rest.split_whitespace().next()?.parse::<f64>().ok()
    };
    let processes = fs::read_dir(proc).into_iter().flatten().flatten();
    let kibibytes: f64 = processes.filter_map(|it| of_process(&it.path())).sum();
    kibibytes / 1024.0
}

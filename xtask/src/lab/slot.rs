//! At most three labs run on a machine, and none outlives the run that made it.
//!
//! A lab holds the lock on a slot file, which names it. A keeper process shares that lock and takes the lab down when
//! its owner's pipe closes, however the owner ended. If the keeper is killed too, the next run finds the name in an
//! unlocked slot.

use super::{Lab, ROOT};
use crate::cmd;
use anyhow::{Context, Result};
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Stdio};
use std::time::Duration;

const SLOTS: usize = 3;
const KEEP: &str = "keep";

pub struct Keeper(Child);

impl Keeper {
    pub fn start(name: &str, init: &Path) -> Result<Self> {
        let slot = take_slot(name)?;
        let log = File::options()
            .create(true)
            .append(true)
            .open(Path::new(ROOT).join("keeper.log"))?;
        // Its own process group keeps Ctrl-C from it.
        let keeper = cmd!(init, "keep", name)
            .stdin(Stdio::piped())
            .stdout(slot)
            .stderr(log)
            .process_group(0)
            .spawn();
        Ok(Self(keeper.with_context(|| {
            format!("cannot start {}", init.display())
        })?))
    }

    /// Has the lab taken down, and waits for that.
    pub fn finish(mut self) {
        if !self.0.wait().is_ok_and(|status| status.success()) {
            eprintln!("The cluster was not fully removed: see {ROOT}/keeper.log");
        }
    }

    pub fn release(mut self) -> Result<()> {
        let mut pipe = self.0.stdin.take().context("no pipe to the keeper")?;
        Ok(pipe.write_all(KEEP.as_bytes())?)
    }
}

/// The keeper's whole life.
pub fn keep(lab: &Lab) -> Result<()> {
    if std::io::read_to_string(std::io::stdin()).unwrap_or_default() != KEEP {
        return lab.down();
    }
    while lab.folder.exists() {
        std::thread::sleep(Duration::from_secs(1));
    }
    Ok(())
}

fn take_slot(name: &str) -> Result<File> {
    // Labs hold an administrator's token, and root runs programs from there.
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(ROOT)?;
    anyhow::ensure!(
        fs::symlink_metadata(ROOT)?.uid() == 0,
        "{ROOT} is not root's: remove it"
    );
    let mut said = false;
    loop {
        let free: Vec<_> = (0..SLOTS)
            .filter_map(|number| try_slot(number).transpose())
            .collect::<Result<_>>()?;
        if let Some((number, slot)) = free.into_iter().next() {
            fs::write(slot_path(number), name)?;
            return Ok(slot);
        }
        if !said {
            said = true;
            // Not `eprintln!`, which a test's runner would hold back until the end.
            writeln!(
                std::io::stderr(),
                "Waiting for one of these clusters to end: {}",
                Lab::all().join(", ")
            )?;
        }
        std::thread::sleep(Duration::from_millis(fastrand::u64(300..900)));
    }
}

fn slot_path(number: usize) -> String {
    format!("{ROOT}/slot-{number}")
}

fn try_slot(number: usize) -> Result<Option<(usize, File)>> {
    let mut slot = File::options()
        .read(true)
        .append(true)
        .create(true)
        .open(slot_path(number))?;
    if slot.try_lock().is_err() {
        return Ok(None);
    }
    let mut last = String::new();
    slot.read_to_string(&mut last)?;
    if let Ok(abandoned) = Lab::open(&last)
        && let Err(error) = abandoned.down()
    {
        eprintln!("Cannot remove the abandoned cluster {last}: {error:#}");
    }
    Ok(Some((number, slot)))
}

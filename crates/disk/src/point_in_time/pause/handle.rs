//! The agent's end of a pause.

use super::{Miss, Order, Report};
use crate::os::pods::Pods;
use crate::os::{Folder, Host, IoContext, Result, cgroup};
use crate::point_in_time::notes::Note;
use crate::volume::kinds::Writers;
use serde::{Deserialize, Serialize};
use std::io::{BufRead, BufReader, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;
use std::time::Duration;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ending {
    /// For how long anything was held up.
    pub length: Duration,
    pub miss: Option<Miss>,
}

/// It lasts until it is ended or dropped, and never past its deadline.
pub struct Pause {
    /// The watchdog's input, whose end is the order to thaw.
    release: Option<ChildStdin>,
    reports: Receiver<Report>,
}

impl Pause {
    /// Returns once all the writers have stopped. `program` must call [`super::watchdog::run`].
    pub fn begin(
        program: Command,
        host: &Host,
        notes: &Path,
        writers: &[&Writers],
        longest: Duration,
    ) -> Result<Self, Ending> {
        let started = Self::start(program, host, notes, writers, longest);
        let pause = started.map_err(|error| Ending {
            length: Duration::ZERO,
            miss: Some(error.into()),
        })?;
        match pause.next_report() {
            Report::Still => Ok(pause),
            Report::Ended(ending) => Err(ending),
        }
    }

    fn start(
        mut program: Command,
        host: &Host,
        notes: &Path,
        writers: &[&Writers],
        longest: Duration,
    ) -> Result<Self> {
        let mut pods = Pods::default();
        let mut roots = Vec::new();
        for writers in writers {
            match writers {
                Writers::Pods(some) => pods.0.extend(some.0.iter().cloned()),
                Writers::Filesystem(root) => roots.push(root),
            }
        }
        let order = Order {
            host_root: host.prefix().into(),
            notes: notes.into(),
            longest,
            cgroups: cgroup::of_pods(host, &pods)?,
            filesystems: roots.iter().map(|root| shared_path(root)).collect(),
        };
        let mut own_notes: Vec<Note> = order
            .cgroups
            .iter()
            .map(|cgroup| Note::of_cgroup(notes, cgroup))
            .collect();
        for root in roots {
            let stat = rustix::fs::fstat(root).io_context(|| root.doing("examine", ""))?;
            own_notes.push(Note::of_filesystem(notes, stat.st_dev));
        }
        let starting = || "start the watchdog of a pause";
        // A container has not ended while anything holds its log open.
        program
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let mut watchdog = program.spawn().io_context(starting)?;
        let mut release = watchdog.stdin.take();
        let (tell, reports) = channel();
        thread::Builder::new()
            .spawn(move || attend(watchdog, &own_notes, &tell))
            .io_context(starting)?;
        if let Some(input) = &mut release {
            let line = serde_json::to_string(&order).io_context(starting)?;
            writeln!(input, "{line}").io_context(starting)?;
        }
        Ok(Self { release, reports })
    }

    /// There was an instant only if the ending has no miss.
    pub fn end(mut self) -> Ending {
        self.release = None;
        loop {
            if let Report::Ended(ending) = self.next_report() {
                return ending;
            }
        }
    }

    fn next_report(&self) -> Report {
        let lost = Ending {
            length: Duration::ZERO,
            miss: Some(Miss::Failed("the watchdog of the pause was killed".into())),
        };
        self.reports.recv().unwrap_or(Report::Ended(lost))
    }
}

/// Passes the watchdog's reports on, and thaws at once if it dies, whatever the reader of the volumes is waiting for.
fn attend(mut watchdog: Child, notes: &[Note], tell: &Sender<Report>) {
    let lines = watchdog
        .stdout
        .take()
        .into_iter()
        .flat_map(|reports| BufReader::new(reports).lines());
    for report in lines.map_while(|line| serde_json::from_str(&line.ok()?).ok()) {
        let _ = tell.send(report);
    }
    if watchdog.wait().is_ok_and(|status| status.success()) {
        return;
    }
    for error in notes.iter().filter_map(|note| note.thaw().err()) {
        tracing::error!(%error, "a pod or an image may still be frozen; restart the agent");
    }
}

/// Where a child finds a folder that we have open.
fn shared_path(folder: &Folder) -> PathBuf {
    format!(
        "/proc/{}/fd/{}",
        std::process::id(),
        folder.as_fd().as_raw_fd()
    )
    .into()
}

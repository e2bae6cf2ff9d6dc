//! The process that holds a pause.

use super::frozen::{Cgroup, Filesystem};
use super::{Ending, Miss, Order, Report};
use crate::os::{Host, IoContext, Result, cgroup};
use std::io::{self, Write};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;
use std::time::{Duration, Instant};

const LOOK_EVERY: Duration = Duration::from_micros(500);

enum News {
    FilesystemsFrozen(Result<()>),
    Released,
}

/// Carries out the order on standard input, and reports on standard output.
pub fn run() {
    let ending = read_order().and_then(|order| hold(&order));
    let failed = |error: crate::Error| Ending {
        length: Duration::ZERO,
        miss: Some(error.into()),
    };
    report(&Report::Ended(ending.unwrap_or_else(failed)));
}

fn read_order() -> Result<Order> {
    let mut line = String::new();
    io::stdin()
        .read_line(&mut line)
        .io_context(|| "read the order to pause")?;
    serde_json::from_str(&line).io_context(|| "read the order to pause")
}

/// The agent may be dead, and that must not stop us.
fn report(report: &Report) {
    let _ = writeln!(io::stdout(), "{}", serde_json::json!(report));
}

fn hold(order: &Order) -> Result<Ending> {
    let left = cgroup::leave_container(&Host::open(&order.host_root)?);
    // A frozen image holds up only writes, and the next agent thaws it by its note.
    if !order.cgroups.is_empty() {
        left?;
    }
    let lock = |path: &std::path::PathBuf| Cgroup::lock(path, &order.notes);
    let mut cgroups = order.cgroups.iter().map(lock).collect::<Result<Vec<_>>>()?;
    let mut filesystems = Vec::new();
    let prepared = cgroups
        .iter_mut()
        .try_for_each(Cgroup::prepare)
        .and_then(|()| {
            order.filesystems.iter().try_for_each(|path| {
                Filesystem::prepare(path, &order.notes).map(|it| filesystems.push(it))
            })
        });
    let ending = prepared.and_then(|()| pause(&cgroups, &mut filesystems, order.longest));
    cgroups.iter().for_each(Cgroup::tidy);
    filesystems.iter().for_each(Filesystem::tidy);
    ending
}

/// The pods stop first, as a process that waits for a frozen filesystem cannot be stopped.
fn pause(cgroups: &[Cgroup], filesystems: &mut [Filesystem], longest: Duration) -> Result<Ending> {
    let (tell, news) = channel();
    watch_input(tell.clone())?;
    let began = Instant::now();
    let deadline = began + longest;
    let mut misses = Vec::new();
    thread::scope(|scope| {
        let freeze = || {
            let frozen = filesystems.iter_mut().try_for_each(Filesystem::freeze);
            let _ = tell.send(News::FilesystemsFrozen(frozen));
        };
        let held = freeze_cgroups(cgroups, deadline).and_then(|()| {
            thread::Builder::new()
                .spawn_scoped(scope, freeze)
                .io_context(|| "start a thread")?;
            await_release(&news, deadline)
        });
        misses.extend(held.err());
        // They do not wait for a freeze that is still writing.
        misses.extend(cgroups.iter().filter_map(|cgroup| cgroup.thaw().err()));
    });
    misses.extend(filesystems.iter_mut().filter_map(|it| it.thaw().err()));
    Ok(Ending {
        length: began.elapsed(),
        miss: misses.into_iter().next(),
    })
}

fn watch_input(tell: Sender<News>) -> Result<()> {
    let watch = move || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        let _ = tell.send(News::Released);
    };
    thread::Builder::new()
        .spawn(watch)
        .map(drop)
        .io_context(|| "start a thread")
}

fn freeze_cgroups(cgroups: &[Cgroup], deadline: Instant) -> Result<(), Miss> {
    loop {
        let stopped = cgroups
            .iter()
            .map(Cgroup::freeze)
            .collect::<Result<Vec<bool>>>()?;
        if !stopped.contains(&false) {
            return Ok(());
        }
        if Instant::now() >= deadline {
            return Err(Miss::NotStopped);
        }
        thread::sleep(LOOK_EVERY);
    }
}

fn await_release(news: &Receiver<News>, deadline: Instant) -> Result<(), Miss> {
    let next = || news.recv_timeout(deadline.saturating_duration_since(Instant::now()));
    match next() {
        Ok(News::FilesystemsFrozen(frozen)) => frozen?,
        Ok(News::Released) | Err(_) => return Err(Miss::NotStopped),
    }
    report(&Report::Still);
    next().map(drop).map_err(|_| Miss::RanOut)
}

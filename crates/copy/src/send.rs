//! The sending end of a pass.

use crate::blocks::Blocks;
use crate::control::{Control, Progress};
use crate::error::{IoContext, Result};
use crate::exchange::Exchange;
use crate::frame::{FrameReader, FrameWriter};
use crate::link::{Closer, Link};
use crate::message::{Change, Following, Input, Request};
use crate::root::Root;
use crate::scope;
use crate::tree::{self, Pinned};
use crate::walk::Walk;
use holdfast_track::{Changes, ScanControl, Subject, Tracker};
use rustix::fs::{self, Advice, FileType};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

/// How often a sender that is busy scanning shows that it is alive.
const WHILE_SCANNING: Duration = Duration::from_millis(200);

/// Read the request, make the source as still as it demands, `send`, check that it held still, and `finish`.
pub struct Sender {
    pub(crate) exchange: Exchange,
    closer: Closer,
    following: Option<Following>,
}

impl Sender {
    pub fn accept(link: Link) -> Result<(Self, Request)> {
        let mut input = FrameReader::new(link.reader);
        input.next_frame()?;
        let mut first = Input(input.unread());
        let request = first.request()?;
        let following = first.following();
        input.leave(0);
        let exchange = Exchange::new(input, FrameWriter::new(link.writer));
        let sender = Self {
            exchange,
            closer: link.closer,
            following,
        };
        Ok((sender, request))
    }

    /// Sends what the receiver lacks. The source may change meanwhile, and the copy is then only a draft.
    pub fn send(&mut self, source: Root, control: &Control) -> Result<()> {
        control.run(self.closer.clone(), || {
            self.accept_request(source)?;
            let total = AtomicU64::new(0);
            let ended = AtomicBool::new(false);
            std::thread::scope(|scope| {
                let walk = || {
                    let outcome = Walk::new(&mut self.exchange, &total)
                        .and_then(|walk| walk.run(source, None));
                    ended.store(true, Relaxed);
                    outcome
                };
                let walking = tree::deep_thread()
                    .spawn_scoped(scope, walk)
                    .io_context("start a thread to read")?;
                // Only the progress bar needs the total, so a failure to measure is none.
                let _ = tree::deep_thread()
                    .spawn_scoped(scope, || total.store(measure(source, &ended), Relaxed));
                tree::join(walking)
            })
        })
    }

    /// Whether the receiver can take a tracked pass.
    pub fn is_followed(&self) -> bool {
        self.following.is_some()
    }

    /// Like `send`, but compares only what changed, if the receiver holds the result of the tracker's last scan.
    /// The subject is the source or a snapshot of it. If it cannot be scanned, all of the source is compared.
    pub fn send_changes(
        &mut self,
        source: Root,
        tracker: &mut Tracker,
        subject: Subject,
        control: &Control,
    ) -> Result<()> {
        if !self.is_followed() {
            return self.send(source, control);
        }
        let scanned = control.run(self.closer.clone(), || self.scan(tracker, subject, control))?;
        match scanned {
            Ok(changes) => control.run(self.closer.clone(), || self.send_listed(source, changes)),
            Err(error) => {
                let caveat = format!("the volume's changes cannot be tracked: {error}");
                self.exchange.out.put(&Change::Caveat(caveat.as_bytes()));
                self.send(source, control)
            }
        }
    }

    fn scan<'a>(
        &mut self,
        tracker: &'a mut Tracker,
        subject: Subject<'a>,
        control: &Control,
    ) -> Result<std::io::Result<Changes<'a>>> {
        let since = self.following.and_then(|it| it.since);
        let scan_control = &ScanControl::default();
        let (running, ended) = channel::<()>();
        std::thread::scope(|scope| {
            let scan = move || {
                let _running = running;
                tracker.scan(subject, since, scan_control)
            };
            let scanning = tree::deep_thread()
                .spawn_scoped(scope, scan)
                .io_context("start a thread to read")?;
            while ended.recv_timeout(WHILE_SCANNING) == Err(RecvTimeoutError::Timeout) {
                self.exchange.progress.files = scan_control.entries_seen();
                let reported = control.check().and_then(|()| self.exchange.flush());
                reported.inspect_err(|_| scan_control.cancel())?;
            }
            self.exchange.progress.files = 0;
            Ok(tree::join(scanning))
        })
    }

    fn send_listed(&mut self, source: Root, mut changes: Changes) -> Result<()> {
        let scanned = match source {
            Root::Tree(_) => Root::Tree(changes.root()),
            Root::Image(_) => Root::Image(changes.root()),
        };
        if let Some(fallback) = &changes.fallback {
            let caveat = fallback.to_string();
            self.exchange.out.put(&Change::Caveat(caveat.as_bytes()));
        }
        scope::announce(&mut self.exchange, &mut changes)?;
        self.accept_request(scanned)?;
        let total = AtomicU64::new(changes.bytes);
        let walk = || Walk::new(&mut self.exchange, &total)?.run(scanned, Some(&mut changes));
        std::thread::scope(|scope| {
            tree::deep_thread()
                .spawn_scoped(scope, walk)
                .io_context("start a thread to read")
                .and_then(tree::join)
        })
    }

    fn accept_request(&mut self, source: Root) -> Result<()> {
        self.exchange.out.put(&Change::Accept {
            image: source.is_image(),
        });
        self.exchange.out.flush()?;
        match source {
            // A loop device writes past the page cache, so what an earlier pass left there may be stale.
            Root::Image(file) => {
                fs::fadvise(file, 0, None, Advice::DontNeed).io_context("drop the cached pages of")
            }
            Root::Tree(_) => Ok(()),
        }
    }

    /// How many entries were no longer where a scan had seen them. A source that held still has none.
    pub fn missed_entries(&self) -> u64 {
        self.exchange.missed_entries
    }

    /// Tells the receiver whether the pass was exact, or why it has none, and waits for it to hang up.
    pub fn finish(mut self, outcome: Result<bool>) {
        match outcome {
            Ok(exact) => {
                let Progress { done, files, .. } = self.exchange.progress;
                self.exchange.out.put(&Change::Progress {
                    done,
                    total: done,
                    files,
                });
                self.exchange.out.put(&Change::Seal { exact });
            }
            Err(error) => self.exchange.out.put(&Change::Refuse {
                message: error.to_string().as_bytes(),
                lasting: error.is_lasting(),
            }),
        }
        if self.exchange.out.flush().is_ok() {
            self.exchange.input.drain();
        }
    }

    /// How many files the pass had to create or patch.
    pub fn changed_files(&self) -> u64 {
        self.exchange.changed_files
    }
}

fn measure(source: Root, ended: &AtomicBool) -> u64 {
    let bytes = || match source {
        Root::Image(file) => Blocks::new(file, &fs::fstat(file).io_context("measure")?).measure(),
        Root::Tree(root) => measure_folder(root, b".", 0, ended),
    };
    bytes().unwrap_or(0)
}

fn measure_folder(
    parent: BorrowedFd,
    name: &[u8],
    depth: usize,
    ended: &AtomicBool,
) -> Result<u64> {
    tree::check_depth(depth)?;
    let folder = tree::open_folder(parent, name)?;
    let mut total: u64 = 0;
    for name in tree::list(folder.as_fd())?
        .iter()
        .take_while(|_| !ended.load(Relaxed))
    {
        let Some(Pinned { stat, .. }) = Pinned::at(folder.as_fd(), name)? else {
            continue;
        };
        let bytes = match FileType::from_raw_mode(stat.st_mode) {
            FileType::Directory => {
                measure_folder(folder.as_fd(), name, depth + 1, ended).unwrap_or(0)
            }
            FileType::RegularFile => {
                let data = (stat.st_size as u64).min(stat.st_blocks as u64 * 512);
                data / tree::link_count(&stat).max(1)
            }
            _ => 0,
        };
        total = total.saturating_add(bytes);
    }
    Ok(total)
}

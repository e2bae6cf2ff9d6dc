//! The sending end of a pass.

use crate::aside::Aside;
use crate::control::{Control, Progress};
use crate::entries::Sink;
use crate::error::{IoContext, Result};
use crate::exchange::Exchange;
use crate::frame::{FrameReader, FrameWriter};
use crate::link::{Closer, Link};
use crate::measure::measure;
use crate::message::Form;
use crate::message::{Change, Following, Input, Request};
use crate::patch::{self, Tally};
use crate::root::Root;
use crate::scope;
use crate::tree;
use crate::walk::Walk;
use holdfast_track::Checkpoint;
use holdfast_track::{Changes, ScanControl, Subject, Tracker};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, SystemTime};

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
        let mut request = first.request()?;
        let following = first.following();
        if let Some(following) = following {
            request.form = following.form;
        }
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
        let since = self.since();
        let scanned = self.keep_alive(control, move |scanning| {
            tracker.scan(subject, since, scanning)
        })?;
        self.send_scanned(source, scanned, control)
    }

    /// The scan whose changes the receiver holds.
    pub fn since(&self) -> Option<Checkpoint> {
        self.following?.since
    }

    /// Runs `work` on a thread with a deep stack, which waits for no network. This one shows the receiver that we live.
    pub fn keep_alive<T: Send>(
        &mut self,
        control: &Control,
        work: impl FnOnce(&ScanControl) -> T + Send,
    ) -> Result<T> {
        let scan_control = &ScanControl::default();
        let (running, ended) = channel::<()>();
        control.run(self.closer.clone(), || {
            std::thread::scope(|scope| {
                let work = move || {
                    let _running = running;
                    work(scan_control)
                };
                let working = tree::deep_thread()
                    .spawn_scoped(scope, work)
                    .io_context("start a thread to read")?;
                while ended.recv_timeout(WHILE_SCANNING) == Err(RecvTimeoutError::Timeout) {
                    self.exchange.progress.files = scan_control.entries_seen();
                    let reported = control.check().and_then(|()| self.exchange.flush());
                    reported.inspect_err(|_| scan_control.cancel())?;
                }
                self.exchange.progress.files = 0;
                Ok(tree::join(working))
            })
        })
    }

    /// Sends what a scan listed, in the form that was asked for if it can. If the scan failed, all is compared.
    pub fn send_scanned(
        &mut self,
        source: Root,
        scanned: std::io::Result<Changes>,
        control: &Control,
    ) -> Result<()> {
        let mut changes = match scanned {
            Ok(changes) => changes,
            Err(error) => {
                let caveat = format!("the volume's changes cannot be tracked: {error}");
                self.exchange.out.put(&Change::Caveat(caveat.as_bytes()));
                return self.send(source, control);
            }
        };
        let scanned = source.at(changes.root());
        let wants_patch = self.following.is_some_and(|it| it.form != Form::Compared);
        self.put_fallback(&changes);
        control.run(self.closer.clone(), || {
            if wants_patch && changes.is_incremental {
                self.send_patch(scanned, &mut changes)
            } else {
                self.send_compared(scanned, &mut changes)
            }
        })
    }

    /// Sends the patch that was set aside of `changes`.
    pub fn send_aside(
        &mut self,
        source: Root,
        changes: &Changes,
        aside: Aside,
        control: &Control,
    ) -> Result<()> {
        self.put_fallback(changes);
        self.exchange.out.put(&Change::Patched(changes.checkpoint));
        self.count(aside.tally);
        control.run(self.closer.clone(), || {
            self.accept_request(source)?;
            aside.send(&mut self.exchange.out)
        })
    }

    /// Says why the pass that follows is only a draft, although an instant was asked for.
    pub fn report_miss(&mut self, why: &str) {
        self.exchange.out.put(&Change::Missed(why.as_bytes()));
    }

    fn put_fallback(&mut self, changes: &Changes) {
        if let Some(fallback) = &changes.fallback {
            self.exchange
                .out
                .put(&Change::Caveat(fallback.to_string().as_bytes()));
        }
    }

    fn send_compared(&mut self, scanned: Root, changes: &mut Changes) -> Result<()> {
        scope::announce(&mut self.exchange, changes)?;
        self.accept_request(scanned)?;
        let total = AtomicU64::new(changes.bytes);
        tree::on_deep_thread(|| {
            Walk::new(&mut self.exchange, &total)?.run(scanned, Some(changes))
        })?;
        let Exchange {
            changed_files,
            changed_blocks,
            missed_entries,
            silent_differences,
            ..
        } = self.exchange;
        if !changes.is_incremental && scanned.is_image() && changed_blocks > 0 {
            return self
                .exchange
                .put(Change::DifferedAtRest(time_at_rest(scanned)?));
        }
        if !changes.is_incremental {
            return self.exchange.put(Change::Differed(silent_differences));
        }
        if !changes.has_new_stamps && changed_files + changed_blocks + missed_entries == 0 {
            self.exchange.put(Change::Unchanged)?;
        }
        Ok(())
    }

    fn send_patch(&mut self, scanned: Root, changes: &mut Changes) -> Result<()> {
        self.exchange.out.put(&Change::Patched(changes.checkpoint));
        self.accept_request(scanned)?;
        let tally =
            tree::on_deep_thread(|| patch::write(scanned, changes, &mut self.exchange.out))?;
        self.count(tally);
        if scanned.is_image() && !changes.has_new_stamps && changes.bytes == 0 {
            self.exchange.put(Change::Unchanged)?;
        }
        Ok(())
    }

    /// A patch does not know what the receiver lacks, so all that it holds counts as changed.
    fn count(&mut self, tally: Tally) {
        self.exchange.progress = tally.progress;
        self.exchange.changed_files = tally.progress.files;
        self.exchange.missed_entries = tally.missed_entries;
    }

    fn accept_request(&mut self, source: Root) -> Result<()> {
        self.exchange.out.put(&Change::Accept {
            image: source.is_image(),
        });
        self.exchange.out.flush()?;
        source.drop_stale_pages()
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

/// Since the last write to it, by this node's clock.
fn time_at_rest(image: Root) -> Result<Duration> {
    let changed = rustix::fs::fstat(image.fd())
        .io_context("look at")?
        .st_ctime;
    let written = SystemTime::UNIX_EPOCH + Duration::from_secs(changed.unsigned_abs() + 1);
    Ok(written.elapsed().unwrap_or_default())
}

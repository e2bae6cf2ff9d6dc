//! Takes one volume through a backup: a first pass, drafts, its part in the instant, and what is left to send.

use super::chain::Chain;
use super::kept::Kept;
use super::seat::Seat;
use crate::agent::state::Vigil;
use crate::agent::transfer::meeting::{NoInstant, Verdict};
use crate::agent::transfer::room;
use crate::agent::transfer::source::is_freezable;
use crate::agent::transfer::stillness::missed;
use crate::agent::transfer::trackers::Tracked;
use holdfast_backup::tree::Merged;
use holdfast_backup::{Error, Result};
use holdfast_copy::{Aside, Party, measure};
use holdfast_plan::agent::backup as plan;
use holdfast_plan::agent::copy::Series;
use holdfast_plan::agent::pause::Limit;
use holdfast_plan::api::transfer::{Goal, PassReport};
use holdfast_track::{Changes, Fallback, Subject, Tracker};
use jiff::Timestamp;
use std::fs::File;
use std::os::fd::AsFd;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

const MEDDLING: &str = "something outside its pods changes its files; stop that";

pub struct Member<'a> {
    seat: Seat<'a>,
    /// The seat's limit, before the pods' probes shorten it.
    granted: Limit,
    pub chain: Chain<'a>,
    tracked: Tracked,
    way: Way,
    series: Series,
}

/// How the volume's instant is had.
enum Way {
    /// What changed since the last draft is set aside in the pause.
    Changes,
    /// On btrfs. It is scanned and read afterwards.
    Snapshot(Option<Box<dyn AsFd + Send>>),
    /// A reflink of an image, all of which is read afterwards.
    Twin(Option<File>),
    /// With no tracker and no pod, it is read as it is, and must then be found as it was left.
    Idle { vigil: Vigil, is_confirmed: bool },
    /// With no tracker, for this reason, all of it has to be set aside in the pause.
    Whole { why: String, bytes: u64 },
}

impl<'a> Member<'a> {
    pub fn new(seat: Seat<'a>, mut chain: Chain<'a>, kept: Option<Kept>) -> Self {
        let tracked = match kept {
            Some(kept) => {
                chain.build_on(kept.tree, kept.checkpoint, kept.all_read_at);
                kept.tracked
            }
            None => Tracked::new(seat.sources.trackers.scratch.clone()),
        };
        Self {
            seat,
            granted: seat.limit,
            chain,
            tracked,
            way: Way::Changes,
            series: Series::default(),
        }
    }

    /// Chooses the way, and reads what can be read ahead of the instant. A later try keeps the passes of the earlier.
    pub fn begin(&mut self, is_alone: bool, is_first_try: bool) -> Result<()> {
        self.seat.limit = self.granted.within_probes();
        let seat = self.seat;
        self.series = Series::default();
        if matches!(self.way, Way::Changes) && !is_first_try {
            return Ok(());
        }
        seat.flush()?;
        let is_in_use = seat.is_in_use()?;
        let is_pause_forbidden = is_in_use && !seat.limit.allows_a_pause();
        let forbidden = || Err(Error::Failed(plan::pause_forbidden()));
        if is_pause_forbidden && !is_alone {
            return forbidden();
        }
        if Tracker::wants_snapshots(seat.root.fd()) && self.snapshot().is_some() {
            self.way = Way::Snapshot(None);
            return Ok(());
        }
        if is_pause_forbidden {
            self.way = Way::Twin(None);
            return seat.twin().map_or_else(forbidden, |_| Ok(()));
        }
        let subject = Subject::Live(seat.root.fd());
        let (scanned, _) = seat.scan(
            self.tracked.without_snapshot(),
            subject,
            self.chain.since,
            false,
        );
        let why = match scanned {
            Err(_) if seat.control.is_cancelled() => return Err(Error::Cancelled),
            Err(error) => format!("its changes cannot be tracked: {error}"),
            Ok(Changes {
                fallback: Some(why),
                ..
            }) if seat.root.is_image() && Fallback::is_lasting(&why) => why.to_string(),
            Ok(mut changes) => {
                self.way = Way::Changes;
                return self.chain.read(seat.root, Some(&mut changes)).map(drop);
            }
        };
        self.begin_untracked(why)
    }

    fn begin_untracked(&mut self, why: String) -> Result<()> {
        let seat = self.seat;
        self.chain.start_afresh();
        let lock = seat.sources.locks.blocking_lock(seat.id);
        if !seat.is_in_use()? {
            self.way = Way::Idle {
                vigil: seat.sources.holds.watch(seat.id, lock),
                is_confirmed: !seat.source.is_unguarded(),
            };
            return self.chain.read(seat.root, None).map(drop);
        }
        drop(lock);
        // A frozen filesystem holds up only writes, and a probe's limit would leave no large image a chance.
        if is_freezable(seat.source) {
            self.seat.limit = self.granted;
        }
        self.way = match seat.twin() {
            Some(_) => Way::Twin(None),
            None => Way::Whole {
                why,
                bytes: measure(seat.root, &AtomicBool::new(false)),
            },
        };
        Ok(())
    }

    fn snapshot(&mut self) -> Option<Box<dyn AsFd + Send>> {
        match self
            .tracked
            .subject(self.seat.source.in_pool(), self.seat.root.fd())
        {
            Subject::Snapshot(snapshot) => Some(snapshot),
            Subject::Live(_) => None,
        }
    }

    /// Leaves the pause less to read. True once another draft would leave it no shorter.
    pub fn draft(&mut self) -> Result<bool> {
        let seat = self.seat;
        match &mut self.way {
            Way::Changes => self.draft_changes(),
            // The kubelet mounts it without a word, so only a second reading shows that no pod came and went.
            Way::Idle { is_confirmed, .. } if seat.source.is_unguarded() => {
                let before = self.chain.settle()?;
                self.chain.read(seat.root, None)?;
                *is_confirmed = self.chain.settle()? == before;
                Ok(true)
            }
            _ => Ok(true),
        }
    }

    fn draft_changes(&mut self) -> Result<bool> {
        let seat = self.seat;
        let started = Instant::now();
        seat.flush()?;
        let subject = Subject::Live(seat.root.fd());
        let (scanned, _) = seat.scan(&mut self.tracked.tracker, subject, self.chain.since, false);
        let mut changes = scanned.map_err(|error| scan_failure(seat, error))?;
        keep_draft(seat, &mut self.chain, &mut changes)?;
        let pass = PassReport {
            milliseconds: started.elapsed().as_millis() as u64,
            compared_bytes: changes.bytes,
            tracked: true,
            incremental: changes.is_incremental,
            caveat: None,
        };
        self.series.after_pass(Goal::Consistent, false, &pass);
        Ok(self.series.is_drafted())
    }

    /// Whether a draft is of any use before the first try.
    pub fn wants_drafts(&self) -> Result<bool> {
        match self.way {
            Way::Changes => self.seat.is_in_use(),
            Way::Idle { is_confirmed, .. } => Ok(!is_confirmed),
            _ => Ok(false),
        }
    }

    /// Leaves the pause less to wait for.
    pub fn write_back(&mut self) -> Result<()> {
        self.seat.flush()?;
        match self.way {
            Way::Snapshot(_) => drop(rustix::fs::syncfs(self.seat.root.fd())),
            _ => self.tracked.tracker.write_back(self.seat.root.fd()),
        }
        Ok(())
    }

    /// Every member calls it at once, and all get the same verdict. Nothing in the pause waits for the store.
    pub fn take_instant(&mut self, party: Party) -> Result<Result<Timestamp, NoInstant>> {
        let seat = self.seat;
        let mut time = Timestamp::now();
        let verdict = match self.way {
            Way::Changes => self.capture_changes(party, &mut time)?,
            // One snapshot is an instant by itself.
            Way::Snapshot(_) | Way::Twin(_) if party.members == 1 => self.capture(false),
            _ => seat.attend(party, |is_paused| {
                time = Timestamp::now();
                self.capture(is_paused)
            }),
        };
        // These would keep blocks for nothing until the next try.
        match &mut self.way {
            Way::Snapshot(snapshot) if verdict.is_err() => *snapshot = None,
            Way::Twin(twin) if verdict.is_err() => *twin = None,
            _ => {}
        }
        Ok(verdict.map(|()| time))
    }

    fn capture(&mut self, is_paused: bool) -> Verdict {
        let seat = self.seat;
        let refused = || missed("its pool refused a snapshot; see the agent's log");
        match &self.way {
            Way::Changes => return Err(NoInstant::NotYet),
            Way::Snapshot(_) => {
                self.way = Way::Snapshot(Some(self.snapshot().ok_or_else(refused)?))
            }
            Way::Twin(_) => self.way = Way::Twin(Some(seat.twin().ok_or_else(refused)?)),
            Way::Idle {
                is_confirmed: false,
                ..
            } => return Err(missed(MEDDLING)),
            Way::Idle { vigil, .. } => {
                if vigil.has_seen_a_mount() || seat.is_in_use().map_err(missed)? {
                    return Err(NoInstant::NotYet);
                }
            }
            Way::Whole { why, bytes } => {
                if is_paused {
                    room::check_fits_pause(*bytes, Some(why), seat.limit)?;
                }
                let aside = seat.set_aside(None, *bytes, is_paused)?;
                check_held_still(&aside)?;
                self.chain.queue(aside, None);
            }
        }
        Ok(())
    }

    fn capture_changes(&mut self, party: Party, time: &mut Timestamp) -> Result<Verdict> {
        let seat = self.seat;
        let since = self.chain.since;
        let tracker = &mut self.tracked.tracker;
        let mut scanned = None;
        let mut aside = None;
        let verdict = seat.attend(party, |is_paused| {
            *time = Timestamp::now();
            let tracker = tracker;
            let (changes, is_at_rest) =
                seat.scan(tracker, Subject::Live(seat.root.fd()), since, true);
            let changes = scanned.insert(changes).as_mut().map_err(missed)?;
            if !is_at_rest {
                return Err(missed(
                    "direct writes were still on their way to its disk; see whether that is slow",
                ));
            }
            if !changes.is_incremental {
                return Err(NoInstant::NotYet);
            }
            let bytes = changes.bytes;
            if is_paused {
                room::check_fits_pause(bytes, changes.fallback.as_ref(), seat.limit)?;
            }
            check_held_still(aside.insert(seat.set_aside(Some(changes), bytes, is_paused)?))
        });
        // The tracker builds on this scan from now on, so what it lists must be read whatever the verdict.
        match (scanned, aside) {
            (None, _) => {}
            (Some(Err(error)), _) => return Err(scan_failure(seat, error)),
            (Some(Ok(changes)), Some(aside)) => self.chain.queue(aside, Some(changes.checkpoint)),
            (Some(Ok(mut changes)), None) => keep_draft(seat, &mut self.chain, &mut changes)?,
        }
        Ok(verdict)
    }

    /// Gives the tree of the instant.
    pub fn send_rest(&mut self) -> Result<Merged> {
        let seat = self.seat;
        let is_exact = match std::mem::replace(&mut self.way, Way::Changes) {
            Way::Snapshot(Some(snapshot)) => {
                seat.while_there_is_room(|| self.read_snapshot(snapshot))?
            }
            Way::Twin(Some(twin)) => {
                seat.while_there_is_room(|| self.chain.read(seat.root.at(twin.as_fd()), None))?
            }
            _ => true,
        };
        if !is_exact {
            return Err(Error::Unavailable(format!(
                "the snapshot of volume {} changed while it was read",
                seat.id
            )));
        }
        self.chain.settle()
    }

    fn read_snapshot(&mut self, snapshot: Box<dyn AsFd + Send>) -> Result<bool> {
        let seat = self.seat;
        let opened = snapshot.as_fd().try_clone_to_owned();
        let root = opened.map_err(|error| scan_failure(seat, error))?;
        let subject = Subject::Snapshot(snapshot);
        // The tracker keeps the snapshot even if it cannot scan it, and all of it is then read.
        let (scanned, _) = seat.scan(&mut self.tracked.tracker, subject, self.chain.since, false);
        self.chain
            .read(seat.root.at(root.as_fd()), scanned.ok().as_mut())
    }

    /// What the next backup can build on, if anything.
    pub fn into_kept(self, merged: Merged) -> Option<Kept> {
        Some(Kept {
            tracked: self.tracked,
            checkpoint: self.chain.since?,
            tree: merged.tree,
            all_read_at: self.chain.all_read_at,
        })
    }
}

/// Sets the changes aside, which is fast whatever the store's speed. Failing that, they go straight to the store.
fn keep_draft(seat: Seat, chain: &mut Chain, changes: &mut Changes) -> Result<()> {
    let bytes = changes.bytes;
    if changes.is_incremental
        && let Ok(aside) = seat.set_aside(Some(changes), bytes, false)
    {
        chain.queue(aside, Some(changes.checkpoint));
        return Ok(());
    }
    chain.read(seat.root, Some(changes)).map(drop)
}

fn check_held_still(aside: &Aside) -> Verdict {
    aside
        .is_as_scanned()
        .then_some(())
        .ok_or_else(|| missed(MEDDLING))
}

fn scan_failure(seat: Seat, error: std::io::Error) -> Error {
    if seat.control.is_cancelled() {
        return Error::Cancelled;
    }
    Error::Unavailable(format!(
        "cannot find what changed in volume {}: {error}",
        seat.id
    ))
}

//! Sends a volume as it was inside a pause. What must be read then is kept on this node, and sent afterwards.

use super::engine::{not_now, refusal, root_of};
use super::meeting::{NoInstant, Verdict};
use super::room;
use super::source::{Member, Pass, Sources, is_freezable};
use super::stillness::{self, missed};
use super::trackers::Tracked;
use crate::agent::backends::Source;
use holdfast_copy::{Aside, Party, Result, Root};
use holdfast_disk::Volume;
use holdfast_plan::agent::pause::Limit;
use holdfast_track::{Changes, Subject};
use std::sync::mpsc::{RecvTimeoutError, channel};

/// One pass's place in a meeting.
#[derive(Clone, Copy)]
struct Seat<'a> {
    sources: &'a Sources,
    id: &'a str,
    source: &'a dyn Source,
    party: Party,
    limit: Limit,
    allows_live_copy: bool,
    is_for_standby: bool,
}

/// True if the copy is exact. If it cannot be, a draft is sent.
pub fn send(pass: &mut Pass, party: Party, allows_live_copy: bool) -> Result<bool> {
    let source = pass.sources.open(pass.id)?;
    let limit = pass.pause_limit(&*source)?;
    let seat = Seat {
        sources: pass.sources,
        id: pass.id,
        source: &*source,
        party,
        limit: limit.within_probes(),
        allows_live_copy,
        is_for_standby: pass.is_for_standby(),
    };
    let tracked = pass.tracked();
    let mut tracked = tracked.lock();
    let data = source.data().map_err(refusal)?;
    let root = root_of(&data);
    let sent = if let Some(miss) = tracked.untold_miss.take() {
        seat.excuse();
        Sent::Nothing(Err(miss))
    } else if !pass.sender.is_followed() || tracked.is_coarse {
        // A frozen filesystem holds up only writes, and the probe's limit would leave no large image a chance.
        let limit = if is_freezable(&*source) {
            limit
        } else {
            seat.limit
        };
        compare_all(pass, Seat { limit, ..seat }, &mut tracked)?
    } else if !tracked.tracker.builds_on(pass.sender.since()) {
        seat.excuse();
        Sent::Nothing(Err(NoInstant::NotYet))
    } else if tracked.takes_snapshots() {
        send_snapshot(pass, seat, &mut tracked, root)?
    } else {
        send_aside(pass, seat, &mut tracked, root)?
    };
    let verdict = match sent {
        Sent::Pass(verdict) => verdict,
        Sent::Nothing(verdict) => {
            drop(tracked);
            report(pass, seat, &verdict)?;
            pass.send_live()?;
            verdict.and(Err(NoInstant::NotYet))
        }
    };
    Ok(match verdict {
        Ok(()) => true,
        Err(NoInstant::Missed(_)) => allows_live_copy,
        Err(NoInstant::NotYet) => false,
    })
}

enum Sent {
    Pass(Verdict),
    Nothing(Verdict),
}

/// Says why the pass that follows is only a draft. A receiver of the first release understands only a refusal.
fn report(pass: &mut Pass, seat: Seat, verdict: &Verdict) -> Result<()> {
    match verdict {
        Err(NoInstant::Missed(_)) if seat.allows_live_copy => {}
        Err(NoInstant::Missed(why)) if pass.sender.is_followed() => pass.sender.report_miss(why),
        Err(NoInstant::Missed(why)) => return Err(not_now(why)),
        _ => {}
    }
    Ok(())
}

impl Seat<'_> {
    fn attend(self, is_ready: bool, read: impl FnOnce(bool) -> Verdict) -> Verdict {
        let member = Member {
            id: self.id.into(),
            limit: self.limit,
            is_ready,
            is_for_standby: self.is_for_standby,
        };
        let read = |is_paused| {
            self.source
                .in_pool()
                .map_or(Ok(()), Volume::await_rest)
                .map_err(missed)?;
            read(is_paused)
        };
        self.sources.meetings.attend(
            self.party,
            member,
            |members, read_all| stillness::hold(self.sources, members, read_all),
            read,
        )
    }

    /// Spares the others the wait.
    fn excuse(self) {
        let _ = self.attend(false, |_| Ok(()));
    }

    /// Leaves the pause less to wait for, so a failure is none.
    fn flush(self) {
        let _lock = self.sources.locks.blocking_lock(self.id);
        let _ = self.source.flush();
    }

    fn set_aside(
        self,
        root: Root,
        changes: &mut Changes,
        is_paused: bool,
    ) -> Result<Aside, NoInstant> {
        if !changes.is_incremental {
            return Err(NoInstant::NotYet);
        }
        if is_paused {
            room::check_fits_pause(changes.bytes, changes.fallback.as_ref(), self.limit)?;
        }
        let file = room::file_for(self.sources, self.source, changes.bytes)?;
        Aside::write(root, changes, file).map_err(missed)
    }
}

fn send_aside(pass: &mut Pass, seat: Seat, tracked: &mut Tracked, root: Root) -> Result<Sent> {
    let since = pass.sender.since();
    let tracker = tracked.without_snapshot();
    let mut scanned = None;
    let mut aside = None;
    let verdict = pass.sender.keep_alive(pass.control, |scanning| {
        seat.flush();
        tracker.write_back(root.fd());
        seat.attend(true, |is_paused| {
            let tracker = tracker;
            scanning.expect_rest();
            let changes = scanned.insert(tracker.scan(Subject::Live(root.fd()), since, scanning));
            let changes = changes.as_mut().map_err(missed)?;
            if !scanning.has_found_rest() {
                return Err(missed(
                    "direct writes were still on their way to its disk; see whether that is slow",
                ));
            }
            let written = aside.insert(seat.set_aside(root, changes, is_paused)?);
            if written.is_as_scanned() {
                Ok(())
            } else {
                Err(missed(
                    "something outside its pods changes its files; stop that",
                ))
            }
        })
    })?;
    let Some(scanned) = scanned else {
        return Ok(Sent::Nothing(verdict));
    };
    report(pass, seat, &verdict)?;
    match (scanned, aside) {
        (Ok(changes), Some(aside)) => {
            pass.sender
                .send_aside(root, &changes, aside, pass.control)?
        }
        (scanned, _) => pass.sender.send_scanned(root, scanned, pass.control)?,
    }
    Ok(Sent::Pass(verdict))
}

fn send_snapshot(pass: &mut Pass, seat: Seat, tracked: &mut Tracked, root: Root) -> Result<Sent> {
    let mut snapshot = None;
    let verdict = pass.sender.keep_alive(pass.control, |_| {
        seat.flush();
        let mut take = |_| match tracked.subject(seat.source.in_pool(), root.fd()) {
            Subject::Live(_) => Err(missed("its pool refused a snapshot; see the agent's log")),
            taken => {
                snapshot = Some(taken);
                Ok(())
            }
        };
        // One snapshot is an instant by itself.
        if seat.party.members == 1 {
            return take(false);
        }
        let _ = rustix::fs::syncfs(root.fd());
        seat.attend(true, take)
    })?;
    let Some(snapshot) = snapshot else {
        return Ok(Sent::Nothing(verdict));
    };
    report(pass, seat, &verdict)?;
    // A snapshot that cannot be scanned is not what was sent.
    let is_scanned = pass.send_subject(tracked, root, snapshot)?;
    let is_exact = is_scanned && pass.sender.missed_entries() == 0;
    Ok(Sent::Pass(verdict.and(if is_exact {
        Ok(())
    } else {
        Err(NoInstant::NotYet)
    })))
}

/// With no list of changes to go by, the whole pass has to fit in the pause.
fn compare_all(pass: &mut Pass, seat: Seat, tracked: &mut Tracked) -> Result<Sent> {
    let control = pass.control;
    let mut sent = None;
    seat.flush();
    let verdict = seat.attend(true, |is_paused| {
        let (running, ended) = channel::<()>();
        let outcome = std::thread::scope(|scope| {
            // The pause ends by itself. This frees the volume's lock, for which an unmount may be waiting.
            if is_paused && !seat.allows_live_copy {
                scope.spawn(move || {
                    if ended.recv_timeout(seat.limit.longest) == Err(RecvTimeoutError::Timeout) {
                        control.cancel();
                    }
                });
            }
            let outcome = pass.send_untracked(seat.source);
            drop(running);
            outcome
        });
        sent.insert(outcome).as_ref().map(drop).map_err(missed)
    });
    let Some(sent) = sent else {
        return Ok(Sent::Nothing(verdict));
    };
    tracked.untold_miss = verdict.clone().err();
    sent.map(|()| Sent::Pass(verdict))
}

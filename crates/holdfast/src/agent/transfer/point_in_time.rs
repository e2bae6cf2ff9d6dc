//! Sends a volume as it was at one instant: from a reflink or a snapshot if its pool can, or else idle or paused.

use super::engine::{new_party, not_now, refusal, root_of};
use super::instant;
use super::source::{Pass, Sources};
use crate::agent::backends::Source;
use crate::agent::state::VolumeLock;
use holdfast_copy::{Demand, Form, Request, Result, Root, reflink};
use holdfast_disk::Volume;
use holdfast_disk::point_in_time::{self, TreeSnapshot};
use holdfast_plan::agent::copy::{self as plan, Reading};
use std::os::fd::{AsFd, BorrowedFd};

/// True if the copy is exact.
pub fn send(pass: &mut Pass, request: Request) -> Result<bool> {
    let allows_live_copy = request.demand == Demand::BestEffort;
    if let Form::Instant(party) = request.form {
        return instant::send(pass, party, allows_live_copy);
    }
    let source = pass.sources.open(pass.id)?;
    if let Some(volume) = source.in_pool()
        && send_twin(pass, volume)?
    {
        return Ok(true);
    }
    let lock = pass.lock();
    let in_use = source.is_in_use().map_err(refusal)?;
    let reading = plan::reading(plan::Source {
        in_use,
        may_pause: in_use && pass.pause_limit(&*source)?.allows_a_pause(),
        // The first release has no other way to ask for the instant.
        drafted: request.drafted && !pass.sender.is_followed(),
        allows_live_copy,
    });
    match reading {
        Reading::Idle => send_idle(pass, &*source, lock),
        Reading::Paused => {
            drop(lock);
            instant::send(pass, new_party(1)?, allows_live_copy)
        }
        Reading::Draft => {
            drop(lock);
            pass.send_live().map(|()| false)
        }
        Reading::Live => {
            drop(lock);
            pass.send_live().map(|()| true)
        }
        Reading::NotNow(why) => Err(not_now(why)),
    }
}

/// Sends a reflink or a snapshot of the volume. False if its pool can make neither.
fn send_twin(pass: &mut Pass, volume: &Volume) -> Result<bool> {
    if let Some(twin) = point_in_time::nameless_file(volume)
        && reflink_image(pass.sources, pass.id, twin.as_fd())?
    {
        pass.sender.send(Root::Image(twin.as_fd()), pass.control)?;
        return Ok(true);
    }
    if let Some(snapshot) = TreeSnapshot::take(volume).map_err(refusal)? {
        pass.sender
            .send(Root::Tree(snapshot.root.as_fd()), pass.control)?;
        return Ok(true);
    }
    Ok(false)
}

/// Makes `target` a reflink of the image. False if the two cannot share blocks.
pub fn reflink_image(sources: &Sources, id: &str, target: BorrowedFd) -> Result<bool> {
    let _lock = sources.locks.blocking_lock(id);
    let source = sources.open(id)?;
    source.flush().map_err(refusal)?;
    let data = source.data().map_err(refusal)?;
    match root_of(&data) {
        Root::Image(file) => reflink(file, target),
        Root::Tree(_) => Ok(false),
    }
}

fn send_idle(pass: &mut Pass, source: &dyn Source, lock: VolumeLock) -> Result<bool> {
    let _hold = pass.sources.holds.hold(pass.id, lock);
    // Most are done in one pass, which needs no tracker.
    if pass.sender.since().is_some() {
        pass.send(source)?;
    } else {
        pass.send_untracked(source)?;
    }
    if !source.is_unguarded() {
        return Ok(true);
    }
    // With no way to keep pods off, only a pass that finds nothing to do shows that none came and went.
    Ok(pass.sender.changed_files() == 0 && !source.is_in_use().map_err(refusal)?)
}

//! Sends a volume as it was at one instant: from a reflink or a snapshot if its pool can, or else idle or frozen.

use super::engine::{not_now, refusal, root_of};
use super::source::{Pass, Sources};
use crate::agent::backends::Source;
use crate::agent::state::{Pools, VolumeLock};
use holdfast_copy::{Demand, Error, Request, Result, Root, reflink};
use holdfast_disk::Volume;
use holdfast_disk::point_in_time::{self, TreeSnapshot};
use holdfast_plan::agent::copy::{self as plan, Reading};
use std::collections::BTreeSet;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

const LONGEST_FREEZE: Duration = Duration::from_secs(120);

/// True if the copy is exact.
pub fn send(pass: &mut Pass, request: Request) -> Result<bool> {
    let source = pass.sources.open(pass.id)?;
    if let Some(volume) = source.in_pool()
        && send_twin(pass, volume)?
    {
        return Ok(true);
    }
    let lock = pass.lock();
    let reading = plan::reading(plan::Source {
        in_use: source.is_in_use().map_err(refusal)?,
        freezable: source
            .in_pool()
            .is_some_and(|volume| volume.record.filesystem.is_some()),
        since_overlong_freeze: pass.sources.freezer.since_overlong(pass.id),
        drafted: request.drafted,
        allows_live_copy: request.demand == Demand::BestEffort,
    });
    match reading {
        Reading::Idle => send_idle(pass, &*source, lock),
        Reading::Frozen => {
            send_frozen(pass, lock)?;
            Ok(true)
        }
        Reading::Draft | Reading::Live => {
            drop(lock);
            pass.send_live()?;
            Ok(reading == Reading::Live)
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
    pass.send(source)?;
    if !source.is_unguarded() {
        return Ok(true);
    }
    // With no way to keep pods off, only a pass that finds nothing to do shows that none came and went.
    Ok(pass.sender.changed_files() == 0 && !source.is_in_use().map_err(refusal)?)
}

/// The lock keeps a mount or an unmount from running into the frozen filesystem.
fn send_frozen(pass: &mut Pass, _lock: VolumeLock) -> Result<()> {
    let Pass {
        sources,
        id,
        control,
        ..
    } = *pass;
    let source = sources.open(id)?;
    let volume = source.in_pool().ok_or(Error::Cancelled)?;
    let frozen = sources.freezer.freeze(volume)?;
    let (running, ended) = channel::<()>();
    std::thread::scope(|scope| {
        // The thaw does not wait for the pass, which may be stuck on a disk or the network.
        let thawing = scope.spawn(move || {
            if ended.recv_timeout(LONGEST_FREEZE) == Err(RecvTimeoutError::Timeout) {
                sources.freezer.note_overlong(id);
                control.cancel();
                return Err(Error::Cancelled);
            }
            frozen.thaw().map_err(refusal)
        });
        let sent = pass.send(&*source);
        drop(running);
        let thawed = thawing.join().unwrap_or(Err(Error::Cancelled));
        sent.and(thawed)
    })
}

/// Removes the temporary snapshots that an earlier agent left in the `named` pools. Call it before any copy.
pub fn remove_stale_snapshots(pools: &Pools, named: &BTreeSet<String>) {
    for pool in named.iter().filter_map(|id| pools.open(id).ok()) {
        if let Err(error) = point_in_time::remove_stale_snapshots(&pool) {
            tracing::warn!(%error, "cannot remove a temporary snapshot");
        }
    }
}

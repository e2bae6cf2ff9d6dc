//! Backs up the volumes of one order at one instant.

use super::chain::Chain;
use super::kept::{Kept, KeptTrackers};
use super::member::Member;
use super::seat::{Seat, from_disk};
use super::threads::{on_each, watching};
use crate::agent::transfer::engine::{new_party, root_of};
use crate::agent::transfer::meeting::NoInstant;
use crate::agent::transfer::source::{Sources, is_freezable};
use holdfast_backup::session::{self, Session, SourceOrder, Taken};
use holdfast_backup::tree::from_engine;
use holdfast_backup::{Blobs, Error, Result};
use holdfast_copy::Control;
use holdfast_plan::agent::backup::{self as plan, Tries};
use holdfast_plan::agent::pause::{self, Limit};
use holdfast_plan::api::transfer::PauseLimit;
use jiff::Timestamp;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

const WHILE_RESTING: Duration = Duration::from_millis(100);

pub fn back_up(
    sources: &Sources,
    kept: &Arc<KeptTrackers>,
    session: &Session,
    orders: &[SourceOrder],
) -> Result<Taken> {
    let volumes: BTreeSet<_> = orders.iter().map(|order| &order.volume).collect();
    if volumes.is_empty() || volumes.len() != orders.len() {
        return Err(Error::Failed(
            "the order names no volume, or one twice".into(),
        ));
    }
    let check_all = || orders.iter().try_for_each(|order| check(sources, order));
    check_all()?;
    let open =
        |(position, order): (usize, &SourceOrder)| Blobs::open(session.store(position), &order.key);
    let stores = on_each(orders.iter().enumerate(), open)?;
    let look = || {
        session.report(|it| it.sent_bytes = stores.iter().map(Blobs::sent_bytes).sum());
        let is_live = |order: &SourceOrder| {
            let volume = sources.objects.volume(&order.volume);
            volume.is_some_and(|volume| volume.spec.fate().is_live())
        };
        if !orders.iter().all(is_live) {
            session.control().cancel();
        }
    };
    let outcome = watching(look, || {
        let outcome = run(sources, kept, session, orders, &stores);
        // After a failure too, so that the next try need not send these blobs again.
        let flushed = on_each(&stores, Blobs::flush);
        outcome.and_then(|outcome| flushed.map(|_| outcome))
    });
    // If a volume has gone bad meanwhile, that is also the cause of any failure.
    check_all()?;
    let (mut taken, trackers) = outcome?;
    for (member, blobs) in taken.members.iter_mut().zip(&stores) {
        member.sent_bytes = blobs.sent_bytes();
    }
    for (order, tracker) in orders.iter().zip(trackers) {
        tracker
            .into_iter()
            .for_each(|tracker| kept.put(order, tracker));
    }
    Ok(taken)
}

/// Opening it anew shows that no erase has begun, and that its pool and its folder are still the same.
fn check(sources: &Sources, order: &SourceOrder) -> Result<()> {
    let id = &order.volume;
    sources.pools.check_responsive(id).map_err(from_disk)?;
    let _lock = sources.locks.blocking_lock(id);
    let source = sources.backends.of_id(id).open_source(id);
    source
        .and_then(|source| source.check_worth_backing_up(&order.epoch))
        .map_err(from_disk)
}

fn run(
    sources: &Sources,
    kept: &Arc<KeptTrackers>,
    session: &Session,
    orders: &[SourceOrder],
    stores: &[Blobs],
) -> Result<(Taken, Vec<Option<Kept>>)> {
    let mut opened = Vec::new();
    for SourceOrder { volume, .. } in orders {
        let source = sources
            .backends
            .of_id(volume)
            .open_source(volume)
            .map_err(from_disk)?;
        opened.push((source.data().map_err(from_disk)?, source));
    }
    let mut members = Vec::new();
    for ((order, blobs), (data, source)) in orders.iter().zip(stores).zip(&opened) {
        let granted = PauseLimit {
            milliseconds: order.pause_milliseconds,
            probe_milliseconds: order.probe_milliseconds,
        };
        let seat = Seat {
            sources,
            id: &order.volume,
            source: &**source,
            root: root_of(data),
            limit: Limit::new(Some(granted), is_freezable(&**source)),
            control: session.control(),
        };
        let chain = Chain::new(session, blobs, seat.root.is_image());
        members.push(Member::new(
            seat,
            chain,
            usable_tracker(kept, order, blobs)?,
        ));
    }
    let instant = reach_instant(session, &mut members)?;
    let trees = together(session.control(), &mut members, Member::send_rest)?;
    let mut taken = Taken {
        instant,
        members: Vec::new(),
    };
    let mut trackers = Vec::new();
    for ((member, merged), (data, _)) in members.into_iter().zip(trees).zip(&opened) {
        taken.members.push(session::Member {
            tree: merged.tree,
            is_image: root_of(data).is_image(),
            bytes: merged.bytes,
            files: merged.files,
            read_bytes: member.chain.read_bytes,
            sent_bytes: 0,
        });
        trackers.push(member.into_kept(merged));
    }
    Ok((taken, trackers))
}

/// What has not changed is not read, so the store must still have all of it.
fn usable_tracker(
    kept: &Arc<KeptTrackers>,
    order: &SourceOrder,
    blobs: &Blobs,
) -> Result<Option<Kept>> {
    let Some(tracker) = kept.take(order) else {
        return Ok(None);
    };
    match blobs.check_whole(tracker.tree) {
        Ok(()) => Ok(Some(tracker)),
        Err(error) if error.is_damage() => {
            tracing::warn!(volume = order.volume, %error, "the last backup is not whole, so all is read again");
            Ok(None)
        }
        Err(error) => {
            kept.put(order, tracker);
            Err(error)
        }
    }
}

/// A member that fails stops the others.
fn together<'a, T: Send>(
    control: &Control,
    members: &mut [Member<'a>],
    step: impl Fn(&mut Member<'a>) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let has_others = members.len() > 1;
    on_each(members, |member| {
        step(member).inspect_err(|_| {
            if has_others {
                control.cancel();
            }
        })
    })
}

fn reach_instant(session: &Session, members: &mut [Member]) -> Result<Timestamp> {
    let control = session.control();
    let mut tries = Tries::default();
    let mut cause =
        "the volume's pods kept coming and going, or were being paused for other copies".to_owned();
    loop {
        let miss = match try_for_instant(control, members, tries.is_first())? {
            Ok(instant) => {
                session.report(|progress| progress.note = None);
                return Ok(instant);
            }
            Err(NoInstant::NotYet) => None,
            Err(NoInstant::Missed(why)) if why == pause::forbidden() => {
                Some(plan::pause_forbidden())
            }
            Err(NoInstant::Missed(why)) => Some(why),
        };
        let wait = tries.after_failure(miss.is_some());
        if let Some(why) = miss {
            session.report(|progress| progress.note = Some(why.clone()));
            cause = why;
        }
        rest(
            control,
            wait.ok_or_else(|| Error::Unavailable(cause.clone()))?,
        )?;
    }
}

fn try_for_instant(
    control: &Control,
    members: &mut [Member],
    is_first_try: bool,
) -> Result<Result<Timestamp, NoInstant>> {
    let is_alone = members.len() == 1;
    together(control, members, |member| {
        member.begin(is_alone, is_first_try)
    })?;
    let wishes = together(control, members, |member| member.wants_drafts())?;
    let mut is_drafted = is_first_try && !wishes.contains(&true);
    while !is_drafted {
        is_drafted = !together(control, members, Member::draft)?.contains(&false);
    }
    together(control, members, Member::write_back)?;
    let party = new_party(members.len()).map_err(from_engine)?;
    let times = together(control, members, |member| member.take_instant(party))?;
    let times: Result<Vec<_>, _> = times.into_iter().collect();
    Ok(times.and_then(|times| times.into_iter().min().ok_or(NoInstant::NotYet)))
}

fn rest(control: &Control, length: Duration) -> Result<()> {
    let started = Instant::now();
    while !control.is_cancelled() {
        if started.elapsed() >= length {
            return Ok(());
        }
        std::thread::sleep(WHILE_RESTING);
    }
    Err(Error::Cancelled)
}

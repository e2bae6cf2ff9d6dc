//! Fills a volume from a backup, whenever the controller calls with the one that its spec orders.

use super::seat::from_disk;
use super::threads::on_each;
use crate::agent::state::Allocation;
use crate::agent::transfer::engine::root_of;
use crate::agent::transfer::incoming::IncomingCopies;
use crate::agent::transfer::orders::{Desk, Orders, REPORT_EVERY};
use crate::agent::transfer::progress::Meter;
use holdfast_backup::session::{RestoreOrder, Session};
use holdfast_backup::tree::{self, Restored, from_engine};
use holdfast_backup::{Blobs, Error, Result};
use holdfast_disk::{Filling, Volume};
use holdfast_plan::api::transfer::{Receive, ReceiveState};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use std::sync::Arc;

/// Gives the call to the volume's task, which alone may write to it.
pub fn hand_over(copies: &IncomingCopies, session: Session, order: RestoreOrder) {
    let copy = copies.copy_into(&order.volume);
    match (
        is_done(copies, &order),
        copy.filter(|copy| copy.purpose.is_from_backup),
    ) {
        (Err(error), _) => session.finish(Err(error)),
        (Ok(true), _) => session.finish(Ok(None)),
        (Ok(false), None) => session.finish(Err(not_ordered(&order))),
        (Ok(false), Some(copy)) => {
            *copy.call.lock() = Some((session, order));
            copy.changed.raise();
        }
    }
}

fn not_ordered(order: &RestoreOrder) -> Error {
    Error::Unavailable(format!(
        "volume {} is not waiting for this backup",
        order.volume
    ))
}

/// The spec's order, if it is for the snapshot of this call.
fn standing_order(copies: &IncomingCopies, order: &RestoreOrder) -> Result<Receive> {
    let volume = copies.objects.volume(&order.volume);
    let standing = volume.as_ref().and_then(|volume| volume.spec.filling());
    let is_for_it = |it: &&Receive| {
        let backup = it.backup.as_ref();
        backup.is_some_and(|backup| backup.snapshot == order.snapshot.to_string())
    };
    standing
        .filter(is_for_it)
        .cloned()
        .ok_or_else(|| not_ordered(order))
}

fn open(copies: &IncomingCopies, order: &RestoreOrder) -> Result<Volume> {
    standing_order(copies, order)?;
    let opened = copies.pooled.pools.open_volume(&order.volume);
    opened.map_err(|error| {
        Error::Unavailable(format!("the volume is not ready to be filled: {error}"))
    })
}

/// The controller may have missed the end of its last call.
fn is_done(copies: &IncomingCopies, order: &RestoreOrder) -> Result<bool> {
    Ok(open(copies, order)?.record.filling == Some(Filling::Whole))
}

pub async fn run(desk: Desk<'_>) {
    while let Some(orders) = desk.orders() {
        let call = desk.copy.call.lock().take();
        match call {
            Some((session, order)) => answer(desk, &orders, session, order).await,
            None => desk.copy.changed.raised().await,
        }
    }
}

async fn answer(desk: Desk<'_>, orders: &Orders, session: Session, order: RestoreOrder) {
    let id = &order.volume.clone();
    let session = Arc::new(session);
    let given = session.clone();
    let mut filling =
        std::pin::pin!(desk.on_thread(move |copies| Ok(fill(copies, &given, &order))));
    let mut meter = Meter::start();
    let mut report = || {
        let progress = session.progress();
        let counts = holdfast_copy::Progress {
            done: progress.done_bytes,
            total: progress.total_bytes,
            files: progress.done_files,
            sent: progress.done_bytes,
        };
        desk.report_progress(id, meter.take(counts));
    };
    let mut ticks = tokio::time::interval(REPORT_EVERY);
    let mut is_given_up = false;
    let outcome = loop {
        tokio::select! {
            outcome = &mut filling => break outcome.map_err(from_engine).flatten(),
            _ = ticks.tick() => report(),
            () = desk.copy.changed.raised() => {}
        }
        // A controller that calls again has given up its last try.
        if !is_still_ordered(desk, orders) || desk.copy.call.lock().is_some() {
            session.control().cancel();
        }
        // Stuck work cannot say so, and would keep one of the controller's few jobs for ever.
        if !is_given_up && let Err(error) = desk.copies.pooled.pools.check_responsive(id) {
            is_given_up = true;
            let session = session.clone();
            let _ =
                std::thread::Builder::new().spawn(move || session.finish(Err(from_disk(error))));
        }
    };
    report();
    tell(desk, orders, id, &outcome);
    // To wait for the controller here would hold up whoever stops the copy.
    let _ = std::thread::Builder::new().spawn(move || {
        session.finish(outcome.map(|()| None));
        drop(session);
        holdfast_disk::release_memory();
    });
}

fn is_still_ordered(desk: Desk, orders: &Orders) -> bool {
    let snapshots = |orders: &Orders| -> Vec<_> {
        let backups = orders.values().filter_map(|order| order.backup.as_ref());
        backups.map(|backup| backup.snapshot.clone()).collect()
    };
    desk.orders()
        .is_some_and(|now| snapshots(&now) == snapshots(orders))
}

fn tell(desk: Desk, orders: &Orders, id: &str, outcome: &Result<()>) {
    match outcome {
        Ok(()) => {
            desk.report(id, |status| {
                status.finished_at = Some(Time(Timestamp::now()))
            });
            desk.tell(orders, ReceiveState::Complete, None);
        }
        Err(error) if error.is_lasting() => {
            desk.tell(orders, ReceiveState::Failed, Some(error.to_string()))
        }
        Err(error) => desk.tell(orders, ReceiveState::Waiting, Some(error.to_string())),
    }
}

fn fill(copies: &IncomingCopies, session: &Session, order: &RestoreOrder) -> Result<()> {
    let id = &order.volume;
    let volume = open(copies, order)?;
    match volume.record.filling {
        Some(Filling::Whole) => return Ok(()),
        Some(Filling::Partial) if !volume.record.handed_out => {}
        // Whatever an order says, a volume that may hold someone's data is never written over.
        _ => {
            return Err(Error::Failed(format!(
                "volume {id} was not made to be filled"
            )));
        }
    }
    let written = on_each([&volume], |volume| write(volume, session, order));
    copies.pooled.pools.update(id, Allocation::note_filled);
    copies.filler.sources.operations.count("restore", &written);
    written?;
    let standing = standing_order(copies, order)?;
    copies.filler.finish(id, &standing).map_err(from_engine)
}

fn write(volume: &Volume, session: &Session, order: &RestoreOrder) -> Result<()> {
    let blobs = Blobs::open(session.store(0), &order.key)?;
    let data = volume.open_for_filling().map_err(from_disk)?;
    let mut watch = |restored: Restored| {
        session.report(|progress| {
            progress.done_bytes = restored.bytes;
            progress.total_bytes = restored.total_bytes.max(restored.bytes);
            progress.done_files = restored.files;
        });
        session.control().check().map_err(from_engine)
    };
    tree::restore(
        &blobs,
        order.tree,
        root_of(&data),
        order.most_bytes,
        &mut watch,
    )
}

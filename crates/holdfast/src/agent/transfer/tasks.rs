//! Starts the task that carries out an incoming copy's orders.

use super::incoming::{IncomingCopies, IncomingCopy};
use super::orders::Desk;
use super::{backup, receive, standby};
use holdfast_plan::api::transfer::{Receive, ReceiveStatus};
use std::sync::Arc;

/// Has the volume's order carried out, and says how far that is.
pub fn follow_order(copies: &Arc<IncomingCopies>, id: &str, order: &Receive) -> ReceiveStatus {
    let copy = copies.join(id, order, |copy| {
        tokio::spawn(run(copies.clone(), copy));
    });
    let status = copy.statuses.lock().entry(id.into()).or_default().clone();
    copy.changed.raise();
    status
}

async fn run(copies: Arc<IncomingCopies>, copy: Arc<IncomingCopy>) {
    let _running = copy.running.lock().await;
    let desk = Desk {
        copies: &copies,
        copy: &copy,
    };
    if copy.purpose.is_standby {
        standby::run(desk).await;
    } else if copy.purpose.is_from_backup {
        backup::restore::run(desk).await;
    } else {
        receive::run(desk).await;
    }
    copies.forget(&copy);
}

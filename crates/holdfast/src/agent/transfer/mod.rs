//! Copies between volumes. The target's agent runs the passes, and the source's serves them.

mod receive;
mod server;
mod source;

pub use source::forbids_mount;

use crate::agent::state::agent::Agent;
use holdfast_disk::point_in_time;
use holdfast_plan::agent::volume::{Found, Stage};
use holdfast_plan::api::transfer::{ReceiveState, ReceiveStatus, TransferStatus};
use holdfast_plan::api::{Health, NodeVolume};
use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock};
use std::time::{Duration, Instant};
use tokio::sync::{Notify, Semaphore};

/// How many clones and snapshots are filled at once. The controller limits moves.
const COPIES: usize = 4;
/// The kubelet unmounts some volumes without telling us.
const FENCE_CHECK: Duration = Duration::from_millis(250);

#[derive(Debug, clap::Args)]
#[group(id = "transfer")]
pub struct Options {
    /// The address at which other agents reach this one
    #[arg(long, env = "POD_IP", default_value = "127.0.0.1")]
    transfer_address: IpAddr,
    /// The port on which it sends them volumes
    #[arg(long, default_value_t = 8443)]
    transfer_port: u16,
}

pub struct Transfers {
    address: SocketAddr,
    offers_changed: Notify,
    copies: Semaphore,
    state: Mutex<State>,
    /// Read-locked while a freeze begins, so that none begins after the agent's last thaw.
    leaving: RwLock<bool>,
}

#[derive(Default)]
struct State {
    /// By the target's id, as are the offers.
    receptions: HashMap<String, Arc<receive::IncomingCopy>>,
    offers: HashMap<String, server::Offered>,
    /// The idle volumes that copies are reading, once for each copy.
    held: Vec<String>,
    /// When each image last stayed frozen for too long.
    overlong_freezes: HashMap<String, Instant>,
}

impl Transfers {
    pub fn new(options: &Options) -> Self {
        let address = SocketAddr::new(options.transfer_address, options.transfer_port);
        Self {
            address,
            offers_changed: Notify::new(),
            copies: Semaphore::new(COPIES),
            state: Mutex::default(),
            leaving: RwLock::default(),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn freeze_notes(node: &Agent) -> PathBuf {
    node.own_dir.join("frozen")
}

/// The agent's first act. It needs neither the API server nor a pool.
pub fn thaw(node: &Agent) {
    if let Err(error) = point_in_time::thaw_noted(&freeze_notes(node)) {
        tracing::error!(%error, "an image may still be frozen; thaw it with fsfreeze --unfreeze");
    }
}

/// The agent's last act on the disks. Passes run on until the process ends, but they freeze nothing more.
pub fn leave(node: &Agent) {
    *node
        .transfers
        .leaving
        .write()
        .unwrap_or_else(PoisonError::into_inner) = true;
    thaw(node);
}

/// Call once the pools are known, and before any copy.
pub async fn start(node: &Arc<Agent>) {
    node.blocking(|node| {
        let pools = node.state().named_pools();
        for pool in pools.iter().filter_map(|id| node.open_pool(id).ok()) {
            if let Err(error) = point_in_time::remove_stale_snapshots(&pool) {
                tracing::warn!(%error, "cannot remove a temporary snapshot");
            }
        }
    })
    .await;
    tokio::spawn(server::listen(node.clone()));
}

/// Ends any copy into the volume that the spec no longer orders, so that an erase cannot meet it.
pub async fn settle(node: &Agent, id: &str, object: &NodeVolume) {
    let reception = node.transfers.state().receptions.get(id).cloned();
    if let Some(reception) = reception.filter(|_| object.spec.filling().is_none()) {
        reception.stop().await;
    }
}

/// Starts and stops what the spec orders, and says how that stands.
pub async fn attend(
    node: &Arc<Agent>,
    id: &str,
    object: &NodeVolume,
    found: &mut Found,
) -> Option<Box<TransferStatus>> {
    let spec = &object.spec;
    let mut status = TransferStatus {
        offers: server::align(node, id, spec.grants()),
        ..TransferStatus::default()
    };
    let last = object
        .status
        .as_ref()
        .and_then(|status| status.transfer.as_ref()?.receive.clone());
    let facts = match found {
        Found::Recorded(facts) if facts.stage == Stage::Made => Some(facts),
        _ => None,
    };
    match (spec.filling(), facts) {
        (Some(_), Some(facts)) if facts.is_whole_copy => {
            let ended = node
                .transfers
                .state()
                .receptions
                .get(id)
                .map(|reception| reception.status())
                .or(last);
            let state = ReceiveState::Complete;
            let fingerprint = None;
            let message = None;
            status.receive = Some(ReceiveStatus {
                state,
                fingerprint,
                message,
                ..ended.unwrap_or_default()
            });
        }
        (Some(_), Some(_)) => status.receive = Some(receive::follow_order(node, id)),
        (None, Some(facts)) if facts.is_partial_copy && spec.erase.is_none() => {
            facts.trouble = Some((
                Health::Damaged,
                "it is a copy that was never finished; purge it".into(),
            ));
        }
        _ => {}
    }
    if spec.is_fenced() {
        status.fenced = node
            .locked(id, |node, id| {
                source::is_quiesced(node, id).unwrap_or(false)
            })
            .await;
        if !status.fenced {
            let node = node.clone();
            let id = id.to_owned();
            tokio::spawn(async move {
                tokio::time::sleep(FENCE_CHECK).await;
                node.wake(&id);
            });
        }
    }
    (status != TransferStatus::default()).then(|| status.into())
}

/// A disk's trouble, as the other end of a copy is told of it.
fn refusal(error: holdfast_disk::Error) -> holdfast_copy::Error {
    let lasting = !matches!(
        error,
        holdfast_disk::Error::NotNow(_) | holdfast_disk::Error::Offline(_)
    );
    holdfast_copy::Error::Refused {
        message: error.to_string(),
        lasting,
    }
}

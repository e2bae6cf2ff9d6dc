//! Lets the agents that the controller names, and nobody else, fetch volumes from this one.

use crate::agent::state::agent::Agent;
use crate::agent::transfer::source;
use holdfast_copy::tls::{self, Admission, Key};
use holdfast_copy::{Control, Sender};
use holdfast_plan::api::transfer::{Grant, Offer};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;
use tokio::net::TcpListener;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Connections that have not yet proved who they are. Each holds a thread for a few seconds at most.
const STRANGERS: usize = 32;

pub struct Offered {
    source: String,
    peer_fingerprint: String,
    key: Arc<Key>,
    /// The latest connection's.
    session: Arc<Control>,
}

impl Drop for Offered {
    fn drop(&mut self) {
        self.session.cancel();
    }
}

/// Makes the volume's offers match its grants. A target with a new key gets a new key from us too.
pub fn align(node: &Agent, source: &str, grants: &[Grant]) -> Vec<Offer> {
    let transfers = &node.transfers;
    let volumes = node.state();
    let offers = &mut transfers.state().offers;
    let is_remote = |grant: &&Grant| grant.fingerprint.is_some();
    let was_empty = offers.is_empty();
    offers.retain(|target, offered| match offered.source == source {
        true => grants.iter().any(|it| {
            it.target == *target && it.fingerprint.as_ref() == Some(&offered.peer_fingerprint)
        }),
        false => volumes.objects.contains_key(&offered.source),
    });
    let mut made = Vec::new();
    for Grant {
        target,
        fingerprint,
    } in grants.iter().filter(is_remote)
    {
        if !offers.contains_key(target) {
            let Ok(key) =
                Key::generate().inspect_err(|error| tracing::error!(%error, "cannot make a key"))
            else {
                continue;
            };
            let source = source.into();
            let peer_fingerprint = fingerprint.clone().unwrap_or_default();
            offers.insert(
                target.clone(),
                Offered {
                    source,
                    peer_fingerprint,
                    key: key.into(),
                    session: Arc::default(),
                },
            );
        }
        let address = transfers.address.to_string();
        let fingerprint = offers[target].key.fingerprint();
        made.push(Offer {
            target: target.clone(),
            address,
            fingerprint,
        });
    }
    if offers.is_empty() != was_empty {
        transfers.offers_changed.notify_one();
    }
    made
}

/// The port is open only while something is on offer.
pub async fn listen(node: Arc<Agent>) {
    let transfers = &node.transfers;
    let strangers = Arc::new(Semaphore::new(STRANGERS));
    let is_wanted = || !transfers.state().offers.is_empty();
    loop {
        while !is_wanted() {
            transfers.offers_changed.notified().await;
        }
        let serve = async {
            let listener = TcpListener::bind(transfers.address).await?;
            while is_wanted() {
                let (socket, peer) = tokio::select! {
                    accepted = listener.accept() => accepted?,
                    () = transfers.offers_changed.notified() => continue,
                };
                let Ok(turn) = strangers.clone().try_acquire_owned() else {
                    continue;
                };
                let node = node.clone();
                let socket = socket.into_std()?;
                let runtime = tokio::runtime::Handle::current();
                socket.set_nonblocking(false)?;
                std::thread::Builder::new().spawn(move || {
                    let _runtime = runtime.enter();
                    if let Err(error) = admit(&node, socket, turn) {
                        tracing::debug!(%peer, %error, "turned a connection away");
                    }
                })?;
            }
            std::io::Result::Ok(())
        };
        if let Err(error) = serve.await {
            tracing::warn!(address = %transfers.address, %error, "cannot accept other agents");
            tokio::time::sleep(Duration::from_secs(2)).await;
        }
    }
}

fn admit(node: &Agent, socket: TcpStream, turn: OwnedSemaphorePermit) -> holdfast_copy::Result<()> {
    let (link, (target, key)) = tls::accept(socket, |name| {
        let state = node.transfers.state();
        let (target, offered) = state
            .offers
            .iter()
            .find(|(target, _)| tls::server_name(target) == name)?;
        let key = offered.key.clone();
        let peer_fingerprint = offered.peer_fingerprint.clone();
        Some(Admission {
            grant: (target.clone(), key.clone()),
            key,
            peer_fingerprint,
        })
    })?;
    drop(turn);
    let session = Arc::new(Control::default());
    // The offer may have been withdrawn during the handshake. A target that comes again has given up its last try.
    let source = node
        .transfers
        .state()
        .offers
        .get_mut(&target)
        .filter(|it| Arc::ptr_eq(&it.key, &key))
        .map(|offered| {
            std::mem::replace(&mut offered.session, session.clone()).cancel();
            offered.source.clone()
        });
    let source = source.ok_or(holdfast_copy::Error::Cancelled)?;
    let (sender, request) = Sender::accept(link)?;
    source::serve(node, &source, sender, request, &session);
    Ok(())
}

//! Lets the agents that the controller names, and nobody else, fetch volumes from this one. The controller
//! itself comes in for backups.

use super::backup::Backups;
use super::engine::new_key;
use super::send;
use super::source::Sources;
use crate::agent::state::{NodeReport, Objects, Signal, Signals};
use holdfast_backup::session::DOOR;
use holdfast_copy::tls::{self, Admission, Key};
use holdfast_copy::{Control, Error, Result, Sender};
use holdfast_plan::api::transfer::{Grant, Offer};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::io;
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;
use tokio::net::TcpListener;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Connections that have not yet proved who they are. Each holds a thread for a few seconds at most.
const STRANGERS: usize = 32;
const RETRY: Duration = Duration::from_secs(2);

pub struct Server {
    address: SocketAddr,
    objects: Arc<Objects>,
    sources: Arc<Sources>,
    backups: Backups,
    /// By the target's id.
    offers: Mutex<HashMap<String, Offered>>,
    offers_changed: Signal,
    strangers: Arc<Semaphore>,
}

struct Offered {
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

enum Visitor {
    Agent(Ticket),
    /// With the key that it was answered with.
    Controller(Arc<Key>),
}

/// The offer that a connection has proved its right to.
struct Ticket {
    target: String,
    key: Arc<Key>,
}

impl Server {
    pub fn new(address: SocketAddr, sources: Arc<Sources>, backups: Backups) -> Self {
        Self {
            address,
            objects: sources.objects.clone(),
            sources,
            backups,
            offers: Mutex::default(),
            offers_changed: Signal::default(),
            strangers: Arc::new(Semaphore::new(STRANGERS)),
        }
    }

    /// Makes the volume's offers match its grants. A target with a new key gets a new key from us too.
    pub fn align(&self, source: &str, grants: &[Grant]) -> Vec<Offer> {
        let mut offers = self.offers.lock();
        let was_empty = offers.is_empty();
        offers.retain(|target, offered| {
            if offered.source != source {
                return self.objects.has_volume(&offered.source);
            }
            let fingerprint = Some(&offered.peer_fingerprint);
            grants
                .iter()
                .any(|grant| grant.target == *target && grant.fingerprint.as_ref() == fingerprint)
        });

        let mut made = Vec::new();
        for Grant {
            target,
            fingerprint,
            ..
        } in grants
        {
            // A target on this node has no key.
            let Some(peer_fingerprint) = fingerprint else {
                continue;
            };
            if !offers.contains_key(target) {
                let Some(key) = new_key() else {
                    continue;
                };
                let offered = Offered {
                    source: source.into(),
                    peer_fingerprint: peer_fingerprint.clone(),
                    key,
                    session: Arc::default(),
                };
                offers.insert(target.clone(), offered);
            }
            made.push(Offer {
                target: target.clone(),
                address: self.address.to_string(),
                fingerprint: offers[target].key.fingerprint(),
            });
        }
        if offers.is_empty() != was_empty {
            self.offers_changed.raise();
        }
        made
    }

    pub fn interrupt(&self, source: &str) {
        let offers = self.offers.lock();
        let own = offers.values().filter(|offered| offered.source == source);
        own.for_each(|offered| offered.session.cancel());
    }

    /// Keeps the offer to the controller as the NodeInventory wants it.
    pub async fn follow_backup_access(
        self: Arc<Self>,
        signals: Arc<Signals>,
        report: Arc<NodeReport>,
    ) {
        loop {
            let offer = self
                .backups
                .door
                .align(self.objects.backup_access(), self.address);
            self.offers_changed.raise();
            report.set_backup_offer(offer);
            signals.backup_access.raised().await;
        }
    }

    fn has_offers(&self) -> bool {
        !self.offers.lock().is_empty() || self.backups.door.is_open()
    }

    /// The port is open only while something is on offer.
    pub async fn listen(self: Arc<Self>) {
        loop {
            while !self.has_offers() {
                self.offers_changed.raised().await;
            }
            if let Err(error) = self.accept_while_wanted().await {
                tracing::warn!(address = %self.address, %error, "cannot accept other agents");
                tokio::time::sleep(RETRY).await;
            }
        }
    }

    async fn accept_while_wanted(self: &Arc<Self>) -> io::Result<()> {
        let listener = TcpListener::bind(self.address).await?;
        while self.has_offers() {
            let (socket, peer) = tokio::select! {
                accepted = listener.accept() => accepted?,
                () = self.offers_changed.raised() => continue,
            };
            let Ok(turn) = self.strangers.clone().try_acquire_owned() else {
                continue;
            };
            let socket = socket.into_std()?;
            socket.set_nonblocking(false)?;
            let server = self.clone();
            std::thread::Builder::new().spawn(move || {
                if let Err(error) = server.serve(socket, turn) {
                    tracing::debug!(%peer, %error, "turned a connection away");
                }
            })?;
        }
        Ok(())
    }

    fn serve(&self, socket: TcpStream, turn: OwnedSemaphorePermit) -> Result<()> {
        let (link, visitor) = tls::accept(socket, |name| self.admission_for(name))?;
        drop(turn);
        let ticket = match visitor {
            Visitor::Agent(ticket) => ticket,
            Visitor::Controller(key) => return self.backups.serve(link, &key),
        };
        let session = Arc::new(Control::default());
        let source = self
            .begin_session(&ticket, session.clone())
            .ok_or(Error::Cancelled)?;
        let (sender, request) = Sender::accept(link)?;
        send::serve(
            &self.sources,
            &source,
            &ticket.target,
            sender,
            request,
            &session,
        );
        Ok(())
    }

    fn admission_for(&self, server_name: &str) -> Option<Admission<Visitor>> {
        if server_name == tls::server_name(DOOR) {
            return self.backups.door.admission(Visitor::Controller);
        }
        let offers = self.offers.lock();
        let (target, offered) = offers
            .iter()
            .find(|(target, _)| tls::server_name(target) == server_name)?;
        Some(Admission {
            key: offered.key.clone(),
            peer_fingerprint: offered.peer_fingerprint.clone(),
            grant: Visitor::Agent(Ticket {
                target: target.clone(),
                key: offered.key.clone(),
            }),
        })
    }

    /// Gives the volume to send, unless the offer was withdrawn during the handshake.
    fn begin_session(&self, ticket: &Ticket, session: Arc<Control>) -> Option<String> {
        let mut offers = self.offers.lock();
        let offered = offers.get_mut(&ticket.target)?;
        if !Arc::ptr_eq(&offered.key, &ticket.key) {
            return None;
        }
        // A target that comes again has given up its last try.
        offered.session.cancel();
        offered.session = session;
        Some(offered.source.clone())
    }
}

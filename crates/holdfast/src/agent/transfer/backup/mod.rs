//! The agent's part in backups. The controller calls with one order, and the store is reached only through that call.

mod chain;
mod door;
mod group;
mod kept;
mod member;
pub mod restore;
mod seat;
mod threads;

use self::door::Door;
use self::kept::KeptTrackers;
use self::seat::from_disk;
use self::threads::watching;
use super::incoming::IncomingCopies;
use holdfast_backup::session::{Order, Session};
use holdfast_backup::{Error, FolderStore, Result};
use holdfast_copy::tls::Key;
use holdfast_copy::{Budget, Control, Link};
use std::path::Path;
use std::sync::Arc;

pub struct Backups {
    pub door: Door,
    incoming: Arc<IncomingCopies>,
    kept: Arc<KeptTrackers>,
    /// All of the node's backups share one limit.
    budget: Budget,
}

impl Backups {
    pub fn new(incoming: Arc<IncomingCopies>) -> Self {
        Self {
            door: Door::default(),
            kept: KeptTrackers::new(incoming.objects.clone()),
            incoming,
            budget: Budget::default(),
        }
    }

    /// `key` is the one that the controller was answered with.
    pub fn serve(&self, link: Link, key: &Arc<Key>) -> holdfast_copy::Result<()> {
        let control = Arc::new(Control::drawing_on(self.budget.clone()));
        self.door.enter(key, &control)?;
        holdfast_disk::keep_no_large_buffers();
        match Session::accept(link, control) {
            Ok((session, order)) => self.obey(session, order),
            Err(error) => tracing::warn!(%error, "cannot take the controller's order"),
        }
        holdfast_disk::release_memory();
        Ok(())
    }

    fn obey(&self, session: Session, order: Order) {
        let sources = &self.incoming.filler.sources;
        match order {
            Order::BackUp(order) => {
                session.control().limit(order.bytes_per_second);
                let mut volumes = Vec::from_iter(order.sources.iter().map(|it| &it.volume));
                // Stuck work cannot say so, and would keep one of the controller's few jobs for ever.
                let look = || {
                    let check = |id: &&String| sources.pools.check_responsive(id);
                    if let Err(error) = volumes.iter().try_for_each(check) {
                        volumes.clear();
                        session.finish(Err(from_disk(error)));
                    }
                };
                let back_up = || group::back_up(sources, &self.kept, &session, &order.sources);
                let taken = watching(look, back_up);
                sources.operations.count("backup", &taken);
                session.finish(taken.map(Some));
            }
            Order::Restore(order) => restore::hand_over(&self.incoming, session, order),
            Order::Folder(path) => match self.open_folder(&path) {
                Ok(folder) => session.serve(Arc::new(folder)),
                Err(error) => session.finish(Err(error)),
            },
        }
    }

    /// It is never made, since it would then stand in for a share that is not mounted.
    fn open_folder(&self, path: &str) -> Result<FolderStore> {
        let machine = &self.incoming.pooled.machine;
        let node = &machine.name;
        if !self.door.offers_folder(path) {
            return Err(Error::Unavailable(format!(
                "node {node} has not been told that {path} is a backup target"
            )));
        }
        let opened = machine.host.folder(Path::new(path));
        let folder =
            opened.map_err(|error| Error::Unavailable(format!("on node {node}: {error}")))?;
        let folder = folder.ok_or_else(|| {
            Error::Misconfigured(format!(
                "node {node} has no folder {path}; mount the shared folder there on every node"
            ))
        })?;
        Ok(FolderStore::new(folder.into()))
    }
}

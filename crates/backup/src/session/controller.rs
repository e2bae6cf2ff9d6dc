//! The controller's end of a backup or a restore. The agent reaches only what a node may have of the named repositories.

use super::frame::breach;
use super::line::Line;
use super::message::{BackupOrder, Order, Progress, RestoreOrder, SourceOrder, Taken};
use super::objects::serve_during;
use crate::error::{Error, Result};
use crate::id::Id;
use crate::repository::{Access, Repository};
use crate::store::Store;
use holdfast_copy::Link;
use std::sync::Arc;
use std::time::Duration;

const WATCH_EVERY: Duration = Duration::from_secs(1);

pub struct Source {
    pub volume: String,
    pub epoch: String,
    pub repository: Repository,
    /// The tree of its last backup.
    pub parent: Option<Id>,
    pub pause_milliseconds: u64,
    pub probe_milliseconds: Option<u64>,
}

/// Has the agent put one instant of the sources into their repositories. It is for the caller to commit the trees.
///
/// `watch` is called about once a second, and false cancels. All of a node's backups share `bytes_per_second`.
pub fn back_up(
    link: Link,
    sources: &[Source],
    bytes_per_second: Option<u64>,
    watch: &mut dyn FnMut(&Progress) -> bool,
) -> Result<Taken> {
    let order = Order::BackUp(BackupOrder {
        sources: sources.iter().map(Source::order).collect(),
        bytes_per_second,
    });
    let stores: Vec<_> = sources
        .iter()
        .map(|source| source.repository.store_for_node(Access::Append))
        .collect();
    run(link, &order, &stores, watch)?
        .filter(|taken| taken.members.len() == sources.len())
        .ok_or_else(|| breach("a backup of other volumes than were ordered"))
}

/// Fills the NodeVolume, whose spec must order this very snapshot. It succeeds once that is on record as whole.
pub fn restore(
    link: Link,
    volume: &str,
    snapshot: Id,
    repository: &Repository,
    tree: Id,
    most_bytes: u64,
    watch: &mut dyn FnMut(&Progress) -> bool,
) -> Result<()> {
    let order = Order::Restore(RestoreOrder {
        volume: volume.into(),
        snapshot,
        key: repository.master_key().clone(),
        tree,
        most_bytes,
    });
    let stores = [repository.store_for_node(Access::Read)];
    run(link, &order, &stores, watch).map(drop)
}

impl Source {
    fn order(&self) -> SourceOrder {
        SourceOrder {
            volume: self.volume.clone(),
            epoch: self.epoch.clone(),
            key: self.repository.master_key().clone(),
            parent: self.parent,
            pause_milliseconds: self.pause_milliseconds,
            probe_milliseconds: self.probe_milliseconds,
        }
    }
}

fn run(
    link: Link,
    order: &Order,
    stores: &[Arc<dyn Store>],
    watch: &mut dyn FnMut(&Progress) -> bool,
) -> Result<Option<Taken>> {
    let line = Line::dial(link, order, None)?;
    serve_during(&line, stores, || {
        loop {
            match line.await_ending(WATCH_EVERY) {
                Some(ending) => return ending,
                None if watch(&line.heard()) => {}
                None => return Err(Error::Cancelled),
            }
        }
    })
}

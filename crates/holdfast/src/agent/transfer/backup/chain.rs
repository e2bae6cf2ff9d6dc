//! A volume's tree so far, and the passes that wait on this node to be merged into it.

use holdfast_backup::session::Session;
use holdfast_backup::tree::{self, Merged, SEGMENT};
use holdfast_backup::{Blobs, Error, Id, Result};
use holdfast_copy::{Aside, Change, Export, Root, measure};
use holdfast_track::{Changes, Checkpoint};
use std::sync::atomic::AtomicBool;
use std::time::Instant;

pub struct Chain<'a> {
    session: &'a Session,
    blobs: &'a Blobs,
    is_image: bool,
    tree: Option<Id>,
    /// Nothing while the tree is still that of the last backup.
    merged: Option<Merged>,
    asides: Vec<Aside>,
    /// The scan that the tree and the asides together have followed.
    pub since: Option<Checkpoint>,
    pub all_read_at: Instant,
    pub read_bytes: u64,
}

impl<'a> Chain<'a> {
    pub fn new(session: &'a Session, blobs: &'a Blobs, is_image: bool) -> Self {
        Self {
            session,
            blobs,
            is_image,
            tree: None,
            merged: None,
            asides: Vec::new(),
            since: None,
            all_read_at: Instant::now(),
            read_bytes: 0,
        }
    }

    pub fn build_on(&mut self, tree: Id, since: Checkpoint, all_read_at: Instant) {
        self.tree = Some(tree);
        self.since = Some(since);
        self.all_read_at = all_read_at;
    }

    /// For a pass that holds all of the volume.
    pub fn start_afresh(&mut self) {
        self.tree = None;
        self.merged = None;
        self.asides.clear();
        self.since = None;
        self.all_read_at = Instant::now();
    }

    /// Reads what a scan lists, or else everything, straight into the store. True if nothing had moved meanwhile.
    pub fn read(&mut self, source: Root, changes: Option<&mut Changes>) -> Result<bool> {
        if changes
            .as_ref()
            .is_none_or(|changes| !changes.is_incremental)
        {
            self.start_afresh();
        }
        self.merge_asides()?;
        let since = changes.as_ref().map(|changes| changes.checkpoint);
        self.expect(match &changes {
            Some(changes) => changes.bytes,
            None => measure(source, &AtomicBool::new(false)),
        });
        let export = Export {
            source,
            changes,
            control: self.session.control(),
        };
        let mut is_as_seen = false;
        self.merge(|each| {
            is_as_seen = export.read(SEGMENT, each)?;
            Ok(())
        })?;
        self.since = since;
        Ok(is_as_seen)
    }

    /// `since` is the scan that the pass followed, if any.
    pub fn queue(&mut self, aside: Aside, since: Option<Checkpoint>) {
        self.expect(aside.bytes());
        self.asides.push(aside);
        self.since = since;
    }

    /// The tree after all passes so far.
    pub fn settle(&mut self) -> Result<Merged> {
        self.merge_asides()?;
        self.merged
            .ok_or_else(|| Error::Unavailable("nothing of the volume was read".into()))
    }

    fn expect(&self, bytes: u64) {
        self.session
            .report(|it| it.total_bytes = it.total_bytes.saturating_add(bytes));
    }

    fn merge_asides(&mut self) -> Result<()> {
        std::mem::take(&mut self.asides)
            .into_iter()
            .try_for_each(|aside| self.merge(|each| aside.replay(each)))
    }

    fn merge(
        &mut self,
        patch: impl FnOnce(&mut tree::Sink) -> holdfast_copy::Result<()>,
    ) -> Result<()> {
        let merged = tree::merge(self.blobs, self.tree, self.is_image, |each| {
            patch(&mut |change| {
                self.session.control().check()?;
                self.read_bytes += count(self.session, &change);
                each(change)
            })
        })?;
        self.tree = Some(merged.tree);
        self.merged = Some(merged);
        Ok(())
    }
}

/// Gives the bytes of data in it.
fn count(session: &Session, change: &Change) -> u64 {
    let bytes = match change {
        Change::Data { bytes, .. } => bytes.len() as u64,
        _ => 0,
    };
    session.report(|progress| {
        progress.done_files += u64::from(change.entry_name().is_some());
        progress.done_bytes += bytes;
        progress.total_bytes = progress.total_bytes.max(progress.done_bytes);
    });
    bytes
}

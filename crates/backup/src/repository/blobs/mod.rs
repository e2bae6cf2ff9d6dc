//! A repository as a node sees it: blobs to add and to read.

mod backlog;
mod writer;

use super::format::blob::BlobKind;
use super::format::key::MasterKey;
use super::index::{Index, Location};
use super::reader::Reader;
use super::walk::Walk;
use crate::error::{Error, Result};
use crate::id::Id;
use crate::store::Store;
use parking_lot::RwLock;
use std::sync::{Arc, mpsc};
use std::thread;
use writer::Writer;

/// One thread fetches and opens this many plain bytes at a time, or this many blobs.
const BATCH_BYTES: u64 = 8 << 20;
const BATCH_BLOBS: usize = 64;
const READERS: usize = 3;

pub struct Blobs {
    index: Arc<RwLock<Index>>,
    reader: Reader,
    writer: Writer,
}

impl Blobs {
    /// `store` is rooted at the repository.
    pub fn open(store: Arc<dyn Store>, key: &MasterKey) -> Result<Self> {
        let index = Arc::new(RwLock::new(Index::load(&*store, key)?));
        Ok(Self {
            reader: Reader::new(store.clone(), key.clone()),
            writer: Writer::new(store, key.clone(), index.clone()),
            index,
        })
    }

    /// Whether a new backup may refer to it. A pack that is absent, of the wrong size or waiting for deletion holds
    /// nothing, although a blob may still be read from it.
    pub fn has(&self, kind: BlobKind, id: Id) -> bool {
        // In this order, as the writer lets go of a blob only after it is in the index.
        self.writer.holds(kind, id) || self.index.read().has(kind, id)
    }

    /// Sends the blob behind the caller's back, unless it is there already. After one failure, all later calls fail.
    pub fn add(&self, kind: BlobKind, bytes: Vec<u8>) -> Result<Id> {
        if bytes.len() > kind.largest() {
            return Err(Error::Failed(format!(
                "a {kind} of {} bytes is over the limit of {}. If it lists a folder, spread that folder's files over several",
                bytes.len(),
                kind.largest()
            )));
        }
        let id = Id::of(&bytes);
        self.writer.add(kind, id, bytes)?;
        Ok(id)
    }

    pub fn read(&self, kind: BlobKind, id: Id) -> Result<Vec<u8>> {
        if let Some(plain) = self.writer.read(kind, id) {
            return Ok(plain);
        }
        let copies = self.index.read().locate(kind, id)?;
        self.reader.read(&copies)
    }

    /// Gives the blobs to `each` in order, while later ones are fetched.
    pub fn read_data(&self, ids: &[Id], each: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut deliver = |batch: Vec<Vec<u8>>| batch.iter().try_for_each(|plain| each(plain));
        let batches = self.batches(ids);
        if batches.len() <= 1 {
            return deliver(self.read_batch(ids)?);
        }
        thread::scope(|scope| {
            let mut results = Vec::new();
            for first in 0..READERS.min(batches.len()) {
                let (sender, receiver) = mpsc::sync_channel(0);
                let mut own = batches.iter().skip(first).step_by(READERS);
                let work = move || own.try_for_each(|batch| sender.send(self.read_batch(batch)));
                thread::Builder::new()
                    .spawn_scoped(scope, work)
                    .map_err(writer::no_thread)?;
                results.push(receiver);
            }
            for receiver in results.iter().cycle().take(batches.len()) {
                deliver(receiver.recv().map_err(|_| Error::Cancelled)??)?;
            }
            Ok(())
        })
    }

    fn batches<'a>(&self, ids: &'a [Id]) -> Vec<&'a [Id]> {
        let index = self.index.read();
        let mut bytes = 0;
        let is_last = |id: &Id| {
            let copies = index.table.copies(BlobKind::Data, *id);
            let blobs = copies.map(|copy| copy.blob());
            let size = blobs
                .map(|blob| blob.length.max(blob.uncompressed_length))
                .max();
            bytes += size.map_or(BATCH_BYTES, u64::from);
            let is_full = bytes >= BATCH_BYTES;
            if is_full {
                bytes = 0;
            }
            is_full
        };
        let by_bytes = ids.split_inclusive(is_last);
        by_bytes.flat_map(|part| part.chunks(BATCH_BLOBS)).collect()
    }

    fn read_batch(&self, ids: &[Id]) -> Result<Vec<Vec<u8>>> {
        if ids.iter().any(|id| self.writer.holds(BlobKind::Data, *id)) {
            return ids
                .iter()
                .map(|id| self.read(BlobKind::Data, *id))
                .collect();
        }
        let locate = |id: &Id| self.index.read().locate(BlobKind::Data, *id);
        let copies: Vec<Vec<Location>> = ids.iter().map(locate).collect::<Result<_>>()?;
        self.reader.read_all(&copies)
    }

    /// Returns once all that was added is in the store, and in an index file there.
    pub fn flush(&self) -> Result<()> {
        self.writer.flush()
    }

    /// Reads the trees, and checks that [`has`](Self::has) holds for every blob below this one.
    pub fn check_whole(&self, tree: Id) -> Result<()> {
        self.require(BlobKind::Tree, tree)?;
        let mut walk = Walk::new(&[tree]);
        while let Some(id) = walk.next_tree() {
            let json = self.read(BlobKind::Tree, id)?;
            walk.descend(id, json, |kind, id| self.require(kind, id).map(|()| true))?;
        }
        Ok(())
    }

    fn require(&self, kind: BlobKind, id: Id) -> Result<()> {
        if self.writer.holds(kind, id) {
            return Ok(());
        }
        self.index.read().require(kind, id)
    }

    /// The size of the packs and index files that were written.
    pub fn sent_bytes(&self) -> u64 {
        self.writer.sent_bytes()
    }
}

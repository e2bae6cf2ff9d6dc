//! Blobs on their way to the store, and which step is next.

use crate::error::{Error, Result};
use crate::id::Id;
use crate::repository::format::blob::{Blob, BlobKind};
use crate::repository::format::index_file::{IndexFile, ListedPack};
use crate::repository::format::key::MasterKey;
use crate::repository::format::pack::Pack;
use std::collections::{HashMap, VecDeque};
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

const MOST_PLAIN_BYTES: usize = 8 << 20;
const MOST_PLAIN_BLOBS: usize = 4096;
pub const MOST_UPLOADS: usize = 2;
/// A broken run sends again what no index file lists. That is at most an eighth of it, within these many packs.
const UNLISTED_PACKS: (usize, usize) = (2, 64);
const LONGEST_UNLISTED: Duration = Duration::from_secs(60);

pub type Name = (BlobKind, Id);

pub enum Job {
    Seal(Name, Arc<Vec<u8>>),
    SendPack(Arc<Pack>),
    SendIndex(IndexFile),
}

pub enum Held {
    Plain(Arc<Vec<u8>>),
    Sealed(Blob, Vec<u8>),
}

#[derive(Default)]
pub struct Backlog {
    /// Every blob that is not yet in the store, with its bytes until it is in a pack.
    held: HashMap<Name, Option<Arc<Vec<u8>>>>,
    queue: VecDeque<(Name, Arc<Vec<u8>>)>,
    plain_bytes: usize,
    plain_blobs: usize,
    /// One for each kind.
    filling: [Pack; 2],
    sending: Vec<Arc<Pack>>,
    unlisted: IndexFile,
    unlisted_since: Option<Instant>,
    is_listing: bool,
    sent_packs: usize,
    pub sent_bytes: u64,
    /// How many callers wait for all of it to be sent.
    pub flushes: usize,
    pub failure: Option<Error>,
}

impl Backlog {
    pub fn check(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    pub fn holds(&self, name: Name) -> bool {
        self.held.contains_key(&name)
    }

    pub fn has_room(&self) -> bool {
        self.plain_bytes < MOST_PLAIN_BYTES && self.plain_blobs < MOST_PLAIN_BLOBS
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty() && self.unlisted.packs.is_empty() && !self.is_listing
    }

    pub fn push(&mut self, name: Name, plain: Vec<u8>) {
        self.plain_bytes += plain.capacity();
        self.plain_blobs += 1;
        let plain = Arc::new(plain);
        self.held.insert(name, Some(plain.clone()));
        self.queue.push_back((name, plain));
    }

    pub fn get(&self, name: Name) -> Option<Held> {
        if let Some(plain) = self.held.get(&name)? {
            return Some(Held::Plain(plain.clone()));
        }
        let sending = self.sending.iter().map(|pack| &**pack);
        self.filling.iter().chain(sending).find_map(|pack| {
            let blob = pack
                .blobs
                .iter()
                .find(|blob| (blob.kind, blob.id) == name)?;
            Some(Held::Sealed(*blob, blob.within(&pack.bytes, 0)?.to_vec()))
        })
    }

    pub fn next_job(&mut self, key: &MasterKey) -> Result<Option<Job>> {
        if self.failure.is_some() {
            return Ok(None);
        }
        if self.is_index_due() {
            self.is_listing = true;
            return Ok(self.take_unlisted().map(Job::SendIndex));
        }
        let is_draining = self.flushes > 0 && self.plain_blobs == 0;
        let is_ready = |pack: &&mut Pack| pack.is_full() || (is_draining && !pack.blobs.is_empty());
        let Some(ready) = self.filling.iter_mut().find(is_ready) else {
            let next = self.queue.pop_front();
            return Ok(next.map(|(name, plain)| Job::Seal(name, plain)));
        };
        if self.sending.len() >= MOST_UPLOADS {
            return Ok(None);
        }
        ready.finish(key)?;
        let pack = Arc::new(mem::take(ready));
        self.sending.push(pack.clone());
        Ok(Some(Job::SendPack(pack)))
    }

    fn is_index_due(&self) -> bool {
        let Some(since) = self.unlisted_since.filter(|_| !self.is_listing) else {
            return false;
        };
        let most = (self.sent_packs / 8).clamp(UNLISTED_PACKS.0, UNLISTED_PACKS.1);
        (self.flushes > 0 && self.held.is_empty())
            || self.unlisted.packs.len() >= most
            || self.unlisted.is_full()
            || since.elapsed() >= LONGEST_UNLISTED
    }

    /// As many of the packs that no index file lists as fit in one.
    pub fn take_unlisted(&mut self) -> Option<IndexFile> {
        let mut file = IndexFile::default();
        while !file.is_full()
            && let Some(pack) = self.unlisted.packs.pop()
        {
            file.packs.push(pack);
        }
        if self.unlisted.packs.is_empty() {
            self.unlisted_since = None;
        }
        (!file.packs.is_empty()).then_some(file)
    }

    pub fn sealed(&mut self, blob: Blob, sealed: &[u8]) {
        if let Some(Some(plain)) = self.held.insert((blob.kind, blob.id), None) {
            self.plain_bytes -= plain.capacity();
            self.plain_blobs -= 1;
        }
        self.filling[blob.kind as usize].push(blob, sealed);
    }

    pub fn pack_sent(&mut self, id: Id, pack: &Arc<Pack>) {
        for blob in &pack.blobs {
            self.held.remove(&(blob.kind, blob.id));
        }
        self.sending.retain(|other| !Arc::ptr_eq(other, pack));
        self.sent_packs += 1;
        self.sent_bytes += pack.bytes.len() as u64;
        self.unlisted_since.get_or_insert_with(Instant::now);
        self.unlisted.packs.push(ListedPack {
            id,
            blobs: pack.blobs.clone(),
            time: None,
        });
    }

    pub fn index_sent(&mut self, size: u64) {
        self.is_listing = false;
        self.sent_bytes += size;
    }
}

//! What a repository holds, and which of it some snapshots need.

use crate::error::{Error, Result};
use crate::id::Id;
use crate::repository::format::blob::{Blob, BlobKind};
use crate::repository::format::key::MasterKey;
use crate::repository::format::pack;
use crate::repository::index::{Index, Standing};
use crate::repository::reader::Reader;
use crate::repository::table::Entry;
use crate::repository::walk::Walk;
use crate::store::Store;
use jiff::Timestamp;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// Packs, by their numbers in the index.
pub type Packs = BTreeSet<u32>;

/// The blobs of this many packs are gathered in one pass over the table.
const PACKS_AT_ONCE: usize = 256;

pub struct Survey {
    pub store: Arc<dyn Store>,
    pub key: MasterKey,
    pub index: Index,
    pub now: Timestamp,
    roots: Vec<Id>,
    /// A tree could not be read, so more may be needed than is marked.
    pub unreadable_tree: Option<Error>,
    /// A needed blob that is in no sound pack.
    pub lack: Option<Error>,
    /// Read in full during this run.
    pub examined: Packs,
    /// The index files have these packs' blobs wrong.
    pub corrected: Packs,
    pub read_bytes: u64,
}

impl Survey {
    pub fn take(
        store: Arc<dyn Store>,
        key: MasterKey,
        roots: Vec<Id>,
        now: Timestamp,
    ) -> Result<Self> {
        let mut survey = Self {
            index: Index::load(&*store, &key)?,
            store,
            key,
            now,
            roots,
            unreadable_tree: None,
            lack: None,
            examined: Packs::new(),
            corrected: Packs::new(),
            read_bytes: 0,
        };
        survey.read_unlisted_headers()?;
        survey.mark()?;
        Ok(survey)
    }

    /// Most such packs are left by a broken backup, but it may be their index file that was lost.
    fn read_unlisted_headers(&mut self) -> Result<()> {
        for number in self.packs_where(Standing::Unlisted) {
            let state = self.index.pack(number);
            let Some(size) = state
                .size
                .filter(|_| state.indexed_size == pack::EMPTY_SIZE)
            else {
                continue;
            };
            match pack::read_header(&*self.store, &self.key, state.id, size) {
                Ok(blobs) if self.index.has_room_for(&blobs) => {
                    self.index.add_blobs(number, &blobs)
                }
                // It counts as a pack with an unreadable header, which stays while any blob is lacking.
                Ok(_) => {}
                Err(damage) if damage.is_damage() => {}
                Err(other) => return Err(other),
            }
        }
        Ok(())
    }

    /// Marks every copy of every blob below the roots.
    pub fn mark(&mut self) -> Result<()> {
        self.unreadable_tree = None;
        self.lack = None;
        let reader = Reader::new(self.store.clone(), self.key.clone());
        let mut walk = Walk::new(&self.roots);
        while let Some(id) = walk.next_tree() {
            self.mark_blob(BlobKind::Tree, id);
            let copies = self.index.locate(BlobKind::Tree, id);
            let json = copies.and_then(|copies| reader.read(&copies));
            let mark = |kind, id| Ok(self.mark_reference(kind, id));
            match json.and_then(|json| walk.descend(id, json, mark)) {
                Ok(()) => {}
                Err(damage) if damage.is_damage() => self.unreadable_tree = Some(damage),
                Err(other) => return Err(other),
            }
        }
        Ok(())
    }

    /// Returns false for a tree that is not to be found.
    fn mark_reference(&mut self, kind: BlobKind, id: Id) -> bool {
        self.mark_blob(kind, id);
        if kind == BlobKind::Tree
            && let Err(lack) = self.index.locate(kind, id)
        {
            self.unreadable_tree = Some(lack);
            return false;
        }
        true
    }

    fn mark_blob(&mut self, kind: BlobKind, id: Id) {
        self.index.table.mark(kind, id);
        if self.lack.is_none() {
            self.lack = self.index.require(kind, id).err();
        }
    }

    pub fn numbers(&self) -> std::ops::Range<u32> {
        0..self.index.packs.len() as u32
    }

    pub fn packs_where(&self, standing: Standing) -> Packs {
        let matches = |number: &u32| self.index.pack(*number).standing == standing;
        self.numbers().filter(matches).collect()
    }

    /// The packs with a needed blob that passes the test.
    pub fn packs_holding(&self, test: impl Fn(&Entry) -> bool) -> Packs {
        let mut packs = Packs::new();
        for entry in self.index.table.iter() {
            if entry.is_needed && test(entry) {
                packs.insert(entry.pack);
            }
        }
        packs
    }

    pub fn is_sound(&self, pack: u32) -> bool {
        self.index.pack(pack).is_sound()
    }

    /// Packs that are not sound, yet have a needed blob that no sound pack has.
    pub fn last_resorts(&self) -> Packs {
        self.packs_holding(|entry| {
            !self.is_sound(entry.pack) && !self.index.has(entry.kind, entry.id)
        })
    }

    /// Calls `each` with every pack's number and its blobs, in the order of their offsets.
    pub fn for_each_pack(
        &mut self,
        packs: &Packs,
        mut each: impl FnMut(&mut Self, u32, Vec<Blob>) -> Result<()>,
    ) -> Result<()> {
        let numbers: Vec<u32> = packs.iter().copied().collect();
        for some in numbers.chunks(PACKS_AT_ONCE) {
            let mut gathered: BTreeMap<u32, Vec<Blob>> =
                some.iter().map(|number| (*number, Vec::new())).collect();
            let span = some[0]..=some[some.len() - 1];
            for entry in self.index.table.iter() {
                if span.contains(&entry.pack)
                    && let Some(blobs) = gathered.get_mut(&entry.pack)
                {
                    blobs.push(entry.blob());
                }
            }
            for (number, mut blobs) in gathered {
                blobs.sort_by_key(|blob| blob.offset);
                each(self, number, blobs)?;
            }
        }
        Ok(())
    }

    /// All that is left of a pack.
    pub fn read_pack(&mut self, number: u32) -> Result<Vec<u8>> {
        let state = &mut self.index.packs[number as usize];
        let bytes = match self.store.read(&state.path()) {
            Ok(bytes) => {
                state.size = Some(bytes.len() as u64);
                bytes
            }
            Err(Error::Absent(_)) => {
                state.size = None;
                Vec::new()
            }
            Err(Error::Damaged { .. }) => Vec::new(),
            Err(other) => return Err(other),
        };
        self.read_bytes += bytes.len() as u64;
        Ok(bytes)
    }

    /// From now on it waits for deletion, unless it does already.
    pub fn retire(&mut self, number: u32) {
        let standing = &mut self.index.packs[number as usize].standing;
        if !matches!(standing, Standing::Waiting(_)) {
            *standing = Standing::Waiting(self.now);
        }
    }
}

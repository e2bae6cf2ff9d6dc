//! Where each blob is: all index files together, checked against the packs that exist.

use super::format::blob::{Blob, BlobKind};
use super::format::index_file::{IndexFile, ListedPack};
use super::format::key::{MasterKey, OVERHEAD};
use super::format::layout::Folder;
use super::format::{document, pack};
use super::table::{Entry, Table};
use crate::error::{Error, Result};
use crate::id::Id;
use crate::store::Store;
use jiff::Timestamp;
use std::collections::HashMap;

/// About 1 GiB of memory, and 19 TiB of distinct segments.
const MOST_LINES: usize = 20_000_000;
const MOST_LOADS: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    /// No index file names it.
    Unlisted,
    /// For deletion, since then.
    Waiting(Timestamp),
    /// Where index files disagree this wins, as a backup may have relied on it.
    Live,
}

#[derive(Clone, Copy)]
pub struct PackState {
    pub id: Id,
    pub standing: Standing,
    /// `None` if the store lacks it.
    pub size: Option<u64>,
    /// What its blobs add up to.
    pub indexed_size: u64,
}

impl PackState {
    /// A backup may rely on it.
    pub fn is_sound(&self) -> bool {
        self.standing == Standing::Live && self.size == Some(self.indexed_size)
    }

    pub fn path(&self) -> String {
        Folder::Data.path(self.id)
    }

    fn fault(&self) -> Error {
        let problem = match self.size {
            None => return Error::Absent(self.path()),
            Some(size) if size != self.indexed_size => {
                format!("it has {size} bytes, and should have {}", self.indexed_size)
            }
            Some(_) => "it was set aside as unreadable or unused".into(),
        };
        Error::damaged(self.path(), problem)
    }
}

/// What one index file says.
pub struct FileState {
    pub id: Id,
    pub packs: Vec<(u32, Standing)>,
    pub lines: usize,
}

#[derive(Clone, Copy)]
pub struct Location {
    pub pack: PackState,
    pub blob: Blob,
}

#[derive(Default)]
pub struct Index {
    pub table: Table,
    pub packs: Vec<PackState>,
    pub files: Vec<FileState>,
    /// These list nothing, so that one bad file blocks neither the next backup nor the restore of other data.
    pub damaged_files: Vec<(Id, Error)>,
}

impl Index {
    pub fn load(store: &dyn Store, key: &MasterKey) -> Result<Self> {
        for _ in 1..MOST_LOADS {
            match Self::load_once(store, key) {
                // The file was replaced after the listing.
                Err(Error::Absent(_)) => {}
                other => return other,
            }
        }
        Self::load_once(store, key)
    }

    fn load_once(store: &dyn Store, key: &MasterKey) -> Result<Self> {
        let mut loader = Loader::default();
        for (id, _) in Folder::Index.list(store)? {
            match document::read(store, key, Folder::Index, id) {
                Ok(file) => loader.add_file(id, file)?,
                Err(damage @ Error::Damaged { .. }) => {
                    loader.index.damaged_files.push((id, damage))
                }
                Err(other) => return Err(other),
            }
        }
        // Packs are written before their index, so they are listed after it.
        for (id, size) in Folder::Data.list(store)? {
            let number = loader.number_of(id);
            loader.index.packs[number as usize].size = Some(size);
        }
        Ok(loader.finish())
    }

    pub fn pack(&self, number: u32) -> &PackState {
        &self.packs[number as usize]
    }

    pub fn has(&self, kind: BlobKind, id: Id) -> bool {
        let mut copies = self.table.copies(kind, id);
        copies.any(|copy| self.pack(copy.pack).is_sound())
    }

    /// Every copy, with those in sound packs first.
    pub fn locate(&self, kind: BlobKind, id: Id) -> Result<Vec<Location>> {
        let locate = |copy: &Entry| Location {
            pack: *self.pack(copy.pack),
            blob: copy.blob(),
        };
        let mut locations: Vec<_> = self.table.copies(kind, id).map(locate).collect();
        locations.retain(|location| location.blob.length as usize <= kind.largest() + OVERHEAD);
        if locations.is_empty() {
            return Err(self.lack(kind, id));
        }
        locations.sort_by_key(|location| !location.pack.is_sound());
        Ok(locations)
    }

    /// Fails with the reason, unless a sound pack holds the blob.
    pub fn require(&self, kind: BlobKind, id: Id) -> Result<()> {
        if self.has(kind, id) {
            return Ok(());
        }
        Err(self.lack(kind, id))
    }

    fn lack(&self, kind: BlobKind, id: Id) -> Error {
        if let Some(copy) = self.table.copies(kind, id).next() {
            return self.pack(copy.pack).fault();
        }
        match self.damaged_files.first() {
            Some((_, damage)) => damage.clone(),
            None => Error::damaged("the index", format!("it lists no pack with {kind} {id}")),
        }
    }

    /// For a pack that was just written. Returns its number.
    pub fn add_pack(&mut self, id: Id, blobs: &[Blob]) -> u32 {
        let number = self.packs.len() as u32;
        let size = pack::EMPTY_SIZE + blobs.iter().map(pack::share).sum::<u64>();
        self.packs.push(PackState {
            id,
            standing: Standing::Live,
            size: Some(size),
            indexed_size: pack::EMPTY_SIZE,
        });
        self.add_blobs(number, blobs);
        number
    }

    pub fn add_blobs(&mut self, pack: u32, blobs: &[Blob]) {
        self.packs[pack as usize].indexed_size += blobs.iter().map(pack::share).sum::<u64>();
        let entries = blobs.iter().map(|blob| Entry::new(pack, blob));
        self.table.insert(entries.collect());
    }
}

#[derive(Default)]
struct Loader {
    index: Index,
    entries: Vec<Entry>,
    numbers: HashMap<Id, u32>,
    lines: usize,
}

impl Loader {
    fn number_of(&mut self, id: Id) -> u32 {
        *self.numbers.entry(id).or_insert_with(|| {
            self.index.packs.push(PackState {
                id,
                standing: Standing::Unlisted,
                size: None,
                indexed_size: pack::EMPTY_SIZE,
            });
            self.index.packs.len() as u32 - 1
        })
    }

    fn add_file(&mut self, id: Id, file: IndexFile) -> Result<()> {
        let lines = file.lines();
        self.lines += lines;
        if self.lines > MOST_LINES {
            return Err(Error::Failed(format!(
                "the repository's index has more than {MOST_LINES} entries. Read it with restic"
            )));
        }
        let mut packs = Vec::new();
        for listed in &file.packs {
            packs.push(self.add_pack(listed, Standing::Live));
        }
        for listed in &file.packs_to_delete {
            let standing = listed.time.map_or(Standing::Unlisted, Standing::Waiting);
            packs.push(self.add_pack(listed, standing));
        }
        self.index.files.push(FileState { id, packs, lines });
        Ok(())
    }

    fn add_pack(&mut self, listed: &ListedPack, standing: Standing) -> (u32, Standing) {
        let number = self.number_of(listed.id);
        let known = &mut self.index.packs[number as usize];
        known.standing = known.standing.max(standing);
        let entries = listed.blobs.iter().map(|blob| Entry::new(number, blob));
        self.entries.extend(entries);
        (number, standing)
    }

    fn finish(mut self) -> Index {
        self.index.table = Table::new(self.entries);
        for entry in self.index.table.iter() {
            self.index.packs[entry.pack as usize].indexed_size += pack::share(&entry.blob());
        }
        self.index
    }
}

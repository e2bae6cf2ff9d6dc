//! Where each blob is: all index files together, checked against the packs that exist.

use super::format::blob::{Blob, BlobKind};
use super::format::index_file::{IndexFile, ListedPack};
use super::format::key::MasterKey;
use super::format::layout::Folder;
use super::format::{document, pack};
use super::table::{Entry, Table};
use crate::error::{Error, Result};
use crate::id::Id;
use crate::store::{MOST_OBJECTS, Store};
use jiff::Timestamp;
use std::collections::HashMap;

/// Distinct ones, in about 1 GiB of memory. Every writer stops short of it, so that the index always loads.
const MOST_LINES: usize = 20_000_000;
/// Each pack that no file lists yet may still get its line.
const MOST_FOR_UPKEEP: usize = MOST_LINES - MOST_OBJECTS;
/// 15 TiB of distinct segments. It leaves room for a prune to repack.
pub const MOST_FOR_NODES: usize = 16_000_000;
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
    pub has_overlong_blob: bool,
}

impl PackState {
    /// A backup may rely on it.
    pub fn is_sound(&self) -> bool {
        self.standing == Standing::Live
            && self.size == Some(self.indexed_size)
            && !self.has_overlong_blob
    }

    fn new(id: Id, standing: Standing, size: Option<u64>) -> Self {
        Self {
            id,
            standing,
            size,
            indexed_size: pack::EMPTY_SIZE,
            has_overlong_blob: false,
        }
    }

    fn count(&mut self, blob: &Blob) {
        self.indexed_size += pack::share(blob);
        self.has_overlong_blob |= blob.is_overlong();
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
            Some(_) if self.has_overlong_blob => "a blob in it is too long".into(),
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
    /// Every blob that was loaded or added. The files may still list those that were dropped since.
    blobs_seen: usize,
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
                Ok(file) => {
                    loader.add_file(id, file);
                    loader.keep_within(MOST_LINES)?;
                }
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
        locations.retain(|location| !location.blob.is_overlong());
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

    /// Whether a verify or a prune may list one more pack, with these blobs.
    pub fn has_room_for(&self, blobs: &[Blob]) -> bool {
        self.packs.len() + self.blobs_seen + blobs.len() < MOST_FOR_UPKEEP
    }

    pub fn replace_blobs(&mut self, pack: u32, blobs: &[Blob]) {
        self.table.settle().retain(|entry| entry.pack != pack);
        let state = &mut self.packs[pack as usize];
        *state = PackState::new(state.id, state.standing, state.size);
        self.add_blobs(pack, blobs);
    }

    /// For a pack that was just written. Returns its number.
    pub fn add_pack(&mut self, id: Id, blobs: &[Blob]) -> u32 {
        let number = self.packs.len() as u32;
        let size = pack::EMPTY_SIZE + blobs.iter().map(pack::share).sum::<u64>();
        self.packs
            .push(PackState::new(id, Standing::Live, Some(size)));
        self.add_blobs(number, blobs);
        number
    }

    pub fn add_blobs(&mut self, pack: u32, blobs: &[Blob]) {
        blobs
            .iter()
            .for_each(|blob| self.packs[pack as usize].count(blob));
        self.blobs_seen += blobs.len();
        let entries = blobs.iter().map(|blob| Entry::new(pack, blob));
        self.table.insert(entries.collect());
    }
}

#[derive(Default)]
struct Loader {
    index: Index,
    entries: Vec<Entry>,
    numbers: HashMap<Id, u32>,
}

impl Loader {
    fn number_of(&mut self, id: Id) -> u32 {
        *self.numbers.entry(id).or_insert_with(|| {
            self.index
                .packs
                .push(PackState::new(id, Standing::Unlisted, None));
            self.index.packs.len() as u32 - 1
        })
    }

    /// A prune that was cut short leaves lines in two files, and those count once.
    fn keep_within(&mut self, most: usize) -> Result<()> {
        let packs = self.index.packs.len();
        if packs + self.entries.len() > most {
            self.entries.sort_unstable();
            self.entries.dedup();
        }
        if packs + self.entries.len() > most {
            return Err(Error::Failed(format!(
                "the repository's index has more than {most} entries. Read it with restic"
            )));
        }
        Ok(())
    }

    fn add_file(&mut self, id: Id, file: IndexFile) {
        let lines = file.lines();
        let mut packs = Vec::new();
        for listed in &file.packs {
            packs.push(self.add_pack(listed, Standing::Live));
        }
        for listed in &file.packs_to_delete {
            let standing = listed.time.map_or(Standing::Unlisted, Standing::Waiting);
            packs.push(self.add_pack(listed, standing));
        }
        self.index.files.push(FileState { id, packs, lines });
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
            self.index.packs[entry.pack as usize].count(&entry.blob());
            self.index.blobs_seen += 1;
        }
        self.index
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::index_file;

    #[test]
    fn lines_that_are_in_two_files_count_once() {
        let mut loader = Loader::default();
        for (pack, fits) in [(1, true), (1, true), (2, false)] {
            loader.add_file(Id([0; 32]), index_file(pack, 9));
            assert_eq!(loader.keep_within(10).is_ok(), fits);
        }
    }
}

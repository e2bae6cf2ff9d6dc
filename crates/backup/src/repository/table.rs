//! Blobs in the order of their ids, at 52 bytes each.

use super::format::blob::{Blob, BlobKind};
use crate::id::Id;

/// Newer entries wait apart until there are this many, so that a pack does not move the whole table.
const MOST_RECENT: usize = 32_768;

/// One copy of a blob.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    pub id: Id,
    pub kind: BlobKind,
    /// The pack's number in the index.
    pub pack: u32,
    offset: u32,
    length: u32,
    uncompressed_length: u32,
    /// A snapshot refers to it. Only verifying and pruning work this out.
    pub is_needed: bool,
}

const _: () = assert!(size_of::<Entry>() == 52);

impl Entry {
    pub fn new(pack: u32, blob: &Blob) -> Self {
        Self {
            id: blob.id,
            kind: blob.kind,
            pack,
            offset: blob.offset,
            length: blob.length,
            uncompressed_length: blob.uncompressed_length,
            is_needed: false,
        }
    }

    pub fn blob(&self) -> Blob {
        Blob {
            id: self.id,
            kind: self.kind,
            offset: self.offset,
            length: self.length,
            uncompressed_length: self.uncompressed_length,
        }
    }

    fn name(&self) -> (&Id, BlobKind) {
        (&self.id, self.kind)
    }
}

#[derive(Default)]
pub struct Table {
    settled: Vec<Entry>,
    recent: Vec<Entry>,
}

impl Table {
    pub fn new(mut entries: Vec<Entry>) -> Self {
        entries.sort_unstable();
        entries.dedup();
        entries.shrink_to_fit();
        Self {
            settled: entries,
            recent: Vec::new(),
        }
    }

    pub fn copies(&self, kind: BlobKind, id: Id) -> impl Iterator<Item = &Entry> {
        let parts = [&self.settled, &self.recent].into_iter();
        parts.flat_map(move |part| &part[span(part, kind, id)])
    }

    pub fn iter(&self) -> impl Iterator<Item = &Entry> {
        self.settled.iter().chain(&self.recent)
    }

    pub fn insert(&mut self, mut entries: Vec<Entry>) {
        entries.sort_unstable();
        merge(&mut self.recent, &entries);
        if self.recent.len() >= MOST_RECENT {
            self.settle();
        }
    }

    /// Every entry, with the copies of a blob next to each other.
    pub fn settle(&mut self) -> &mut Vec<Entry> {
        merge(&mut self.settled, &self.recent);
        self.recent.clear();
        &mut self.settled
    }

    /// Marks each copy as needed.
    pub fn mark(&mut self, kind: BlobKind, id: Id) {
        for part in [&mut self.settled, &mut self.recent] {
            let copies = span(part, kind, id);
            part[copies]
                .iter_mut()
                .for_each(|copy| copy.is_needed = true);
        }
    }
}

fn span(sorted: &[Entry], kind: BlobKind, id: Id) -> std::ops::Range<usize> {
    let start = sorted.partition_point(|entry| entry.name() < (&id, kind));
    let copies = sorted[start..]
        .iter()
        .take_while(|entry| entry.name() == (&id, kind));
    start..start + copies.count()
}

/// In place and from the back, as a second table would double the memory.
fn merge(sorted: &mut Vec<Entry>, more: &[Entry]) {
    let mut end = sorted.len();
    sorted.extend_from_slice(more);
    for (earlier, entry) in more.iter().enumerate().rev() {
        let place = sorted[..end].partition_point(|other| other.name() <= entry.name());
        sorted.copy_within(place..end, place + earlier + 1);
        sorted[place + earlier] = *entry;
        end = place;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(number: u32, pack: u32) -> Entry {
        let blob = Blob {
            id: Id::of(&number.to_le_bytes()),
            kind: BlobKind::Data,
            offset: number,
            length: 40,
            uncompressed_length: 0,
        };
        Entry::new(pack, &blob)
    }

    #[test]
    fn finds_every_copy_across_merges() {
        let mut table = Table::new((0..1000).map(|number| entry(number, 0)).collect());
        for pack in 1..=5 {
            let numbers = (pack - 1) * 10_000..pack * 10_000;
            table.insert(numbers.map(|number| entry(number, pack)).collect());
        }
        for number in 0..51_000 {
            let id = entry(number, 0).id;
            let expected = usize::from(number < 1000) + usize::from(number < 50_000);
            assert_eq!(table.copies(BlobKind::Data, id).count(), expected);
            assert_eq!(table.copies(BlobKind::Tree, id).count(), 0);
        }
        assert!(table.settle().is_sorted_by_key(|entry| entry.id));
    }
}

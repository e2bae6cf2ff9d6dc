//! Merges a folder's names with those that it had. Every folder is listed every time, whatever its stamp.

use super::{Earlier, Scan};
use crate::changes::Change;
use crate::clock;
use crate::ledger::{Ledger, Record};
use crate::listing::{self, Batch, Entry, READING};
use rustix::fs::{self, OFlags};
use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

const DEEPEST: usize = 2048;
/// So many folders are listed at once, ahead of the walk. Each holds a descriptor and a batch.
const AHEAD: usize = 8;
const DEEPEST_AHEAD: usize = 8;
/// In bytes of the folder itself, which bounds its batch.
const LARGEST_AHEAD: u64 = 256 << 10;
/// In a btrfs snapshot, an empty folder with this number stands where a nested subvolume was.
const PLACEHOLDER: u64 = 2;

struct Opened {
    folder: OwnedFd,
    entry: Entry,
    first: Batch,
}

/// Nothing if the name no longer leads to a folder.
fn open(parent: BorrowedFd, name: &[u8]) -> io::Result<Option<Opened>> {
    let Some(folder) = listing::open(parent, name, READING | OFlags::DIRECTORY)? else {
        return Ok(None);
    };
    Ok(Some(Opened {
        entry: Entry::new(name.into(), &fs::fstat(&folder)?),
        first: listing::batch(folder.as_fd(), b"")?,
        folder,
    }))
}

impl Scan<'_> {
    pub(super) fn folder(
        &mut self,
        folder: BorrowedFd,
        entry: Entry,
        first: Batch,
        earlier: Option<Earlier>,
    ) -> io::Result<()> {
        if self.depth > DEEPEST {
            return Err(io::Error::other("its folders are nested too deeply"));
        }
        if self.is_snapshot() && entry.stamp.inode == PLACEHOLDER {
            return Err(io::Error::other("it holds a nested subvolume"));
        }
        let stamp = self.lasting(entry.stamp);
        let earlier = self.of_same_inode(&stamp, earlier)?;
        self.changes.begin(Change::Folder {
            name: entry.name.clone(),
            inode: stamp.inode,
            is_whole: earlier.is_none(),
        });
        let is_as_it_was = earlier.as_ref().is_some_and(|Earlier { record, .. }| {
            self.is_unchanged(&stamp, record) && record.stamp == stamp
        });
        if !is_as_it_was || self.depth == 0 {
            self.changes.confirm()?;
        }
        let outer_path = self.path.len();
        if self.depth > 0 {
            self.path.extend([&entry.name[..], b"/"].concat());
        }
        self.ledger.record(&Record {
            generation: 0,
            name: entry.name,
            stamp,
            is_settled: clock::precedes(stamp.changed, self.trusted_before),
            is_mapped: false,
        })?;
        self.depth += 1;
        self.batches(folder, first, earlier.map(|earlier| earlier.ledger))?;
        self.depth -= 1;
        self.path.truncate(outer_path);
        self.ledger.end()?;
        self.changes.end()
    }

    fn batches(
        &mut self,
        folder: BorrowedFd,
        mut batch: Batch,
        mut last: Option<&mut Ledger>,
    ) -> io::Result<()> {
        loop {
            self.entries(folder, batch.entries, last.as_deref_mut())?;
            let Some(after) = batch.resume else { break };
            batch = listing::batch(folder, &after)?;
        }
        let Some(ledger) = last else { return Ok(()) };
        while let Some(record) = ledger.take()? {
            self.gone(Earlier { record, ledger })?;
        }
        Ok(())
    }

    fn entries(
        &mut self,
        folder: BorrowedFd,
        entries: Vec<Entry>,
        mut last: Option<&mut Ledger>,
    ) -> io::Result<()> {
        let mut entries = entries.into_iter();
        let mut ahead = VecDeque::new();
        while let Some(entry) = entries.next() {
            self.control.count_entry()?;
            let earlier = match last.as_deref_mut() {
                Some(ledger) => self.find_earlier(ledger, &entry.name)?,
                None => None,
            };
            if !entry.stamp.is_folder() {
                self.file(folder, entry, earlier)?;
                continue;
            }
            if ahead.is_empty() {
                ahead = self.open_ahead(folder, &entry, entries.as_slice()).into();
            }
            match (ahead.pop_front().transpose()?.flatten(), earlier) {
                (Some(it), earlier) => {
                    self.folder(it.folder.as_fd(), it.entry, it.first, earlier)?
                }
                (None, Some(earlier)) => self.gone(earlier)?,
                (None, None) => {}
            }
        }
        Ok(())
    }

    fn open_ahead(
        &self,
        parent: BorrowedFd,
        next: &Entry,
        rest: &[Entry],
    ) -> Vec<io::Result<Option<Opened>>> {
        let count = if self.depth < DEEPEST_AHEAD { AHEAD } else { 1 };
        let later = rest
            .iter()
            .filter(|entry| entry.stamp.is_folder())
            .take_while(|entry| entry.stamp.size <= LARGEST_AHEAD);
        let folders: Vec<&Entry> = [next].into_iter().chain(later).take(count).collect();
        listing::in_parallel(&folders, |entry| open(parent, &entry.name))
    }

    /// Lists as gone the names that sort before this one.
    fn find_earlier<'b>(
        &mut self,
        ledger: &'b mut Ledger,
        name: &[u8],
    ) -> io::Result<Option<Earlier<'b>>> {
        while let Some(record) = ledger.take_up_to(name)? {
            if *record.name == *name {
                return Ok(Some(Earlier { record, ledger }));
            }
            self.gone(Earlier { record, ledger })?;
        }
        Ok(None)
    }

    fn gone(&mut self, earlier: Earlier) -> io::Result<()> {
        self.has_new_stamps = true;
        self.changes
            .put(&Change::Gone(earlier.record.name.clone()))?;
        earlier.skip()
    }
}

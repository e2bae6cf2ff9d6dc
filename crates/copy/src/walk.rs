//! Merges the source with the receiver's list, both in name order, and sends the difference.
//!
//! In a tracked pass the names come from the list of changes, and otherwise from the source's folders.

use crate::blocks::{BLOCK, Block, Blocks};
use crate::error::{Error, IoContext, Result};
use crate::exchange::Exchange;
use crate::message::{Change, Held};
use crate::meta::{Digest, Inode, Meta};
use crate::root::Root;
use crate::scope::{next_listed, skip_listed};
use crate::tree::{self, Pinned, READING, Reopener};
use holdfast_track::{Change as Listed, Changes};
use rustix::fs::{self, FileType, Stat};
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const BTRFS_MAGIC: u32 = 0x9123_683e;
const OUT_OF_PLACE: Error = Error::Protocol("a list that is out of order");

const LOST: Error = Error::Protocol("a list that lacks what it was sent before");

pub struct Walk<'a> {
    exchange: &'a mut Exchange,
    total: &'a AtomicU64,
    reopener: Reopener,
    buffer: Vec<u8>,
    folders: Vec<Box<[u8]>>,
    /// For each inode with names still to come: its first path, and how many those are.
    linked: HashMap<(u64, u64), (Vec<u8>, u64)>,
}

/// How one file's blocks are sent.
struct Patch<'a> {
    /// The receiver lists blocks of its own.
    held: bool,
    /// An image is preallocated, so zeros need not be sent to keep their room.
    image: bool,
    /// The receiver opens a file that it already has only once something differs.
    unopened: Option<&'a [u8]>,
}

/// What is compared of a folder or a file.
enum Inside<'a, 'b> {
    Everything,
    /// The entries that come next in the list, which are all that the folder has.
    AllListed(&'a mut Changes<'b>),
    /// The entries or ranges that come next in the list. The receiver has the rest.
    OnlyListed(&'a mut Changes<'b>),
}

impl<'a, 'b> Inside<'a, 'b> {
    fn of(listed: &Listed, changes: &'a mut Changes<'b>) -> Self {
        match listed {
            Listed::Folder { is_whole: true, .. } => Self::AllListed(changes),
            Listed::Folder { .. } | Listed::Part { .. } => Self::OnlyListed(changes),
            _ => Self::Everything,
        }
    }

    /// For a file that is sent whole, or as a link, whatever was listed.
    fn skip_ranges(self) -> Result<()> {
        if let Self::OnlyListed(changes) = self {
            while next_listed(changes)? != Listed::End {}
        }
        Ok(())
    }
}

impl<'a> Walk<'a> {
    pub fn new(exchange: &'a mut Exchange, total: &'a AtomicU64) -> Result<Self> {
        let reopener = Reopener::new()?;
        let buffer = vec![0; BLOCK as usize];
        Ok(Self {
            exchange,
            total,
            reopener,
            buffer,
            folders: Vec::new(),
            linked: HashMap::new(),
        })
    }

    pub fn run(mut self, source: Root, changes: Option<&mut Changes>) -> Result<()> {
        let inside = match changes {
            Some(changes) => Inside::of(&next_listed(changes)?, changes),
            None => Inside::Everything,
        };
        match source {
            Root::Tree(root) => self.folder(tree::open_folder(root, b".")?.as_fd(), true, inside),
            Root::Image(file) => {
                let stat = fs::fstat(file).io_context("look at")?;
                self.blocks(
                    file,
                    &stat,
                    &mut Patch {
                        held: true,
                        image: true,
                        unopened: None,
                    },
                    inside,
                )?;
                self.exchange.put(Change::Close {
                    size: stat.st_size as u64,
                    meta: Meta::default(),
                })
            }
        }
    }

    fn advance(&mut self, bytes: u64, files: u64) -> Result<()> {
        let progress = &mut self.exchange.progress;
        progress.done = progress.done.saturating_add(bytes);
        progress.files += files;
        progress.total = self.total.load(Relaxed);
        self.exchange.flush_if_due()
    }

    fn folder(&mut self, folder: BorrowedFd, held: bool, inside: Inside) -> Result<()> {
        tree::check_depth(self.folders.len())?;
        let meta = Meta::read(
            Inode::Open(folder),
            &fs::fstat(folder).io_context("look at")?,
        )?;
        match inside {
            Inside::Everything => self.every_entry(folder, held)?,
            Inside::OnlyListed(_) if !held => return Err(LOST),
            Inside::AllListed(changes) | Inside::OnlyListed(changes) => {
                self.listed_entries(folder, held, changes)?
            }
        }
        if held {
            self.held_entry(None)?;
            self.exchange.take()?;
        }
        self.exchange.put(Change::Leave(meta))
    }

    fn every_entry(&mut self, folder: BorrowedFd, held: bool) -> Result<()> {
        for name in tree::list(folder)? {
            let held = self.counterpart(&name, held)?;
            let outcome = Pinned::at(folder, &name).and_then(|entry| match entry {
                Some(entry) => self.entry(entry, &name, held, Inside::Everything),
                None => self.discard(&name, held),
            });
            outcome.map_err(|error| error.within(&name))?;
            self.advance(0, 1)?;
        }
        Ok(())
    }

    fn listed_entries(
        &mut self,
        folder: BorrowedFd,
        held: bool,
        changes: &mut Changes,
    ) -> Result<()> {
        loop {
            let listed = next_listed(changes)?;
            let (name, inode) = match &listed {
                Listed::Folder { name, inode, .. }
                | Listed::Whole { name, inode }
                | Listed::Part { name, inode } => (name, *inode),
                // The receiver lists it, and so it is removed on the way to the next name.
                Listed::Gone(_) => continue,
                Listed::Range(_) => return Err(OUT_OF_PLACE),
                Listed::End => return Ok(()),
            };
            let held = self.counterpart(name, held)?;
            let found = Pinned::at(folder, name).map_err(|error| error.within(name))?;
            if let Some(entry) = found.filter(|entry| is_as_listed(entry, inode, &listed)) {
                self.entry(entry, name, held, Inside::of(&listed, changes))
                    .map_err(|error| error.within(name))?;
            } else {
                changes.note_missed(inode);
                self.exchange.missed_entries += 1;
                skip_listed(changes, &listed)?;
                // If it stayed, it could share an inode with a name that the next pass leaves out.
                self.discard(name, held)?;
            }
            self.advance(0, 1)?;
        }
    }

    fn counterpart(&mut self, name: &[u8], is_folder_held: bool) -> Result<Option<Held>> {
        if is_folder_held {
            self.held_entry(Some(name))
        } else {
            Ok(None)
        }
    }

    /// Removes the receiver's entries that sort before `wanted`, or all that are left, and takes its entry of that name.
    fn held_entry(&mut self, wanted: Option<&[u8]>) -> Result<Option<Held>> {
        loop {
            let name = match self.exchange.peek()? {
                Held::Folder(name) | Held::File { name, .. } | Held::Other(name) => name.clone(),
                Held::End => return Ok(None),
                Held::Block { .. } => return Err(OUT_OF_PLACE),
            };
            if wanted.is_some_and(|wanted| *name > *wanted) {
                return Ok(None);
            }
            let held = Some(self.exchange.take()?);
            if wanted == Some(&name) {
                return Ok(held);
            }
            self.discard(&name, held)?;
        }
    }

    /// Reads past all that lies in a held entry, and only then has it removed.
    fn discard(&mut self, name: &[u8], held: Option<Held>) -> Result<()> {
        let opens = |held: &Held| u64::from(matches!(held, Held::Folder(_) | Held::File { .. }));
        let Some(held) = held else { return Ok(()) };
        let mut open = opens(&held);
        while open > 0 {
            match self.exchange.take()? {
                Held::End => open -= 1,
                inner => open += opens(&inner),
            }
        }
        self.exchange.put(Change::Remove(name))
    }

    fn entry(
        &mut self,
        entry: Pinned,
        name: &[u8],
        held: Option<Held>,
        inside: Inside,
    ) -> Result<()> {
        if entry.file_type() == FileType::Directory {
            return self.subfolder(entry, name, held, inside);
        }
        if let Some(first) = self.first_name(&entry, name) {
            inside.skip_ranges()?;
            self.discard(name, held)?;
            return self.exchange.put(Change::HardLink {
                name,
                first: first.split(|byte| *byte == b'/').collect(),
            });
        }
        if entry.file_type() == FileType::RegularFile {
            return self.file(&entry, name, held, inside);
        }
        self.discard(name, held)?;
        let meta = Meta::read(Inode::Pinned(entry.fd.as_fd()), &entry.stat)?;
        if entry.file_type() == FileType::Symlink {
            let to = fs::readlinkat(&entry.fd, "", Vec::new()).io_context("read the symlink")?;
            return self.exchange.put(Change::Symlink {
                name,
                to: to.as_bytes(),
                meta,
            });
        }
        self.exchange.put(Change::Special {
            name,
            device: entry.stat.st_rdev,
            meta,
        })
    }

    fn subfolder(
        &mut self,
        entry: Pinned,
        name: &[u8],
        held: Option<Held>,
        inside: Inside,
    ) -> Result<()> {
        let folder = self.reopener.open(&entry, READING)?;
        // In a btrfs snapshot, an empty folder with this number stands where a nested subvolume was.
        if entry.stat.st_ino == 2
            && fs::fstatfs(&folder).is_ok_and(|it| it.f_type as u32 == BTRFS_MAGIC)
        {
            return Err(std::io::Error::other(
                "a snapshot does not hold nested subvolumes",
            ))
            .io_context("copy");
        }
        drop(entry);
        let create = !matches!(held, Some(Held::Folder(_)));
        if create {
            self.discard(name, held)?;
        }
        self.exchange.put(Change::Enter { name, create })?;
        self.folders.push(name.into());
        self.folder(folder.as_fd(), !create, inside)?;
        self.folders.pop();
        Ok(())
    }

    /// The path under which this inode was already sent, if it was.
    fn first_name(&mut self, entry: &Pinned, name: &[u8]) -> Option<Vec<u8>> {
        let others = tree::link_count(&entry.stat).saturating_sub(1);
        if others == 0 {
            return None;
        }
        match self.linked.entry(entry.inode()) {
            Entry::Vacant(unseen) => {
                let parts: Vec<&[u8]> = self
                    .folders
                    .iter()
                    .map(AsRef::as_ref)
                    .chain([name])
                    .collect();
                unseen.insert((parts.join(&b'/'), others));
                None
            }
            Entry::Occupied(seen) if seen.get().1 == 1 => Some(seen.remove().0),
            Entry::Occupied(mut seen) => {
                seen.get_mut().1 -= 1;
                Some(seen.get().0.clone())
            }
        }
    }

    fn file(
        &mut self,
        entry: &Pinned,
        name: &[u8],
        held: Option<Held>,
        inside: Inside,
    ) -> Result<()> {
        let file = self.reopener.open(entry, READING)?;
        let size = entry.stat.st_size as u64;
        let meta = Meta::read(Inode::Open(file.as_fd()), &entry.stat)?;
        if let Some(Held::File {
            size: held_size,
            meta: held_meta,
            ..
        }) = held
        {
            let mut patch = Patch {
                held: true,
                image: false,
                unopened: Some(name),
            };
            self.blocks(file.as_fd(), &entry.stat, &mut patch, inside)?;
            if patch.unopened.is_some() && held_size == size && held_meta == meta.digest() {
                return Ok(());
            }
            self.open(&mut patch)?;
        } else {
            inside.skip_ranges()?;
            self.discard(name, held)?;
            if size > 0 && self.set_aside(file.as_fd())? {
                self.exchange.put(Change::Adopt(name))?;
                self.advance(size.min(entry.stat.st_blocks as u64 * 512), 0)?;
            } else {
                self.exchange.put(Change::Open { name, create: true })?;
                self.blocks(
                    file.as_fd(),
                    &entry.stat,
                    &mut Patch {
                        held: false,
                        image: false,
                        unopened: None,
                    },
                    Inside::Everything,
                )?;
            }
        }
        self.exchange.put(Change::Close { size, meta })
    }

    fn set_aside(&mut self, file: BorrowedFd) -> Result<bool> {
        let Some(reflinks) = &mut self.exchange.reflinks else {
            return Ok(false);
        };
        let Some(copy) = reflinks.clone_of(file) else {
            return Ok(false);
        };
        if reflinks.queue_is_due() {
            // The receiver empties the queue only as it reads the messages that go with it.
            self.exchange.flush()?;
        }
        let Some(reflinks) = &self.exchange.reflinks else {
            return Ok(false);
        };
        reflinks.hand_over(copy)?;
        Ok(true)
    }

    fn open(&mut self, patch: &mut Patch) -> Result<()> {
        match patch.unopened.take() {
            Some(name) => self.exchange.put(Change::Open {
                name,
                create: false,
            }),
            None => Ok(()),
        }
    }

    fn blocks(
        &mut self,
        file: BorrowedFd,
        stat: &Stat,
        patch: &mut Patch,
        inside: Inside,
    ) -> Result<()> {
        let mut blocks = Blocks::new(file, stat);
        if let Inside::OnlyListed(changes) = inside {
            while let Listed::Range(range) = next_listed(changes)? {
                blocks.narrow(range);
                self.compare(&mut blocks, patch)?;
            }
        } else {
            self.compare(&mut blocks, patch)?;
        }
        if patch.held {
            self.held_block(u64::MAX, patch)?;
            self.exchange.take()?;
        }
        Ok(())
    }

    fn compare(&mut self, blocks: &mut Blocks, patch: &mut Patch) -> Result<()> {
        let mut buffer = std::mem::take(&mut self.buffer);
        while let Some(block) = blocks.read(&mut buffer)? {
            if !(patch.image && block.is_zero()) {
                let held = self.held_block(block.offset, patch)?;
                if held.is_none_or(|held| blake3::hash(block.bytes) != held) {
                    self.open(patch)?;
                    self.block(&block, held.is_some())?;
                }
            }
            self.advance(block.bytes.len() as u64, 0)?;
        }
        self.buffer = buffer;
        Ok(())
    }

    fn block(&mut self, block: &Block, held: bool) -> Result<()> {
        if !block.has_holes {
            return self.exchange.put(Change::Data {
                offset: block.offset,
                bytes: block.bytes,
            });
        }
        if held {
            self.exchange.put(Change::Clear(block.offset))?;
        }
        block
            .pages()
            .try_for_each(|(offset, bytes)| self.exchange.put(Change::Data { offset, bytes }))
    }

    /// Clears the receiver's blocks before `wanted`, where the source has holes, and takes the hash of that one.
    fn held_block(&mut self, wanted: u64, patch: &mut Patch) -> Result<Option<Digest>> {
        while patch.held {
            match *self.exchange.peek()? {
                Held::Block { offset, hash } if offset <= wanted => {
                    self.exchange.take()?;
                    if offset == wanted {
                        return Ok(Some(hash));
                    }
                    self.open(patch)?;
                    self.exchange.put(Change::Clear(offset))?;
                }
                Held::Block { .. } | Held::End => break,
                _ => return Err(OUT_OF_PLACE),
            }
        }
        Ok(None)
    }
}

fn is_as_listed(entry: &Pinned, inode: u64, listed: &Listed) -> bool {
    let is_of_its_kind = match listed {
        Listed::Folder { .. } => entry.file_type() == FileType::Directory,
        Listed::Part { .. } => entry.file_type() == FileType::RegularFile,
        _ => entry.file_type() != FileType::Directory,
    };
    is_of_its_kind && entry.stat.st_ino == inode
}

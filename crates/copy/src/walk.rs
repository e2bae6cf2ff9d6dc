//! Merges the source with the receiver's list, both in name order, and sends the difference.
//!
//! In a tracked pass the names come from the list of changes, and otherwise from the source's folders.

use crate::blocks::{BLOCK, Block, Blocks, PAGE};
use crate::entries::{self, Sink, is_as_listed};
use crate::error::{Error, IoContext, Result};
use crate::exchange::Exchange;
use crate::links::Links;
use crate::message::{Change, Held};
use crate::meta::{Inode, Meta};
use crate::root::Root;
use crate::scope::{next_listed, skip_listed};
use crate::tree::{self, Pinned, READING, Reopener};
use holdfast_track::{Change as Listed, Changes};
use rustix::fs::{self, FileType, Stat};

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const OUT_OF_PLACE: Error = Error::Protocol("a list that is out of order");

const LOST: Error = Error::Protocol("a list that lacks what it was sent before");

pub struct Walk<'a> {
    exchange: &'a mut Exchange,
    total: &'a AtomicU64,
    reopener: Reopener,
    buffer: Vec<u8>,
    links: Links,
}

/// How one file's blocks are sent.
struct Mending<'a> {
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
            links: Links::default(),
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
                    &mut Mending {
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
        tree::check_depth(self.links.depth())?;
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
                Held::Block { .. } | Held::Pages { .. } => return Err(OUT_OF_PLACE),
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
        if let Some(first) = self.links.first_name(&entry, name) {
            inside.skip_ranges()?;
            self.discard(name, held)?;
            return self.exchange.put_link(name, &first);
        }
        if entry.file_type() == FileType::RegularFile {
            return self.file(&entry, name, held, inside);
        }
        self.discard(name, held)?;
        self.exchange.put_special(&entry, name)
    }

    fn subfolder(
        &mut self,
        entry: Pinned,
        name: &[u8],
        held: Option<Held>,
        inside: Inside,
    ) -> Result<()> {
        let folder = entries::open_subfolder(&self.reopener, entry)?;
        let create = !matches!(held, Some(Held::Folder(_)));
        if create {
            self.discard(name, held)?;
        }
        self.exchange.put(Change::Enter { name, create })?;
        self.links.enter(name);
        self.folder(folder.as_fd(), !create, inside)?;
        self.links.leave();
        Ok(())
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
            let mut mending = Mending {
                held: true,
                image: false,
                unopened: Some(name),
            };
            self.blocks(file.as_fd(), &entry.stat, &mut mending, inside)?;
            if held_size == size && held_meta == meta.digest() {
                if mending.unopened.is_some() {
                    return Ok(());
                }
                self.exchange.silent_differences +=
                    u64::from(is_at_rest(file.as_fd(), &entry.stat));
            }
            self.open(&mut mending)?;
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
                    &mut Mending {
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

    fn open(&mut self, mending: &mut Mending) -> Result<()> {
        match mending.unopened.take() {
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
        mending: &mut Mending,
        inside: Inside,
    ) -> Result<()> {
        let mut blocks = Blocks::new(file, stat);
        if let Inside::OnlyListed(changes) = inside {
            while let Listed::Range(range) = next_listed(changes)? {
                blocks.narrow(range);
                self.compare(&mut blocks, mending)?;
            }
        } else {
            self.compare(&mut blocks, mending)?;
        }
        if mending.held {
            self.held_block(u64::MAX, mending)?;
            self.exchange.take()?;
        }
        Ok(())
    }

    fn compare(&mut self, blocks: &mut Blocks, mending: &mut Mending) -> Result<()> {
        let mut buffer = std::mem::take(&mut self.buffer);
        while let Some(block) = blocks.read(&mut buffer)? {
            if !(mending.image && block.is_zero()) {
                let held = self.held_block(block.offset, mending)?;
                self.block(&block, held, mending)?;
            }
            self.advance(block.bytes.len() as u64, 0)?;
        }
        self.buffer = buffer;
        Ok(())
    }

    fn block(&mut self, block: &Block, held: Option<Held>, mending: &mut Mending) -> Result<()> {
        let is_same = match &held {
            Some(Held::Block { hash, .. }) => blake3::hash(block.bytes) == *hash,
            Some(Held::Pages { hashes, .. }) if block.has_holes => block.page_hashes() == *hashes,
            Some(Held::Pages { hashes, .. }) => {
                let pages = block
                    .bytes
                    .chunks(PAGE)
                    .zip(block.page_hashes())
                    .enumerate();
                for (index, (bytes, _)) in
                    pages.filter(|(index, (_, hash))| hashes.get(*index) != Some(hash))
                {
                    self.open(mending)?;
                    let offset = block.offset + (index * PAGE) as u64;
                    self.exchange.put(Change::Data { offset, bytes })?;
                }
                return Ok(());
            }
            _ => false,
        };
        if is_same {
            return Ok(());
        }
        self.open(mending)?;
        self.exchange.put_block(block, held.is_some())
    }

    /// Clears the receiver's blocks before `wanted`, where the source has holes, and takes the hash of that one.
    fn held_block(&mut self, wanted: u64, mending: &mut Mending) -> Result<Option<Held>> {
        while mending.held {
            match *self.exchange.peek()? {
                Held::Block { offset, .. } | Held::Pages { offset, .. } if offset <= wanted => {
                    let held = self.exchange.take()?;
                    if offset == wanted {
                        return Ok(Some(held));
                    }
                    self.open(mending)?;
                    self.exchange.put(Change::Clear(offset))?;
                }
                Held::Block { .. } | Held::Pages { .. } | Held::End => break,
                _ => return Err(OUT_OF_PLACE),
            }
        }
        Ok(None)
    }
}

/// Nothing has stamped the file since `before` was read.
fn is_at_rest(file: BorrowedFd, before: &Stat) -> bool {
    let changed = |stat: &Stat| (stat.st_ctime, stat.st_ctime_nsec);
    fs::fstat(file).is_ok_and(|now| changed(&now) == changed(before))
}

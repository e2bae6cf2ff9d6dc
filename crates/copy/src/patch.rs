//! Writes all that a scan lists, with no word from the receiver, which must hold the result of the scan before.
//!
//! Whatever a patch creates takes the place of what the receiver has under that name.

use crate::blocks::{BLOCK, Blocks};
use crate::control::Progress;
use crate::entries::{self, Sink, is_as_listed};
use crate::error::{Error, IoContext, Result};
use crate::frame::FrameWriter;
use crate::links::Links;
use crate::message::Change;
use crate::meta::{Inode, Meta};
use crate::root::Root;
use crate::scope::{next_listed, skip_listed};
use crate::tree::{self, Pinned, READING, Reopener};
use holdfast_track::{Change as Listed, Changes};
use rustix::fs::{self, FileType};
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};

const OUT_OF_PLACE: Error = Error::Protocol("a request for a patch that has no scan to build on");

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub progress: Progress,
    /// Entries that were no longer where the scan had seen them.
    pub missed_entries: u64,
}

/// Where a patch goes.
pub trait Outlet {
    fn put(&mut self, change: Change, progress: Progress) -> Result<()>;
}

/// What its reader needs of a patch.
#[derive(Clone, Copy)]
pub struct Style {
    /// Ranges are widened to multiples of this, which is one of [`BLOCK`].
    pub grain: u64,
    /// Whether it has [`Change::Names`].
    pub counts_names: bool,
}

impl Style {
    pub const FOR_RECEIVER: Self = Self {
        grain: BLOCK,
        counts_names: false,
    };
}

struct Patch<'a, 'b> {
    out: &'a mut dyn Outlet,
    style: Style,
    /// Without a scan, all that the source holds is read.
    changes: Option<&'a mut Changes<'b>>,
    reopener: Reopener,
    buffer: Vec<u8>,
    links: Links,
    tally: Tally,
}

/// For a receiver. It needs a deep stack. `source` is what was scanned.
pub fn write(source: Root, changes: &mut Changes, out: &mut FrameWriter) -> Result<Tally> {
    write_in(Style::FOR_RECEIVER, source, Some(changes), out)
}

pub fn write_in(
    style: Style,
    source: Root,
    changes: Option<&mut Changes>,
    out: &mut dyn Outlet,
) -> Result<Tally> {
    let mut tally = Tally::default();
    tally.progress.total = changes.as_ref().map_or(0, |changes| changes.bytes);
    let mut patch = Patch {
        out,
        style,
        changes,
        reopener: Reopener::new()?,
        buffer: vec![0; BLOCK as usize],
        links: Links::default(),
        tally,
    };
    match (source, patch.next_listed()?) {
        (Root::Tree(root), None | Some(Listed::Folder { .. })) => {
            patch.folder(tree::open_folder(root, b".")?.as_fd())?
        }
        (Root::Image(file), listed @ (None | Some(Listed::Part { .. } | Listed::Whole { .. }))) => {
            let size = patch.contents(file, matches!(listed, Some(Listed::Part { .. })), true)?;
            patch.put(Change::Close {
                size,
                meta: Meta::default(),
            })?;
        }
        _ => return Err(OUT_OF_PLACE),
    }
    Ok(patch.tally)
}

impl Outlet for FrameWriter {
    fn put(&mut self, change: Change, progress: Progress) -> Result<()> {
        FrameWriter::put(self, &change);
        if !self.is_due() {
            return Ok(());
        }
        let Progress {
            done, total, files, ..
        } = progress;
        FrameWriter::put(self, &Change::Progress { done, total, files });
        self.flush()
    }
}

impl Sink for Patch<'_, '_> {
    fn put(&mut self, change: Change) -> Result<()> {
        self.out.put(change, self.tally.progress)
    }
}

impl Patch<'_, '_> {
    fn next_listed(&mut self) -> Result<Option<Listed>> {
        self.changes.as_deref_mut().map(next_listed).transpose()
    }

    fn skip_listed(&mut self, listed: Option<&Listed>) -> Result<()> {
        match (&mut self.changes, listed) {
            (Some(changes), Some(listed)) => skip_listed(changes, listed),
            _ => Ok(()),
        }
    }

    fn folder(&mut self, folder: BorrowedFd) -> Result<()> {
        tree::check_depth(self.links.depth())?;
        let meta = Meta::read(
            Inode::Open(folder),
            &fs::fstat(folder).io_context("look at")?,
        )?;
        if self.changes.is_some() {
            self.listed_entries(folder)?;
        } else {
            self.every_entry(folder)?;
        }
        self.put(Change::Leave(meta))
    }

    fn listed_entries(&mut self, folder: BorrowedFd) -> Result<()> {
        while let Some(listed) = self.next_listed()? {
            match &listed {
                Listed::Folder { name, inode, .. }
                | Listed::Whole { name, inode }
                | Listed::Part { name, inode } => self
                    .listed_entry(folder, name, *inode, &listed)
                    .map_err(|error| error.within(name))?,
                Listed::Gone(name) => self.put(Change::Remove(name))?,
                Listed::Range(_) => return Err(OUT_OF_PLACE),
                Listed::End => break,
            }
            self.tally.progress.files += 1;
        }
        Ok(())
    }

    fn every_entry(&mut self, folder: BorrowedFd) -> Result<()> {
        for name in tree::list(folder)? {
            let outcome = Pinned::at(folder, &name).and_then(|found| {
                self.tally.missed_entries += u64::from(found.is_none());
                found.map_or(Ok(()), |entry| self.entry(entry, &name, None))
            });
            outcome.map_err(|error| error.within(&name))?;
            self.tally.progress.files += 1;
        }
        Ok(())
    }

    fn listed_entry(
        &mut self,
        folder: BorrowedFd,
        name: &[u8],
        inode: u64,
        listed: &Listed,
    ) -> Result<()> {
        let found = Pinned::at(folder, name)?;
        if let Some(entry) = found.filter(|entry| is_as_listed(entry, inode, listed)) {
            return self.entry(entry, name, Some(listed));
        }
        if let Some(changes) = &mut self.changes {
            changes.note_missed(inode);
        }
        self.tally.missed_entries += 1;
        self.skip_listed(Some(listed))?;
        self.put(Change::Remove(name))
    }

    fn entry(&mut self, entry: Pinned, name: &[u8], listed: Option<&Listed>) -> Result<()> {
        if entry.file_type() == FileType::Directory {
            let inner = entries::open_subfolder(&self.reopener, entry)?;
            let is_held = matches!(
                listed,
                Some(Listed::Folder {
                    is_whole: false,
                    ..
                })
            );
            self.put(Change::Enter {
                name,
                create: !is_held,
            })?;
            self.links.enter(name);
            self.folder(inner.as_fd())?;
            self.links.leave();
            return Ok(());
        }
        if let Some(first) = self.links.first_name(&entry, name) {
            self.skip_listed(listed)?;
            return self.put_link(name, &first);
        }
        let names = tree::link_count(&entry.stat);
        if self.style.counts_names && names > 1 {
            self.put(Change::Names(names))?;
        }
        if entry.file_type() != FileType::RegularFile {
            return self.put_special(&entry, name);
        }
        let file = self.reopener.open(&entry, READING)?;
        let meta = Meta::read(Inode::Open(file.as_fd()), &entry.stat)?;
        let is_part = matches!(listed, Some(Listed::Part { .. }));
        self.put(Change::Open {
            name,
            create: !is_part,
        })?;
        let size = self.contents(file.as_fd(), is_part, is_part)?;
        self.put(Change::Close { size, meta })
    }

    /// Returns the file's size. `is_held` says that the receiver has bytes of its own there.
    fn contents(&mut self, file: BorrowedFd, is_part: bool, is_held: bool) -> Result<u64> {
        let stat = fs::fstat(file).io_context("look at")?;
        let size = stat.st_size as u64;
        let mut blocks = Blocks::new(file, &stat);
        if !is_part {
            return self.range(&mut blocks, 0..size, is_held).map(|()| size);
        }
        let grain = self.style.grain;
        let mut read_to = 0;
        while let Some(Listed::Range(range)) = self.next_listed()? {
            let start = (range.start / grain * grain).max(read_to);
            read_to = range.end.next_multiple_of(grain);
            if start < read_to {
                blocks.narrow(start..read_to);
                self.range(&mut blocks, start..read_to.min(size), is_held)?;
            }
        }
        Ok(size)
    }

    fn range(&mut self, blocks: &mut Blocks, mut unsent: Range<u64>, is_held: bool) -> Result<()> {
        let mut buffer = std::mem::take(&mut self.buffer);
        while let Some(block) = blocks.read(&mut buffer)? {
            self.hole(unsent.start..block.offset, is_held)?;
            self.put_block(&block, is_held)?;
            unsent.start = block.offset + block.bytes.len() as u64;
            self.tally.progress.done += block.bytes.len() as u64;
        }
        self.buffer = buffer;
        self.hole(unsent, is_held)
    }

    fn hole(&mut self, bytes: Range<u64>, is_held: bool) -> Result<()> {
        if bytes.is_empty() || !is_held {
            return Ok(());
        }
        self.put(Change::ClearRange(bytes))
    }
}

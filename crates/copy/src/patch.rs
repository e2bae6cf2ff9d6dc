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

struct Patch<'a, 'b> {
    out: &'a mut FrameWriter,
    changes: &'a mut Changes<'b>,
    reopener: Reopener,
    buffer: Vec<u8>,
    links: Links,
    tally: Tally,
}

/// It needs a deep stack. `source` is what was scanned.
pub fn write(source: Root, changes: &mut Changes, out: &mut FrameWriter) -> Result<Tally> {
    let listed = next_listed(changes)?;
    let mut tally = Tally::default();
    tally.progress.total = changes.bytes;
    let mut patch = Patch {
        out,
        changes,
        reopener: Reopener::new()?,
        buffer: vec![0; BLOCK as usize],
        links: Links::default(),
        tally,
    };
    match (source, listed) {
        (
            Root::Tree(root),
            Listed::Folder {
                is_whole: false, ..
            },
        ) => patch.folder(tree::open_folder(root, b".")?.as_fd())?,
        (Root::Image(file), listed @ (Listed::Part { .. } | Listed::Whole { .. })) => {
            let size = patch.contents(file, matches!(listed, Listed::Part { .. }), true)?;
            patch.put(Change::Close {
                size,
                meta: Meta::default(),
            })?;
        }
        _ => return Err(OUT_OF_PLACE),
    }
    Ok(patch.tally)
}

impl Sink for Patch<'_, '_> {
    fn put(&mut self, change: Change) -> Result<()> {
        self.out.put(&change);
        if !self.out.is_due() {
            return Ok(());
        }
        let Progress {
            done, total, files, ..
        } = self.tally.progress;
        self.out.put(&Change::Progress { done, total, files });
        self.out.flush()
    }
}

impl Patch<'_, '_> {
    fn folder(&mut self, folder: BorrowedFd) -> Result<()> {
        tree::check_depth(self.links.depth())?;
        let meta = Meta::read(
            Inode::Open(folder),
            &fs::fstat(folder).io_context("look at")?,
        )?;
        loop {
            let listed = next_listed(self.changes)?;
            match &listed {
                Listed::Folder { name, inode, .. }
                | Listed::Whole { name, inode }
                | Listed::Part { name, inode } => self
                    .entry(folder, name, *inode, &listed)
                    .map_err(|error| error.within(name))?,
                Listed::Gone(name) => self.put(Change::Remove(name))?,
                Listed::Range(_) => return Err(OUT_OF_PLACE),
                Listed::End => return self.put(Change::Leave(meta)),
            }
            self.tally.progress.files += 1;
        }
    }

    fn entry(
        &mut self,
        folder: BorrowedFd,
        name: &[u8],
        inode: u64,
        listed: &Listed,
    ) -> Result<()> {
        let found = Pinned::at(folder, name)?;
        let Some(entry) = found.filter(|entry| is_as_listed(entry, inode, listed)) else {
            self.changes.note_missed(inode);
            self.tally.missed_entries += 1;
            skip_listed(self.changes, listed)?;
            return self.put(Change::Remove(name));
        };
        if let Listed::Folder { is_whole, .. } = *listed {
            let inner = entries::open_subfolder(&self.reopener, entry)?;
            self.put(Change::Enter {
                name,
                create: is_whole,
            })?;
            self.links.enter(name);
            self.folder(inner.as_fd())?;
            self.links.leave();
            return Ok(());
        }
        if let Some(first) = self.links.first_name(&entry, name) {
            skip_listed(self.changes, listed)?;
            return self.put_link(name, &first);
        }
        if entry.file_type() != FileType::RegularFile {
            return self.put_special(&entry, name);
        }
        let file = self.reopener.open(&entry, READING)?;
        let meta = Meta::read(Inode::Open(file.as_fd()), &entry.stat)?;
        let is_part = matches!(listed, Listed::Part { .. });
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
        while let Listed::Range(range) = next_listed(self.changes)? {
            blocks.narrow(range.clone());
            self.range(&mut blocks, range.start..range.end.min(size), is_held)?;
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

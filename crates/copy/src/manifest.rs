//! The receiver's list of what it holds.
//!
//! It is written while changes are applied to the same tree. That is safe because the sender changes an entry only
//! after it has read this list past that entry.

use crate::blocks::{BLOCK, Blocks};
use crate::error::{Error, IoContext, Result};
use crate::frame::FrameWriter;
use crate::message::{Held, Wanted};
use crate::meta::{Inode, Meta};
use crate::root::Root;
use crate::scope::Scope;
use crate::tree::{self, Pinned, READING, Reopener};
use rustix::fs::{self, FileType, Stat};
use std::collections::HashSet;
use std::os::fd::{AsFd, BorrowedFd};

const OUT_OF_PLACE: Error = Error::Protocol("a scope that does not fit the copy");

struct Manifest {
    out: FrameWriter,
    reopener: Reopener,
    buffer: Vec<u8>,
    drafted: bool,
    by_pages: bool,
    /// Files with several names. Only the first name may be patched, or a patch would reach the others unseen.
    listed: HashSet<(u64, u64)>,
}

/// `by_pages` makes the list longer and the changes shorter, where small writes are scattered.
pub fn write(
    target: Root,
    drafted: bool,
    by_pages: bool,
    mut scope: Option<Scope>,
    out: FrameWriter,
) -> Result<()> {
    let buffer = vec![0; BLOCK as usize];
    let mut manifest = Manifest {
        out,
        reopener: Reopener::new()?,
        buffer,
        drafted,
        by_pages,
        listed: HashSet::new(),
    };
    match target {
        Root::Tree(root) => {
            let root = tree::open_folder(root, b".")?;
            match &mut scope {
                Some(scope) => manifest.scoped_folder(root.as_fd(), 0, scope)?,
                None => manifest.folder(root.as_fd(), 0)?,
            }
        }
        Root::Image(file) => manifest.blocks(
            file,
            &fs::fstat(file).io_context("look at")?,
            true,
            scope.as_mut(),
        )?,
    }
    manifest.out.flush()
}

impl Manifest {
    fn put(&mut self, held: Held) -> Result<()> {
        self.out.put(&held);
        self.flush_if_due()
    }

    fn flush_if_due(&mut self) -> Result<()> {
        if self.out.is_due() {
            self.out.flush()
        } else {
            Ok(())
        }
    }

    fn folder(&mut self, folder: BorrowedFd, depth: usize) -> Result<()> {
        tree::check_depth(depth)?;
        for name in tree::list(folder)? {
            Pinned::existing(folder, &name)
                .and_then(|entry| self.entry(entry, &name, depth, None))
                .map_err(|error| error.within(&name))?;
        }
        self.put(Held::End)
    }

    fn scoped_folder(&mut self, folder: BorrowedFd, depth: usize, scope: &mut Scope) -> Result<()> {
        tree::check_depth(depth)?;
        loop {
            let wanted = scope.take()?;
            let name = match &wanted {
                Wanted::Folder(name)
                | Wanted::Whole(name)
                | Wanted::Part(name)
                | Wanted::Name(name) => name,
                Wanted::Range(_) => return Err(OUT_OF_PLACE),
                Wanted::End => return self.put(Held::End),
            };
            self.scoped_entry(folder, name, &wanted, depth, scope)
                .map_err(|error| error.within(name))?;
        }
    }

    fn scoped_entry(
        &mut self,
        folder: BorrowedFd,
        name: &[u8],
        wanted: &Wanted,
        depth: usize,
        scope: &mut Scope,
    ) -> Result<()> {
        match (wanted, Pinned::at(folder, name)?) {
            (Wanted::Folder(_), Some(entry)) if entry.file_type() == FileType::Directory => {
                let inner = self.reopener.open(&entry, READING)?;
                drop(entry);
                self.put(Held::Folder(name.into()))?;
                self.scoped_folder(inner.as_fd(), depth + 1, scope)
            }
            (Wanted::Part(_), Some(entry)) if entry.file_type() == FileType::RegularFile => {
                self.entry(entry, name, depth, Some(scope))
            }
            (Wanted::Folder(_) | Wanted::Part(_), _) => Err(OUT_OF_PLACE),
            (Wanted::Whole(_), Some(entry)) => self.entry(entry, name, depth, None),
            (_, Some(_)) => self.put(Held::Other(name.into())),
            (_, None) => self.flush_if_due(),
        }
    }

    /// With `ranges`, it lists only those of a file.
    fn entry(
        &mut self,
        entry: Pinned,
        name: &[u8],
        depth: usize,
        ranges: Option<&mut Scope>,
    ) -> Result<()> {
        match entry.file_type() {
            FileType::Directory => {
                let inner = self.reopener.open(&entry, READING)?;
                drop(entry);
                self.put(Held::Folder(name.into()))?;
                self.folder(inner.as_fd(), depth + 1)
            }
            FileType::RegularFile
                if entry.stat.st_nlink == 1 || self.listed.insert(entry.inode()) =>
            {
                let file = self.reopener.open(&entry, READING)?;
                let meta = Meta::read(Inode::Open(file.as_fd()), &entry.stat)?.digest();
                self.put(Held::File {
                    name: name.into(),
                    size: entry.stat.st_size as u64,
                    meta,
                })?;
                self.blocks(file.as_fd(), &entry.stat, false, ranges)
            }
            _ => {
                if let Some(ranges) = ranges {
                    while ranges.take()? != Wanted::End {}
                }
                self.put(Held::Other(name.into()))
            }
        }
    }

    fn blocks(
        &mut self,
        file: BorrowedFd,
        stat: &Stat,
        image: bool,
        ranges: Option<&mut Scope>,
    ) -> Result<()> {
        if !self.drafted {
            // After a failed sync the cache can hold, as clean, pages that never reached the disk.
            fs::fadvise(file, 0, None, fs::Advice::DontNeed)
                .io_context("drop the cached pages of")?;
        }
        let mut blocks = Blocks::new(file, stat);
        let Some(ranges) = ranges else {
            self.hash(&mut blocks, image)?;
            return self.put(Held::End);
        };
        loop {
            match ranges.take()? {
                Wanted::Range(range) => blocks.narrow(range),
                Wanted::End => return self.put(Held::End),
                _ => return Err(OUT_OF_PLACE),
            }
            self.hash(&mut blocks, image)?;
        }
    }

    fn hash(&mut self, blocks: &mut Blocks, image: bool) -> Result<()> {
        while let Some(block) = blocks.read(&mut self.buffer)? {
            let offset = block.offset;
            if !(image && block.is_zero()) {
                self.out.put(&if self.by_pages {
                    Held::Pages {
                        offset,
                        hashes: block.page_hashes(),
                    }
                } else {
                    Held::Block {
                        offset,
                        hash: blake3::hash(block.bytes).into(),
                    }
                });
            }
            self.flush_if_due()?;
        }
        Ok(())
    }
}

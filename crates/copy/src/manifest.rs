//! The receiver's list of what it holds.
//!
//! It is written while changes are applied to the same tree. That is safe because the sender changes an entry only
//! after it has read this list past that entry.

use crate::blocks::{BLOCK, Blocks};
use crate::error::{IoContext, Result};
use crate::frame::FrameWriter;
use crate::message::Held;
use crate::meta::{Inode, Meta};
use crate::root::Root;
use crate::tree::{self, Pinned, READING, Reopener};
use rustix::fs::{self, FileType, Stat};
use std::collections::HashSet;
use std::os::fd::{AsFd, BorrowedFd};

struct Manifest {
    out: FrameWriter,
    reopener: Reopener,
    buffer: Vec<u8>,
    drafted: bool,
    /// Files with several names. Only the first name may be patched, or a patch would reach the others unseen.
    listed: HashSet<(u64, u64)>,
}

pub fn write(target: Root, drafted: bool, out: FrameWriter) -> Result<()> {
    let buffer = vec![0; BLOCK as usize];
    let mut manifest = Manifest {
        out,
        reopener: Reopener::new()?,
        buffer,
        drafted,
        listed: HashSet::new(),
    };
    match target {
        Root::Tree(root) => manifest.folder(tree::open_folder(root, b".")?.as_fd(), 0)?,
        Root::Image(file) => {
            manifest.blocks(file, &fs::fstat(file).io_context("look at")?, true)?
        }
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
            self.entry(folder, &name, depth)
                .map_err(|error| error.within(&name))?;
        }
        self.put(Held::End)
    }

    fn entry(&mut self, folder: BorrowedFd, name: &[u8], depth: usize) -> Result<()> {
        let entry = Pinned::existing(folder, name)?;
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
                self.blocks(file.as_fd(), &entry.stat, false)
            }
            _ => self.put(Held::Other(name.into())),
        }
    }

    fn blocks(&mut self, file: BorrowedFd, stat: &Stat, image: bool) -> Result<()> {
        if !self.drafted {
            // After a failed sync the cache can hold, as clean, pages that never reached the disk.
            fs::fadvise(file, 0, None, fs::Advice::DontNeed)
                .io_context("drop the cached pages of")?;
        }
        let mut blocks = Blocks::new(file, stat);
        while let Some(block) = blocks.read(&mut self.buffer)? {
            if !(image && block.is_zero()) {
                self.out.put(&Held::Block {
                    offset: block.offset,
                    hash: blake3::hash(block.bytes).into(),
                });
            }
            self.flush_if_due()?;
        }
        self.put(Held::End)
    }
}

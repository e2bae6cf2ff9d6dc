//! What a pass that compares and a patch both do with the source's entries.

use crate::blocks::Block;
use crate::error::{IoContext, Result};
use crate::message::Change;
use crate::meta::{Inode, Meta};
use crate::tree::{Pinned, READING, Reopener};
use holdfast_track::Change as Listed;
use rustix::fs::{self, FileType};
use std::os::fd::{AsFd, OwnedFd};

const BTRFS_MAGIC: u32 = 0x9123_683e;

/// Where changes go.
pub trait Sink {
    fn put(&mut self, change: Change) -> Result<()>;

    fn put_link(&mut self, name: &[u8], first: &[u8]) -> Result<()> {
        let first = first.split(|byte| *byte == b'/').collect();
        self.put(Change::HardLink { name, first })
    }

    /// For anything but a folder or a regular file.
    fn put_special(&mut self, entry: &Pinned, name: &[u8]) -> Result<()> {
        let meta = Meta::read(Inode::Pinned(entry.fd.as_fd()), &entry.stat)?;
        if entry.file_type() == FileType::Symlink {
            let to = fs::readlinkat(&entry.fd, "", Vec::new()).io_context("read the symlink")?;
            return self.put(Change::Symlink {
                name,
                to: to.as_bytes(),
                meta,
            });
        }
        self.put(Change::Special {
            name,
            device: entry.stat.st_rdev,
            meta,
        })
    }

    /// `is_held` says that the receiver may have data there.
    fn put_block(&mut self, block: &Block, is_held: bool) -> Result<()> {
        if !block.has_holes {
            return self.put(Change::Data {
                offset: block.offset,
                bytes: block.bytes,
            });
        }
        if is_held {
            self.put(Change::Clear(block.offset))?;
        }
        block
            .pages()
            .try_for_each(|(offset, bytes)| self.put(Change::Data { offset, bytes }))
    }
}

pub fn open_subfolder(reopener: &Reopener, entry: Pinned) -> Result<OwnedFd> {
    let folder = reopener.open(&entry, READING)?;
    // In a btrfs snapshot, an empty folder with this number stands where a nested subvolume was.
    if entry.stat.st_ino == 2
        && fs::fstatfs(&folder).is_ok_and(|it| it.f_type as u32 == BTRFS_MAGIC)
    {
        return Err(std::io::Error::other(
            "a snapshot does not hold nested subvolumes",
        ))
        .io_context("copy");
    }
    Ok(folder)
}

pub fn is_as_listed(entry: &Pinned, inode: u64, listed: &Listed) -> bool {
    let is_of_its_kind = match listed {
        Listed::Folder { .. } => entry.file_type() == FileType::Directory,
        Listed::Part { .. } => entry.file_type() == FileType::RegularFile,
        _ => entry.file_type() != FileType::Directory,
    };
    is_of_its_kind && entry.stat.st_ino == inode
}

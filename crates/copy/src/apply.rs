//! Applies the sender's changes, none of which can reach outside the target.

use crate::blocks::{BLOCK, ZEROS};
use crate::error::{Error, IoContext, Result};
use crate::message::Change;
use crate::meta::{Inode, Meta};
use crate::root::Root;
use crate::tree::{self, Pinned, Reopener};
use rustix::fs::{self, Advice, AtFlags, FallocateFlags, FileType, Mode, OFlags};
use rustix::io::Errno;
use std::fs::File;
use std::num::NonZeroU64;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::mpsc::Receiver;

const OUT_OF_PLACE: Error = Error::Protocol("a change that is out of place");
/// After this much, the disk is told to start writing, so that little is left for the sync at the end.
const WRITE_BEHIND: u64 = 16 << 20;

pub struct Target {
    /// The folders entered, from the root down, each with its name.
    folders: Vec<(OwnedFd, Vec<u8>)>,
    file: Option<OpenFile>,
    reopener: Reopener,
    reflinks: Option<Receiver<OwnedFd>>,
    /// The sender does not know what is here, so what it creates takes the place of anything.
    replaces: bool,
}

struct OpenFile {
    file: File,
    name: Vec<u8>,
    size: u64,
    /// An image's size is its room in the pool, and stays.
    image: bool,
    unflushed: u64,
    flushed_to: u64,
}

impl Target {
    pub fn new(root: Root, reflinks: Option<Receiver<OwnedFd>>) -> Result<Self> {
        let mut target = Self {
            folders: Vec::new(),
            file: None,
            reopener: Reopener::new()?,
            reflinks,
            replaces: false,
        };
        match root {
            Root::Tree(root) => target
                .folders
                .push((tree::open_folder(root, b".")?, Vec::new())),
            Root::Image(file) => {
                let file =
                    OpenFile::existing(file.try_clone_to_owned().io_context("open")?, b"image")?;
                target.file = Some(OpenFile {
                    image: true,
                    ..file
                });
            }
        }
        Ok(target)
    }

    /// For a patch, and for changes that may have been applied before.
    pub fn replacing(root: Root) -> Result<Self> {
        Ok(Self {
            replaces: true,
            ..Self::new(root, None)?
        })
    }

    pub fn is_whole(&self) -> bool {
        self.folders.is_empty() && self.file.is_none()
    }

    pub fn apply(&mut self, change: Change) -> Result<()> {
        let outcome = match self.file.take() {
            Some(file) => self.apply_in_file(file, change),
            None => self.apply_in_folder(change),
        };
        outcome.map_err(|error| {
            self.folders
                .iter()
                .skip(1)
                .rfold(error, |error, (_, name)| error.within(name))
        })
    }

    fn apply_in_file(&mut self, mut file: OpenFile, change: Change) -> Result<()> {
        let stays_open = file
            .apply(change)
            .map_err(|error| error.within(&file.name))?;
        self.file = stays_open.then_some(file);
        Ok(())
    }

    fn apply_in_folder(&mut self, change: Change) -> Result<()> {
        if let Change::Leave(meta) = change {
            meta.write(Inode::Open(innermost(&self.folders)?))?;
            self.folders.pop();
            return Ok(());
        }
        let name = change.entry_name().ok_or(OUT_OF_PLACE)?;
        self.apply_to_entry(change)
            .map_err(|error| error.within(name))
    }

    fn apply_to_entry(&mut self, change: Change) -> Result<()> {
        let folder = innermost(&self.folders)?;
        let keeps_entry = matches!(
            change,
            Change::Enter { create: false, .. } | Change::Open { create: false, .. }
        );
        if let Some(name) = change
            .entry_name()
            .filter(|_| self.replaces && !keeps_entry)
            && Pinned::at(folder, name)?.is_some()
        {
            tree::remove(folder, name, self.folders.len() - 1)?;
        }
        match change {
            Change::Remove(_) if self.replaces => {}
            Change::Enter { name, create } => {
                tree::check_depth(self.folders.len())?;
                let inner = enter(folder, name, create)?;
                self.folders.push((inner, name.into()));
            }
            Change::Open { name, create } => self.file = Some(self.open(folder, name, create)?),
            Change::Adopt(name) => self.file = Some(self.adopt(folder, name)?),
            Change::Remove(name) => tree::remove(folder, name, self.folders.len() - 1)?,
            Change::Symlink { name, to, meta } if meta.file_type() == FileType::Symlink => {
                fs::symlinkat(to, folder, name).io_context("create")?;
                describe(folder, name, &meta)?;
            }
            Change::Special { name, device, meta } => make_special(folder, name, device, &meta)?,
            Change::HardLink { name, first } => self.link(folder, name, &first)?,
            _ => return Err(OUT_OF_PLACE),
        }
        Ok(())
    }

    fn open(&self, folder: BorrowedFd, name: &[u8], create: bool) -> Result<OpenFile> {
        if create {
            let file =
                tree::open_within(folder, name, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL);
            return Ok(OpenFile::new(file.io_context("create")?, name, 0));
        }
        let entry = Pinned::existing(folder, name)?;
        if entry.file_type() != FileType::RegularFile {
            return Err(Error::Protocol("data for something that is not a file"));
        }
        OpenFile::existing(self.reopener.open(&entry, OFlags::WRONLY)?, name)
    }

    fn adopt(&self, folder: BorrowedFd, name: &[u8]) -> Result<OpenFile> {
        let queue = self.reflinks.as_ref().ok_or(OUT_OF_PLACE)?;
        let file = queue.try_recv().map_err(|_| OUT_OF_PLACE)?;
        fs::linkat(
            fs::CWD,
            tree::proc_path(file.as_fd()),
            folder,
            name,
            AtFlags::SYMLINK_FOLLOW,
        )
        .io_context("create")?;
        OpenFile::existing(file, name)
    }

    fn link(&self, folder: BorrowedFd, name: &[u8], first: &[&[u8]]) -> Result<()> {
        let (first_name, parents) = first.split_last().ok_or(OUT_OF_PLACE)?;
        let mut parent = self.folders[0]
            .0
            .try_clone()
            .io_context("open the folder")?;
        for part in parents {
            parent = tree::open_folder(parent.as_fd(), part)?;
        }
        fs::linkat(parent, *first_name, folder, name, AtFlags::empty())
            .io_context("create the hard link")
    }
}

fn innermost(folders: &[(OwnedFd, Vec<u8>)]) -> Result<BorrowedFd<'_>> {
    let (folder, _) = folders.last().ok_or(OUT_OF_PLACE)?;
    Ok(folder.as_fd())
}

fn enter(folder: BorrowedFd, name: &[u8], create: bool) -> Result<OwnedFd> {
    if create {
        fs::mkdirat(folder, name, Mode::RWXU).io_context("create the folder")?;
    }
    tree::open_folder(folder, name)
}

fn make_special(folder: BorrowedFd, name: &[u8], device: u64, meta: &Meta) -> Result<()> {
    use FileType::{BlockDevice, CharacterDevice, Fifo, Socket};
    if !matches!(
        meta.file_type(),
        BlockDevice | CharacterDevice | Fifo | Socket
    ) {
        return Err(Error::Protocol("a special file of no known type"));
    }
    fs::mknodat(folder, name, meta.file_type(), Mode::empty(), device).io_context("create")?;
    describe(folder, name, meta)
}

fn describe(folder: BorrowedFd, name: &[u8], meta: &Meta) -> Result<()> {
    meta.write(Inode::Pinned(Pinned::existing(folder, name)?.fd.as_fd()))
}

impl OpenFile {
    fn new(file: OwnedFd, name: &[u8], size: u64) -> Self {
        Self {
            file: file.into(),
            name: name.into(),
            size,
            image: false,
            unflushed: 0,
            flushed_to: 0,
        }
    }

    fn existing(file: OwnedFd, name: &[u8]) -> Result<Self> {
        let size = fs::fstat(&file).io_context("look at")?.st_size as u64;
        Ok(Self::new(file, name, size))
    }

    /// Returns whether the file stays open.
    fn apply(&mut self, change: Change) -> Result<bool> {
        match change {
            Change::Data { offset, bytes } => self.write(offset, bytes).map(|()| true),
            Change::Clear(offset) => self.clear(offset..offset + BLOCK).map(|()| true),
            Change::ClearRange(bytes) => self.clear(bytes).map(|()| true),
            Change::Close { size, .. } if self.image => self.check_room(size).map(|()| false),
            Change::Close { size, meta } => {
                if size != self.size {
                    self.file.set_len(size).io_context("set the size of")?;
                }
                meta.write(Inode::Open(self.file.as_fd())).map(|()| false)
            }
            _ => Err(OUT_OF_PLACE),
        }
    }

    fn check_room(&self, end: u64) -> Result<()> {
        if self.image && end > self.size {
            return Err(std::io::Error::other(
                "the source is larger than the target",
            ))
            .io_context("fill");
        }
        Ok(())
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        let end = offset + bytes.len() as u64;
        self.check_room(end)?;
        self.file.write_all_at(bytes, offset).io_context("write")?;
        self.size = self.size.max(end);
        self.unflushed += bytes.len() as u64;
        if self.unflushed >= WRITE_BEHIND {
            // Only a hint. It starts the writing of dirty pages, and does not wait.
            let length = NonZeroU64::new(end.saturating_sub(self.flushed_to));
            let _ = fs::fadvise(&self.file, self.flushed_to, length, Advice::DontNeed);
            self.unflushed = 0;
            self.flushed_to = end;
        }
        Ok(())
    }

    fn clear(&mut self, bytes: Range<u64>) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        if !self.image {
            let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            match fs::fallocate(&self.file, punch, bytes.start, bytes.end - bytes.start) {
                Err(Errno::NOTSUP) => {}
                other => return other.io_context("make a hole in"),
            }
        }
        // Only where there is data, so that a sparse image stays so.
        let end = bytes.end.min(self.size);
        let mut offset = bytes.start;
        while offset < end {
            offset = match fs::seek(&self.file, fs::SeekFrom::Data(offset)) {
                Err(Errno::NXIO) => break,
                found => found.io_context("find the holes in")?,
            };
            let length = end.saturating_sub(offset).min(BLOCK);
            if length > 0 {
                self.write(offset, &ZEROS[..length as usize])?;
            }
            offset += BLOCK;
        }
        Ok(())
    }
}

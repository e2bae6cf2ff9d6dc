//! Steps through an untrusted tree, one name at a time.

use crate::error::{IoContext, Result};
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, RawDir, ResolveFlags, Stat};
use rustix::io::Errno;
use rustix::path::DecInt;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

/// Each level holds a descriptor and a piece of the stack.
pub const DEEPEST: usize = 2048;
const STACK_BYTES: usize = 32 << 20;
pub const READING: OFlags = OFlags::RDONLY.union(OFlags::NOATIME).union(OFlags::CLOEXEC);

/// A thread whose stack has room for the deepest tree.
pub fn deep_thread() -> std::thread::Builder {
    std::thread::Builder::new()
        .name("copy".into())
        .stack_size(STACK_BYTES)
}

pub fn join<T>(thread: std::thread::ScopedJoinHandle<T>) -> T {
    thread
        .join()
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

pub fn on_deep_thread<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        deep_thread()
            .spawn_scoped(scope, work)
            .io_context("start a thread to copy")
            .and_then(join)
    })
}

pub fn check_depth(depth: usize) -> Result<()> {
    if depth > DEEPEST {
        Err(io::Error::other("folders are nested too deeply")).io_context("enter")
    } else {
        Ok(())
    }
}

pub fn proc_path(fd: BorrowedFd) -> String {
    format!("/proc/self/fd/{}", fd.as_raw_fd())
}

pub fn open_within(folder: BorrowedFd, name: &[u8], flags: OFlags) -> io::Result<OwnedFd> {
    let inside = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
    let mode = if flags.contains(OFlags::CREATE) {
        Mode::RUSR | Mode::WUSR
    } else {
        Mode::empty()
    };
    fs::openat2(
        folder,
        name,
        flags | OFlags::NOFOLLOW | OFlags::CLOEXEC,
        mode,
        inside,
    )
    .map_err(|errno| match errno {
        Errno::XDEV => io::Error::other("something is mounted there; unmount it first"),
        other => other.into(),
    })
}

pub fn open_folder(parent: BorrowedFd, name: &[u8]) -> Result<OwnedFd> {
    open_within(parent, name, READING | OFlags::DIRECTORY).io_context("open the folder")
}

/// An entry that is held but not opened. A pod could put a device in a file's place at any moment, and merely
/// opening a device can act on the node, so the type is read from what is held.
pub struct Pinned {
    pub fd: OwnedFd,
    pub stat: Stat,
}

impl Pinned {
    /// Nothing if the entry has gone since it was listed.
    pub fn at(folder: BorrowedFd, name: &[u8]) -> Result<Option<Self>> {
        let fd = match open_within(folder, name, OFlags::PATH) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            other => other.io_context("look at")?,
        };
        Ok(Some(Self {
            stat: fs::fstat(&fd).io_context("look at")?,
            fd,
        }))
    }

    pub fn existing(folder: BorrowedFd, name: &[u8]) -> Result<Self> {
        Self::at(folder, name)?
            .ok_or(Errno::NOENT)
            .io_context("look at")
    }

    pub fn file_type(&self) -> FileType {
        FileType::from_raw_mode(self.stat.st_mode)
    }

    pub fn inode(&self) -> (u64, u64) {
        (self.stat.st_dev, self.stat.st_ino)
    }
}

/// This process's descriptors, through which a pinned entry is opened without looking its name up again.
pub struct Reopener(OwnedFd);

impl Reopener {
    pub fn new() -> Result<Self> {
        fs::open(
            "/proc/self/fd",
            OFlags::PATH | OFlags::CLOEXEC,
            Mode::empty(),
        )
        .map(Self)
        .io_context("use /proc to read")
    }

    pub fn open(&self, entry: &Pinned, flags: OFlags) -> Result<OwnedFd> {
        fs::openat(
            &self.0,
            DecInt::from_fd(&entry.fd),
            flags | OFlags::CLOEXEC,
            Mode::empty(),
        )
        .io_context("open")
    }
}

/// The names in a freshly opened folder, in byte order.
pub fn list(folder: BorrowedFd) -> Result<Vec<Box<[u8]>>> {
    let mut buffer = vec![MaybeUninit::uninit(); 32 << 10];
    let mut entries = RawDir::new(folder, &mut buffer);
    let mut names: Vec<Box<[u8]>> = Vec::new();
    while let Some(entry) = entries.next() {
        match entry {
            Err(Errno::NOENT) => break,
            Err(errno) => return Err(errno).io_context("list"),
            Ok(entry) => match entry.file_name().to_bytes() {
                b"." | b".." => {}
                name => names.push(name.into()),
            },
        }
    }
    names.sort_unstable();
    // A folder that changes while it is read can show a name twice.
    names.dedup();
    Ok(names)
}

/// Removes an entry and all beneath it.
pub fn remove(folder: BorrowedFd, name: &[u8], depth: usize) -> Result<()> {
    match fs::unlinkat(folder, name, AtFlags::empty()) {
        Err(Errno::ISDIR) => {}
        other => return other.io_context("remove"),
    }
    check_depth(depth + 1)?;
    let inner = open_folder(folder, name)?;
    for child in list(inner.as_fd())? {
        remove(inner.as_fd(), &child, depth + 1).map_err(|error| error.within(&child))?;
    }
    fs::unlinkat(folder, name, AtFlags::REMOVEDIR).io_context("remove")
}

#[allow(clippy::unnecessary_cast, reason = "it has 32 bits on Arm")]
pub fn link_count(stat: &Stat) -> u64 {
    stat.st_nlink as u64
}

//! The ways to write to a file that the standard library lacks.
#![allow(unsafe_code)]

use rustix::fs::{FallocateFlags, OFlags};
use rustix::mm::{self, MapFlags, ProtFlags};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

pub const PAGE: u64 = 4096;

pub fn open(path: &Path, flags: OFlags) -> io::Result<File> {
    let mut options = File::options();
    options.read(true).write(true);
    options.custom_flags(flags.bits() as i32).open(path)
}

fn outcome(returned: libc::c_long) -> io::Result<()> {
    if returned < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(())
}

pub fn allocate(path: &Path, flags: FallocateFlags, offset: u64, length: u64) -> io::Result<()> {
    let file = open(path, OFlags::empty())?;
    Ok(rustix::fs::fallocate(file, flags, offset, length)?)
}

pub fn punch(path: &Path, offset: u64, length: u64) -> io::Result<()> {
    let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    allocate(path, flags, offset, length)
}

pub fn reflink(from: &Path, to: &Path, offset: u64, length: u64) -> io::Result<()> {
    let source = File::open(from)?;
    let target = open(to, OFlags::empty())?;
    let range = [source.as_raw_fd() as u64, offset, length, offset];
    // SAFETY: FICLONERANGE reads four words.
    outcome(unsafe { libc::ioctl(target.as_raw_fd(), libc::FICLONERANGE, &range) }.into())
}

/// A shared mapping that outlives its descriptor.
pub struct Mapped {
    address: usize,
    length: usize,
}

impl Mapped {
    pub fn new(path: &Path, length: usize) -> io::Result<Self> {
        let file = open(path, OFlags::empty())?;
        let access = ProtFlags::READ | ProtFlags::WRITE;
        let anywhere = std::ptr::null_mut();
        // SAFETY: the kernel chooses the address.
        let pages = unsafe { mm::mmap(anywhere, length, access, MapFlags::SHARED, file, 0) }?;
        Ok(Self {
            address: pages as usize,
            length,
        })
    }

    /// The kernel does the store, so a page past the file's end gives an error and not a signal.
    pub fn write(&self, offset: usize, bytes: &[u8; 8]) -> io::Result<()> {
        let (reader, mut writer) = io::pipe()?;
        io::Write::write_all(&mut writer, bytes)?;
        let target = self.address + offset.min(self.length - bytes.len());
        // SAFETY: the bytes lie within the mapping, to which there is no reference.
        outcome(unsafe { libc::read(reader.as_raw_fd(), target as _, bytes.len()) } as _)
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `new` made.
        unsafe { mm::munmap(self.address as _, self.length) }.unwrap();
    }
}

#[repr(align(4096))]
#[derive(Clone, Copy)]
struct Page(#[allow(dead_code, reason = "the kernel reads it")] [u8; PAGE as usize]);

/// Asynchronous direct writes. Dropping it waits for them.
pub struct DirectWrites {
    context: u64,
    buffers: Vec<Vec<Page>>,
}

impl DirectWrites {
    pub fn new() -> Self {
        let mut context = 0_u64;
        // SAFETY: the kernel writes one word.
        outcome(unsafe { libc::syscall(libc::SYS_io_setup, 256, &mut context) }).unwrap();
        Self {
            context,
            buffers: Vec::new(),
        }
    }

    pub fn submit(&mut self, path: &Path, offset: u64, pages: u64, byte: u8) -> io::Result<()> {
        const WRITE: u64 = 1;
        let file = open(path, OFlags::DIRECT)?;
        let buffer = vec![Page([byte; _]); pages as usize];
        let operation = (file.as_raw_fd() as u64) << 32 | WRITE;
        let address = buffer.as_ptr() as u64;
        let request = [0, 0, operation, address, pages * PAGE, offset, 0, 0];
        self.buffers.push(buffer);
        // SAFETY: the request is an `iocb`, and its buffer lives until the context is destroyed.
        outcome(unsafe { libc::syscall(libc::SYS_io_submit, self.context, 1, &&request) })
    }
}

impl Drop for DirectWrites {
    fn drop(&mut self) {
        // SAFETY: it takes no address.
        outcome(unsafe { libc::syscall(libc::SYS_io_destroy, self.context) }).unwrap();
    }
}

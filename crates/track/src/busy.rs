//! Remembers the large files that were being written, to have their dirty pages written before the next scan begins.
//!
//! A scan writes them anyway, but its own writes would then be marks for the scan after it.

use crate::kernel::fiemap;
use crate::listing::{self, READING};
use rustix::fs::{self, FileType, Mode, OFlags};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

const MOST_BYTES: usize = 64 << 10;

/// Paths beneath the root, each ended by a zero. An empty one stands for a root that is a file.
#[derive(Default)]
pub struct BusyFiles(Vec<u8>);

impl BusyFiles {
    pub fn note(&mut self, folder: &[u8], name: &[u8]) {
        if self.0.len() + folder.len() + name.len() < MOST_BYTES {
            self.0.extend([folder, name, b"\0"].concat());
        }
    }

    /// It only saves work, so what has gone or cannot be opened is passed over.
    pub fn write_back(&self, root: BorrowedFd) {
        for path in self.0.split_inclusive(|byte| *byte == 0) {
            let _ = match &path[..path.len() - 1] {
                b"" => fiemap::write_back(root),
                path => write_back_beneath(root, path),
            };
        }
    }
}

fn write_back_beneath(root: BorrowedFd, path: &[u8]) -> io::Result<()> {
    let Some(pinned) = listing::open(root, path, OFlags::PATH)? else {
        return Ok(());
    };
    // A pod could have put a device in its place.
    if FileType::from_raw_mode(fs::fstat(&pinned)?.st_mode) != FileType::RegularFile {
        return Ok(());
    }
    let name = format!("/proc/self/fd/{}", pinned.as_raw_fd());
    let file = fs::open(name, READING | OFlags::NONBLOCK, Mode::empty())?;
    fiemap::write_back(file.as_fd())
}

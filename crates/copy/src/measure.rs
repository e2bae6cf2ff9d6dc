//! Finds about how much data a source holds, without reading it.

use crate::blocks::Blocks;
use crate::error::{IoContext, Result};
use crate::root::Root;
use crate::tree::{self, Pinned};
use rustix::fs::{self, FileType};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// It needs a deep stack, and stops counting once `ended` is set.
pub fn measure(source: Root, ended: &AtomicBool) -> u64 {
    let bytes = || match source {
        Root::Image(file) => Blocks::new(file, &fs::fstat(file).io_context("measure")?).measure(),
        Root::Tree(root) => measure_folder(root, b".", 0, ended),
    };
    bytes().unwrap_or(0)
}

fn measure_folder(
    parent: BorrowedFd,
    name: &[u8],
    depth: usize,
    ended: &AtomicBool,
) -> Result<u64> {
    tree::check_depth(depth)?;
    let folder = tree::open_folder(parent, name)?;
    let mut total: u64 = 0;
    for name in tree::list(folder.as_fd())?
        .iter()
        .take_while(|_| !ended.load(Relaxed))
    {
        let Some(Pinned { stat, .. }) = Pinned::at(folder.as_fd(), name)? else {
            continue;
        };
        let bytes = match FileType::from_raw_mode(stat.st_mode) {
            FileType::Directory => {
                measure_folder(folder.as_fd(), name, depth + 1, ended).unwrap_or(0)
            }
            FileType::RegularFile => {
                let data = (stat.st_size as u64).min(stat.st_blocks as u64 * 512);
                data / tree::link_count(&stat).max(1)
            }
            _ => 0,
        };
        total = total.saturating_add(bytes);
    }
    Ok(total)
}

//! The extents of a file on ext4 or XFS.

use super::sys::{self, FIEMAP_BATCH, FiemapExtent};
use crate::extents::{Extent, Extents, Place};
use std::io;
use std::os::fd::BorrowedFd;

const SYNC: u32 = 1;
const LAST: u32 = 0x1;
const UNWRITTEN: u32 = 0x800;
/// With any other flag, such as inline or encoded, the address says too little.
const HARMLESS: u32 = LAST | 0x1000 | 0x2000;

/// Writes the file's dirty pages and waits for them. Unlike `fsync` it forces no journal, and flushes no disk's cache.
pub fn write_back(file: BorrowedFd) -> io::Result<()> {
    sys::fiemap(file, 0, 1, SYNC).map(drop)
}

pub struct FileExtents<'a> {
    file: BorrowedFd<'a>,
    batch: std::vec::IntoIter<FiemapExtent>,
    /// Where the next batch begins, if there is one.
    resume: Option<u64>,
}

impl<'a> FileExtents<'a> {
    pub fn new(file: BorrowedFd<'a>) -> Self {
        Self {
            file,
            batch: Vec::new().into_iter(),
            resume: Some(0),
        }
    }

    fn fetch(&mut self, start: u64) -> io::Result<()> {
        let batch = sys::fiemap(self.file, start, u64::MAX - start, 0)?;
        let last = batch
            .get(FIEMAP_BATCH - 1)
            .filter(|it| it.flags & LAST == 0);
        self.resume = last.map(|it| it.logical.saturating_add(it.length));
        self.batch = batch.into_iter();
        Ok(())
    }
}

impl Extents for FileExtents<'_> {
    fn next(&mut self) -> io::Result<Option<Extent>> {
        loop {
            let Some(found) = self.batch.next() else {
                let Some(start) = self.resume else {
                    return Ok(None);
                };
                self.fetch(start)?;
                continue;
            };
            let flags = found.flags & !HARMLESS;
            if flags == UNWRITTEN {
                continue;
            }
            let place = Place {
                origin: [0, 0],
                address: found.physical,
            };
            return Ok(Some(Extent {
                bytes: found.logical..found.logical.saturating_add(found.length),
                place: (flags == 0).then_some(place),
            }));
        }
    }
}

//! Reads a file as aligned blocks, passing over its holes.

use crate::error::{IoContext, Result};
use rustix::fs::{self, Advice, SeekFrom, Stat};
use rustix::io::Errno;
use std::num::NonZeroU64;
use std::ops::Range;
use std::os::fd::BorrowedFd;

/// The unit of comparison: a change of one byte sends this much.
pub const BLOCK: u64 = 64 << 10;
const _: () = assert!(holdfast_track::BLOCK.is_multiple_of(BLOCK));
const READ_AHEAD: u64 = 2 << 20;
/// The unit of holes within a block.
pub const PAGE: usize = 4 << 10;

pub type PageHash = [u8; 16];

pub static ZEROS: [u8; BLOCK as usize] = [0; BLOCK as usize];

pub struct Blocks<'a> {
    file: BorrowedFd<'a>,
    size: u64,
    next: u64,
    end: u64,
    /// How far the disk has been asked to read, if that is not left to the kernel.
    requested: Option<u64>,
    /// The run of data that holds or follows `next`.
    extent: Range<u64>,
}

pub struct Block<'a> {
    pub offset: u64,
    pub bytes: &'a [u8],
    pub has_holes: bool,
}

impl<'a> Blocks<'a> {
    pub fn new(file: BorrowedFd<'a>, stat: &Stat) -> Self {
        let size = stat.st_size as u64;
        // Most files are small and dense, and are spared two system calls.
        let dense = size <= BLOCK && stat.st_blocks as u64 * 512 >= size;
        Self {
            file,
            size,
            next: 0,
            end: size,
            requested: None,
            extent: 0..if dense { size } else { 0 },
        }
    }

    /// Reads only these blocks from now on. They must lie after those that were read.
    pub fn narrow(&mut self, range: Range<u64>) {
        if self.requested.is_none() {
            // Only a hint. The kernel would read far past the end of each range.
            let _ = fs::fadvise(self.file, 0, None, Advice::Random);
        }
        self.next = self.next.max(range.start);
        self.end = range.end.min(self.size);
        self.requested = Some(self.next);
    }

    fn read_ahead(&mut self, offset: u64) {
        let Some(requested) = self.requested else {
            return;
        };
        let start = requested.max(offset);
        let end = self.end.min(self.extent.end).min(offset + READ_AHEAD);
        if start < offset + READ_AHEAD / 2 && start < end {
            let _ = fs::fadvise(
                self.file,
                start,
                NonZeroU64::new(end - start),
                Advice::WillNeed,
            );
            self.requested = Some(end);
        }
    }

    fn next_extent(&self, from: u64) -> Result<Range<u64>> {
        let seek = |to| match fs::seek(self.file, to) {
            Err(Errno::NXIO) => Ok(self.size),
            other => other
                .map(|found| found.min(self.size))
                .io_context("find the holes in"),
        };
        let start = seek(SeekFrom::Data(from))?;
        Ok(start..seek(SeekFrom::Hole(start))?)
    }

    /// The bytes of data, without reading them.
    pub fn measure(&self) -> Result<u64> {
        let mut total = 0;
        let mut from = 0;
        while from < self.size {
            let extent = self.next_extent(from)?;
            total += extent.end.saturating_sub(extent.start);
            from = extent.end.max(from + 1);
        }
        Ok(total)
    }

    /// The next block that is not all hole. A file that shrinks meanwhile ends early.
    pub fn read<'b>(&mut self, buffer: &'b mut [u8]) -> Result<Option<Block<'b>>> {
        if self.next < self.end && self.next >= self.extent.end {
            self.extent = self.next_extent(self.next)?;
        }
        if self.next.max(self.extent.start) >= self.end {
            return Ok(None);
        }
        let offset = self.next.max(self.extent.start / BLOCK * BLOCK);
        self.read_ahead(offset);
        self.next = offset + BLOCK;
        let end = self.next.min(self.size);
        let wanted = (end - offset) as usize;
        let mut length = 0;
        while length < wanted {
            match rustix::io::pread(
                self.file,
                &mut buffer[length..wanted],
                offset + length as u64,
            ) {
                Ok(0) => break,
                Err(Errno::INTR) => {}
                other => length += other.io_context("read")?,
            }
        }
        let has_holes = self.extent.start > offset || self.extent.end < end;
        Ok((length > 0).then_some(Block {
            offset,
            bytes: &buffer[..length],
            has_holes,
        }))
    }
}

impl Block<'_> {
    pub fn is_zero(&self) -> bool {
        *self.bytes == ZEROS[..self.bytes.len()]
    }

    pub fn page_hashes(&self) -> Vec<PageHash> {
        let hash = |page| {
            let mut short = PageHash::default();
            short.copy_from_slice(&blake3::hash(page).as_bytes()[..size_of::<PageHash>()]);
            short
        };
        self.bytes.chunks(PAGE).map(hash).collect()
    }

    /// The pages that are not all zero, with their offsets in the file.
    pub fn pages(&self) -> impl Iterator<Item = (u64, &[u8])> {
        let offsets = (self.offset..).step_by(PAGE);
        offsets
            .zip(self.bytes.chunks(PAGE))
            .filter(|(_, page)| **page != ZEROS[..page.len()])
    }
}

//! Makes a file's new list of segments from its old one and its changes, which come by rising segment.

use super::holes::{Holes, PAGE};
use super::node::Node;
use crate::error::{Error, Result};
use crate::id::Id;
use crate::repository::{BlobKind, Blobs};
use holdfast_track::BLOCK;
use std::ops::Range;
use std::sync::LazyLock;

pub const SEGMENT: u64 = 1 << 20;
/// Holes count, since each segment takes its place in the folder's list.
const LARGEST_FILE: u64 = 4 << 40;

/// The id of a whole segment of zeros.
pub static ZEROS: LazyLock<Id> = LazyLock::new(|| Id::of(&vec![0; SEGMENT as usize]));

pub fn out_of_place() -> Error {
    Error::Unavailable(
        "the volume's changes do not fit its last backup; the next try reads all of it".into(),
    )
}

pub struct Segments<'a> {
    blobs: &'a Blobs,
    name: Vec<u8>,
    old: Vec<Id>,
    old_size: u64,
    new: Vec<Id>,
    /// An image has none of its own: it keeps the allocation of whatever it is restored to.
    holes: Option<Holes>,
    /// What has been written to the segment after `new`, with zeros between.
    written: Vec<u8>,
    /// For each page of that segment.
    is_written: [bool; (SEGMENT / PAGE) as usize],
    /// The parts of that segment which still hold the old bytes.
    kept: Vec<Range<usize>>,
}

impl<'a> Segments<'a> {
    /// `old` is empty for a new file.
    pub fn new(blobs: &'a Blobs, mut old: Node, is_image: bool) -> Result<Self> {
        let content = old.content.take().unwrap_or_default();
        if content.len() as u64 != old.size.div_ceil(SEGMENT) {
            return Err(out_of_place());
        }
        let mut segments = Self {
            blobs,
            holes: (!is_image).then(|| old.take_holes()),
            name: old.name,
            old: content,
            old_size: old.size,
            new: Vec::new(),
            written: Vec::new(),
            is_written: [false; _],
            kept: Vec::new(),
        };
        segments.begin_segment();
        Ok(segments)
    }

    pub fn name(&self) -> &[u8] {
        &self.name
    }

    pub fn write(&mut self, mut offset: u64, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let place = self.overwrite(offset..offset + bytes.len() as u64)?;
            let (piece, rest) = bytes.split_at(place.len());
            if place.start < self.written.len() {
                return Err(out_of_place());
            }
            if self.written.is_empty() && piece.len() as u64 >= BLOCK {
                // More is likely to follow a full block.
                self.written.reserve_exact(SEGMENT as usize);
            }
            self.written.resize(place.start, 0);
            self.written.extend_from_slice(piece);
            self.is_written[place.start / PAGE as usize..place.end.div_ceil(PAGE as usize)]
                .fill(true);
            let end = offset + piece.len() as u64;
            if let Some(holes) = &mut self.holes {
                holes.fill(offset / PAGE..end.div_ceil(PAGE));
            }
            offset = end;
            bytes = rest;
        }
        Ok(())
    }

    pub fn clear(&mut self, mut bytes: Range<u64>) -> Result<()> {
        self.check_size(bytes.end)?;
        while !bytes.is_empty() {
            let place = self.overwrite(bytes.clone())?;
            if place.start < self.written.len() {
                return Err(out_of_place());
            }
            let end = bytes.start + place.len() as u64;
            if let Some(holes) = &mut self.holes {
                holes.punch(bytes.start.div_ceil(PAGE)..end.div_ceil(PAGE));
            }
            bytes.start = end;
        }
        Ok(())
    }

    /// Gives the node its size, content and holes.
    pub fn finish(mut self, size: u64, node: &mut Node) -> Result<()> {
        self.check_size(size)?;
        while self.start() < size {
            self.end_segment((size - self.start()).min(SEGMENT))?;
        }
        if self.new.len() as u64 != size.div_ceil(SEGMENT) {
            return Err(out_of_place());
        }
        if let Some(mut holes) = self.holes {
            holes.cut(size);
            node.set_holes(holes);
        }
        node.size = size;
        node.content = Some(self.new);
        Ok(())
    }

    fn check_size(&self, size: u64) -> Result<()> {
        if size > LARGEST_FILE {
            return Err(Error::Failed(format!(
                "{:?} is longer than the {} TiB that a backup takes of one file, holes included; split or remove it",
                String::from_utf8_lossy(&self.name),
                LARGEST_FILE >> 40
            )));
        }
        Ok(())
    }

    /// Of the open segment.
    fn start(&self) -> u64 {
        self.new.len() as u64 * SEGMENT
    }

    fn old_length(&self) -> usize {
        self.old_size.saturating_sub(self.start()).min(SEGMENT) as usize
    }

    /// Goes on to the segment in which these bytes begin, and gives their place in it, of which nothing old is left.
    fn overwrite(&mut self, bytes: Range<u64>) -> Result<Range<usize>> {
        self.check_size(bytes.end)?;
        while self.start() + SEGMENT <= bytes.start {
            self.end_segment(SEGMENT)?;
        }
        let from = bytes
            .start
            .checked_sub(self.start())
            .ok_or_else(out_of_place)?;
        let place = from as usize..(bytes.end - self.start()).min(SEGMENT) as usize;
        let around = |kept: &Range<usize>| {
            [
                kept.start..kept.end.min(place.start),
                kept.start.max(place.end)..kept.end,
            ]
        };
        let parts = self.kept.iter().flat_map(around);
        self.kept = parts.filter(|part| !part.is_empty()).collect();
        Ok(place)
    }

    fn begin_segment(&mut self) {
        let old_length = self.old_length();
        self.kept.clear();
        self.kept.extend((old_length > 0).then_some(0..old_length));
    }

    fn end_segment(&mut self, length: u64) -> Result<()> {
        self.note_growth(length);
        let id = self.store_segment(length as usize)?;
        self.new.push(id);
        self.begin_segment();
        Ok(())
    }

    /// What the file grew by is a hole, unless it was written.
    fn note_growth(&mut self, length: u64) {
        let first = self.start() / PAGE;
        let grown = (self.old_length() as u64).div_ceil(PAGE)..length.div_ceil(PAGE);
        if let Some(holes) = &mut self.holes {
            for page in grown.filter(|page| !self.is_written[*page as usize]) {
                holes.punch(first + page..first + page + 1);
            }
        }
        self.is_written.fill(false);
    }

    fn store_segment(&mut self, length: usize) -> Result<Id> {
        let old = self.old.get(self.new.len()).copied();
        let mut bytes = std::mem::take(&mut self.written);
        let is_untouched =
            self.old_length() == length && matches!(&self.kept[..], [all] if all.len() == length);
        if let Some(old) = old.filter(|_| is_untouched) {
            return Ok(old);
        }
        let old =
            old.filter(|old| *old != *ZEROS && self.kept.iter().any(|kept| kept.start < length));
        let is_empty = old.is_none() && bytes.is_empty() && length == SEGMENT as usize;
        if is_empty && self.blobs.has(BlobKind::Data, *ZEROS) {
            return Ok(*ZEROS);
        }
        bytes.resize(length, 0);
        if let Some(old) = old {
            let old = self.blobs.read(BlobKind::Data, old)?;
            for kept in self.kept.iter().filter(|kept| kept.start < length) {
                let kept = kept.start..kept.end.min(length);
                bytes[kept.clone()].copy_from_slice(old.get(kept).ok_or_else(out_of_place)?);
            }
        }
        bytes.shrink_to_fit();
        self.blobs.add(BlobKind::Data, bytes)
    }
}

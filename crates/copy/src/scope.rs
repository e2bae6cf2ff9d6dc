//! The part of a volume that a tracked pass compares. The sender sends it ahead, and the receiver keeps it in a file.

use crate::entries::Sink;
use crate::error::{Error, IoContext, Result};
use crate::exchange::Exchange;
use crate::frame::{FrameReader, FrameWriter};
use crate::message::{Change, Input, Wanted};
use holdfast_track::{Change as Listed, Changes, Scratch};
use std::fs::File;
use std::io::{self, Seek};

/// Tens of millions of entries. The sender must not be able to fill the disk that the scope is kept on.
const LONGEST: u64 = 1 << 30;

pub fn next_listed(changes: &mut Changes) -> Result<Listed> {
    changes.take().io_context("read the list of changes to")
}

/// Reads past all that belongs to an entry which was just taken.
pub fn skip_listed(changes: &mut Changes, entry: &Listed) -> Result<()> {
    let opens = |it: &Listed| u64::from(matches!(it, Listed::Folder { .. } | Listed::Part { .. }));
    let mut open = opens(entry);
    while open > 0 {
        match next_listed(changes)? {
            Listed::End => open -= 1,
            inner => open += opens(&inner),
        }
    }
    Ok(())
}

/// Tells the receiver of the scan, and of what it is to list. Leaves the changes at their start.
pub fn announce(exchange: &mut Exchange, changes: &mut Changes) -> Result<()> {
    let is_scoped = matches!(
        next_listed(changes)?,
        Listed::Folder {
            is_whole: false,
            ..
        } | Listed::Part { .. }
    );
    exchange.put(Change::Scanned {
        checkpoint: changes.checkpoint,
        is_scoped,
    })?;
    let mut open = u64::from(is_scoped);
    while open > 0 {
        let wanted = next_wanted(changes)?;
        match wanted {
            Wanted::Folder(_) | Wanted::Part(_) => open += 1,
            Wanted::End => open -= 1,
            _ => {}
        }
        exchange.put(Change::Scope(wanted))?;
    }
    changes.rewind().io_context("read the list of changes to")
}

fn next_wanted(changes: &mut Changes) -> Result<Wanted> {
    let listed = next_listed(changes)?;
    if let Listed::Folder { is_whole: true, .. } = listed {
        skip_listed(changes, &listed)?;
    }
    Ok(match listed {
        Listed::Folder {
            name,
            is_whole: false,
            ..
        } => Wanted::Folder(name.into()),
        Listed::Folder { name, .. } | Listed::Whole { name, .. } => Wanted::Whole(name.into()),
        Listed::Part { name, .. } => Wanted::Part(name.into()),
        Listed::Range(range) => Wanted::Range(range),
        Listed::Gone(name) => Wanted::Name(name.into()),
        Listed::End => Wanted::End,
    })
}

pub struct ScopeWriter {
    file: File,
    frames: FrameWriter,
}

impl ScopeWriter {
    pub fn new(scratch: &Scratch) -> io::Result<Self> {
        let file = scratch.file()?;
        let frames = FrameWriter::new(Box::new(file.try_clone()?));
        Ok(Self { file, frames })
    }

    pub fn put(&mut self, wanted: &Wanted) -> Result<()> {
        self.frames.put(wanted);
        if !self.frames.is_due() {
            return Ok(());
        }
        self.frames.flush()?;
        if self.file.stream_position().map_err(Error::Link)? > LONGEST {
            return Err(Error::Protocol("a scope that is too long"));
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Scope> {
        self.frames.flush()?;
        self.file.rewind().map_err(Error::Link)?;
        Ok(Scope(FrameReader::new(Box::new(self.file))))
    }
}

pub struct Scope(FrameReader);

impl Scope {
    pub fn take(&mut self) -> Result<Wanted> {
        while self.0.unread().is_empty() {
            let cut_short = |_| Error::Protocol("a scope that is cut short");
            self.0.next_frame().map_err(cut_short)?;
        }
        let mut input = Input(self.0.unread());
        let wanted = input.wanted()?;
        self.0.leave(input.0.len());
        Ok(wanted)
    }
}

//! A patch that is kept on the source's node, so that reading it waits for no network.

use crate::error::{Error, IoContext, Result};
use crate::frame::{FrameReader, FrameWriter};
use crate::patch::{self, Tally};
use crate::root::Root;
use holdfast_track::Changes;
use std::fs::File;
use std::io::Seek;

pub struct Aside {
    file: File,
    length: u64,
    pub(crate) tally: Tally,
}

impl Aside {
    /// Copies what `changes` list into an empty file, and leaves them at their start. It needs a deep stack.
    pub fn write(source: Root, changes: &mut Changes, mut file: File) -> Result<Self> {
        let mut out = FrameWriter::new(Box::new(file.try_clone().io_context("set aside")?));
        source.drop_stale_pages()?;
        let written =
            patch::write(source, changes, &mut out).and_then(|tally| out.flush().map(|()| tally));
        changes.rewind().io_context("read the list of changes to")?;
        let tally = written.map_err(|error| error.on_disk("set aside the changes to"))?;
        let length = file.stream_position().io_context("set aside")?;
        Ok(Self {
            file,
            length,
            tally,
        })
    }

    /// Whether every entry was where the scan had seen it, as it is in a source that holds still.
    pub fn is_as_scanned(&self) -> bool {
        self.tally.missed_entries == 0
    }

    pub(crate) fn send(mut self, out: &mut FrameWriter) -> Result<()> {
        let reading = |error: Error| error.on_disk("read what was set aside of");
        self.file.rewind().map_err(Error::Link).map_err(reading)?;
        let mut frames = FrameReader::new(Box::new(self.file.try_clone().io_context("open")?));
        while self.file.stream_position().map_err(Error::Link)? < self.length {
            frames.next_frame().map_err(reading)?;
            out.forward(frames.unread())?;
        }
        Ok(())
    }
}

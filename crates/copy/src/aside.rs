//! A patch that is kept on the source's node, so that reading it waits for no network.

use crate::error::{Error, IoContext, Result};
use crate::frame::{FrameReader, FrameWriter};
use crate::message::{Change, Input};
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
    pub fn write(source: Root, changes: &mut Changes, file: File) -> Result<Self> {
        source.drop_stale_pages()?;
        let written = Self::fill(file, |out| patch::write(source, changes, out));
        changes.rewind().io_context("read the list of changes to")?;
        written
    }

    pub(crate) fn fill(
        mut file: File,
        write: impl FnOnce(&mut FrameWriter) -> Result<Tally>,
    ) -> Result<Self> {
        let mut out = FrameWriter::new(Box::new(file.try_clone().io_context("set aside")?));
        let written = write(&mut out).and_then(|tally| out.flush().map(|()| tally));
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

    /// How much of the source's data it holds.
    pub fn bytes(&self) -> u64 {
        self.tally.progress.done
    }

    /// Gives its changes to a reader in this process.
    pub fn replay(self, each: &mut dyn FnMut(Change) -> Result<()>) -> Result<()> {
        self.each_frame(|frame| {
            let mut frame = Input(frame);
            while !frame.0.is_empty() {
                match frame.change()? {
                    Change::Progress { .. } => {}
                    change => each(change)?,
                }
            }
            Ok(())
        })
    }

    pub(crate) fn send(self, out: &mut FrameWriter) -> Result<()> {
        self.each_frame(|frame| out.forward(frame))
    }

    fn each_frame(mut self, mut each: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let reading = |error: Error| error.on_disk("read what was set aside of");
        self.file.rewind().map_err(Error::Link).map_err(reading)?;
        let mut frames = FrameReader::new(Box::new(self.file.try_clone().io_context("open")?));
        while self.file.stream_position().map_err(Error::Link)? < self.length {
            frames.next_frame().map_err(reading)?;
            each(frames.unread())?;
        }
        Ok(())
    }
}

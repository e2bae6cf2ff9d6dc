//! The sender's two streams: the receiver's list comes in, and the changes go out.

use crate::control::Progress;
use crate::entries::Sink;
use crate::error::Result;
use crate::frame::{FrameReader, FrameWriter};
use crate::message::{Change, Held, Input};
use crate::reflink::Reflinks;

pub struct Exchange {
    pub input: FrameReader,
    pub out: FrameWriter,
    pub changed_files: u64,
    pub changed_blocks: u64,
    /// Files that differed although their size, times and attributes did not.
    pub silent_differences: u64,
    pub missed_entries: u64,
    pub progress: Progress,
    pub reflinks: Option<Reflinks>,
    next_held: Option<Held>,
}

impl Exchange {
    pub fn new(input: FrameReader, out: FrameWriter) -> Self {
        Self {
            input,
            out,
            changed_files: 0,
            changed_blocks: 0,
            silent_differences: 0,
            missed_entries: 0,
            progress: Progress::default(),
            reflinks: None,
            next_held: None,
        }
    }

    pub fn flush_if_due(&mut self) -> Result<()> {
        if self.out.is_due() {
            self.flush()
        } else {
            Ok(())
        }
    }

    pub fn flush(&mut self) -> Result<()> {
        let Progress {
            done, total, files, ..
        } = self.progress;
        self.out.put(&Change::Progress { done, total, files });
        self.out.flush()
    }

    pub fn peek(&mut self) -> Result<&Held> {
        let held = self.take()?;
        Ok(self.next_held.insert(held))
    }

    pub fn take(&mut self) -> Result<Held> {
        if let Some(held) = self.next_held.take() {
            return Ok(held);
        }
        while self.input.unread().is_empty() {
            self.flush_if_due()?;
            self.input.next_frame()?;
        }
        let mut input = Input(self.input.unread());
        let held = input.held()?;
        self.input.leave(input.0.len());
        Ok(held)
    }
}

impl Sink for Exchange {
    fn put(&mut self, change: Change) -> Result<()> {
        match change {
            Change::Open { .. } | Change::Adopt(_) => self.changed_files += 1,
            Change::Data { .. } | Change::Clear(_) => self.changed_blocks += 1,
            _ => {}
        }
        self.out.put(&change);
        self.flush_if_due()
    }
}

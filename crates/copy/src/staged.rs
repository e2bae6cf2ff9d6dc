//! A pass that is kept in a file, so that the target stays as it is until all of an update has arrived.

use crate::apply::Target;
use crate::error::{Error, IoContext, Result};
use crate::frame::{FrameReader, FrameWriter};
use crate::message::{Change, Input};
use crate::root::Root;
use crate::tree;
use std::fs::File;
use std::os::fd::AsFd;

/// Checks what it can without the target, since a pass that cannot be replayed would leave that half changed.
pub struct Staging {
    out: FrameWriter,
    /// The folders and the file that have been entered and not left.
    open: u64,
    image_size: Option<u64>,
}

impl Staging {
    pub fn new(target: Root, file: &File) -> Result<Self> {
        let image_size = match target {
            Root::Image(image) => {
                Some(rustix::fs::fstat(image).io_context("look at")?.st_size as u64)
            }
            Root::Tree(_) => None,
        };
        let out = FrameWriter::new(Box::new(
            file.try_clone().io_context("stage the changes to")?,
        ));
        Ok(Self {
            out,
            open: 1,
            image_size,
        })
    }

    pub fn is_whole(&self) -> bool {
        self.open == 0
    }

    pub fn put(&mut self, change: Change) -> Result<()> {
        match change {
            _ if self.is_whole() => return Err(Error::Protocol("a change after the end")),
            Change::Close { size, .. } if self.image_size.is_some_and(|room| size > room) => {
                let message = "the source has grown, and its copy has yet to".into();
                return Err(Error::Refused {
                    message,
                    lasting: false,
                });
            }
            Change::Enter { .. } | Change::Open { .. } => self.open += 1,
            Change::Leave(_) | Change::Close { .. } => self.open -= 1,
            _ => {}
        }
        self.out.put(&change);
        if !self.out.is_due() && !self.is_whole() {
            return Ok(());
        }
        self.out
            .flush()
            .map_err(|error| error.on_disk("stage the changes to"))
    }
}

/// Applies a staged pass, and puts the target on stable storage. After a crash it can be applied again, as long as no
/// later pass has been begun.
pub fn replay(staged: File, target: Root) -> Result<()> {
    let durable = target.open_for_sync()?;
    let mut frames = FrameReader::new(Box::new(staged));
    tree::on_deep_thread(move || {
        let mut target = Target::replacing(target)?;
        while !target.is_whole() {
            frames
                .next_frame()
                .map_err(|error| error.on_disk("read the staged changes to"))?;
            let mut frame = Input(frames.unread());
            while !frame.0.is_empty() {
                target.apply(frame.change()?)?;
            }
        }
        Ok(())
    })?;
    target.at(durable.as_fd()).sync()
}

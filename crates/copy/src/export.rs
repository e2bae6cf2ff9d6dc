//! Gives a source as a patch to a reader in this process.

use crate::aside::Aside;
use crate::blocks::BLOCK;
use crate::control::{Control, Progress};
use crate::error::{IoContext, Result};
use crate::frame::FrameWriter;
use crate::message::Change;
use crate::patch::{self, Outlet, Style, Tally};
use crate::root::Root;
use holdfast_track::Changes;
use std::fs::File;

/// The changes come in the order of a walk, with each folder's names in byte order and each file's data by rising
/// offset. A file that cannot be read ends them with an error. Both calls need a deep stack.
pub struct Export<'a, 'b> {
    /// What was scanned, if anything was.
    pub source: Root<'a>,
    /// Without them, all of the source is read. They are left at their start.
    pub changes: Option<&'a mut Changes<'b>>,
    pub control: &'a Control,
}

/// It ends the patch with a cancel.
struct Watched<'a, F>(&'a Control, F);

impl<F: FnMut(Change, Progress) -> Result<()>> Outlet for Watched<'_, F> {
    fn put(&mut self, change: Change, progress: Progress) -> Result<()> {
        self.0.check()?;
        (self.1)(change, progress)
    }
}

impl Export<'_, '_> {
    /// Reads each listed range widened to multiples of `grain`. True if every entry was still where it had been seen.
    pub fn read(self, grain: u64, each: &mut dyn FnMut(Change) -> Result<()>) -> Result<bool> {
        let grain = grain.max(1).next_multiple_of(BLOCK);
        let tally = self.run(grain, |change, _| each(change))?;
        Ok(tally.missed_entries == 0)
    }

    /// Copies the changes into an empty file, for [`Aside::replay`].
    pub fn set_aside(self, file: File) -> Result<Aside> {
        Aside::fill(file, |out| {
            self.run(BLOCK, |change, progress| {
                <FrameWriter as Outlet>::put(out, change, progress)
            })
        })
    }

    fn run(
        mut self,
        grain: u64,
        each: impl FnMut(Change, Progress) -> Result<()>,
    ) -> Result<Tally> {
        let style = Style {
            grain,
            counts_names: true,
        };
        self.source.drop_stale_pages()?;
        let mut out = Watched(self.control, each);
        let written = patch::write_in(style, self.source, self.changes.as_deref_mut(), &mut out);
        if let Some(changes) = self.changes {
            changes.rewind().io_context("read the list of changes to")?;
        }
        written
    }
}

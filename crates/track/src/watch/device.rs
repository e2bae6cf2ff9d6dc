//! Knows which sectors of an ext4 or XFS were written, and which files had extents moved or taken away.

use super::activity::ActivityProbe;
use super::attachment::{Attachment, Device, Driver, sysfs};
use super::refused;
use crate::fallback::Fallback;
use crate::kernel::bitmap::Marks;
use crate::kernel::sys;
use crate::spool::Scratch;
use rustix::fs::{self, AtFlags, IFlags, StatxAttributes, StatxFlags};
use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

/// One tracker's view of a device.
pub struct DeviceWatch {
    attachment: Arc<Attachment>,
    written: Marks,
    remapped: Marks,
    emptied: Marks,
    failures: Marks,
    /// As of the last turn but one, and the last.
    skipped_runs: [u64; 2],
}

impl DeviceWatch {
    pub fn start(driver: Driver, device: u64, scratch: &Scratch) -> Result<Self, Fallback> {
        if driver == Driver::Ext4 && journals_data(device).map_err(refused)? {
            return Err(Fallback::Unsupported("data=journal"));
        }
        let device = Device::examine(driver, device).map_err(refused)?;
        let attachment = Attachment::to(device, scratch).map_err(refused)?;
        Ok(Self {
            written: attachment.written.new_reader(),
            remapped: attachment.remapped.new_reader(),
            emptied: attachment.emptied.new_reader(),
            failures: attachment.failures.new_reader(),
            skipped_runs: [0; 2],
            attachment,
        })
    }

    pub fn probe(&self) -> Arc<ActivityProbe> {
        self.attachment.probe.clone()
    }

    /// Why a file's writes would pass the watch by, if they would.
    pub fn bypass(file: BorrowedFd) -> io::Result<Option<Fallback>> {
        const REALTIME: u32 = 1;
        let status = fs::statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::empty())?;
        let mode = if status.stx_attributes.contains(StatxAttributes::DAX) {
            "DAX"
        } else if sys::extended_flags(file)? & REALTIME != 0 {
            "a realtime device"
        } else if fs::ioctl_getflags(file)?.contains(IFlags::JOURNALING) {
            "journalled data"
        } else {
            return Ok(None);
        };
        Ok(Some(Fallback::Unsupported(mode)))
    }

    /// Begins a scan. The questions below are about all that happened since the scan before it began.
    pub fn turn(&mut self) -> io::Result<()> {
        self.skipped_runs = [self.skipped_runs[1], self.attachment.count_skipped_runs()?];
        self.written.take();
        self.remapped.take();
        self.emptied.take();
        self.failures.take();
        Ok(())
    }

    pub fn has_gap(&self) -> io::Result<bool> {
        Ok(self.failures.is_marked(0)
            || self.attachment.count_skipped_runs()? != self.skipped_runs[0])
    }

    pub fn was_remapped(&self, inode: u64) -> bool {
        self.remapped.is_marked(inode)
    }

    pub fn was_emptied(&self, inode: u64) -> bool {
        self.emptied.is_marked(inode)
    }

    /// The parts that were written of some bytes of a file, which lie at `address`.
    pub fn written(&self, bytes: Range<u64>, address: u64) -> impl Iterator<Item = Range<u64>> {
        let first = self.attachment.device.start.saturating_add(address);
        let end = first.saturating_add(bytes.end - bytes.start);
        let in_file = move |mark: u64| {
            bytes.start + ((mark << self.attachment.shift).clamp(first, end) - first)
        };
        self.set_marks(first..end)
            .map(move |mark| in_file(mark)..in_file(mark + 1))
    }

    /// Has the next scan find an extent's marks too.
    pub fn keep_marks(&self, length: u64, address: u64) {
        let first = self.attachment.device.start.saturating_add(address);
        for mark in self.set_marks(first..first.saturating_add(length)) {
            self.written.mark(mark);
        }
    }

    fn set_marks(&self, on_disk: Range<u64>) -> impl Iterator<Item = u64> {
        let shift = self.attachment.shift;
        self.written
            .among(on_disk.start >> shift..on_disk.end.div_ceil(1 << shift))
    }
}

/// Such an ext4 puts data in its journal first, and in its place much later.
fn journals_data(device: u64) -> io::Result<bool> {
    let link = std::fs::read_link(sysfs(device))?;
    let name = link.file_name().unwrap_or_default().to_string_lossy();
    let options = std::fs::read_to_string(format!("/proc/fs/ext4/{name}/options"))?;
    Ok(options.lines().any(|option| option == "data=journal"))
}

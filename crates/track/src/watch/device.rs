//! Knows which sectors of an ext4 or XFS were written, and which files had extents moved or taken away.

use super::programs::{self, Attached};
use super::{refused, release};
use crate::fallback::Fallback;
use crate::kernel::bitmap::Bitmap;
use crate::kernel::btf::Btf;
use crate::kernel::sys;
use rustix::fs::{self, AtFlags, IFlags, StatxAttributes, StatxFlags};
use std::ffi::CStr;
use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::path::PathBuf;

/// A mark stands for 32 KiB, or for more on a device of over 1 TiB.
const FINEST_SHIFT: u32 = 15;
const MOST_MARKS: u64 = 32 << 20;
const INODE_WORDS: u32 = 1 << 14;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Driver {
    Ext4,
    Xfs,
}

/// A tracepoint, and which of its arguments is the file.
type Hook = (&'static CStr, i16);

/// The ways in which a file can get back an extent, or a hole, with no write. A reader may have seen what lay between.
struct Hooks {
    remap: &'static [Hook],
    /// A kernel that lacks the tracepoint lacks the operation.
    remap_if_present: &'static [Hook],
    empty: &'static [Hook],
}

const EXT4: Hooks = Hooks {
    remap: &[(c"ext4_collapse_range", 0), (c"ext4_insert_range", 0)],
    remap_if_present: &[],
    empty: &[
        (c"ext4_punch_hole", 0),
        (c"ext4_zero_range", 0),
        (c"ext4_truncate_enter", 0),
    ],
};

const XFS: Hooks = Hooks {
    remap: &[
        (c"xfs_reflink_remap_range", 3),
        (c"xfs_collapse_file_space", 0),
        (c"xfs_insert_file_space", 0),
    ],
    remap_if_present: &[
        (c"xfs_swap_extent_before", 0),
        (c"xfs_exchrange_prep", 1),
        (c"xfs_exchrange_prep", 2),
    ],
    empty: &[(c"xfs_free_file_space", 0), (c"xfs_setattr", 0)],
};

pub struct DeviceWatch {
    /// Where the device begins on its disk, since the tracepoint counts sectors from the disk's start.
    start: u64,
    shift: u32,
    written: Bitmap,
    remapped: Bitmap,
    emptied: Bitmap,
    failures: Bitmap,
    programs: Vec<Attached>,
    /// As of the last turn but one, and the last.
    skipped_runs: [u64; 2],
}

fn sysfs(device: u64) -> PathBuf {
    format!("/sys/dev/block/{}:{}", fs::major(device), fs::minor(device)).into()
}

fn read_number(path: PathBuf) -> io::Result<u64> {
    let text = std::fs::read_to_string(path)?;
    text.trim().parse().map_err(io::Error::other)
}

impl DeviceWatch {
    pub fn start(btf: &mut Btf, driver: Driver, device: u64) -> Result<Self, Fallback> {
        if driver == Driver::Ext4 && journals_data(device).map_err(refused)? {
            return Err(Fallback::Unsupported("data=journal"));
        }
        Self::attach(btf, driver, device).map_err(refused)
    }

    fn attach(btf: &mut Btf, driver: Driver, device: u64) -> io::Result<Self> {
        release::check()?;
        let start = match read_number(sysfs(device).join("start")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => 0,
            sectors => sectors? << 9,
        };
        let size = (read_number(sysfs(device).join("size"))? << 9).next_power_of_two();
        let shift = (size / MOST_MARKS).max(1 << FINEST_SHIFT).ilog2();
        let mut watch = Self {
            start,
            shift,
            written: Bitmap::new((size >> shift).div_ceil(64) as u32)?,
            remapped: Bitmap::new(INODE_WORDS)?,
            emptied: Bitmap::new(INODE_WORDS)?,
            failures: Bitmap::new(1)?,
            programs: Vec::new(),
            skipped_runs: [0; 2],
        };
        let number = fs::major(device) << 20 | fs::minor(device);
        let writes = programs::mark_writes(btf, number, shift, &watch.written, &watch.failures)?;
        watch.programs.push(writes);
        watch.attach_hooks(btf, driver)?;
        Ok(watch)
    }

    fn attach_hooks(&mut self, btf: &mut Btf, driver: Driver) -> io::Result<()> {
        let mut offset = btf.offset("inode", "i_ino")?;
        let hooks = match driver {
            Driver::Ext4 => EXT4,
            Driver::Xfs => {
                btf.add_module("xfs")?;
                offset += btf.offset("xfs_inode", "i_vnode")?;
                XFS
            }
        };
        let attach =
            |hook: &Hook, marks| programs::mark_inodes(*hook, offset, marks, &self.failures);
        for hook in hooks.remap {
            self.programs.push(attach(hook, &self.remapped)?);
        }
        for hook in hooks.remap_if_present {
            match attach(hook, &self.remapped) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                attached => self.programs.push(attached?),
            }
        }
        for hook in hooks.empty {
            self.programs.push(attach(hook, &self.emptied)?);
        }
        Ok(())
    }

    /// Differs once another medium has taken the device's number.
    pub fn medium(device: u64) -> Option<u64> {
        let of_disk = read_number(sysfs(device).join("diskseq"));
        of_disk
            .or_else(|_| read_number(sysfs(device).join("../diskseq")))
            .ok()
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
        self.skipped_runs = [self.skipped_runs[1], self.count_skipped_runs()?];
        self.written.take();
        self.remapped.take();
        self.emptied.take();
        self.failures.take();
        Ok(())
    }

    fn count_skipped_runs(&self) -> io::Result<u64> {
        self.programs.iter().map(Attached::skipped_runs).sum()
    }

    pub fn has_gap(&self) -> io::Result<bool> {
        Ok(self.failures.is_marked(0) || self.count_skipped_runs()? != self.skipped_runs[0])
    }

    pub fn was_remapped(&self, inode: u64) -> bool {
        self.remapped.is_marked(inode)
    }

    pub fn was_emptied(&self, inode: u64) -> bool {
        self.emptied.is_marked(inode)
    }

    /// The parts that were written of some bytes of a file, which lie at `address`.
    pub fn written(&self, bytes: Range<u64>, address: u64) -> impl Iterator<Item = Range<u64>> {
        let first = self.start.saturating_add(address);
        let end = first.saturating_add(bytes.end - bytes.start);
        let in_file =
            move |mark: u64| bytes.start + ((mark << self.shift).clamp(first, end) - first);
        self.set_marks(first..end)
            .map(move |mark| in_file(mark)..in_file(mark + 1))
    }

    /// Has the next scan find an extent's marks too.
    pub fn keep_marks(&self, length: u64, address: u64) {
        let first = self.start.saturating_add(address);
        for mark in self.set_marks(first..first.saturating_add(length)) {
            self.written.mark(mark);
        }
    }

    fn set_marks(&self, on_disk: Range<u64>) -> impl Iterator<Item = u64> {
        let marks = on_disk.start >> self.shift..on_disk.end.div_ceil(1 << self.shift);
        marks.filter(|mark| self.written.is_marked(*mark))
    }
}

/// Such an ext4 puts data in its journal first, and in its place much later.
fn journals_data(device: u64) -> io::Result<bool> {
    let link = std::fs::read_link(sysfs(device))?;
    let name = link.file_name().unwrap_or_default().to_string_lossy();
    let options = std::fs::read_to_string(format!("/proc/fs/ext4/{name}/options"))?;
    Ok(options.lines().any(|option| option == "data=journal"))
}

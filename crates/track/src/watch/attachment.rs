//! The programs and bitmaps for one device. All its trackers share them, so a write runs one program however many there are.

use super::activity::ActivityProbe;
use super::programs::{self, Attached};
use super::release;
use crate::kernel::bitmap::Bitmap;
use crate::kernel::btf::Btf;
use crate::spool::Scratch;
use parking_lot::Mutex;
use rustix::fs;
use std::ffi::CStr;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

static ATTACHED: Mutex<Vec<Weak<Attachment>>> = Mutex::new(Vec::new());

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

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Device {
    driver: Driver,
    number: u64,
    medium: Option<u64>,
    /// Where it begins on its disk, since the tracepoint counts sectors from the disk's start.
    pub start: u64,
    size: u64,
}

pub struct Attachment {
    pub device: Device,
    pub shift: u32,
    pub written: Arc<Bitmap>,
    pub remapped: Arc<Bitmap>,
    pub emptied: Arc<Bitmap>,
    pub failures: Arc<Bitmap>,
    pub probe: Arc<ActivityProbe>,
    programs: Vec<Attached>,
}

pub fn sysfs(device: u64) -> PathBuf {
    format!("/sys/dev/block/{}:{}", fs::major(device), fs::minor(device)).into()
}

fn read_number(path: PathBuf) -> io::Result<u64> {
    let text = std::fs::read_to_string(path)?;
    text.trim().parse().map_err(io::Error::other)
}

/// Differs once another medium has taken the device's number.
pub fn medium(device: u64) -> Option<u64> {
    let of_disk = read_number(sysfs(device).join("diskseq"));
    of_disk
        .or_else(|_| read_number(sysfs(device).join("../diskseq")))
        .ok()
}

impl Device {
    pub fn examine(driver: Driver, number: u64) -> io::Result<Self> {
        let start = match read_number(sysfs(number).join("start")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => 0,
            sectors => sectors? << 9,
        };
        Ok(Self {
            driver,
            number,
            medium: medium(number),
            start,
            size: read_number(sysfs(number).join("size"))? << 9,
        })
    }
}

impl Attachment {
    pub fn to(device: Device, scratch: &Scratch) -> io::Result<Arc<Self>> {
        let mut attached = ATTACHED.lock();
        attached.retain(|it| it.strong_count() > 0);
        if let Some(shared) = attached
            .iter()
            .filter_map(Weak::upgrade)
            .find(|it| it.device == device)
        {
            return Ok(shared);
        }
        let new = Arc::new(Self::new(device, scratch)?);
        attached.push(Arc::downgrade(&new));
        Ok(new)
    }

    fn new(device: Device, scratch: &Scratch) -> io::Result<Self> {
        release::check()?;
        let mut btf = Btf::of_kernel()?;
        let size = device.size.next_power_of_two();
        let shift = (size / MOST_MARKS).max(1 << FINEST_SHIFT).ilog2();
        let mut new = Self {
            device,
            shift,
            written: Bitmap::new((size >> shift).div_ceil(64) as u32)?,
            remapped: Bitmap::new(INODE_WORDS)?,
            emptied: Bitmap::new(INODE_WORDS)?,
            failures: Bitmap::new(1)?,
            probe: ActivityProbe::new(&btf, scratch)?.into(),
            programs: Vec::new(),
        };
        let number = fs::major(device.number) << 20 | fs::minor(device.number);
        let writes = programs::mark_writes(&btf, number, shift, &new.written, &new.failures)?;
        new.programs.push(writes);
        new.attach_hooks(&mut btf, device.driver)?;
        Ok(new)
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
        let attach = |hook: &Hook, marks: &Bitmap| {
            programs::mark_inodes(*hook, offset, marks, &self.failures)
        };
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

    pub fn count_skipped_runs(&self) -> io::Result<u64> {
        self.programs.iter().map(Attached::skipped_runs).sum()
    }
}

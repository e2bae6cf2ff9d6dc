//! Loop devices. Other programs share them, so one is changed only once its backing file is known to be our image.
//!
//! Turning discards off outlives the attachment, and some kernels cannot turn them on again. So Holdfast adds devices
//! of its own, with high numbers that the kernel offers to others last, and removes them after use.

use super::effect;
use super::error::{IoContext, Result};
use super::mount_table::Mount;
use super::mount_table::MountTable;
use super::sys::{self, Plain};
use linux_raw_sys::loop_device::{self as kernel, loop_config, loop_info64};
use rustix::fs::{self, CWD, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;
use std::fs::File;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;

const OWN_NUMBERS: Range<u32> = 3000..13000;
const READ_ONLY: u32 = kernel::LO_FLAGS_READ_ONLY as u32;
const AUTOCLEAR: u32 = kernel::LO_FLAGS_AUTOCLEAR as u32;
const DIRECT_IO: u32 = kernel::LO_FLAGS_DIRECT_IO as u32;

/// An open, attached device. Unless it is pinned, the kernel detaches it when its last user goes.
#[derive(Debug)]
pub struct Loop {
    fd: OwnedFd,
    name: String,
    status: loop_info64,
}

impl AsFd for Loop {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Loop {
    /// The device is read-only if the file was opened so. A discard punches a hole in the image, which gives away
    /// room that was promised.
    pub fn attach(image: &File, block_size: u32, discards: bool, sysfs: &Path) -> Result<Self> {
        let control = control()?;
        let mut config = loop_config {
            fd: image.as_raw_fd() as u32,
            block_size,
            ..Plain::zeroed()
        };
        config.info.lo_flags = AUTOCLEAR | DIRECT_IO;
        let mut attempt = |number| {
            let name = format!("loop{number}");
            match sys::loop_add(&control, number) {
                Ok(_) => {}
                // One that was left behind may have discards off.
                Err(Errno::EXIST)
                    if !discards && !Path::new(&format!("/sys/block/{name}/loop")).exists() => {}
                Err(error) => return Err(error),
            }
            let fd = open_device(&name, OFlags::RDWR)?;
            sys::loop_configure(&fd, &mut config)?;
            // A descriptor that can write would stop some kernels from mounting the device.
            Self::open(name)
        };
        let taken = OWN_NUMBERS
            .map(&mut attempt)
            .find(|device| !matches!(device, Err(Errno::EXIST | Errno::BUSY | Errno::NXIO)));
        let device = taken
            .unwrap_or(Err(Errno::BUSY))
            .io_context(|| "attach a loop device")?;
        let limit = sysfs.join(format!("block/{}/queue/discard_max_bytes", device.name));
        if !discards && let Err(error) = std::fs::write(limit, "0") {
            tracing::warn!(device = device.name, %error, "cannot turn discards off, so fstrim will give room away");
        }
        effect::done("attach loop");
        Ok(device)
    }

    /// The devices that `image`, a file called `name`, backs.
    pub fn backed_by(image: &Stat, name: &str) -> Result<Vec<Self>> {
        let mut devices = Vec::new();
        for entry in std::fs::read_dir("/sys/block").io_context(|| "list block devices")? {
            let entry = entry.io_context(|| "list block devices")?;
            let backing =
                std::fs::read_to_string(entry.path().join("loop/backing_file")).unwrap_or_default();
            if backing.trim_end().rsplit('/').next() != Some(name) {
                continue;
            }
            match Self::open(entry.file_name().to_string_lossy().into()) {
                Ok(device) if device.is_backed_by(image) => devices.push(device),
                Ok(_) | Err(Errno::NXIO) => {}
                Err(error) => {
                    return Err(error).io_context(|| format!("examine {:?}", entry.file_name()));
                }
            }
        }
        Ok(devices)
    }

    fn open(name: String) -> Result<Self, Errno> {
        let fd = open_device(&name, OFlags::RDONLY)?;
        let mut status = loop_info64::zeroed();
        sys::loop_status(&fd, &mut status)?;
        Ok(Self { fd, name, status })
    }

    fn is_backed_by(&self, image: &Stat) -> bool {
        self.status.lo_device == image.st_dev && self.status.lo_inode == image.st_ino
    }

    pub fn path(&self) -> String {
        format!("/dev/{}", self.name)
    }

    pub fn number(&self) -> Result<u64> {
        let stat = fs::fstat(self).io_context(|| format!("examine {}", self.path()))?;
        Ok(stat.st_rdev)
    }

    pub fn is_read_only(&self) -> bool {
        self.status.lo_flags & READ_ONLY != 0
    }

    /// Whether a filesystem on it is mounted, in any namespace, or a program has claimed it.
    pub fn is_claimed(&self) -> Result<bool> {
        match open_device(&self.name, OFlags::RDONLY | OFlags::EXCL) {
            Err(Errno::BUSY) => Ok(true),
            other => other
                .map(|_| false)
                .io_context(|| format!("open {}", self.path())),
        }
    }

    /// Whether its node is bound to a pod's path.
    pub fn is_bound(&self, table: &MountTable) -> bool {
        self.binds(table).next().is_some()
    }

    pub fn binds<'a>(&self, table: &'a MountTable) -> impl Iterator<Item = &'a Mount> {
        table.0.iter().filter(|mount| {
            mount
                .root
                .strip_prefix("/")
                .is_ok_and(|root| *root == *self.name)
        })
    }

    /// Whether writes that it has taken have yet to reach the image.
    pub fn has_writes_in_flight(&self) -> Result<bool> {
        let counts = std::fs::read_to_string(format!("/sys/block/{}/inflight", self.name));
        let counts = counts.io_context(|| format!("examine {}", self.path()))?;
        Ok(counts.split_whitespace().nth(1) != Some("0"))
    }

    /// Keeps it attached while nobody has it open, as a bound node needs.
    pub fn pin(&mut self) -> Result<()> {
        if self.status.lo_flags & AUTOCLEAR != 0 {
            self.status.lo_flags &= !AUTOCLEAR;
            sys::loop_set_status(&self.fd, &mut self.status)
                .io_context(|| format!("keep {} attached", self.path()))?;
            effect::done("pin loop");
        }
        Ok(())
    }

    pub fn follow_file_size(&self) -> Result<()> {
        sys::loop_set_capacity(self)
            .map(drop)
            .io_context(|| format!("resize {}", self.path()))
    }

    /// Takes effect when the last user closes the device.
    pub fn detach(self) -> Result<()> {
        sys::loop_clear(&self).io_context(|| format!("detach {}", self.path()))?;
        let number = self.status.lo_number;
        drop(self);
        effect::done("detach loop");
        if OWN_NUMBERS.contains(&number) {
            // The kernel refuses while anyone has it open or attached; the next `attach` then finds it.
            let _ = sys::loop_remove(control()?, number);
        }
        Ok(())
    }
}

fn control() -> Result<File> {
    File::open("/dev/loop-control")
        .io_context(|| "open /dev/loop-control (is the loop module loaded?)")
}

/// Makes the node where `/dev` is a copy that does not follow the kernel, as in a node that is itself a container.
fn open_device(name: &str, flags: OFlags) -> Result<OwnedFd, Errno> {
    let path = format!("/dev/{name}");
    let open = || fs::open(&path, flags | OFlags::CLOEXEC, Mode::empty());
    match open() {
        Err(Errno::NOENT) => {
            let device = number_of(name).ok_or(Errno::NXIO)?;
            match fs::mknodat(
                CWD,
                &path,
                FileType::BlockDevice,
                Mode::RUSR | Mode::WUSR,
                device,
            ) {
                Ok(()) | Err(Errno::EXIST) => open(),
                Err(error) => Err(error),
            }
        }
        other => other,
    }
}

fn number_of(name: &str) -> Option<u64> {
    let text = std::fs::read_to_string(format!("/sys/block/{name}/dev")).ok()?;
    let (major, minor) = text.trim().split_once(':')?;
    Some(fs::makedev(major.parse().ok()?, minor.parse().ok()?))
}

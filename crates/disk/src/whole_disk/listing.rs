//! The node's block devices, as sysfs describes them. Listing opens none.

use super::device::{Device, attribute, identity_at, node_of, number_at};
use crate::os::mount_table::{Mount, MountTable};
use crate::os::{Error, Host, IoContext, Result};
use rustix::fs::{self, FileType, Mode, OFlags};
use std::path::{Path, PathBuf};

/// sysfs counts in these, whatever the device's own.
const SECTOR: u64 = 512;

#[derive(Clone, Debug, Default)]
pub struct Listed {
    /// Its node in `/dev`.
    pub name: String,
    pub number: (u32, u32),
    pub sysfs: String,
    pub size_bytes: u64,
    pub vendor: String,
    pub model: String,
    pub rotational: bool,
    pub read_only: bool,
    pub is_partition: bool,
    /// Those of its NVMe controllers.
    pub transports: Vec<String>,
    /// Empty unless it is a loop device.
    pub backing_file: String,
    /// The devices that are built on it, and those that it is built on, as nodes in `/dev`.
    pub holders: Vec<String>,
    pub members: Vec<String>,
}

impl Listed {
    /// Every device and partition that has a size.
    pub fn all() -> Result<Vec<Self>> {
        let listing = || "list block devices";
        let mut all = Vec::new();
        for entry in std::fs::read_dir("/sys/class/block").io_context(listing)? {
            // One that has just gone, or a hidden path to an NVMe disk, has no number.
            all.extend(Self::read(&entry.io_context(listing)?.path()));
        }
        all.retain(|device| device.size_bytes > 0);
        all.sort_by_key(|device| (device.name.len(), device.name.clone()));
        Ok(all)
    }

    fn read(link: &Path) -> Option<Self> {
        let sysfs = link.canonicalize().ok()?;
        let text = |name: &str| attribute(&sysfs, name).ok().flatten().unwrap_or_default();
        let nodes = |folder| entries(&sysfs.join(folder)).map(|it| node_name(&it));
        let device = sysfs.join("device");
        let controllers = entries(&device).chain([device.clone()]);
        Some(Self {
            name: node_name(&sysfs),
            number: number_at(&sysfs).ok()?,
            sysfs: sysfs.to_string_lossy().into(),
            size_bytes: text("size").parse::<u64>().ok()?.saturating_mul(SECTOR),
            vendor: text("device/vendor"),
            model: text("device/model"),
            rotational: text("queue/rotational") == "1",
            read_only: text("ro") == "1",
            is_partition: sysfs.join("partition").exists(),
            transports: controllers
                .filter_map(|it| attribute(&it, "transport").ok().flatten())
                .collect(),
            backing_file: text("loop/backing_file"),
            holders: nodes("holders").collect(),
            members: nodes("slaves").collect(),
        })
    }

    /// This opens a loop device or a partition, and no other.
    pub fn identity(&self) -> Result<Option<String>> {
        identity_at(Path::new(&self.sysfs))
    }

    /// Opens it, unless its number has gone to another device since it had this identity.
    pub fn open(&self, identity: &str) -> Result<Device> {
        let node = node_of(self.number)?;
        let handle = fs::open(&node, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
        let handle = handle.io_context(|| format!("open {}", self.name))?;
        let device = Device::reopen(handle, &node)?;
        if device.size_bytes != self.size_bytes || device.identity()?.as_deref() != Some(identity) {
            return Err(Error::Offline(format!("{} has just changed", self.name)));
        }
        Ok(device)
    }

    /// The mounts of its filesystem. Those of btrfs have a number of their own.
    pub fn mounts<'a>(&'a self, table: &'a MountTable) -> impl Iterator<Item = &'a Mount> {
        let mounts = table.0.iter();
        mounts.filter(|it| {
            it.device == self.number || it.fs_type == "btrfs" && self.is_at(&it.source)
        })
    }

    fn is_at(&self, path: &str) -> bool {
        let number = fs::makedev(self.number.0, self.number.1);
        path.starts_with("/dev/") && fs::stat(path).is_ok_and(|it| it.st_rdev == number)
    }

    /// Whether `other` is a partition of it.
    pub fn contains(&self, other: &Self) -> bool {
        Path::new(&other.sysfs).parent() == Some(Path::new(&self.sysfs))
    }
}

/// The number of the block device that a path on the node leads to, if it leads to one.
pub fn device_at(host: &Host, path: &Path) -> Result<Option<(u32, u32)>> {
    let Some(handle) = host.open_path(path, OFlags::PATH)? else {
        return Ok(None);
    };
    let stat = fs::fstat(handle).io_context(|| format!("examine {}", path.display()))?;
    let is_device = FileType::from_raw_mode(stat.st_mode) == FileType::BlockDevice;
    Ok(is_device.then(|| (fs::major(stat.st_rdev), fs::minor(stat.st_rdev))))
}

/// The nodes of the devices that are swapped to.
pub fn swap_devices() -> Vec<String> {
    let table = std::fs::read_to_string("/proc/swaps").unwrap_or_default();
    let paths = table.lines().filter_map(|line| line.split(' ').next());
    // The kernel shows each path as it is from the reader's root.
    let devices = paths.filter(|path| path.contains("/dev/") || path.rfind('/') == Some(0));
    devices.map(|path| node_name(Path::new(path))).collect()
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.path())
}

fn node_name(sysfs: &Path) -> String {
    let name = sysfs.file_name().unwrap_or_default().to_string_lossy();
    format!("/dev/{}", name.replace('!', "/"))
}

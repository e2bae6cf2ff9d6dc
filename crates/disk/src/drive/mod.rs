//! The block device beneath a filesystem, and what the kernel and the hardware have counted of it.

mod nvme;

pub use nvme::NvmeLog;

use crate::os::Host;
use rustix::fs::{self, FileType, OFlags};
use std::path::{Path, PathBuf};

/// How many devices may be stacked, as a partition on RAID under LVM and encryption.
const DEEPEST_STACK: usize = 8;

#[derive(Clone, Debug)]
pub struct Drive {
    sysfs: PathBuf,
    /// The device's own folder there.
    folder: PathBuf,
}

/// Since the device was attached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub reads: u64,
    pub read_milliseconds: u64,
    pub writes: u64,
    pub write_milliseconds: u64,
    pub in_flight: u64,
}

impl Traffic {
    /// The fields are those of the kernel's `Documentation/block/stat.rst`.
    fn parse(text: &str) -> Option<Self> {
        let fields: Vec<&str> = text.split_whitespace().collect();
        let field = |index: usize| fields.get(index)?.parse().ok();
        Some(Self {
            reads: field(0)?,
            read_milliseconds: field(3)?,
            writes: field(4)?,
            write_milliseconds: field(7)?,
            in_flight: field(8)?,
        })
    }

    pub fn requests(self) -> u64 {
        self.reads.saturating_add(self.writes)
    }

    pub fn milliseconds(self) -> u64 {
        self.read_milliseconds
            .saturating_add(self.write_milliseconds)
    }
}

/// These read only sysfs and `/dev`, and so never wait for the disk.
impl Drive {
    /// `number` is a filesystem's `major:minor`, and `source` its mount's. Nothing if it is on no block device.
    pub fn beneath(host: &Host, number: &str, source: &str) -> Option<Self> {
        let sysfs = host.sysfs();
        let find = |number: &str| sysfs.join("dev/block").join(number).canonicalize().ok();
        // btrfs has a number of its own.
        let by_source = || find(&number_of_node(host, source)?);
        let by_number = Some(number).filter(|it| !it.is_empty()).and_then(find);
        let folder = by_number.or_else(by_source)?;
        Some(Self { sysfs, folder })
    }

    /// The kernel's name for it, such as `nvme0n1p2`.
    pub fn name(&self) -> &str {
        name_of(&self.folder)
    }

    pub fn traffic(&self) -> Option<Traffic> {
        Traffic::parse(&read(self.folder.join("stat"))?)
    }

    /// The errors that ext4 or btrfs has on record. Other filesystems count none.
    pub fn filesystem_errors(&self) -> Option<u64> {
        let ext4 = self.sysfs.join("fs/ext4").join(self.name());
        match read(ext4.join("errors_count")) {
            Some(count) => count.trim().parse().ok(),
            None => self.btrfs_errors(),
        }
    }

    fn btrfs_errors(&self) -> Option<u64> {
        let stats = entries(self.btrfs()?.join("devinfo"))
            .map(|device| read(device.join("error_stats")))
            .collect::<Option<Vec<_>>>()?;
        let count = |line: &str| line.split_once(' ')?.1.parse().ok();
        sum(stats.iter().flat_map(|text| text.lines()).map(count))
    }

    fn btrfs(&self) -> Option<PathBuf> {
        entries(self.sysfs.join("fs/btrfs"))
            .find(|filesystem| filesystem.join("devices").join(self.name()).exists())
    }

    /// The commands that SCSI and SATA disks did not complete well. Healthy ones refuse some, too.
    pub fn command_errors(&self) -> Option<u64> {
        let counts = self
            .disks()
            .into_iter()
            .filter_map(|disk| read(disk.join("device/ioerr_cnt")));
        sum(counts.map(|text| u64::from_str_radix(text.trim().strip_prefix("0x")?, 16).ok()))
    }

    pub fn has_nvme(&self) -> bool {
        self.nvme_disks().next().is_some()
    }

    fn nvme_disks(&self) -> impl Iterator<Item = PathBuf> {
        let disks = self.disks().into_iter();
        disks.filter(|disk| name_of(disk).starts_with("nvme"))
    }

    /// The folders of the whole disks at the bottom of the stack.
    fn disks(&self) -> Vec<PathBuf> {
        let mut level = match self.btrfs() {
            Some(filesystem) => targets(filesystem.join("devices")),
            None => vec![self.folder.clone()],
        };
        for _ in 0..DEEPEST_STACK {
            let below: Vec<_> = level.iter().flat_map(|device| below(device)).collect();
            if below == level {
                break;
            }
            level = below;
        }
        level.sort();
        level.dedup();
        level
    }
}

/// What the device is made of, or else itself.
fn below(device: &Path) -> Vec<PathBuf> {
    if device.join("partition").exists() {
        return Vec::from_iter(device.parent().map(Path::to_owned));
    }
    let members = targets(device.join("slaves"));
    if members.is_empty() {
        vec![device.to_owned()]
    } else {
        members
    }
}

fn number_of_node(host: &Host, path: &str) -> Option<String> {
    let path = Some(Path::new(path)).filter(|path| path.starts_with("/dev"))?;
    let stat = fs::fstat(host.open_path(path, OFlags::PATH).ok()??).ok()?;
    let is_block = FileType::from_raw_mode(stat.st_mode) == FileType::BlockDevice;
    is_block.then(|| format!("{}:{}", fs::major(stat.st_rdev), fs::minor(stat.st_rdev)))
}

/// Nothing unless there are counts, and all could be read.
fn sum(counts: impl Iterator<Item = Option<u64>>) -> Option<u64> {
    counts.reduce(|sum, count| Some(sum?.saturating_add(count?)))?
}

fn name_of(folder: &Path) -> &str {
    let name = folder.file_name().and_then(|name| name.to_str());
    name.unwrap_or_default()
}

fn read(file: PathBuf) -> Option<String> {
    std::fs::read_to_string(file).ok()
}

fn entries(folder: PathBuf) -> impl Iterator<Item = PathBuf> {
    let listed = std::fs::read_dir(folder).into_iter().flatten().flatten();
    listed.map(|entry| entry.path())
}

fn targets(links: PathBuf) -> Vec<PathBuf> {
    entries(links)
        .filter_map(|link| link.canonicalize().ok())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::fs::symlink;

    #[test]
    fn reads_a_stack_of_devices_as_sysfs_lays_it_out() {
        let root = tempfile::tempdir().unwrap();
        let at = |path: &str| {
            let path = root.path().join("sys").join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            path
        };
        let write = |path: &str, text: &str| std::fs::write(at(path), text).unwrap();
        write("devices/dm-0/stat", "  10 1 80 30 20 2 160 70 3 90 100\n");
        write("devices/nvme0n1/nvme0n1p2/partition", "2\n");
        write("devices/sda/device/ioerr_cnt", "0x1a\n");
        for (link, target) in [
            ("dev/block/253:0", "devices/dm-0"),
            ("devices/dm-0/slaves/sda", "devices/sda"),
            ("devices/dm-0/slaves/nvme0n1p2", "devices/nvme0n1/nvme0n1p2"),
        ] {
            symlink(at(target), at(link)).unwrap();
        }
        let host = Host::open(root.path()).unwrap();
        assert!(Drive::beneath(&host, "0:40", "tmpfs").is_none());
        assert!(Drive::beneath(&host, "", "").is_none());
        let drive = Drive::beneath(&host, "253:0", "/dev/mapper/data").unwrap();
        let traffic = drive.traffic().unwrap();
        assert_eq!(
            [
                traffic.requests(),
                traffic.milliseconds(),
                traffic.in_flight
            ],
            [30, 100, 3]
        );
        assert_eq!(drive.command_errors(), Some(26));
        let nvme: Vec<_> = drive.nvme_disks().collect();
        assert!(nvme.len() == 1 && name_of(&nvme[0]) == "nvme0n1");
        assert_eq!(drive.filesystem_errors(), None);

        symlink(at("devices/dm-0"), at("fs/btrfs/uuid/devices/dm-0")).unwrap();
        let stats = "fs/btrfs/uuid/devinfo/1/error_stats";
        write(stats, "invalid\n");
        assert_eq!(drive.filesystem_errors(), None);
        write(stats, "write_errs 1\nread_errs 2\nflush_errs 0\n");
        assert_eq!(drive.filesystem_errors(), Some(3));
    }
}

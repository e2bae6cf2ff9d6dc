//! A block device, known by what its hardware or its maker calls it, never by its name or its contents.

use crate::os::filesystem::{EXT4_FEATURES, Filesystem, succeed};
use crate::os::mount_table::{Mount, MountTable};
use crate::os::sys::{self, Plain};
use crate::os::{Error, IoContext, Result, effect};
use linux_raw_sys::loop_device::loop_info64;
use rustix::fs::{self, Mode, OFlags};
use rustix::io::Errno;
use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// Direct I/O needs buffers at a multiple of the sector size, which is at most this.
const ALIGNMENT: usize = 1 << 16;
/// A scheme, and the attribute in sysfs that gives its name. The first that the device has is its identity.
const NAMES: [(&str, &str); 6] = [
    ("wwn", "wwid"),
    ("wwn", "device/wwid"),
    ("dm", "dm/uuid"),
    ("md", "md/uuid"),
    ("serial", "serial"),
    ("serial", "device/serial"),
];

#[derive(Debug)]
pub struct Device {
    /// While it is open, its number stays its own.
    file: File,
    pub(super) number: (u32, u32),
    sysfs: PathBuf,
    pub(super) path: PathBuf,
    pub size_bytes: u64,
}

impl AsFd for Device {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl Device {
    pub(super) fn reopen(handle: impl AsFd, path: &Path) -> Result<Self> {
        let open = || {
            let mut file = reopen(handle, OFlags::RDONLY)?;
            let rdev = file.metadata()?.rdev();
            let number = (fs::major(rdev), fs::minor(rdev));
            let size_bytes = file.seek(SeekFrom::End(0))?;
            io::Result::Ok(Self {
                file,
                number,
                sysfs: sysfs_of(number)?,
                path: path.into(),
                size_bytes,
            })
        };
        open().io_context(|| format!("open {}", path.display()))
    }

    pub(super) fn identity(&self) -> Result<Option<String>> {
        identity_at(&self.sysfs)
    }

    /// In sysfs a partition lies beneath its disk.
    pub(super) fn extent(&self) -> &Path {
        &self.sysfs
    }

    pub fn is_read_only(&self) -> bool {
        attribute(&self.sysfs, "ro").is_ok_and(|flag| flag.as_deref() == Some("1"))
    }

    /// Its path for other programs.
    pub fn node(&self) -> Result<String> {
        Ok(node_of(self.number)?.to_string_lossy().into())
    }

    pub(super) fn open_as(&self, flags: OFlags) -> Result<File> {
        reopen(self, flags).io_context(|| format!("open {}", self.path.display()))
    }

    /// Fails if it or one of its partitions is mounted or held, in any namespace, and stops that from happening.
    pub(super) fn claim(&self, flags: OFlags) -> Result<File> {
        match reopen(self, flags | OFlags::EXCL) {
            Err(error) if error.raw_os_error() == Some(Errno::BUSY.raw_os_error()) => Err(
                Error::NotNow("it, or a partition of it, is mounted or held".into()),
            ),
            other => other.io_context(|| format!("open {}", self.path.display())),
        }
    }

    /// What is using it. Neither a pod with the raw device nor a loop device on top of it claims it.
    pub fn user(&self, table: &MountTable) -> Result<Option<String>> {
        let names = self.names_in_dev()?;
        if let Some(mount) = bind_of(&names, table) {
            return Ok(Some(format!("it is bound at {}", mount.point.display())));
        }
        for other in std::fs::read_dir("/sys/block")
            .io_context(|| "list block devices")?
            .flatten()
        {
            if let Ok(Some(backing)) = attribute(&other.path(), "loop/backing_file")
                && let Some(name) = backing.strip_prefix("/dev")
                && names.contains(&name.into())
            {
                return Ok(Some(format!(
                    "it is held by {}",
                    other.file_name().display()
                )));
            }
        }
        match self.claim(OFlags::RDONLY) {
            Err(Error::NotNow(user)) => Ok(Some(user)),
            other => other.map(|_| None),
        }
    }

    /// Its partitions' names and its own, each as a path from the root of `/dev`.
    pub(super) fn names_in_dev(&self) -> Result<Vec<PathBuf>> {
        let listing = || format!("list the partitions of {}", self.path.display());
        let mut names = Vec::new();
        for entry in std::fs::read_dir(&self.sysfs)
            .io_context(listing)?
            .flatten()
        {
            if entry.path().join("partition").exists() {
                names.push(Path::new("/").join(entry.file_name()));
            }
        }
        names.extend(self.sysfs.file_name().map(|own| Path::new("/").join(own)));
        Ok(names)
    }

    /// The filesystem on it, which must be one that Holdfast mounts.
    pub fn filesystem(&self) -> Result<Filesystem> {
        let kind = probe(&node_of(self.number)?, "TYPE")?;
        let known = [Filesystem::Ext4, Filesystem::Xfs]
            .into_iter()
            .find(|known| kind.as_deref() == Some(known.name()));
        known.ok_or_else(|| {
            Error::Damaged(format!("{} has neither ext4 nor XFS", self.path.display()))
        })
    }

    /// A mount that is attached nowhere. Unlike an image's, its inode tables do need zeroing.
    pub fn mount(&self, filesystem: Filesystem, options: &[String]) -> Result<OwnedFd> {
        let ours = (filesystem == Filesystem::Ext4).then(|| "init_itable".to_string());
        match filesystem.mount(&self.node()?, &[ours.as_slice(), options].concat()) {
            Err(error) if error.is(Errno::BUSY) => Err(Error::NotNow(error.to_string())),
            other => other,
        }
    }

    /// Unlike an image, it may hold an earlier tenant's bytes, so the journal is cleared.
    pub fn format(&self, filesystem: Filesystem) -> Result<()> {
        let node = self.node()?;
        if filesystem == Filesystem::Xfs {
            return filesystem.format(&node, self.size_bytes);
        }
        succeed(Command::new("mkfs.ext4").args([
            "-q",
            "-F",
            "-m",
            "0",
            "-O",
            EXT4_FEATURES,
            &node,
        ]))?;
        effect::done("format");
        Ok(())
    }
}

/// A mount that shows one of these nodes of `/dev`.
pub(super) fn bind_of<'a>(names: &[PathBuf], table: &'a MountTable) -> Option<&'a Mount> {
    let mut mounts = table.0.iter();
    mounts.find(|mount| mount.fs_type.ends_with("tmpfs") && names.contains(&mount.root))
}

fn reopen(handle: impl AsFd, flags: OFlags) -> io::Result<File> {
    let path = format!("/proc/self/fd/{}", handle.as_fd().as_raw_fd());
    Ok(fs::open(path, flags | OFlags::CLOEXEC, Mode::empty())?.into())
}

fn sysfs_of((major, minor): (u32, u32)) -> io::Result<PathBuf> {
    std::fs::canonicalize(format!("/sys/dev/block/{major}:{minor}"))
}

/// The device's node in `/dev`, checked to be that device.
pub(super) fn node_of(number: (u32, u32)) -> Result<PathBuf> {
    let finding = || format!("find device {}:{} in /dev", number.0, number.1);
    let sysfs = sysfs_of(number).io_context(finding)?;
    let name = sysfs.file_name().unwrap_or_default().to_string_lossy();
    let name = name.replace('!', "/");
    let node = Path::new("/dev").join(name);
    let found = std::fs::metadata(&node).io_context(finding)?;
    if found.rdev() != fs::makedev(number.0, number.1) {
        return Err(Errno::NODEV).io_context(finding);
    }
    Ok(node)
}

/// Nothing if the device has no such attribute.
pub(super) fn attribute(sysfs: &Path, name: &str) -> Result<Option<String>> {
    let unsupported = [Errno::NOENT, Errno::NXIO, Errno::INVAL, Errno::OPNOTSUPP]
        .map(|errno| Some(errno.raw_os_error()));
    match std::fs::read(sysfs.join(name)) {
        Err(error) if unsupported.contains(&error.raw_os_error()) => Ok(None),
        read => {
            let bytes = read.io_context(|| format!("read {}", sysfs.join(name).display()))?;
            let text = String::from_utf8_lossy(&bytes).replace(char::is_control, " ");
            Ok(Some(text.trim().to_string()).filter(|text| !text.is_empty()))
        }
    }
}

pub(super) fn number_at(sysfs: &Path) -> Result<(u32, u32)> {
    let text = attribute(sysfs, "dev")?.unwrap_or_default();
    let number = text
        .split_once(':')
        .and_then(|(major, minor)| major.parse().ok().zip(minor.parse().ok()));
    number
        .ok_or(Errno::NODEV)
        .io_context(|| format!("read {}/dev", sysfs.display()))
}

pub(super) fn identity_at(sysfs: &Path) -> Result<Option<String>> {
    if sysfs.join("partition").exists() {
        let uuid = probe(&node_of(number_at(sysfs)?)?, "PART_ENTRY_UUID")?;
        return Ok(uuid.map(|uuid| format!("partuuid:{uuid}")));
    }
    if let Some(file) = attribute(sysfs, "loop/backing_file")? {
        let node = node_of(number_at(sysfs)?)?;
        let mut status = loop_info64::zeroed();
        let asked = File::open(&node).and_then(|device| Ok(sys::loop_status(device, &mut status)?));
        asked.io_context(|| format!("examine {}", node.display()))?;
        let file = file.trim_end_matches(" (deleted)");
        return Ok(Some(format!(
            "loop:{}:{}:{file}",
            status.lo_inode, status.lo_offset
        )));
    }
    for (scheme, name) in NAMES {
        if let Some(value) = attribute(sysfs, name)? {
            let words: Vec<_> = value.split_whitespace().collect();
            return Ok(Some(format!("{scheme}:{}", words.join("_"))));
        }
    }
    Ok(None)
}

/// One of blkid's tags, read from the device and not from a cache.
pub(super) fn probe(node: &Path, tag: &str) -> Result<Option<String>> {
    let probing = || format!("run blkid on {}", node.display());
    // Only the partition table is read for a partition's UUID, so that the tenant's bytes cannot get in the way.
    let only_table: &[&str] = if tag.starts_with("PART_") {
        &["--match-types", "none"]
    } else {
        &[]
    };
    let mut blkid = Command::new("blkid");
    let output = blkid
        .args(["-p", "-o", "value", "-s", tag])
        .args(only_table)
        .arg(node)
        .stdin(Stdio::null())
        .output();
    let output = output.io_context(probing)?;
    match output.status.code() {
        Some(0 | 2) => Ok(String::from_utf8_lossy(&output.stdout)
            .split_whitespace()
            .next()
            .map(String::from)),
        _ => Err(io::Error::other(
            String::from_utf8_lossy(&output.stderr).trim(),
        ))
        .io_context(probing),
    }
}

pub(super) fn search(identity: &str) -> Result<Option<PathBuf>> {
    for entry in std::fs::read_dir("/sys/class/block")
        .io_context(|| "list block devices")?
        .flatten()
    {
        let sysfs = entry.path();
        let same_kind = sysfs.join("partition").exists() == identity.starts_with("partuuid:");
        let backing = || attribute(&sysfs, "loop/backing_file").ok().flatten();
        // Others' loop devices are not opened.
        let may_be =
            backing().is_none_or(|file| identity.ends_with(file.trim_end_matches(" (deleted)")));
        if same_kind && may_be && identity_at(&sysfs).ok().flatten().as_deref() == Some(identity) {
            return Ok(Some(Path::new("/dev").join(entry.file_name())));
        }
    }
    Ok(None)
}

/// A part of `storage` that direct I/O accepts.
pub(super) fn aligned(storage: &mut Vec<u8>, length: usize) -> &mut [u8] {
    *storage = vec![0; length + ALIGNMENT];
    let start = storage.as_ptr().align_offset(ALIGNMENT);
    &mut storage[start..start + length]
}

/// Reads past the page cache, which does not see what a mounted filesystem or another machine wrote.
pub(super) fn read_direct(device: impl AsFd, offset: u64, length: usize) -> io::Result<Vec<u8>> {
    let mut storage = Vec::new();
    let buffer = aligned(&mut storage, length);
    reopen(device, OFlags::RDONLY | OFlags::DIRECT)?.read_exact_at(buffer, offset)?;
    Ok(buffer.to_vec())
}

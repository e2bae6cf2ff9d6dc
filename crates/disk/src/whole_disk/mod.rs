//! Whole disks: a mounted filesystem, a folder or a block device, all of which belongs to one tenant.
//!
//! Nothing of Holdfast's is stored on one, so it is known by what the kernel says of it. A blank device can be made into
//! a pool instead.

mod contents;
mod device;
mod format;
mod listing;
mod mounted;
mod pool_mount;
mod watch;
mod wipe;

pub use contents::{Contents, Signature};
pub use device::Device;
pub use format::{PoolFilesystem, new_uuid};
pub use listing::{Listed, device_at, swap_devices};
pub use mounted::{Mounted, extent_of};
pub use pool_mount::release_mount_point;
pub use watch::FolderWatch;
pub use wipe::Method;

use crate::os::mount_table::MountTable;
use crate::os::pods::Pods;
use crate::os::{Error, Host, IoContext, Result};
use rustix::fs::{self, FileType, Mode, OFlags};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

/// It keeps the disk busy, and so the same disk, until it is dropped.
#[derive(Debug)]
pub enum WholeDisk {
    Mounted(Mounted),
    Device(Device),
}

impl WholeDisk {
    /// The error is `Missing` if nothing is at `path`, and `Invalid` if what is there cannot be a disk.
    pub fn open(host: &Host, path: &Path, table: &MountTable) -> Result<Self> {
        let absent =
            || Error::Missing("nothing is there, or it is a link that leads nowhere".into());
        let handle = host.open_path(path, OFlags::PATH)?.ok_or_else(absent)?;
        let stat = fs::fstat(&handle).io_context(|| format!("examine {}", path.display()))?;
        match FileType::from_raw_mode(stat.st_mode) {
            FileType::Directory if stat.st_nlink == 0 => Err(Error::Missing(
                "it is a bind mount of a folder that has been deleted".into(),
            )),
            FileType::Directory => Mounted::open(host, path, table).map(Self::Mounted),
            FileType::BlockDevice => Device::reopen(&handle, path).map(Self::Device),
            _ => Err(Error::Invalid(
                "it is neither a folder nor a block device".into(),
            )),
        }
    }

    /// A scheme, a colon and a name that outlasts reboots. Nothing if the disk has no such name.
    pub fn identity(&self) -> Result<Option<String>> {
        match self {
            Self::Mounted(mounted) => mounted.identity(),
            Self::Device(device) => device.identity(),
        }
    }

    /// For as long as the node is up, two disks share bytes if one's extent lies beneath the other's.
    pub fn extent(&self) -> PathBuf {
        match self {
            Self::Mounted(mounted) => mounted.extent(),
            Self::Device(device) => device.extent().into(),
        }
    }

    /// The folder that holds the tenant's files. A device stays mounted for as long as that is open.
    pub fn files(&self) -> Result<OwnedFd> {
        let open = |top: BorrowedFd| {
            fs::openat(top, ".", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
        };
        let root = match self {
            Self::Mounted(mounted) => open(mounted.folder.as_fd()),
            Self::Device(device) => {
                let mount = device.mount(device.filesystem()?, &[])?;
                open(mount.as_fd())
            }
        };
        root.io_context(|| "open a disk's root folder")
    }

    /// The pods for which the kubelet has mounted its filesystem or a part of it.
    pub fn pods(&self) -> Result<Pods> {
        let table = MountTable::read()?;
        let mounts = match self {
            Self::Mounted(mounted) => table.binds_of(&mounted.folder)?,
            Self::Device(device) => table
                .0
                .iter()
                .filter(|mount| mount.device == device.number)
                .collect(),
        };
        Ok(Pods::among(mounts))
    }

    /// What shows that it holds data. `wiped` is the fingerprint that its last wipe gave.
    pub fn sign_of_data(&self, wiped: Option<&str>) -> Result<Option<String>> {
        match self {
            Self::Mounted(mounted) => mounted.sign_of_data(),
            Self::Device(device) => wipe::sign_of_data(device, wiped),
        }
    }
}

/// Where on the node the disk of this identity is, leaving out the mounts under `ignored`.
pub fn search(
    host: &Host,
    table: &MountTable,
    identity: &str,
    ignored: &[&Path],
) -> Result<Option<PathBuf>> {
    match mounted::is_its_identity(identity) {
        true => Ok(mounted::search(host, table, identity, ignored)),
        false => device::search(identity),
    }
}

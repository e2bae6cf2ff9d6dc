//! A mount point or a plain folder, known by its filesystem's UUID and its path in that filesystem.

use super::device::{self, read_direct};
use crate::os::mount_table::{Mount, MountTable};

use crate::os::sys::{self, Plain};
use crate::os::{Error, Folder, Host, IoContext, Result, Usage, tree};
use linux_raw_sys::btrfs::btrfs_ioctl_fs_info_args;
use rustix::fs::{self, AtFlags, FileType, OFlags, StatxFlags};
use std::path::{Path, PathBuf};

const BY_UUID: &str = "fs:";
const BY_BIRTH: &str = "folder:";

pub(super) fn is_its_identity(identity: &str) -> bool {
    identity.starts_with(BY_UUID) || identity.starts_with(BY_BIRTH)
}

#[derive(Debug)]
pub struct Mounted {
    pub folder: Folder,
    pub mount: Mount,
    /// The mount point that holds the folder, as the node names it.
    pub mount_point: PathBuf,
    /// The path itself is a mount point, and not a link to one.
    pub is_mount_point: bool,
    /// The folder's path in its filesystem.
    inner: PathBuf,
}

impl Mounted {
    pub(super) fn open(host: &Host, path: &Path, table: &MountTable) -> Result<Self> {
        let moved = || Error::Offline(format!("{} has just changed", path.display()));
        let folder = host.folder(path)?.ok_or_else(moved)?;
        let mount = table.holding(&folder)?.clone();
        let resolved = folder.resolved_path()?;
        let below = resolved.strip_prefix(&mount.point).map_err(|_| moved())?;
        let entry = host
            .open_path(path, OFlags::PATH | OFlags::NOFOLLOW)?
            .ok_or_else(moved)?;
        let stat = fs::fstat(entry).io_context(|| folder.doing("examine", ""))?;
        let is_link = FileType::from_raw_mode(stat.st_mode).is_symlink();
        Ok(Self {
            mount_point: host
                .path_on_node(&mount.point)
                .unwrap_or_else(|| "/".into()),
            is_mount_point: below.as_os_str().is_empty() && !is_link,
            inner: mount.root.components().chain(below.components()).collect(),
            folder,
            mount,
        })
    }

    pub(super) fn identity(&self) -> Result<Option<String>> {
        let name = match self.uuid()? {
            Some(uuid) => Some(format!("{BY_UUID}{uuid}")),
            None => self.birth()?.map(|birth| format!("{BY_BIRTH}{birth}")),
        };
        Ok(name.map(|name| format!("{name}:{}", self.inner.display())))
    }

    /// Some machine images clear their UUID. Nobody can set a folder's time of birth, so it tells a blank one too.
    fn birth(&self) -> Result<Option<String>> {
        let stat = fs::statx(
            &self.folder,
            "",
            AtFlags::EMPTY_PATH,
            StatxFlags::INO | StatxFlags::BTIME,
        );
        let stat = stat.io_context(|| self.folder.doing("examine", ""))?;
        let lasts =
            matches!(self.mount.fs_type.as_str(), "ext4" | "xfs") && stat.stx_btime.tv_sec != 0;
        let born = stat.stx_btime;
        let told = stat.stx_mask & StatxFlags::BTIME.bits() != 0;
        Ok(
            (lasts && told)
                .then(|| format!("{}-{}.{:09}", stat.stx_ino, born.tv_sec, born.tv_nsec)),
        )
    }

    /// Each type has one source of its UUID, or two that agree, so that a new kernel does not make a new disk.
    fn uuid(&self) -> Result<Option<String>> {
        let reading = || self.folder.doing("read the filesystem's UUID at", "");
        match self.mount.fs_type.as_str() {
            "ext2" | "ext3" | "ext4" | "xfs" => {
                let mut answer = [0; 17];
                match sys::filesystem_uuid(&self.folder, &mut answer) {
                    Ok(_) if answer[0] == 16 => Ok(uuid_text(&answer[1..])),
                    _ => self.uuid_in_superblock(),
                }
            }
            "btrfs" => {
                let mut info = btrfs_ioctl_fs_info_args::zeroed();
                sys::btrfs_info(&self.folder, &mut info)
                    .io_context(reading)
                    .map(|_| uuid_text(&info.fsid))
            }
            "tmpfs" | "zfs" => {
                let id = fs::fstatvfs(&self.folder).io_context(reading)?.f_fsid;
                Ok((id != 0).then(|| format!("{id:016x}")))
            }
            _ if self.mount.device.0 == 0 => Ok(None),
            _ => device::probe(&device::node_of(self.mount.device)?, "UUID"),
        }
    }

    /// For ext2, ext3, ext4 and XFS, which before Linux 6.9 do not tell their UUID.
    pub fn uuid_in_superblock(&self) -> Result<Option<String>> {
        let node = device::node_of(self.mount.device)?;
        let start = std::fs::File::open(&node).and_then(|file| read_direct(&file, 0, 4096));
        let start = start.io_context(|| format!("read {}", node.display()))?;
        let at = if self.mount.fs_type == "xfs" {
            32
        } else {
            1024 + 104
        };
        Ok(uuid_text(&start[at..at + 16]))
    }

    pub(super) fn extent(&self) -> PathBuf {
        let (major, minor) = self.mount.device;
        PathBuf::from(format!("/fs/{major}:{minor}{}", self.inner.display()))
    }

    pub fn is_whole_filesystem(&self) -> bool {
        self.inner == Path::new("/")
    }

    pub fn usage(&self) -> Result<Usage> {
        Usage::of_filesystem(&self.folder).io_context(|| self.folder.doing("measure", ""))
    }

    pub(super) fn sign_of_data(&self) -> Result<Option<String>> {
        for name in self.folder.names()? {
            let name = name?;
            let is_empty = || matches!(self.folder.child(&name), Ok(Some(inner)) if inner.is_empty().unwrap_or(false));
            if name != "lost+found" || !is_empty() {
                // A name is the tenant's, and a status is read by many.
                return Ok(Some("it has files".into()));
            }
        }
        Ok(None)
    }

    /// A mount under `pods` that shows it or a part of it.
    pub fn user(&self, table: &MountTable, pods: &Path) -> Result<Option<String>> {
        let bind = table
            .binds_of(&self.folder)?
            .into_iter()
            .find(|mount| mount.point.starts_with(pods));
        Ok(bind.map(|mount| format!("it is mounted at {}", mount.point.display())))
    }

    pub fn wipe(&self) -> Result<()> {
        tree::empty(&self.folder)?;
        fs::syncfs(&self.folder).io_context(|| self.folder.doing("sync", ""))?;
        match self.folder.is_empty()? {
            true => Ok(()),
            false => Err(Error::NotNow(format!(
                "something still writes to {}; stop it",
                self.folder.path().display()
            ))),
        }
    }
}

/// The extent of a folder that may not exist yet.
pub fn extent_of(host: &Host, path: &Path, table: &MountTable) -> Result<PathBuf> {
    for ancestor in path.ancestors() {
        if host.folder(ancestor)?.is_some() {
            let rest = path.strip_prefix(ancestor).unwrap_or(path);
            return Ok(Mounted::open(host, ancestor, table)?.extent().join(rest));
        }
    }
    Err(Error::Invalid(format!(
        "{} is not an absolute path",
        path.display()
    )))
}

/// A mount of the same filesystem is enough: the folder may be in it.
pub(super) fn search(
    host: &Host,
    table: &MountTable,
    identity: &str,
    ignored: &[&Path],
) -> Option<PathBuf> {
    let disks = table
        .0
        .iter()
        .filter(|mount| mount.source.starts_with("/dev/") || mount.fs_type == "zfs");
    let mut points = disks.filter_map(|mount| host.path_on_node(&mount.point));
    points.find(|point| {
        !ignored.iter().any(|folder| point.starts_with(folder))
            && shows(host, table, point, identity).unwrap_or(false)
    })
}

fn shows(host: &Host, table: &MountTable, point: &Path, identity: &str) -> Option<bool> {
    let top = Mounted::open(host, point, table).ok()?;
    if let Some(uuid) = top.uuid().ok()? {
        return Some(identity.starts_with(&format!("{BY_UUID}{uuid}:")));
    }
    let path_in_filesystem = Path::new(identity.splitn(3, ':').nth(2)?);
    let below_point = path_in_filesystem.strip_prefix(&top.inner).ok()?;
    let folder = Mounted::open(host, &point.join(below_point), table).ok()?;
    let found = folder.identity().ok()??;
    Some(found == identity)
}

fn uuid_text(bytes: &[u8]) -> Option<String> {
    let uuid: [u8; 16] = bytes.try_into().ok()?;
    (uuid != [0; 16]).then(|| crate::os::filesystem::uuid_text(uuid))
}

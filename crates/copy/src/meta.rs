//! An inode's owner, mode, times and extended attributes. ACLs and capabilities are extended attributes.

use crate::error::{IoContext, Result};
use crate::frame::{Encode, LONGEST_MESSAGE};
use crate::tree::proc_path;
use rustix::fs::{self, AtFlags, FileType, Gid, Mode, Stat, Timespec, Timestamps, Uid, XattrFlags};
use rustix::io::Errno;
use std::os::fd::BorrowedFd;

pub type Digest = [u8; blake3::OUT_LEN];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Meta {
    pub uid: u32,
    pub gid: u32,
    /// With the file's type.
    pub mode: u32,
    pub accessed: (i64, u32),
    pub modified: (i64, u32),
    pub attributes: Vec<(Vec<u8>, Vec<u8>)>,
}

#[derive(Clone, Copy)]
pub enum Inode<'a> {
    Open(BorrowedFd<'a>),
    /// An `O_PATH` descriptor, for what must never be opened: symlinks, devices, pipes and sockets.
    Pinned(BorrowedFd<'a>),
}

/// These belong to the node or its filesystem, not to the data. XFS shows each ACL a second time as `trusted.SGI_`.
fn is_local(name: &[u8]) -> bool {
    name == b"security.selinux" || name.starts_with(b"trusted.SGI_") || name.starts_with(b"btrfs.")
}

/// Calls `read` with a small buffer, and again with the largest that Linux allows if that was too small.
fn read_sized(
    read: impl Fn(&mut [u8]) -> rustix::io::Result<usize>,
) -> rustix::io::Result<Vec<u8>> {
    let mut small = [0; 256];
    match read(&mut small) {
        Err(Errno::RANGE) => {
            let mut large = vec![0; 1 << 16];
            read(&mut large).map(|length| large[..length].to_vec())
        }
        other => other.map(|length| small[..length].to_vec()),
    }
}

impl Inode<'_> {
    fn attribute_names(self) -> Result<Vec<Vec<u8>>> {
        let listed = read_sized(|buffer| match self {
            Self::Open(fd) => fs::flistxattr(fd, buffer),
            Self::Pinned(fd) => fs::listxattr(proc_path(fd), buffer),
        });
        let list = match listed {
            Err(Errno::NOTSUP) => Vec::new(),
            other => other.io_context("list the extended attributes of")?,
        };
        Ok(list
            .split(|byte| *byte == 0)
            .filter(|name| !name.is_empty() && !is_local(name))
            .map(Vec::from)
            .collect())
    }

    fn attribute(self, name: &[u8]) -> rustix::io::Result<Vec<u8>> {
        read_sized(|buffer| match self {
            Self::Open(fd) => fs::fgetxattr(fd, name, buffer),
            Self::Pinned(fd) => fs::getxattr(proc_path(fd), name, buffer),
        })
    }

    fn set_attribute(self, name: &[u8], value: Option<&[u8]>) -> rustix::io::Result<()> {
        match (self, value) {
            (Self::Open(fd), Some(value)) => fs::fsetxattr(fd, name, value, XattrFlags::empty()),
            (Self::Open(fd), None) => fs::fremovexattr(fd, name),
            (Self::Pinned(fd), Some(value)) => {
                fs::setxattr(proc_path(fd), name, value, XattrFlags::empty())
            }
            (Self::Pinned(fd), None) => fs::removexattr(proc_path(fd), name),
        }
    }
}

impl Meta {
    pub fn read(inode: Inode, stat: &Stat) -> Result<Self> {
        let mut names = inode.attribute_names()?;
        names.sort();
        let mut attributes = Vec::new();
        let mut bytes = 0;
        for name in names {
            let value = match inode.attribute(&name) {
                Err(Errno::NODATA) => continue,
                other => other.io_context("read an extended attribute of")?,
            };
            bytes += 8 + name.len() + value.len();
            if bytes > LONGEST_MESSAGE {
                return Err(Errno::TOOBIG)
                    .io_context("copy more than 2 MiB of extended attributes of");
            }
            attributes.push((name, value));
        }
        Ok(Self {
            uid: stat.st_uid,
            gid: stat.st_gid,
            mode: stat.st_mode,
            accessed: (stat.st_atime, stat.st_atime_nsec as u32),
            modified: (stat.st_mtime, stat.st_mtime_nsec as u32),
            attributes,
        })
    }

    pub fn file_type(&self) -> FileType {
        FileType::from_raw_mode(self.mode)
    }

    pub fn digest(&self) -> Digest {
        let mut bytes = Vec::with_capacity(64);
        self.encode(&mut bytes);
        blake3::hash(&bytes).into()
    }

    /// The order matters: a change of owner clears capabilities and set-id bits, and an ACL changes the mode.
    pub fn write(&self, inode: Inode) -> Result<()> {
        let (Inode::Open(fd) | Inode::Pinned(fd)) = inode;
        let uid = Some(Uid::from_raw(self.uid));
        let gid = Some(Gid::from_raw(self.gid));
        fs::chownat(fd, "", uid, gid, AtFlags::EMPTY_PATH).io_context("set the owner of")?;

        // Even a new file may have some, inherited from its folder's default ACL.
        for name in inode.attribute_names()? {
            if !self.attributes.iter().any(|(wanted, _)| *wanted == name) {
                inode
                    .set_attribute(&name, None)
                    .io_context("remove an extended attribute of")?;
            }
        }
        for (name, value) in self.attributes.iter().filter(|(name, _)| !is_local(name)) {
            inode
                .set_attribute(name, Some(value))
                .io_context("store an extended attribute or ACL of")?;
        }

        let mode = Mode::from_raw_mode(self.mode & 0o7777);
        let changed = match inode {
            Inode::Open(fd) => fs::fchmod(fd, mode),
            Inode::Pinned(_) if self.file_type() == FileType::Symlink => Ok(()),
            Inode::Pinned(fd) => fs::chmod(proc_path(fd), mode),
        };
        changed.io_context("set the mode of")?;

        let time = |(tv_sec, nanos): (i64, u32)| Timespec {
            tv_sec,
            tv_nsec: nanos.into(),
        };
        let times = Timestamps {
            last_access: time(self.accessed),
            last_modification: time(self.modified),
        };
        let stamped = match inode {
            Inode::Open(fd) => fs::futimens(fd, &times),
            Inode::Pinned(fd) => fs::utimensat(fs::CWD, proc_path(fd), &times, AtFlags::empty()),
        };
        stamped.io_context("set the times of")
    }
}

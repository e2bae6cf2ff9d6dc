//! The ways that a filesystem can hold a directory to a size.

pub mod btrfs;
pub mod project;

use super::error::{IoContext, Result};
use super::folder::Folder;
use super::sys;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quotas {
    None,
    /// XFS or ext4, with project quotas enforced.
    Project,
    /// Directories are subvolumes, whether or not quotas are on.
    Btrfs {
        enforced: bool,
    },
}

impl Quotas {
    pub fn of(folder: &Folder) -> Result<Self> {
        let stat = rustix::fs::fstatfs(folder).io_context(|| folder.doing("examine", ""))?;
        if stat.f_type as u32 == linux_raw_sys::general::BTRFS_SUPER_MAGIC {
            let enforced = btrfs::qgroups(folder)?.exists();
            return Ok(Self::Btrfs { enforced });
        }
        match sys::enforces_project_quotas(folder) {
            Ok(true) => Ok(Self::Project),
            _ => Ok(Self::None),
        }
    }

    pub fn are_enforced(self) -> bool {
        matches!(self, Self::Project | Self::Btrfs { enforced: true })
    }
}

//! btrfs subvolumes and their quota groups.

use crate::os::sys::{self, Plain};
use crate::os::{Folder, IoContext, Result, effect};
use linux_raw_sys::btrfs::*;
use rustix::io::Errno;
use std::os::fd::{AsFd, AsRawFd};
use std::path::PathBuf;

const SUBVOLUME_INODE: u64 = 256;

/// The folder in sysfs that exists while quotas are on.
pub fn qgroups(folder: &Folder) -> Result<PathBuf> {
    let mut info = btrfs_ioctl_fs_info_args::zeroed();
    sys::btrfs_info(folder, &mut info)
        .io_context(|| folder.doing("identify the filesystem of", ""))?;
    Ok(format!(
        "/sys/fs/btrfs/{}/qgroups",
        crate::os::filesystem::uuid_text(info.fsid)
    )
    .into())
}

/// Turns quotas on for the folder's whole filesystem, unless they are on.
pub fn enable(folder: &Folder) -> Result<()> {
    let mut control = btrfs_ioctl_quota_ctl_args {
        cmd: BTRFS_QUOTA_CTL_ENABLE.into(),
        status: 0,
    };
    sys::btrfs_control_quotas(folder, &mut control)
        .map(drop)
        .io_context(|| folder.doing("turn on quotas at", ""))
}

/// For a folder on btrfs.
pub fn is_subvolume(folder: &Folder) -> Result<bool> {
    let stat = rustix::fs::fstat(folder).io_context(|| folder.doing("examine", ""))?;
    Ok(stat.st_ino == SUBVOLUME_INODE)
}

pub fn create(parent: &Folder, name: &str) -> Result<()> {
    match sys::btrfs_create_subvolume(parent, &mut named(name)) {
        Err(Errno::EXIST) => Ok(()),
        made => {
            made.io_context(|| parent.doing("make the subvolume", name))?;
            effect::done("make subvolume");
            Ok(())
        }
    }
}

pub fn snapshot(subvolume: &Folder, parent: &Folder, name: &str) -> Result<()> {
    let mut arguments = btrfs_ioctl_vol_args {
        fd: subvolume.as_fd().as_raw_fd().into(),
        ..named(name)
    };
    sys::btrfs_snapshot(parent, &mut arguments).io_context(|| subvolume.doing("snapshot", ""))?;
    effect::done("snapshot subvolume");
    Ok(())
}

/// Drops a subvolume at once, if the kernel will: it refuses one that holds another.
pub fn try_destroy(parent: &Folder, name: &str, subvolume: Folder) -> Result<()> {
    let qgroupid = id_of(&subvolume)?;
    drop(subvolume);
    if sys::btrfs_destroy_subvolume(parent, &mut named(name)).is_ok() {
        effect::done("destroy subvolume");
        // Kernels that refuse this remove the group themselves, once the subvolume is cleaned up.
        let _ = sys::btrfs_change_qgroup(
            parent,
            &mut btrfs_ioctl_qgroup_create_args {
                create: 0,
                qgroupid,
            },
        );
    }
    Ok(())
}

/// `u64::MAX` lifts the limit.
pub fn limit(subvolume: &Folder, bytes: u64) -> Result<()> {
    let mut limit = btrfs_ioctl_qgroup_limit_args::zeroed();
    limit.lim.flags = BTRFS_QGROUP_LIMIT_MAX_RFER.into();
    limit.lim.max_rfer = bytes;
    sys::btrfs_limit(subvolume, &mut limit)
        .io_context(|| subvolume.doing("set the quota of", ""))?;
    effect::done("set quota");
    Ok(())
}

/// The limit in force, or 0.
pub fn limit_of(subvolume: &Folder) -> Result<u64> {
    let file = qgroups(subvolume)?.join(format!("0_{}/max_referenced", id_of(subvolume)?));
    let text = std::fs::read_to_string(file).unwrap_or_default();
    Ok(text.trim().parse().unwrap_or(0))
}

fn id_of(subvolume: &Folder) -> Result<u64> {
    let mut lookup = btrfs_ioctl_ino_lookup_args {
        objectid: SUBVOLUME_INODE,
        ..Plain::zeroed()
    };
    sys::btrfs_look_up(subvolume, &mut lookup)
        .io_context(|| subvolume.doing("identify the subvolume", ""))?;
    Ok(lookup.treeid)
}

fn named(name: &str) -> btrfs_ioctl_vol_args {
    let mut arguments = btrfs_ioctl_vol_args::zeroed();
    for (slot, byte) in arguments.name.iter_mut().zip(name.bytes()) {
        *slot = byte as _;
    }
    arguments
}

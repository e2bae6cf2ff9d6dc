//! Putting a volume at a pod's path, and taking it away.
//!
//! A mount gets its flags while it is detached. A later remount would not propagate to the kubelet's namespace, and a
//! crash in between would leave a read-only volume writable.

use super::error::{Error, IoContext, Result, found};
use super::folder::Folder;
use super::mount_table::MountTable;
use super::{effect, sys};
use linux_raw_sys::general as kernel;
use rustix::fs::{
    self, AtFlags, CWD, FileType, Mode, OFlags, StatVfsMountFlags, StatxAttributes, StatxFlags,
};
use rustix::io::Errno;
use rustix::mount::{self, MoveMountFlags, OpenTreeFlags, UnmountFlags};
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MountOptions {
    set: u32,
    clear: u32,
    /// The options that only a filesystem's driver understands.
    pub for_filesystem: Vec<String>,
}

impl MountOptions {
    pub fn parse(options: &[String], read_only: bool) -> Self {
        let mut parsed = Self::default();
        for option in options
            .iter()
            .flat_map(|list| list.split(','))
            .map(str::trim)
        {
            let (set, clear) = match option {
                "" | "defaults" | "rw" | "bind" | "async" => (0, 0),
                "ro" => (kernel::MOUNT_ATTR_RDONLY, 0),
                "nosuid" => (kernel::MOUNT_ATTR_NOSUID, 0),
                "suid" => (0, kernel::MOUNT_ATTR_NOSUID),
                "nodev" => (kernel::MOUNT_ATTR_NODEV, 0),
                "dev" => (0, kernel::MOUNT_ATTR_NODEV),
                "noexec" => (kernel::MOUNT_ATTR_NOEXEC, 0),
                "exec" => (0, kernel::MOUNT_ATTR_NOEXEC),
                "nodiratime" => (kernel::MOUNT_ATTR_NODIRATIME, 0),
                "diratime" => (0, kernel::MOUNT_ATTR_NODIRATIME),
                "nosymfollow" => (kernel::MOUNT_ATTR_NOSYMFOLLOW, 0),
                "noatime" => (kernel::MOUNT_ATTR_NOATIME, kernel::MOUNT_ATTR__ATIME),
                "strictatime" => (kernel::MOUNT_ATTR_STRICTATIME, kernel::MOUNT_ATTR__ATIME),
                "relatime" | "atime" => (kernel::MOUNT_ATTR_RELATIME, kernel::MOUNT_ATTR__ATIME),
                _ => {
                    parsed.for_filesystem.push(option.into());
                    continue;
                }
            };
            parsed.set &= !clear;
            parsed.set |= set;
            parsed.clear |= clear;
        }
        if read_only {
            parsed.set |= kernel::MOUNT_ATTR_RDONLY;
        }
        parsed
    }

    pub fn read_only(&self) -> bool {
        self.set & kernel::MOUNT_ATTR_RDONLY != 0
    }
}

/// Shows an open folder or device at `target`.
pub fn bind(source: impl AsFd, target: &Path, options: &MountOptions) -> Result<()> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH;
    let detached = mount::open_tree(source, "", flags)
        .io_context(|| format!("bind the volume to {}", target.display()))?;
    attach(detached, target, options)
}

/// Puts a detached mount at `target`, unless the same thing is there already.
pub fn attach(detached: impl AsFd, target: &Path, options: &MountOptions) -> Result<()> {
    let mounting = || format!("mount the volume at {}", target.display());
    let source = fs::fstat(&detached).io_context(mounting)?;
    if is_mounted(target)? {
        let there = fs::stat(target).io_context(mounting)?;
        let flags = fs::statvfs(target).io_context(mounting)?.f_flag;
        let is_same_volume = there.st_dev == source.st_dev && there.st_ino == source.st_ino;
        let is_same_mode = flags.contains(StatVfsMountFlags::RDONLY) == options.read_only();
        if is_same_volume && is_same_mode {
            return Ok(());
        }
        return Err(Error::Conflict(format!(
            "{} already has another volume, or this one in another mode",
            target.display()
        )));
    }
    let attributes = kernel::mount_attr {
        attr_set: options.set.into(),
        attr_clr: options.clear.into(),
        // What a pod mounts inside its volume must not turn up in the pool.
        propagation: kernel::MS_PRIVATE.into(),
        userns_fd: 0,
    };
    sys::set_mount_attributes(&detached, &attributes).io_context(mounting)?;
    let made = match FileType::from_raw_mode(source.st_mode) {
        FileType::Directory => fs::mkdir(target, Mode::from_raw_mode(0o750)),
        _ => fs::open(
            target,
            OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC,
            Mode::RUSR | Mode::WUSR,
        )
        .map(drop),
    };
    if made != Err(Errno::EXIST) {
        made.io_context(mounting)?;
    }
    effect::done("make target");
    mount::move_mount(
        detached,
        "",
        CWD,
        target,
        MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH,
    )
    .io_context(mounting)?;
    effect::done("mount");
    Ok(())
}

/// Clears the read-only flag of the mount whose root is `folder`, in this namespace only.
pub(crate) fn allow_writes(folder: &Folder) -> Result<()> {
    let attr_clr = kernel::MOUNT_ATTR_RDONLY.into();
    let attributes = kernel::mount_attr {
        attr_set: 0,
        attr_clr,
        propagation: 0,
        userns_fd: 0,
    };
    sys::set_mount_attributes(folder, &attributes)
        .map(drop)
        .io_context(|| folder.doing("allow writes to", ""))
}

pub fn is_mounted(target: &Path) -> Result<bool> {
    let stat = found(fs::statx(
        CWD,
        target,
        AtFlags::SYMLINK_NOFOLLOW,
        StatxFlags::empty(),
    ));
    let stat = stat.io_context(|| format!("examine {}", target.display()))?;
    Ok(stat.is_some_and(|stat| stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)))
}

/// Unmounts `target` and removes it if that leaves it empty. It needs no pool, so it works when the disk has failed.
pub fn unmount(target: &Path) -> Result<()> {
    let mut patience = 20;
    loop {
        match mount::unmount(target, UnmountFlags::NOFOLLOW) {
            Ok(()) => effect::done("unmount"),
            Err(Errno::INVAL | Errno::NOENT) => break,
            Err(Errno::BUSY) if patience > 0 => {
                patience -= 1;
                unmount_beneath(target)?;
                std::thread::sleep(Duration::from_millis(25));
            }
            Err(error) => return Err(error).io_context(|| format!("unmount {}", target.display())),
        }
    }
    let removed = match fs::rmdir(target) {
        Err(Errno::NOTDIR) if fs::lstat(target).is_ok_and(|file| file.st_size == 0) => {
            fs::unlink(target)
        }
        other => other,
    };
    found(removed)
        .map(drop)
        .io_context(|| format!("remove {}", target.display()))
}

/// A pod with bidirectional propagation can leave mounts inside its volume.
fn unmount_beneath(target: &Path) -> Result<()> {
    let target = target
        .canonicalize()
        .io_context(|| format!("resolve {}", target.display()))?;
    let mut points: Vec<_> = MountTable::read()?
        .0
        .into_iter()
        .map(|mount| mount.point)
        .collect();
    points.retain(|point| point.starts_with(&target) && *point != target);
    points.sort();
    for point in points.iter().rev() {
        if let Err(error) = mount::unmount(point, UnmountFlags::NOFOLLOW) {
            tracing::debug!(?point, %error, "cannot unmount what a pod left");
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn the_last_of_two_opposites_wins() {
        let options = MountOptions::parse(
            &[
                "noatime, noexec".into(),
                "strictatime,exec,commit=30".into(),
            ],
            false,
        );
        assert_eq!(
            (options.set, options.for_filesystem),
            (kernel::MOUNT_ATTR_STRICTATIME, vec!["commit=30".into()])
        );
    }

    proptest! {
        #[test]
        fn no_option_undoes_read_only(options in prop::collection::vec("(rw|ro|defaults|atime|,|.){0,6}", 0..4)) {
            prop_assert!(MountOptions::parse(&options, true).read_only());
        }
    }
}

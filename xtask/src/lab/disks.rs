//! A node's extra disks: files on loop devices, which appear under its `/mnt`.

use super::Lab;
use super::loops::{self, Loop};
use crate::cmd;
use crate::process::Run;
use anyhow::{Context, Result, bail, ensure};
use std::fs;
use std::path::{Component, Path, PathBuf};

fn make_disk(file: &Path, size: &str, kind: &str) -> Result<()> {
    cmd!("truncate", "-s", size, file).read()?;
    if kind == "raw" {
        fs::write(file.with_extension("raw"), "")?;
    } else {
        cmd!(format!("mkfs.{kind}"), "-q", file).read()?;
    }
    Ok(())
}

impl Lab {
    fn disk_file(&self, node: &str, name: &str) -> Result<PathBuf> {
        let plain = !name.is_empty()
            && Path::new(name)
                .components()
                .all(|part| matches!(part, Component::Normal(_)));
        ensure!(
            plain,
            "{name:?} is not a disk's name: give its path under /mnt, such as `ssd` or `disks/a`"
        );
        Ok(self
            .folder
            .join(node)
            .join("disks")
            .join(format!("{name}.img")))
    }

    /// Plugs in a disk and returns its device. `size` is as for `truncate`: `512M`.
    ///
    /// `kind` is `ext4`, `xfs` (300 MB or more) or `btrfs`, mounted at `/mnt/NAME`; or `raw`, with a link there.
    pub fn disk(&self, node: &str, name: &str, size: &str, kind: &str) -> Result<String> {
        ensure!(
            ["ext4", "xfs", "btrfs", "raw"].contains(&kind),
            "a disk is ext4, xfs, btrfs or raw, not {kind:?}"
        );
        ensure!(self.is_running(node), "{node} is not running");
        let file = self.disk_file(node, name)?;
        ensure!(!file.exists(), "{node} already has a disk at /mnt/{name}");
        fs::create_dir_all(file.parent().context("the disk has no folder")?)?;
        if let Err(error) = make_disk(&file, size, kind) {
            fs::remove_file(&file).ok();
            return Err(error);
        }
        self.mount_disk(node, name)
    }

    /// The disk's loop device, which is attached if need be.
    pub fn disk_device(&self, node: &str, name: &str) -> Result<String> {
        let file = self.disk_file(node, name)?;
        let attached =
            loops::backed_by(&file).with_context(|| format!("{node} has no disk {name}"));
        match attached?.pop() {
            Some(attached) => Ok(attached.path),
            None => cmd!("losetup", "--find", "--show", "--direct-io=on", file).read(),
        }
    }

    /// Mounts a disk that was unmounted, and returns its device.
    pub fn mount_disk(&self, node: &str, name: &str) -> Result<String> {
        let device = self.disk_device(node, name)?;
        let script = match self.disk_file(node, name)?.with_extension("raw").exists() {
            true => r#"mkdir -p "$(dirname "$2")"; ln -sfn "$1" "$2""#,
            false => r#"mkdir -p "$2"; mount "$1" "$2""#,
        };
        self.on(node, "sh")?
            .args(["-ec", script, "sh", &device, &format!("/mnt/{name}")])
            .read()?;
        Ok(device)
    }

    /// Takes the disk from its mount point. Pods that have it open keep it.
    pub fn unmount_disk(&self, node: &str, name: &str) -> Result<()> {
        ensure!(
            self.disk_file(node, name)?.exists(),
            "{node} has no disk {name}"
        );
        self.on(node, "umount")?
            .args(["--lazy", &format!("/mnt/{name}")])
            .read()
            .map(drop)
    }

    /// Puts a blank disk where this one was, mounted or not.
    pub fn replace_disk(&self, node: &str, name: &str, size: &str, kind: &str) -> Result<String> {
        self.remove_disk(node, name)?;
        self.disk(node, name, size, kind)
    }

    /// Takes a disk out for good, mounted or not.
    pub fn remove_disk(&self, node: &str, name: &str) -> Result<()> {
        self.unmount_disk(node, name).ok();
        let file = self.disk_file(node, name)?;
        // Kept under another name, so that its loop device is still found when the node stops.
        fs::rename(
            &file,
            file.with_extension(format!("old-{:08x}", fastrand::u32(..))),
        )?;
        fs::remove_file(file.with_extension("raw")).ok();
        Ok(())
    }

    /// Gives one node a copy of another's disk, as it is now, and mounts it.
    pub fn clone_disk(&self, from: &str, to: &str, name: &str) -> Result<String> {
        self.on(from, "sync")?
            .args(["--file-system", &format!("/mnt/{name}")])
            .read()?;
        let copy = self.disk_file(to, name)?;
        fs::create_dir_all(copy.parent().context("the disk has no folder")?)?;
        cmd!("cp", "--sparse=always", self.disk_file(from, name)?, copy).read()?;
        self.mount_disk(to, name)
    }

    /// Takes a disk out of a node that is off, and mounts it in another.
    pub fn carry_disk(&self, from: &str, to: &str, name: &str) -> Result<String> {
        ensure!(!self.is_running(from), "{from} is still running");
        let carried = self.disk_file(to, name)?;
        fs::create_dir_all(carried.parent().context("the disk has no folder")?)?;
        fs::rename(self.disk_file(from, name)?, carried)?;
        self.mount_disk(to, name)
    }

    pub(super) fn plug_all(&self, node: &str) -> Result<()> {
        let found = cmd!(
            "find",
            self.folder.join(node).join("disks"),
            "-name",
            "*.img",
            "-printf",
            "%P\n"
        )
        .read()?;
        let mut names: Vec<_> = found
            .lines()
            .filter_map(|file| file.strip_suffix(".img"))
            .collect();
        names.sort_unstable();
        names
            .into_iter()
            .try_for_each(|name| self.mount_disk(node, name).map(drop))
    }

    /// Stops the node, losing the writes that were not synced to this XFS or ext4 disk.
    pub fn power_cut(&self, node: &str, name: &str) -> Result<()> {
        let at = format!("/mnt/{name}");
        // On a folder that is not a mounted disk, the shutdown would hit the machine's own filesystem.
        let source = self
            .on(node, "findmnt")?
            .args(["-no", "SOURCE", "--mountpoint", &at])
            .outcome()?
            .stdout;
        let attached = loops::backed_by(&self.disk_file(node, name)?).unwrap_or_default();
        let Some(disk) = attached.iter().find(|disk| disk.path == source.trim()) else {
            bail!("{at} on {node} is not one of the lab's disks, or is not mounted");
        };
        // Once XFS is shut down, the loop devices on its files no longer say where they are.
        let held = loops::stacked_on(disk)?;
        let above: Vec<_> = held.iter().map(loops::stacked_on).collect::<Result<_>>()?;
        self.on(node, "xfs_io")?
            .args(["-x", "-c", "shutdown", &at])
            .read()?;
        for device in above.iter().flatten().chain(&held) {
            cmd!("losetup", "-d", device.path).outcome()?;
        }
        self.stop(node)
    }

    /// Each btrfs subvolume (inode 256) has a device number of its own, which only the running node can see.
    pub(super) fn loops_on_btrfs(&self, node: &str) -> Result<Vec<Loop>> {
        let mounts = self
            .on(node, "findmnt")?
            .args(["-rnt", "btrfs", "-o", "SOURCE,TARGET"])
            .read()?;
        let ours = |(source, target): &(&str, &str)| {
            source.starts_with("/dev/loop") && target.starts_with("/mnt/")
        };
        let mut devices = Vec::new();
        for (_, target) in mounts
            .lines()
            .filter_map(|line| line.split_once(' '))
            .filter(ours)
        {
            let found = self
                .on(node, "find")?
                .args([target, "-inum", "256", "-type", "d", "-printf", "%D\n"])
                .outcome()?;
            devices.extend(
                found
                    .stdout
                    .lines()
                    .filter_map(|device| device.parse::<u64>().ok()),
            );
        }
        devices.retain(|device| rustix::fs::major(*device) == 0);
        Ok(loops::all()?
            .into_iter()
            .filter(|found| devices.contains(&found.device))
            .collect())
    }

    /// The loop devices on the node's files and disks, other than the disks themselves.
    pub fn loop_devices(&self, node: &str) -> Result<Vec<String>> {
        let disks = loops::backed_under(&self.folder.join(node).join("disks"))?;
        let mut found = loops::backed_under(&self.folder.join(node))?;
        found.extend(self.loops_on_btrfs(node).unwrap_or_default());
        let mut next = 0;
        while let Some(outer) = found.get(next).cloned() {
            found.extend(loops::stacked_on(&outer)?);
            next += 1;
        }
        found.retain(|device| !disks.contains(device));
        Ok(found.into_iter().map(|device| device.path).collect())
    }
}

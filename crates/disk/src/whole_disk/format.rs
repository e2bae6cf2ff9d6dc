//! Giving a blank device a pool's filesystem.
//!
//! A stamp on the device says that the format is under way. It is written first and erased last, so a format that was
//! cut short can be told from data, and a finished one is never repeated.

use super::contents::{Contents, MIB, STAMP};
use super::device::{Device, aligned, bind_of};
use crate::os::filesystem::{succeed, uuid_text, without_new_xfs_features};
use crate::os::mount_table::MountTable;
use crate::os::{Error, Host, IoContext, Result, effect};
use rustix::fs::{self, AtFlags, CWD, FileType, OFlags, StatxFlags};
use rustix::rand::{GetRandomFlags, getrandom};
use std::collections::BTreeSet;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PoolFilesystem {
    Xfs,
    Btrfs,
}

pub fn new_uuid() -> Result<String> {
    let mut bytes = [0; 16];
    getrandom(&mut bytes, GetRandomFlags::empty()).io_context(|| "choose a UUID")?;
    bytes[6] = bytes[6] & 0x0f | 0x40;
    bytes[8] = bytes[8] & 0x3f | 0x80;
    Ok(uuid_text(bytes))
}

impl Device {
    /// Formats it, provided that nothing uses it and that it still has the contents by which it was judged.
    pub fn format_pool(
        &self,
        host: &Host,
        judged: &Contents,
        filesystem: PoolFilesystem,
        uuid: &str,
        label: &str,
    ) -> Result<()> {
        let mut mkfs = mkfs(filesystem, uuid, label)?;
        if let Some(user) = self.any_user(host)? {
            return Err(Error::NotNow(user));
        }
        let handle = self.claim(OFlags::RDWR | OFlags::DIRECT)?;
        if self.contents_through(&handle)? != *judged {
            return Err(Error::NotNow("its contents have just changed".into()));
        }
        self.put(&handle, self.stamp_block(), &format!("{STAMP}{uuid}\n"))?;
        effect::done("stamp device");
        self.put(&handle, 0..MIB, "")?;
        effect::done("clear device's start");
        // mkfs claims the device itself. It is not forced, so it refuses a signature that appears in between.
        drop(handle);
        succeed(mkfs.arg(self.node()?))?;
        effect::done("format");
        self.erase_stamp()
    }

    fn erase_stamp(&self) -> Result<()> {
        let finishing = || format!("finish the format of {}", self.path.display());
        let handle = self.claim(OFlags::RDWR | OFlags::DIRECT)?;
        handle.sync_all().io_context(finishing)?;
        // If mkfs has written over the stamp, the block is the filesystem's.
        if self.stamp(&handle).io_context(finishing)?.is_some() {
            self.put(&handle, self.stamp_block(), "")?;
        }
        effect::done("erase stamp");
        Ok(())
    }

    /// Durably fills a range with the text and then zeroes.
    fn put(&self, handle: &File, range: Range<u64>, text: &str) -> Result<()> {
        let mut storage = Vec::new();
        let buffer = aligned(&mut storage, (range.end - range.start) as usize);
        for (slot, byte) in buffer.iter_mut().zip(text.bytes()) {
            *slot = byte;
        }
        let written = handle.write_all_at(buffer, range.start);
        written
            .and_then(|()| handle.sync_all())
            .io_context(|| format!("write to {}", self.path.display()))
    }

    /// Like `user`, and also any other process of the node that has it open or bound without claiming it.
    pub fn any_user(&self, host: &Host) -> Result<Option<String>> {
        if let Some(user) = self.user(&MountTable::read()?)? {
            return Ok(Some(user));
        }
        let names = self.names_in_dev()?;
        let mut namespaces = BTreeSet::new();
        let processes = host.procfs();
        let own = std::fs::read_link(processes.join("self")).unwrap_or_default();
        let listing = || format!("list the node's processes in {}", processes.display());
        for entry in std::fs::read_dir(&processes).io_context(listing)? {
            let process = entry.io_context(listing)?.path();
            let id = process.file_name().unwrap_or_default();
            let is_process = id.as_encoded_bytes().iter().all(u8::is_ascii_digit);
            if !is_process || id == own {
                continue;
            }
            let user = |how: &str| {
                let name = std::fs::read_to_string(process.join("comm")).unwrap_or_default();
                Ok(Some(format!("the process {} has it {how}", name.trim())))
            };
            if self.is_open_in(&process) {
                return user("open");
            }
            // A process that has just ended has neither.
            if let Ok(namespace) = std::fs::read_link(process.join("ns/mnt"))
                && !namespaces.contains(&namespace)
                && let Ok(table) = std::fs::read(process.join("mountinfo"))
            {
                if let Some(mount) = bind_of(&names, &MountTable::parse(&table)) {
                    return user(&format!("bound at {}", mount.point.display()));
                }
                namespaces.insert(namespace);
            }
        }
        Ok(None)
    }

    fn is_open_in(&self, process: &Path) -> bool {
        let files = std::fs::read_dir(process.join("fd"));
        files.into_iter().flatten().flatten().any(|file| {
            // The kernel answers from its cache, so a network filesystem that hangs is not waited for.
            let stat = fs::statx(CWD, file.path(), AtFlags::STATX_DONT_SYNC, StatxFlags::TYPE);
            stat.is_ok_and(|it| {
                FileType::from_raw_mode(it.stx_mode.into()) == FileType::BlockDevice
                    && (it.stx_rdev_major, it.stx_rdev_minor) == self.number
            })
        })
    }
}

/// Neither discards the device, which would take the stamp with it.
fn mkfs(filesystem: PoolFilesystem, uuid: &str, label: &str) -> Result<Command> {
    let mut command;
    match filesystem {
        PoolFilesystem::Xfs => {
            command = Command::new("mkfs.xfs");
            let features = "bigtime=1,inobtcount=1,reflink=1,rmapbt=0";
            command.args(["-m", &format!("{features},uuid={uuid}")]);
            without_new_xfs_features(&mut command)?;
        }
        PoolFilesystem::Btrfs => {
            command = Command::new("mkfs.btrfs");
            command.args(["-U", uuid]);
        }
    }
    command.args(["-q", "-K", "-L", label]);
    Ok(command)
}

//! Measuring and removing a tree of untrusted files, in bounded memory, with no symlink followed and no mount crossed.

use super::effect;
use super::error::{IoContext, Result, found};
use super::folder::{Folder, open_beneath};
use rustix::fs::{self, AtFlags, Dir, FileType, IFlags, OFlags, RenameFlags};
use rustix::io::Errno;
use std::ffi::{CStr, CString};
use std::os::fd::{AsFd, BorrowedFd};

/// While removing, a folder below this depth is moved up rather than entered.
const COMFORTABLE_DEPTH: usize = 32;
const GREATEST_DEPTH: usize = 256;

fn enter(parent: impl AsFd, name: &CStr) -> Result<Dir, Errno> {
    Dir::new(open_beneath(parent, name, OFlags::DIRECTORY)?)
}

fn next_name(folder: &mut Dir) -> Result<Option<CString>, Errno> {
    let entry = folder.find(|entry| {
        !entry
            .as_ref()
            .is_ok_and(|entry| [c".", c".."].contains(&entry.file_name()))
    });
    Ok(entry.transpose()?.map(|entry| entry.file_name().into()))
}

/// The bytes and inodes beneath a folder that may be changing. What lies deeper than 256 folders is left out.
pub fn measure(root: &Folder) -> Result<(u64, u64)> {
    let walk = || {
        let mut bytes = 0.0;
        let mut inodes = 1.0;
        let mut open = vec![Dir::read_from(root)?];
        while let Some(folder) = open.last_mut() {
            let Some(name) = found(next_name(folder))?.flatten() else {
                open.pop();
                continue;
            };
            let Some(stat) = found(fs::statat(folder.fd()?, &name, AtFlags::SYMLINK_NOFOLLOW))?
            else {
                continue;
            };
            let is_folder = FileType::from_raw_mode(stat.st_mode).is_dir();
            // Each hard link counts for its share, which needs no memory of the files seen.
            let share = if is_folder {
                1.0
            } else {
                1.0 / stat.st_nlink.max(1) as f64
            };
            // XFS allocates ahead of a growing file, and takes that back by itself.
            let written = (stat.st_size as u64).next_multiple_of(stat.st_blksize.max(1) as u64);
            bytes += share * written.min(stat.st_blocks as u64 * 512) as f64;
            inodes += share;
            if is_folder {
                match enter(folder.fd()?, &name) {
                    Ok(inner) if open.len() < GREATEST_DEPTH => open.push(inner),
                    Ok(_) | Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::XDEV) => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok((f64::round(bytes) as u64, f64::round(inodes) as u64))
    };
    walk().io_context(|| root.doing("measure", ""))
}

/// Removes `name`, a single component, and all beneath it. The caller syncs.
pub fn remove(parent: &Folder, name: &str) -> Result<()> {
    let erasing = || parent.doing("erase", name);
    let is_one_name = !name.contains('/') && !["", ".", ".."].contains(&name);
    match CString::new(name) {
        Ok(entry) if is_one_name => remove_entry(parent.as_fd(), entry).io_context(erasing),
        _ => Err(Errno::INVAL).io_context(erasing),
    }
}

/// Removes all that is in a folder, which stays. The caller syncs.
pub fn empty(folder: &Folder) -> Result<()> {
    let clear = || {
        let mut entries = Dir::read_from(folder)?;
        while let Some(name) = next_name(&mut entries)? {
            remove_entry(folder.as_fd(), name)?;
        }
        Ok::<_, Errno>(())
    };
    clear().io_context(|| folder.doing("empty", ""))
}

fn remove_entry(top: BorrowedFd, name: CString) -> Result<(), Errno> {
    let mut open: Vec<(Dir, CString)> = Vec::new();
    let mut next = Some(name);
    let mut moved = 0;
    loop {
        // A folder that has been read to its end is tried again, and entered again if something was moved into it.
        let Some(name) = next.or_else(|| open.pop().map(|(_, name)| name)) else {
            return Ok(());
        };
        let parent = open.last().map_or(Ok(top), |(folder, _)| folder.fd())?;
        if !unlink(parent, &name, !open.is_empty())? && !move_up(&open, &name, &mut moved)? {
            if open.len() == GREATEST_DEPTH {
                return Err(Errno::NAMETOOLONG);
            }
            let mut inner = enter(parent, &name)?;
            // An empty folder that will not go would otherwise be entered for ever.
            next = Some(next_name(&mut inner)?.ok_or(Errno::NOTEMPTY)?);
            open.push((inner, name));
            continue;
        }
        next = match open.last_mut() {
            Some((folder, _)) => next_name(folder)?,
            None => None,
        };
    }
}

/// False if `name` is a folder with something in it.
fn unlink(parent: BorrowedFd, name: &CStr, parent_is_ours: bool) -> Result<bool, Errno> {
    let attempt = || match fs::unlinkat(parent, name, AtFlags::empty()) {
        Err(Errno::ISDIR) => fs::unlinkat(parent, name, AtFlags::REMOVEDIR),
        other => other,
    };
    let mut outcome = attempt();
    if outcome == Err(Errno::PERM) {
        if parent_is_ours {
            make_mutable(parent)?;
        }
        let kind =
            FileType::from_raw_mode(fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode);
        if kind.is_file() || kind.is_dir() {
            make_mutable(open_beneath(
                parent,
                name,
                OFlags::RDONLY | OFlags::NONBLOCK,
            )?)?;
        }
        outcome = attempt();
    }
    match outcome {
        Err(Errno::NOTEMPTY | Errno::EXIST) => Ok(false),
        other => {
            found(other)?;
            effect::done("remove entry");
            Ok(true)
        }
    }
}

fn make_mutable(file: impl AsFd) -> Result<(), Errno> {
    let flags = fs::ioctl_getflags(&file)?;
    fs::ioctl_setflags(&file, flags - IFlags::IMMUTABLE - IFlags::APPEND)
}

/// Moves a deep folder to the highest open folder that takes it; a subvolume or a quota project may be in the way.
fn move_up(open: &[(Dir, CString)], name: &CStr, moved: &mut u64) -> Result<bool, Errno> {
    if open.len() < COMFORTABLE_DEPTH {
        return Ok(false);
    }
    let Some(((parent, _), above)) = open.split_last() else {
        return Ok(false);
    };
    for (higher, _) in above {
        loop {
            *moved += 1;
            match fs::renameat_with(
                parent.fd()?,
                name,
                higher.fd()?,
                format!(".{moved}"),
                RenameFlags::NOREPLACE,
            ) {
                Ok(()) => return Ok(true),
                Err(Errno::EXIST) => {}
                Err(_) => break,
            }
        }
    }
    Ok(false)
}

//! Project quotas, on XFS and ext4.

use crate::os::sys::{self, Plain};
use crate::os::{Error, Folder, IoContext, Result, effect};
use linux_raw_sys::general::{FS_XFLAG_PROJINHERIT, fsxattr};
use parking_lot::Mutex;
use rustix::io::Errno;
use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};

/// Far above the ids that people and the kubelet choose.
const FIRST: u32 = 1 << 30;

/// The ids that this process has chosen, which the filesystem may not know of yet.
static CHOSEN: Mutex<BTreeSet<u32>> = Mutex::new(BTreeSet::new());

/// An id that has no files and no limit on the folder's filesystem.
pub fn choose(folder: &Folder) -> Result<u32> {
    for attempt in 0..1000 {
        let project = FIRST + RandomState::new().hash_one(attempt) as u32 % FIRST;
        let quota = read(folder, project)?;
        let unused = [
            quota.dqb_curinodes,
            quota.dqb_bhardlimit,
            quota.dqb_bsoftlimit,
            quota.dqb_ihardlimit,
        ] == [0; 4];
        if unused && CHOSEN.lock().insert(project) {
            return Ok(project);
        }
    }
    Err(Error::NoRoom(format!(
        "no quota project is free at {}",
        folder.path().display()
    )))
}

pub fn of(folder: &Folder) -> Result<u32> {
    Ok(attributes(folder)?.fsx_projid)
}

/// Puts an empty folder, and all that is made in it, in a project.
pub fn assign(folder: &Folder, project: u32) -> Result<()> {
    let mut attributes = attributes(folder)?;
    attributes.fsx_projid = project;
    attributes.fsx_xflags |= FS_XFLAG_PROJINHERIT;
    sys::set_attributes(folder, &mut attributes)
        .io_context(|| folder.doing("set the quota project of", ""))?;
    effect::done("assign project");
    Ok(())
}

pub fn limit(folder: &Folder, project: u32, bytes: u64) -> Result<()> {
    set_kibibytes(folder, project, bytes.div_ceil(1024).max(1))
}

pub fn clear(folder: &Folder, project: u32) -> Result<()> {
    CHOSEN.lock().remove(&project);
    set_kibibytes(folder, project, 0)
}

/// The project's bytes and inodes.
pub fn used(folder: &Folder, project: u32) -> Result<(u64, u64)> {
    read(folder, project).map(|quota| (quota.dqb_curspace, quota.dqb_curinodes))
}

fn set_kibibytes(folder: &Folder, project: u32, limit: u64) -> Result<()> {
    let mut quota = libc::dqblk {
        dqb_bhardlimit: limit,
        dqb_valid: libc::QIF_BLIMITS,
        ..Plain::zeroed()
    };
    sys::set_project_quota(folder, project, &mut quota)
        .io_context(|| folder.doing("set the quota of", ""))?;
    effect::done("set quota");
    Ok(())
}

fn read(folder: &Folder, project: u32) -> Result<libc::dqblk> {
    match sys::project_quota(folder, project) {
        Err(Errno::NOENT) => Ok(Plain::zeroed()),
        other => other.io_context(|| folder.doing("read the quota of", "")),
    }
}

fn attributes(folder: &Folder) -> Result<fsxattr> {
    let mut attributes = fsxattr::zeroed();
    sys::get_attributes(folder, &mut attributes)
        .io_context(|| folder.doing("read the quota project of", ""))?;
    Ok(attributes)
}

//! Volumes whose folder has another provisioner's name for it, beneath the pool's path. Others can reach it there.

use super::Volume;
use super::kinds::directory;
use crate::os::{Error, Host, IoContext, Result, effect};
use crate::pool::Pool;
use crate::pool::record::Stage;
use parking_lot::{Condvar, Mutex};
use rustix::fs::{self, AtFlags, Mode};
use rustix::io::Errno;
use std::collections::BTreeSet;
use std::path::Path;

/// The ids of the pools that have a `ParentsGuard`.
static GUARDED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
static RELEASED: Condvar = Condvar::new();

/// Keeps an erase from removing the empty parent that a creation in the same pool is about to use.
pub(crate) struct ParentsGuard(String);

impl ParentsGuard {
    fn of(pool: &Pool) -> Self {
        let mut guarded = GUARDED.lock();
        while !guarded.insert(pool.id.clone()) {
            RELEASED.wait(&mut guarded);
        }
        Self(pool.id.clone())
    }
}

impl Drop for ParentsGuard {
    fn drop(&mut self) {
        GUARDED.lock().remove(&self.0);
        RELEASED.notify_all();
    }
}

impl Pool {
    /// Whether anything is at this path beneath the pool's. What cannot be examined counts as there.
    pub fn has_entry(&self, path: &str) -> bool {
        !matches!(self.base.stat(path), Ok(None))
    }
}

impl Volume {
    /// Records the folder as this volume, and changes nothing in it.
    pub fn take_over(&mut self, handed_out: bool) -> Result<()> {
        directory::open(self)?;
        self.record.stage = Stage::Made;
        self.record.handed_out = handed_out;
        self.save(&[])
    }

    /// Whether the kubelet can mount it without asking us, as a `local` or `hostPath` PV.
    pub fn is_unguarded(&self) -> bool {
        self.record.folder.is_some()
    }

    /// The kubelet gives a pod a `hostPath` without a mount that `is_in_use` could see.
    pub fn is_mounted_by_a_process(&self, host: &Host) -> Result<bool> {
        host.is_mounted_by_a_process(&directory::open(self)?)
    }

    /// Differs for a folder that was made later in the same place.
    pub fn root_identity(&self) -> Result<String> {
        let folder = directory::open(self)?;
        let wanted = fs::StatxFlags::INO | fs::StatxFlags::BTIME;
        let found = fs::statx(&folder, "", AtFlags::EMPTY_PATH, wanted)
            .io_context(|| folder.doing("examine", ""))?;
        Ok(format!(
            "{}-{}.{}",
            found.stx_ino, found.stx_btime.tv_sec, found.stx_btime.tv_nsec
        ))
    }

    /// Removes the record, and leaves the folder as it is.
    pub fn disown(&self) -> Result<()> {
        self.pool.records.remove(&self.record.id)
    }

    /// Removes the folder if it is empty and nobody has it mounted.
    pub fn discard_if_empty(&self) -> Result<()> {
        match (self.is_in_use(), &self.record.folder) {
            (Ok(false), Some(folder)) => remove_while_empty(&self.pool, Path::new(folder)),
            _ => Ok(()),
        }
    }

    /// Makes the folders above the volume's. They stay for as long as the guard is held.
    pub(crate) fn make_parents(&self) -> Result<Option<ParentsGuard>> {
        let Some(folder) = &self.record.folder else {
            return Ok(None);
        };
        // This refuses a path that is not plain.
        self.place()?;
        let guard = folder.contains('/').then(|| ParentsGuard::of(&self.pool));
        let mut parent = self.pool.base.duplicate()?;
        for name in Path::new(folder).parent().into_iter().flatten() {
            let child = parent.ensure_child(name, 0o755)?;
            parent.sync()?;
            parent = child;
        }
        if let Some(mode) = self.record.parent_mode {
            fs::fchmod(&parent, Mode::from_raw_mode(mode))
                .io_context(|| parent.doing("set the mode of", ""))?;
        }
        Ok(guard)
    }

    pub(crate) fn remove_empty_parents(&self) -> Result<()> {
        let parent = self
            .record
            .folder
            .as_ref()
            .and_then(|folder| Path::new(folder).parent());
        parent.map_or(Ok(()), |parent| remove_while_empty(&self.pool, parent))
    }
}

/// Removes `path` and then each folder above it, up to the first that is not an empty folder. The base stays.
fn remove_while_empty(pool: &Pool, path: &Path) -> Result<()> {
    let _guard = ParentsGuard::of(pool);
    let base = &pool.base;
    for folder in path.ancestors() {
        let (Some(name), Some(above)) = (folder.file_name(), folder.parent()) else {
            break;
        };
        let parent = match base.child(Path::new(".").join(above)) {
            Ok(Some(parent)) => parent,
            Ok(None) => continue,
            Err(Error::Damaged(_)) => break,
            Err(error) => return Err(error),
        };
        match fs::unlinkat(&parent, name, AtFlags::REMOVEDIR) {
            Err(Errno::NOENT) => {}
            Err(
                Errno::NOTEMPTY
                | Errno::EXIST
                | Errno::BUSY
                | Errno::NOTDIR
                | Errno::PERM
                | Errno::ROFS,
            ) => break,
            removed => {
                removed.io_context(|| parent.doing("remove", name))?;
                effect::done("remove empty folder");
                parent.sync()?;
            }
        }
    }
    Ok(())
}

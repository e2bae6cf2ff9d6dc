//! Freezing the filesystem in an image, and making sure that it is thawed again.

use crate::os::mount_table::MountTable;
use crate::os::{Error, Folder, IoContext, Result, effect, sys};
use crate::volume::Volume;
use crate::volume::kinds::image;
use rustix::fs::{self, Mode, OFlags};
use rustix::io::Errno;
use std::fs::{DirEntry, File};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

/// An image's filesystem that takes no writes until this is thawed or dropped.
///
/// A freeze outlives the process that asked for it, so a note comes first, for `thaw_noted` to find. It need not be
/// durable, since a reboot thaws everything.
pub struct Frozen {
    root: Option<Folder>,
    note: PathBuf,
}

impl Frozen {
    /// Nothing if the filesystem is not mounted.
    pub fn freeze(volume: &Volume, notes: &Path) -> Result<Option<Self>> {
        let Some(root) = image::mounted_root(volume)? else {
            return Ok(None);
        };
        let device = fs::fstat(&root)
            .io_context(|| root.doing("examine", ""))?
            .st_dev;
        let note = notes.join(device.to_string());
        std::fs::create_dir_all(notes)
            .and_then(|()| File::create(&note))
            .io_context(|| format!("write {}", note.display()))?;
        let mut frozen = Self { root: None, note };
        match sys::freeze(&root) {
            Err(Errno::BUSY) => {
                return Err(Error::NotNow("something else has frozen the source".into()));
            }
            other => other.io_context(|| root.doing("freeze", ""))?,
        };
        frozen.root = Some(root);
        effect::done("freeze");
        Ok(Some(frozen))
    }

    /// Fails if someone else thawed it first, and it may have changed.
    pub fn thaw(mut self) -> Result<()> {
        let Some(root) = self.root.take() else {
            return Ok(());
        };
        match sys::thaw(root) {
            Err(Errno::INVAL) => Err(Error::NotNow(
                "the source was thawed during the copy".into(),
            )),
            thawed => thawed.map(drop).io_context(|| "thaw the source"),
        }
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        let is_thawed = match self.root.take() {
            Some(root) => matches!(sys::thaw(root), Ok(_) | Err(Errno::INVAL)),
            None => true,
        };
        if is_thawed {
            let _ = std::fs::remove_file(&self.note);
        }
    }
}

/// Thaws what an earlier agent left frozen. One image that fails keeps no other frozen.
pub fn thaw_noted(notes: &Path) -> Result<()> {
    let Ok(notes) = std::fs::read_dir(notes) else {
        return Ok(());
    };
    let mut outcome = Ok(());
    for note in notes.flatten() {
        let thawed = thaw_one(&note);
        outcome = outcome.and(thawed);
    }
    outcome
}

fn thaw_one(note: &DirEntry) -> Result<()> {
    let table = MountTable::read()?;
    if let Ok(device) = note.file_name().to_string_lossy().parse()
        && let Some(root) = open_any_mount(&table, device)
    {
        match sys::thaw(root) {
            Ok(_) => tracing::warn!("thawed an image that a copy left frozen"),
            Err(Errno::INVAL) => {}
            Err(error) => return Err(error).io_context(|| "thaw an image"),
        }
    }
    std::fs::remove_file(note.path()).io_context(|| format!("remove {}", note.path().display()))
}

fn open_any_mount(table: &MountTable, device: u64) -> Option<OwnedFd> {
    let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
    let is_uncovered = |root: &OwnedFd| fs::fstat(root).is_ok_and(|stat| stat.st_dev == device);
    table
        .0
        .iter()
        .filter(|mount| mount.device_number() == device)
        .filter_map(|mount| fs::open(&mount.point, flags, Mode::empty()).ok())
        .find(is_uncovered)
}

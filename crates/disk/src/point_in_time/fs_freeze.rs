//! Freezing the filesystem in an image, and making sure that it is thawed again.

use crate::os::mount_table::MountTable;
use crate::os::{Error, Folder, IoContext, Result, effect, sys};
use crate::volume::Volume;
use crate::volume::kinds::image;
use rustix::fs::{self, Mode, OFlags};
use rustix::io::Errno;
use std::fs::{DirEntry, File};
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
        match self.root.take().map(sys::thaw) {
            Some(Err(Errno::INVAL)) => Err(Error::NotNow(
                "the source was thawed during the copy".into(),
            )),
            other => other.transpose().map(drop).io_context(|| "thaw the source"),
        }
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        if self
            .root
            .take()
            .is_none_or(|root| matches!(sys::thaw(root), Ok(_) | Err(Errno::INVAL)))
        {
            let _ = std::fs::remove_file(&self.note);
        }
    }
}

/// Thaws what an earlier agent left frozen. One image that fails keeps no other frozen.
pub fn thaw_noted(notes: &Path) -> Result<()> {
    let thawed: Vec<_> = std::fs::read_dir(notes)
        .into_iter()
        .flatten()
        .flatten()
        .map(|note| thaw_one(&note))
        .collect();
    thawed.into_iter().collect()
}

fn thaw_one(note: &DirEntry) -> Result<()> {
    let device = note
        .file_name()
        .to_str()
        .and_then(|name| name.parse::<u64>().ok());
    let mounts = MountTable::read()?.0.into_iter();
    let mounts = mounts.filter(|mount| Some(mount.device_number()) == device);
    let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
    let mut folders = mounts.filter_map(|mount| fs::open(mount.point, flags, Mode::empty()).ok());
    let folder =
        folders.find(|folder| fs::fstat(folder).is_ok_and(|stat| Some(stat.st_dev) == device));
    match folder.map(sys::thaw) {
        None | Some(Err(Errno::INVAL)) => {}
        Some(thawed) => thawed
            .map(|_| tracing::warn!("thawed an image that a copy left frozen"))
            .io_context(|| "thaw an image")?,
    }
    std::fs::remove_file(note.path()).io_context(|| format!("remove {}", note.path().display()))
}

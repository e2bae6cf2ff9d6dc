//! Ways to read a volume as it was at one instant, while a pod goes on using it.

use crate::kinds::{directory, image};
use crate::mount_table::MountTable;
use crate::quota::{Quotas, btrfs};
use crate::{Error, Folder, IoContext, Pool, Result, Volume, effect, sys, tree};
use rustix::fs::{self, IFlags, Mode, OFlags};
use rustix::io::Errno;
use std::fs::{DirEntry, File};
use std::path::{Path, PathBuf};

/// Temporary snapshots lie among the volumes, under names that no id can have.
const SCRATCH: &str = ".reading-";

/// A btrfs snapshot that is removed when dropped.
pub struct TreeSnapshot {
    pub root: Folder,
    parent: Folder,
    name: String,
}

impl TreeSnapshot {
    /// Nothing unless the volume is a btrfs subvolume.
    pub fn take(volume: &Volume) -> Result<Option<Self>> {
        let folder = directory::open(volume)?;
        if !matches!(Quotas::of(&folder)?, Quotas::Btrfs { .. }) || !btrfs::is_subvolume(&folder)? {
            return Ok(None);
        }
        let mut random = [0; 8];
        rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())
            .io_context(|| "name a snapshot")?;
        let parent = volume.pool.volumes.duplicate()?;
        let name = format!("{SCRATCH}{:x}", u64::from_le_bytes(random));
        btrfs::snapshot(&folder, &parent, &name)?;
        Ok(Some(Self {
            root: parent.child(&name)?.ok_or_else(|| volume.missing())?,
            parent,
            name,
        }))
    }
}

impl Drop for TreeSnapshot {
    fn drop(&mut self) {
        if let Err(error) = remove_snapshot(&self.parent, &self.name) {
            tracing::warn!(%error, "a temporary snapshot stays until the agent restarts");
        }
    }
}

fn remove_snapshot(parent: &Folder, name: &str) -> Result<()> {
    parent.child(name)?.map_or(Ok(()), |snapshot| {
        btrfs::try_destroy(parent, name, snapshot)
    })?;
    tree::remove(parent, name)
}

/// Removes the temporary snapshots that an agent's death left. None may be in use.
pub fn remove_stale_snapshots(pool: &Pool) -> Result<()> {
    let names = pool.volumes.names()?.collect::<Result<Vec<_>>>()?;
    names
        .iter()
        .filter(|name| name.starts_with(SCRATCH))
        .try_for_each(|name| remove_snapshot(&pool.volumes, name))
}

/// An empty file beside the image, with no name to leak, that a reflink of the image can be made in.
pub fn nameless_file(volume: &Volume) -> Option<File> {
    let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
    let file = fs::openat(&volume.pool.volumes, ".", flags, Mode::RUSR | Mode::WUSR).ok()?;
    // btrfs shares blocks only between files that agree on this flag, and images have it.
    let _ = fs::ioctl_getflags(&file)
        .and_then(|flags| fs::ioctl_setflags(&file, flags | IFlags::NOCOW));
    Some(file.into())
}

/// Writes what a pod has left in the cache of the image's filesystem into the image.
pub fn flush_image(volume: &Volume) -> Result<()> {
    // It will write no more, and that must not keep its data from leaving a bad disk.
    if image::stopped_mount(volume)?.is_some() {
        return Ok(());
    }
    image::mounted_root(volume)?.map_or(Ok(()), |root| {
        fs::syncfs(&root).io_context(|| root.doing("sync", ""))
    })
}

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

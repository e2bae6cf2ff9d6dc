//! Snapshots of a directory that is a btrfs subvolume.

use crate::os::quota::{Quotas, btrfs};
use crate::os::{Folder, IoContext, Result, tree};
use crate::pool::Pool;
use crate::volume::Volume;
use crate::volume::kinds::directory;
use std::os::fd::{AsFd, BorrowedFd};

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
        if !volume.traits().is_tree {
            return Ok(None);
        }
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

impl AsFd for TreeSnapshot {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.root.as_fd()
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
    if let Some(snapshot) = parent.child(name)? {
        btrfs::try_destroy(parent, name, snapshot)?;
    }
    tree::remove(parent, name)
}

/// Removes the temporary snapshots that an agent's death left. None may be in use.
pub fn remove_stale_snapshots(pool: &Pool) -> Result<()> {
    let names = pool.volumes.names()?.collect::<Result<Vec<_>>>()?;
    for name in names.iter().filter(|name| name.starts_with(SCRATCH)) {
        remove_snapshot(&pool.volumes, name)?;
    }
    Ok(())
}

//! A folder, or on btrfs a subvolume, that is bound to the pod's path.

use super::Writers;
use super::{Backing, Data, Traits};
use crate::os::mount::{self, MountOptions};
use crate::os::mount_table::MountTable;
use crate::os::pods::Pods;
use crate::os::quota::{Quotas, btrfs, project};
use crate::os::{Error, Folder, Result, Usage, tree};
use crate::pool::record::Stage;
use crate::volume::Volume;
use rustix::fs::OFlags;
use std::path::Path;

pub(crate) struct Directory;

/// The volume's root folder.
pub fn open(volume: &Volume) -> Result<Folder> {
    find(volume)?.ok_or_else(|| volume.missing())
}

fn find(volume: &Volume) -> Result<Option<Folder>> {
    match volume.place()? {
        Some((parent, name)) => parent.child(name),
        None => Ok(None),
    }
}

/// What holds one directory to its size.
enum Limit {
    None,
    Project(u32),
    Qgroup,
}

impl Limit {
    fn of(volume: &Volume, folder: &Folder) -> Result<Self> {
        Ok(match (Quotas::of(folder)?, volume.record.project) {
            _ if volume.record.unbounded => Self::None,
            (Quotas::Project, Some(project)) => Self::Project(project),
            (Quotas::Btrfs { enforced: true }, _) if btrfs::is_subvolume(folder)? => Self::Qgroup,
            _ => Self::None,
        })
    }

    fn set(&self, folder: &Folder, bytes: u64) -> Result<()> {
        match self {
            Self::None => Ok(()),
            Self::Project(project) => project::limit(folder, *project, bytes),
            Self::Qgroup if btrfs::limit_of(folder)? == bytes => Ok(()),
            Self::Qgroup => btrfs::limit(folder, bytes),
        }
    }
}

impl Backing for Directory {
    fn traits(&self) -> Traits {
        Traits {
            is_preallocated: false,
            has_own_device: false,
            is_tree: true,
        }
    }

    fn can_enforce_size(&self, volume: &Volume) -> Result<bool> {
        volume.pool.has_quotas()
    }

    fn create(&self, volume: &mut Volume) -> Result<()> {
        let quotas = if volume.record.unbounded {
            Quotas::None
        } else {
            Quotas::of(&volume.pool.volumes)?
        };
        if quotas == Quotas::Project {
            // An id that an interrupted attempt recorded but never used may have been taken since.
            let assigned = find(volume)?.as_ref().map(project::of).transpose()?;
            if assigned.is_none() || assigned != volume.record.project {
                volume.record.project = Some(project::choose(&volume.pool.volumes)?);
                volume.save(&[])?;
            }
        }
        // Otherwise no record comes first: all that a crash can leave is an empty folder, which a repeat takes over and
        // an erase removes.
        let (parent, name) = volume.place()?.ok_or_else(|| volume.missing())?;
        if matches!(quotas, Quotas::Btrfs { .. }) {
            btrfs::create(&parent, name)?;
        }
        let folder = parent.ensure_child(name, 0o700)?;
        let limit = Limit::of(volume, &folder)?;
        if let Limit::Project(project) = limit {
            project::assign(&folder, project)?;
        }
        volume.record.root.apply(&folder)?;
        limit.set(&folder, volume.record.size_bytes)?;
        volume.record.stage = Stage::Made;
        volume.save(&[&folder, &parent])
    }

    fn check(&self, volume: &Volume) -> Result<bool> {
        let folder = open(volume)?;
        Ok(match Limit::of(volume, &folder)? {
            Limit::None => false,
            Limit::Project(project) => project::of(&folder)? == project,
            Limit::Qgroup => btrfs::limit_of(&folder)? != 0,
        })
    }

    fn tend(&self, volume: &Volume) -> Result<()> {
        self.grow(
            volume,
            volume.record.size_bytes,
            volume.record.footprint_bytes,
        )
    }

    fn publish(&self, volume: &mut Volume, target: &Path, options: &MountOptions) -> Result<()> {
        if let Some(option) = options.for_filesystem.first() {
            return Err(Error::Invalid(format!(
                "mount option {option:?} applies to a whole filesystem, and a directory shares its pool's; \
                 set it on the pool's disk, or use kind: image"
            )));
        }
        mount::bind(open(volume)?, target, options)
    }

    fn is_in_use(&self, volume: &Volume) -> Result<bool> {
        let Some(folder) = find(volume)? else {
            return Ok(false);
        };
        let table = MountTable::read()?;
        Ok(!table.binds_of(&folder)?.is_empty())
    }

    fn writers(&self, volume: &Volume) -> Result<Writers> {
        let table = MountTable::read()?;
        Pods::behind(table.binds_of(&open(volume)?)?).map(Writers::Pods)
    }

    fn grow(&self, volume: &Volume, size_bytes: u64, _: u64) -> Result<()> {
        let folder = open(volume)?;
        Limit::of(volume, &folder)?.set(&folder, size_bytes)
    }

    fn usage(&self, volume: &Volume) -> Result<Option<Usage>> {
        let folder = open(volume)?;
        let pool = volume.pool.space()?;
        let (used_bytes, used_inodes) = match Limit::of(volume, &folder)? {
            Limit::Project(project) if !pool.read_only => project::used(&folder, project)?,
            // A quota group counts no inodes, and its bytes lag by a transaction.
            _ => tree::measure(&folder)?,
        };
        let total_bytes = volume.record.size_bytes;
        let available_bytes = total_bytes
            .saturating_sub(used_bytes)
            .min(pool.available_bytes);
        // btrfs has no fixed number of inodes, and reports none.
        let available_inodes = if pool.available_inodes == 0 {
            available_bytes / 1024
        } else {
            pool.available_inodes
        };
        let read_only = pool.read_only;
        Ok(Some(Usage {
            total_bytes,
            used_bytes,
            available_bytes,
            used_inodes,
            available_inodes,
            read_only,
        }))
    }

    fn data(&self, volume: &Volume, _: OFlags) -> Result<Data> {
        Ok(Data::Tree(open(volume)?.into()))
    }

    fn erase(&self, volume: &Volume) -> Result<()> {
        let Some((parent, name)) = volume.place()? else {
            return Ok(());
        };
        let Some(folder) = parent.child(name)? else {
            return Ok(());
        };
        match Limit::of(volume, &folder)? {
            Limit::Project(id) if volume.record.handed_out || project::of(&folder)? == id => {
                project::clear(&folder, id)?
            }
            // Removing files takes room, which a full group does not have.
            Limit::Qgroup => btrfs::limit(&folder, u64::MAX)?,
            _ => {}
        }
        if matches!(Quotas::of(&folder)?, Quotas::Btrfs { .. }) && btrfs::is_subvolume(&folder)? {
            btrfs::try_destroy(&parent, name, folder)?;
        }
        tree::remove(&parent, name)
    }
}

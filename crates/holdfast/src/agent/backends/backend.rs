//! What the rest of the agent may ask about a volume, wherever it is.

use holdfast_disk::Pods;
use holdfast_disk::mount::{self, MountOptions};
use holdfast_disk::{Data, Error, Result, Usage, Volume, Writers};
use holdfast_plan::agent::backup;
use holdfast_plan::agent::volume::{Found, Outcome};
use holdfast_plan::api::{CopyRecord, NodeVolume, NodeVolumeSpec};
use std::path::{Path, PathBuf};

/// The methods that take an id block. Their caller holds the volume's lock, except for `open_source`.
pub trait Backend: Send + Sync {
    /// One step toward the spec. It begins an erase, and leaves the long part to `finish_erase`.
    fn step(&self, id: &str, object: &NodeVolume) -> (Found, Outcome);

    /// Erases the data, if `step` has recorded the order.
    fn finish_erase(&self, id: &str) -> Result<()>;

    fn publish(&self, id: &str, publication: &Publication) -> Result<()>;

    fn unpublish(&self, id: &str, target: &Path) -> Result<()>;

    /// The figures of the volume that is mounted at `path`.
    fn figures(&self, id: &str, path: &Path) -> Result<Figures>;

    /// Opens a volume to be copied. It fails unless the volume is whole, and where its record says.
    fn open_source(&self, id: &str) -> Result<Box<dyn Source + '_>>;

    /// The pods that have the volume, whatever its state.
    fn pods(&self, id: &str) -> Result<Pods>;

    /// Whether a step may take so long that only a few should run at once.
    fn has_slow_steps(&self, spec: &NodeVolumeSpec) -> bool;

    /// Whether an erase takes I/O from other volumes.
    fn shares_its_disk(&self) -> bool;

    /// One of its NodeVolumes has come, gone or got a new spec.
    fn note_object_changed(&self) {}
}

/// A volume that is open to be copied.
pub trait Source: Sync {
    fn data(&self) -> Result<Data>;

    /// Makes what a pod has written visible to `data`.
    fn flush(&self) -> Result<()>;

    /// The kubelet mounts it without asking us.
    fn is_unguarded(&self) -> bool;

    /// The fence is on record.
    fn is_fenced(&self) -> bool;

    fn is_in_use(&self) -> Result<bool>;

    fn writers(&self) -> Result<Writers>;

    /// Fails if the standby of this id would be worse off for an update. Hold the volume's lock.
    fn check_worth_following(&self, _standby: &str) -> Result<()> {
        Ok(())
    }

    /// Fails unless it is fit for a backup that was ordered in this epoch. Hold the volume's lock.
    fn check_worth_backing_up(&self, epoch: &str) -> Result<()>;

    /// The volume in its pool, which may be able to reflink, snapshot or freeze it.
    fn in_pool(&self) -> Option<&Volume>;
}

/// How a pod is to get a volume.
pub struct Publication {
    pub target: PathBuf,
    pub block: bool,
    /// One pod at a time may use the claim.
    pub exclusive: bool,
    pub options: MountOptions,
}

impl Publication {
    /// The volume's mode, if it is not the one asked for.
    pub(super) fn other_mode(&self, is_block: bool) -> Option<&'static str> {
        let mode = if is_block { "Block" } else { "Filesystem" };
        (self.block != is_block).then_some(mode)
    }

    /// Refuses a second pod, if the claim is for one. The first may ask again.
    pub(super) fn check_exclusive(
        &self,
        id: &str,
        is_in_use: impl FnOnce() -> Result<bool>,
    ) -> Result<()> {
        if self.exclusive && !mount::is_mounted(&self.target)? && is_in_use()? {
            return Err(Error::NotNow(format!(
                "volume {id} is for one pod at a time, and another still has it"
            )));
        }
        Ok(())
    }
}

pub struct Figures {
    pub size_bytes: u64,
    /// A raw device has only its size.
    pub usage: Option<Usage>,
}

pub(super) fn check_history_for_backup(
    id: &str,
    record: &CopyRecord,
    object: Option<&NodeVolume>,
    epoch: &str,
) -> Result<()> {
    match backup::forbids(id, record, object, epoch) {
        Some(why) => Err(Error::NotNow(format!(
            "volume {id} is not backed up: {why}"
        ))),
        None => Ok(()),
    }
}

pub(super) fn check_mounted(id: &str, path: &Path) -> Result<()> {
    if !mount::is_mounted(path)? {
        return Err(Error::Missing(format!(
            "volume {id} is not mounted at {}",
            path.display()
        )));
    }
    Ok(())
}

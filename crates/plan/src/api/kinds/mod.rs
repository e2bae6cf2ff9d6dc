//! What differs between the kinds of volume. Callers ask a question here, and never test the kind.

mod directory;
mod disk;
mod folder;
mod image;

use super::discovery::PublishAs;
use super::{FsType, NodeVolumeSpec, NodeVolumeStatus, VolumeKind, VolumePhase};

const MIB: u64 = 1 << 20;

/// The questions that every kind answers.
pub trait KindRules {
    /// The size that a request gets. `fs_type` is that of the volume's own filesystem, if any.
    fn size_for(&self, _fs_type: Option<FsType>, request: u64) -> u64 {
        request
    }

    /// The bytes that a volume of this size takes from its pool.
    fn footprint(&self, _fs_type: Option<FsType>, size: u64) -> u64 {
        size
    }

    /// Whether a pod can have it as a raw device.
    fn can_be_block(&self) -> bool;

    /// Whether it can hold more than its size where no quota stops it.
    fn can_exceed_size(&self) -> bool;

    fn can_grow(&self) -> bool;

    /// Whether it is one file with a filesystem or a device inside. A copy keeps that filesystem
    /// and size, and the kubelet finishes its growth.
    fn is_sealed(&self) -> bool;

    /// Whether it lies in Holdfast's own folder of a pool, where others can be made beside it.
    fn lies_in_pool(&self) -> bool;

    /// Whether it has a PV before its first claim, and gets another after each wipe.
    fn outlives_its_claims(&self) -> bool;

    /// The kind of its clones, snapshots and moved copies. Nothing if it cannot be copied.
    fn copied_as(&self, block: bool) -> Option<VolumeKind>;
}

impl VolumeKind {
    pub fn rules(self) -> &'static dyn KindRules {
        match self {
            Self::Directory => &directory::Directory,
            Self::Image => &image::Image,
            Self::Disk => &disk::WholeDisk,
        }
    }
}

impl NodeVolumeSpec {
    pub fn rules(&self) -> &'static dyn KindRules {
        match self.folder {
            Some(_) => &folder::AdoptedFolder,
            None => self.kind.rules(),
        }
    }

    pub fn copied_as(&self) -> Option<VolumeKind> {
        self.rules().copied_as(self.block)
    }

    /// Whether the kubelet mounts it without asking the agent, as a `local` or `hostPath` PV.
    pub fn is_unguarded(&self) -> bool {
        let is_direct_folder = self.folder.as_ref().is_some_and(|folder| folder.direct);
        is_direct_folder
            || self
                .disk
                .as_ref()
                .is_some_and(|disk| disk.publish_as == PublishAs::Local)
    }

    /// The filesystem that is part of the volume, and so of its copies.
    pub fn sealed_fs_type(&self) -> Option<FsType> {
        self.fs_type.filter(|_| self.rules().is_sealed())
    }

    /// The bytes that the volume would take from its pool at this size.
    pub fn footprint(&self, size: u64) -> u64 {
        self.rules().footprint(self.fs_type, size)
    }

    /// The bytes that the volume holds, or has been promised, in its pool.
    pub fn promised_bytes(&self, status: Option<&NodeVolumeStatus>) -> u64 {
        let Some(status) = status else {
            return self.footprint(self.size_bytes);
        };
        let is_absent = matches!(status.phase, VolumePhase::Refused | VolumePhase::Erased);
        if is_absent || status.health.is_gone() {
            return 0;
        }
        self.footprint(self.size_bytes.max(status.size_bytes))
    }
}

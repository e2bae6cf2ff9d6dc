//! A file in a pool, served through a loop device.

use super::{KindRules, MIB};
use crate::api::{FsType, VolumeKind};

pub struct Image;

impl KindRules for Image {
    /// Whole MiB, and no smaller than its filesystem allows.
    fn size_for(&self, fs_type: Option<FsType>, request: u64) -> u64 {
        let least = match fs_type {
            None => MIB,
            Some(FsType::Ext4) => 16 * MIB,
            Some(FsType::Xfs) => 300 * MIB,
        };
        request.max(least).div_ceil(MIB).saturating_mul(MIB)
    }

    /// The file is larger than the size by what the filesystem inside keeps for itself.
    fn footprint(&self, fs_type: Option<FsType>, size: u64) -> u64 {
        let overhead = match fs_type {
            None => 0,
            Some(FsType::Ext4) => (4 * MIB).saturating_sub(size / 64),
            Some(FsType::Xfs) => (96 * MIB).saturating_sub(size / 16),
        };
        size.saturating_add(overhead.next_multiple_of(MIB))
    }

    fn can_be_block(&self) -> bool {
        true
    }

    fn can_exceed_size(&self) -> bool {
        false
    }

    fn can_grow(&self) -> bool {
        true
    }

    fn is_sealed(&self) -> bool {
        true
    }

    fn lies_in_pool(&self) -> bool {
        true
    }

    fn outlives_its_claims(&self) -> bool {
        false
    }

    fn copied_as(&self, _block: bool) -> Option<VolumeKind> {
        Some(VolumeKind::Image)
    }
}

//! What differs between the kinds of volume.

use super::{FsType, VolumeKind};

pub const MIB: u64 = 1 << 20;

/// The bytes that a volume of this size takes from its pool. An image's file is larger than its size by what the
/// filesystem inside keeps for itself.
pub fn footprint(kind: VolumeKind, fs_type: Option<FsType>, size: u64) -> u64 {
    let overhead = match (kind, fs_type) {
        (VolumeKind::Image, Some(FsType::Xfs)) => (96 * MIB).saturating_sub(size / 16),
        (VolumeKind::Image, Some(FsType::Ext4)) => (4 * MIB).saturating_sub(size / 64),
        _ => 0,
    };
    size.saturating_add(overhead.next_multiple_of(MIB))
}

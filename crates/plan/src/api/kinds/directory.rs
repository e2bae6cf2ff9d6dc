//! A folder in a pool.

use super::KindRules;
use crate::api::VolumeKind;

pub struct Directory;

impl KindRules for Directory {
    fn can_be_block(&self) -> bool {
        false
    }

    fn can_exceed_size(&self) -> bool {
        true
    }

    fn can_grow(&self) -> bool {
        true
    }

    fn is_sealed(&self) -> bool {
        false
    }

    fn lies_in_pool(&self) -> bool {
        true
    }

    fn outlives_its_claims(&self) -> bool {
        false
    }

    fn copied_as(&self, _block: bool) -> Option<VolumeKind> {
        Some(VolumeKind::Directory)
    }
}

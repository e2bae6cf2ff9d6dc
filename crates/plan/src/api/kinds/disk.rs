//! A whole disk or mount that discovery found.

use super::KindRules;
use crate::api::VolumeKind;

pub struct WholeDisk;

impl KindRules for WholeDisk {
    fn can_be_block(&self) -> bool {
        true
    }

    fn can_exceed_size(&self) -> bool {
        false
    }

    fn can_grow(&self) -> bool {
        false
    }

    fn is_sealed(&self) -> bool {
        false
    }

    fn lies_in_pool(&self) -> bool {
        false
    }

    fn outlives_its_claims(&self) -> bool {
        true
    }

    /// Its files are copied. A raw device has none.
    fn copied_as(&self, block: bool) -> Option<VolumeKind> {
        (!block).then_some(VolumeKind::Directory)
    }
}

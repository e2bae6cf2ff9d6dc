//! The places where a volume can be: in a pool, in an adopted folder, or on a whole disk.
//!
//! This is the only module that tells them apart. A new one is a module, a field and a line in `Backends::of`.

mod adopted;
mod backend;
pub mod pooled;
pub mod whole_disk;

pub use backend::{Backend, Figures, Publication, Source};

use self::adopted::Adopted;
use self::pooled::Pooled;
use self::whole_disk::WholeDisks;
use crate::agent::state::Objects;
use holdfast_plan::api::NodeVolumeSpec;
use std::sync::Arc;

pub struct Backends {
    objects: Arc<Objects>,
    pooled: Arc<Pooled>,
    adopted: Adopted,
    whole_disks: Arc<WholeDisks>,
}

impl Backends {
    pub fn new(objects: Arc<Objects>, pooled: Arc<Pooled>, whole_disks: Arc<WholeDisks>) -> Self {
        Self {
            objects,
            adopted: Adopted::new(pooled.clone()),
            pooled,
            whole_disks,
        }
    }

    pub fn of(&self, spec: &NodeVolumeSpec) -> &dyn Backend {
        if whole_disk::serves(spec) {
            &*self.whole_disks
        } else if adopted::serves(spec) {
            &self.adopted
        } else {
            &*self.pooled
        }
    }

    /// For a volume that may have no NodeVolume. A pool has an adopted folder's record too.
    pub fn of_id(&self, id: &str) -> &dyn Backend {
        match self.objects.volume(id) {
            Some(object) => self.of(&object.spec),
            None if id.starts_with(whole_disk::ID_PREFIX) => &*self.whole_disks,
            None => &*self.pooled,
        }
    }
}

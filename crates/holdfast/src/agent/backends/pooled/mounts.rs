//! Giving a volume in a pool to a pod.

use super::Pooled;
use crate::agent::backends::backend::Publication;
use crate::agent::state::Allocation;
use holdfast_disk::{Error, Result, mount};
use std::path::Path;

impl Pooled {
    pub(super) fn mount(&self, id: &str, publication: &Publication) -> Result<()> {
        let mut volume = self.pools.open_volume(id)?;
        if let Some(mode) = publication.other_mode(volume.record.is_block()) {
            return Err(Error::Invalid(format!(
                "volume {id} was made with volumeMode {mode}; use it so"
            )));
        }
        publication.check_exclusive(id, || volume.is_in_use())?;
        volume.publish(&publication.target, &publication.options)?;
        self.pools.update(id, |it| it.set_published(true));
        Ok(())
    }

    pub(super) fn unmount(&self, id: &str, target: &Path) -> Result<()> {
        let unmounted = match self.pools.open_volume(id) {
            Ok(volume) => volume.unpublish(target),
            // A pod must be able to go even if its pool has.
            Err(_) => mount::unmount(target),
        };
        self.pools.update(id, Allocation::note_unpublished);
        unmounted
    }

    /// Lets its pods see the volume's whole size, which it returns. Only a volume in a pool grows.
    pub fn expand(&self, id: &str, least: u64) -> Result<u64> {
        let mut volume = self.pools.open_volume(id)?;
        if volume.record.size_bytes < least {
            return Err(Error::NotNow(format!(
                "volume {id} has not been given {least} bytes yet; see the claim's conditions"
            )));
        }
        volume.expand()?;
        Ok(volume.record.size_bytes)
    }
}

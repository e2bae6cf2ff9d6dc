//! Giving a volume in a pool to a pod.

use super::Pooled;
use super::record::copy_of;
use crate::agent::backends::backend::Publication;
use crate::agent::state::Allocation;
use holdfast_disk::mount::MountOptions;
use holdfast_disk::{Error, Result, Volume, mount};
use holdfast_plan::agent::lineage;
use jiff::Timestamp;
use serde_json::json;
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
        self.record_mount(&mut volume, &publication.options)?;
        volume.publish(&publication.target, &publication.options)?;
        self.pools.update(id, |it| it.set_published(true));
        Ok(())
    }

    /// Fails unless the record allows the mount, and notes it there.
    fn record_mount(&self, volume: &mut Volume, options: &MountOptions) -> Result<()> {
        let id = volume.record.id.clone();
        let before = copy_of(&volume.record)?;
        if let Some(why) = lineage::forbids_mount(&before, self.objects.volume(&id).as_deref()) {
            return Err(Error::NotNow(format!(
                "volume {id} cannot be mounted: {why}"
            )));
        }
        volume.check_mountable(options)?;
        let mount = lineage::mount(&id, &before, Timestamp::now());
        let recorded = volume.update(|record| {
            record.handed_out = true;
            record.copy = json!(mount.record);
        });
        if mount.must_be_durable && !options.read_only() {
            recorded?;
        }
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

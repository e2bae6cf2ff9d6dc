//! The kinds of volume in a pool. A new kind is a module, a variant of `Kind` and a line in `backing`.

pub mod directory;
pub mod image;

use super::Volume;
use crate::os::mount::{self, MountOptions};
use crate::os::{Result, Usage};
use crate::pool::record::Kind;
use std::path::Path;

/// What differs between kinds. `Volume`'s methods of the same names say what each is for, and check the record first.
pub(crate) trait Backing {
    /// Ends by saving the record as made.
    fn create(&self, volume: &mut Volume) -> Result<()>;
    fn check(&self, volume: &Volume) -> Result<bool>;
    fn tend(&self, volume: &Volume) -> Result<()>;
    fn publish(&self, volume: &mut Volume, target: &Path, options: &MountOptions) -> Result<()>;
    fn unpublish(&self, _volume: &Volume, target: &Path) -> Result<()> {
        mount::unmount(target)
    }
    fn is_in_use(&self, volume: &Volume) -> Result<bool>;
    fn grow(&self, volume: &Volume, size_bytes: u64, footprint_bytes: u64) -> Result<()>;
    fn expand(&self, _volume: &mut Volume) -> Result<()> {
        Ok(())
    }
    fn usage(&self, volume: &Volume) -> Result<Option<Usage>>;
    fn allocated_bytes(&self, _volume: &Volume) -> Result<Option<u64>> {
        Ok(None)
    }
    fn erase(&self, volume: &Volume) -> Result<()>;
}

pub(crate) fn backing(kind: Kind) -> &'static dyn Backing {
    match kind {
        Kind::Directory => &directory::Directory,
        Kind::Image => &image::Image,
    }
}

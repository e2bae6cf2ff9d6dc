//! Reflinks of an image, which share its blocks as they are at one instant.

use crate::volume::Volume;
use rustix::fs::{self, IFlags};
use std::fs::File;

/// An empty file beside the image, with no name to leak, that a reflink of the image can be made in.
/// Nothing if the volume is not one file, or its pool cannot make such a file.
pub fn nameless_file(volume: &Volume) -> Option<File> {
    if volume.traits().is_tree {
        return None;
    }
    let file = volume.pool.nameless_file().ok()?;
    // btrfs shares blocks only between files that agree on this flag, and images have it.
    let _ = fs::ioctl_getflags(&file)
        .and_then(|flags| fs::ioctl_setflags(&file, flags | IFlags::NOCOW));
    Some(file)
}

//! Reflinks of an image, which share its blocks as they are at one instant.

use crate::os::{IoContext, Result};
use crate::volume::Volume;
use crate::volume::kinds::image;
use rustix::fs::{self, IFlags, Mode, OFlags};
use std::fs::File;

/// An empty file beside the image, with no name to leak, that a reflink of the image can be made in.
pub fn nameless_file(volume: &Volume) -> Option<File> {
    let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
    let file = fs::openat(&volume.pool.volumes, ".", flags, Mode::RUSR | Mode::WUSR).ok()?;
    // btrfs shares blocks only between files that agree on this flag, and images have it.
    let _ = fs::ioctl_getflags(&file)
        .and_then(|flags| fs::ioctl_setflags(&file, flags | IFlags::NOCOW));
    Some(file.into())
}

/// Writes what a pod has left in the cache of the image's filesystem into the image.
pub fn flush_image(volume: &Volume) -> Result<()> {
    // It will write no more, and that must not keep its data from leaving a bad disk.
    if image::stopped_mount(volume)?.is_some() {
        return Ok(());
    }
    image::mounted_root(volume)?.map_or(Ok(()), |root| {
        fs::syncfs(&root).io_context(|| root.doing("sync", ""))
    })
}

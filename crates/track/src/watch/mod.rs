//! The BPF programs that watch ext4 and XFS at work.

mod activity;
mod attachment;
mod device;
mod programs;
mod release;

pub use activity::ActivityProbe;
pub use attachment::{Driver, medium};
pub use device::DeviceWatch;

use crate::fallback::Fallback;
use crate::kernel::bitmap::Bitmap;
use crate::kernel::btf::Btf;
use std::io;

pub fn refused(error: io::Error) -> Fallback {
    Fallback::Refused(error.to_string())
}

/// Whether the kernel allows the watch. It tries one small program, and reads no types, which would take megabytes.
pub fn check_kernel() -> Result<(), Fallback> {
    let attempt = || {
        release::check()?;
        Btf::check_present()?;
        let marks = Bitmap::new(1)?;
        programs::mark_inodes((c"block_bio_queue", 0), 0, &marks, &marks).map(drop)
    };
    attempt().map_err(refused)
}

//! The BPF programs that watch ext4 and XFS at work.

mod activity;
mod device;
mod programs;
mod release;

pub use activity::ActivityProbe;
pub use device::{DeviceWatch, Driver};

use crate::fallback::Fallback;
use crate::kernel::bitmap::Bitmap;
use crate::kernel::btf::Btf;
use crate::spool::Scratch;
use std::io;

pub fn refused(error: io::Error) -> Fallback {
    Fallback::Refused(error.to_string())
}

/// Tries the programs that every watch needs, and keeps none of them.
pub fn check_kernel(scratch: &Scratch) -> Result<(), Fallback> {
    let attempt = || {
        release::check()?;
        let btf = Btf::of_kernel()?;
        ActivityProbe::new(&btf, scratch)?;
        let marks = Bitmap::new(1)?;
        programs::mark_writes(&btf, 0, device::FINEST_SHIFT, &marks, &marks).map(drop)
    };
    attempt().map_err(refused)
}

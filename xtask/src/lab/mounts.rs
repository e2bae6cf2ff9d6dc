//! Mounting the kernel's own filesystems inside a host.

use anyhow::{Context, Result};
use rustix::mount::{MountFlags, mount};

pub fn mount_new(kind: &str, at: &str) -> Result<()> {
    mount(kind, at, kind, MountFlags::empty(), None)
        .with_context(|| format!("mounting {kind} at {at}"))
}

//! Waiting for an entry to appear in, or leave, some folders.

use crate::os::{Host, IoContext, Result};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;

pub struct FolderWatch(OwnedFd);

impl FolderWatch {
    pub fn new() -> Result<Self> {
        inotify::init(CreateFlags::CLOEXEC)
            .map(Self)
            .io_context(|| "start an inotify watch")
    }

    /// Watches the folder, or its nearest parent that exists. A watch keeps no disk busy, and adding it twice is free.
    pub fn add(&self, host: &Host, path: &Path) -> Result<()> {
        let Some(folder) = path
            .ancestors()
            .find_map(|ancestor| host.folder(ancestor).ok().flatten())
        else {
            return Ok(());
        };
        let changes =
            WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::MOVE_SELF;
        let added = inotify::add_watch(
            &self.0,
            format!("/proc/self/fd/{}", folder.as_fd().as_raw_fd()),
            changes,
        );
        added
            .map(drop)
            .io_context(|| format!("watch {}", folder.path().display()))
    }

    /// Blocks until something has changed.
    pub fn wait(&self) -> Result<()> {
        rustix::io::retry_on_intr(|| rustix::io::read(&self.0, &mut [0; 4096]))
            .map(drop)
            .io_context(|| "read an inotify watch")
    }
}

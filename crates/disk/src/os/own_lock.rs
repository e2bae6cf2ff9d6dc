//! A lock that ends with the process's life, even if one of its threads is stuck in a disk and keeps its files open.

use super::sys;
use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::mpsc::channel;

const STACK_BYTES: usize = 64 << 10;

/// Locks `folder` from a thread that has its own table of open files, and that any exit or kill ends.
///
/// That thread keeps a copy of each file that is open now, and sees no later one. So call it early, but after the
/// handlers of signals are set up. The error is `WouldBlock` if another process has the lock.
pub fn lock_for_life(folder: &Path) -> io::Result<()> {
    let folder = folder.to_owned();
    let (tell, told) = channel();
    let keep = move || {
        if let Err(error) = sys::unshare_files() {
            tracing::warn!(%error, "a hung disk will keep the next agent from starting");
        }
        let locked = File::open(folder).and_then(|file| {
            file.try_lock()?;
            std::mem::forget(file);
            Ok(())
        });
        let is_locked = locked.is_ok();
        let _ = tell.send(locked);
        if is_locked {
            loop {
                std::thread::park();
            }
        }
    };
    std::thread::Builder::new()
        .stack_size(STACK_BYTES)
        .spawn(keep)?;
    told.recv().map_err(io::Error::other)?
}

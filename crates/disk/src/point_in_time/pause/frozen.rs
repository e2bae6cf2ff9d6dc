//! One cgroup or filesystem that the watchdog holds still.

use super::Miss;
use crate::os::cgroup::Freezer;
use crate::os::{IoContext, Result, sys};
use crate::point_in_time::notes::Note;
use rustix::io::Errno;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub struct Cgroup {
    path: PathBuf,
    freezer: Freezer,
    note: Note,
    /// We froze it, and not someone else before us.
    is_ours: bool,
    _lock: File,
}

impl Cgroup {
    /// Waits until no other watchdog has it, since the first to thaw would end both pauses.
    pub fn lock(path: &Path, notes: &Path) -> Result<Self> {
        let locking = || format!("lock {}", path.display());
        let lock = File::open(path).io_context(locking)?;
        lock.lock().io_context(locking)?;
        Ok(Self {
            path: path.into(),
            freezer: Freezer::of(path),
            note: Note::of_cgroup(notes, path),
            is_ours: false,
            _lock: lock,
        })
    }

    /// It may wait for the disk, so it comes before anything is frozen.
    pub fn prepare(&mut self) -> Result<()> {
        self.is_ours = !self.freezer.is_on()?;
        if self.is_ours {
            self.note.write(Some(&self.path))?;
        }
        Ok(())
    }

    /// Whether all its processes have stopped. Version 1 must be told again to catch up with those that had not.
    pub fn freeze(&self) -> Result<bool> {
        self.freezer.switch(true)?;
        self.freezer.has_frozen()
    }

    pub fn thaw(&self) -> Result<(), Miss> {
        let was_on = self.freezer.is_on();
        if self.is_ours {
            self.freezer.switch(false)?;
        }
        if was_on? { Ok(()) } else { Err(Miss::Thawed) }
    }

    /// Like `prepare`, it comes when nothing is frozen.
    pub fn tidy(&self) {
        if self.is_ours && self.freezer.is_on().is_ok_and(|is_on| !is_on) {
            self.note.remove();
        }
    }
}

pub struct Filesystem {
    root: File,
    note: Note,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Thawed,
    Ours,
    /// A backup hook has frozen it, and will thaw it.
    Theirs,
}

impl Filesystem {
    pub fn prepare(path: &Path, notes: &Path) -> Result<Self> {
        let root = File::open(path).io_context(|| "open an image's filesystem")?;
        let device = root
            .metadata()
            .io_context(|| "examine an image's filesystem")?
            .dev();
        let note = Note::of_filesystem(notes, device);
        note.write(None)?;
        Ok(Self {
            root,
            note,
            state: State::Thawed,
        })
    }

    /// It writes all that is dirty, and so may take long.
    pub fn freeze(&mut self) -> Result<()> {
        self.state = match sys::freeze(&self.root) {
            Err(Errno::BUSY) => {
                self.note.remove();
                State::Theirs
            }
            frozen => frozen
                .map(|_| State::Ours)
                .io_context(|| "freeze an image's filesystem")?,
        };
        Ok(())
    }

    pub fn thaw(&mut self) -> Result<(), Miss> {
        // Only another freeze shows whether it is still frozen.
        let was_theirs = self.state == State::Theirs;
        if was_theirs {
            self.freeze()?;
        }
        if self.state != State::Ours {
            return Ok(());
        }
        let was_frozen = match sys::thaw(&self.root) {
            Err(Errno::INVAL) => false,
            thawed => thawed
                .map(|_| true)
                .io_context(|| "thaw an image's filesystem")?,
        };
        self.state = State::Thawed;
        if was_frozen && !was_theirs {
            Ok(())
        } else {
            Err(Miss::Thawed)
        }
    }

    pub fn tidy(&self) {
        if self.state != State::Ours {
            self.note.remove();
        }
    }
}

//! An open folder. Paths are resolved beneath it, following no symlink and crossing no mount.

use super::effect;
use super::error::{Error, IoContext, Result, found};
use rustix::fs::{self, AtFlags, Mode, OFlags, ResolveFlags, Stat};
use rustix::io::Errno;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

const LARGEST_RECORD: u64 = 1 << 20;

#[derive(Debug)]
pub struct Folder {
    fd: OwnedFd,
    path: PathBuf,
}

impl AsFd for Folder {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl From<Folder> for OwnedFd {
    fn from(folder: Folder) -> Self {
        folder.fd
    }
}

pub(crate) fn open_beneath(
    folder: impl AsFd,
    path: impl rustix::path::Arg + Copy,
    flags: OFlags,
) -> Result<OwnedFd, Errno> {
    let inside = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
    let mode = if flags.contains(OFlags::CREATE) {
        Mode::RUSR | Mode::WUSR
    } else {
        Mode::empty()
    };
    fs::openat2(folder, path, flags | OFlags::CLOEXEC, mode, inside)
}

impl Folder {
    /// `path` is the folder's name on the node, for messages.
    pub fn new(fd: OwnedFd, path: impl Into<PathBuf>) -> Self {
        Self {
            fd,
            path: path.into(),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Where this process's mount table has the folder.
    pub fn resolved_path(&self) -> Result<PathBuf> {
        std::fs::read_link(format!("/proc/self/fd/{}", self.fd.as_raw_fd()))
            .io_context(|| self.doing("locate", ""))
    }

    pub fn duplicate(&self) -> Result<Self> {
        let fd = self.fd.try_clone().io_context(|| self.doing("open", ""))?;
        Ok(Self::new(fd, &self.path))
    }

    pub(crate) fn doing(&self, verb: &str, name: impl AsRef<Path>) -> String {
        let path = self.path.join(name).display().to_string();
        format!("{verb} {}", path.trim_end_matches('/'))
    }

    pub fn open(&self, name: impl AsRef<Path>, flags: OFlags) -> Result<Option<OwnedFd>> {
        let name = name.as_ref();
        match found(open_beneath(self, name, flags)) {
            Err(Errno::LOOP | Errno::XDEV | Errno::NOTDIR) => Err(Error::Damaged(format!(
                "{} is or lies behind a symlink, a mount or a file of the wrong type, which Holdfast does not follow; \
                 put the original back",
                self.path.join(name).display()
            ))),
            other => other.io_context(|| self.doing("open", name)),
        }
    }

    pub fn child(&self, name: impl AsRef<Path>) -> Result<Option<Self>> {
        Ok(self
            .open(&name, OFlags::DIRECTORY)?
            .map(|fd| Self::new(fd, self.path.join(name))))
    }

    /// Opens the folder `name`, a single component, making it if need be. The caller syncs.
    pub fn ensure_child(&self, name: impl AsRef<Path>, mode: u32) -> Result<Self> {
        let name = name.as_ref();
        if name.file_name() != Some(name.as_os_str()) {
            return Err(Error::Invalid(format!("{name:?} is not a folder's name")));
        }
        match fs::mkdirat(self, name, Mode::from_raw_mode(mode)) {
            Err(Errno::EXIST) => {}
            made => {
                made.io_context(|| self.doing("make", name))?;
                effect::done("make folder");
            }
        }
        self.child(name)?
            .ok_or(Errno::NOENT)
            .io_context(|| self.doing("open", name))
    }

    pub fn stat(&self, name: impl AsRef<Path>) -> Result<Option<Stat>> {
        let Some(entry) = self.open(&name, OFlags::PATH)? else {
            return Ok(None);
        };
        let stat = fs::fstat(entry).io_context(|| self.doing("examine", name))?;
        Ok(Some(stat))
    }

    pub fn sync(&self) -> Result<()> {
        fs::fsync(self).io_context(|| self.doing("sync", ""))
    }

    pub fn names(&self) -> Result<impl Iterator<Item = Result<String>>> {
        let entries = fs::Dir::read_from(self).io_context(|| self.doing("list", ""))?;
        let names = entries.map(|entry| {
            let entry = entry.io_context(|| self.doing("list", ""))?;
            Ok(entry.file_name().to_string_lossy().into())
        });
        Ok(names.filter(|name: &Result<String>| !matches!(name.as_deref(), Ok("." | ".."))))
    }

    pub fn is_empty(&self) -> Result<bool> {
        Ok(self.names()?.next().transpose()?.is_none())
    }

    /// Reads a small file.
    pub fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let Some(fd) = self.open(name, OFlags::RDONLY | OFlags::NONBLOCK)? else {
            return Ok(None);
        };
        let mut bytes = Vec::new();
        File::from(fd)
            .take(LARGEST_RECORD)
            .read_to_end(&mut bytes)
            .io_context(|| self.doing("read", name))?;
        Ok(Some(bytes))
    }

    /// Durably replaces a small file: after a crash it has the old contents or the new. `first` are made durable
    /// before the new contents show, and share the draft's journal commit.
    pub fn replace(&self, name: &str, bytes: &[u8], first: &[&Folder]) -> Result<()> {
        let draft = draft_of(name);
        let writing = || self.doing("write", name);
        let fd = self.open(&draft, OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC)?;
        let mut file = File::from(fd.ok_or(Errno::NOENT).io_context(writing)?);
        file.write_all(bytes)
            .and_then(|()| file.sync_all())
            .io_context(writing)?;
        effect::done("write draft");
        for folder in first {
            folder.sync()?;
        }
        fs::renameat(self, &draft, self, name).io_context(writing)?;
        effect::done("rename draft");
        self.sync()
    }

    /// Durably removes a file that `replace` wrote, and any draft of it.
    pub fn remove(&self, name: &str) -> Result<()> {
        for name in [&draft_of(name), name] {
            found(fs::unlinkat(self, name, AtFlags::empty()))
                .io_context(|| self.doing("remove", name))?;
            effect::done("remove file");
        }
        self.sync()
    }
}

fn draft_of(name: &str) -> String {
    format!("{name}.new")
}

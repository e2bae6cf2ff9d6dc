//! A store in a folder. No path follows a symlink or crosses a mount.

use super::interface::{MOST_OBJECTS, Object, Store};
use super::path::{self, TEMPORARY};
use crate::error::{Error, Result};
use crate::id::hex;
use crate::random::random;
use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;

const FOLDER: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY);

pub struct FolderStore {
    root: OwnedFd,
}

struct Child {
    name: String,
    is_folder: bool,
    size: u64,
}

impl FolderStore {
    pub fn new(root: OwnedFd) -> Self {
        Self { root }
    }

    /// Only its files and folders, and only those whose names can be part of a path.
    fn children(&self, folder: &str) -> io::Result<Vec<Child>> {
        let handle = match open(&self.root, folder, FOLDER) {
            Err(Errno::NOENT) => return Ok(Vec::new()),
            other => other?,
        };
        let mut children = Vec::new();
        for entry in Dir::read_from(&handle)? {
            let entry = entry?;
            let Ok(name) = entry.file_name().to_str() else {
                continue;
            };
            if !path::is_valid(&path::join(folder, name)) {
                continue;
            }
            let status = match fs::statat(&handle, name, AtFlags::SYMLINK_NOFOLLOW) {
                Err(Errno::NOENT) => continue,
                other => other?,
            };
            let kind = FileType::from_raw_mode(status.st_mode);
            if kind.is_dir() || kind.is_file() {
                children.push(Child {
                    name: name.into(),
                    is_folder: kind.is_dir(),
                    size: status.st_size as u64,
                });
            }
        }
        Ok(children)
    }

    fn open_object(&self, path: &str) -> Result<(File, u64)> {
        path::check(path)?;
        // Opening a FIFO would otherwise wait for a writer.
        let file = match open(&self.root, path, OFlags::RDONLY | OFlags::NONBLOCK) {
            Ok(handle) => File::from(handle),
            Err(Errno::NOENT) => return Err(Error::Absent(path.into())),
            Err(cause) => return Err(explain("read", path, cause.into())),
        };
        let status = file
            .metadata()
            .map_err(|cause| explain("read", path, cause))?;
        if !status.is_file() {
            return Err(Error::damaged(path, "it is not a regular file"));
        }
        Ok((file, status.len()))
    }

    fn make_folder(&self, folder: &str) -> io::Result<OwnedFd> {
        let mut parent = open(&self.root, "", FOLDER)?;
        for name in folder.split_terminator('/') {
            match fs::mkdirat(&parent, name, Mode::RWXU) {
                Ok(()) | Err(Errno::EXIST) => {}
                Err(cause) => return Err(cause.into()),
            }
            // Even if it existed: whoever made it may not have got this far.
            fs::fsync(&parent)?;
            parent = open(&parent, name, FOLDER)?;
        }
        Ok(parent)
    }

    fn write_through(&self, temporary: &str, path: &str, bytes: &[u8]) -> io::Result<()> {
        let (folder, name) = path::split(path);
        let folder = self.make_folder(folder)?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let handle = fs::openat(&folder, temporary, flags, Mode::RUSR | Mode::WUSR)?;
        let mut file = File::from(handle);
        let placed = file
            .write_all(bytes)
            .and_then(|()| file.sync_all())
            .and_then(|()| Ok(fs::renameat(&folder, temporary, &folder, name)?));
        if placed.is_err() {
            fs::unlinkat(&folder, temporary, AtFlags::empty()).ok();
        }
        placed?;
        Ok(fs::fsync(&folder)?)
    }

    fn unlink(&self, path: &str) -> rustix::io::Result<()> {
        let (folder, name) = path::split(path);
        let folder = open(&self.root, folder, FOLDER)?;
        fs::unlinkat(&folder, name, AtFlags::empty())?;
        fs::fsync(&folder)
    }
}

impl Store for FolderStore {
    fn list(&self, folder: &str) -> Result<Vec<Object>> {
        path::check_folder(folder)?;
        let mut objects = Vec::new();
        let mut waiting = vec![folder.to_owned()];
        while let Some(next) = waiting.pop() {
            let children = self.children(&next);
            for child in children.map_err(|cause| explain("list", &next, cause))? {
                let path = path::join(&next, &child.name);
                if child.is_folder {
                    waiting.push(path);
                } else {
                    let size = child.size;
                    objects.push(Object { path, size });
                }
            }
            if objects.len() + waiting.len() > MOST_OBJECTS {
                let problem = format!("it holds more than {MOST_OBJECTS} files");
                return Err(Error::damaged(folder, problem));
            }
        }
        Ok(objects)
    }

    fn folders(&self, folder: &str) -> Result<Vec<String>> {
        path::check_folder(folder)?;
        let children = self
            .children(folder)
            .map_err(|cause| explain("list", folder, cause))?;
        let folders = children.into_iter().filter(|child| child.is_folder);
        Ok(folders.map(|child| child.name).collect())
    }

    fn read(&self, path: &str) -> Result<Vec<u8>> {
        let (file, size) = self.open_object(path)?;
        read_at(&file, path, 0, size)
    }

    fn read_range(&self, path: &str, offset: u64, length: u64) -> Result<Vec<u8>> {
        let (file, size) = self.open_object(path)?;
        if offset.saturating_add(length) > size {
            return Err(path::cut_short(path));
        }
        read_at(&file, path, offset, length)
    }

    fn write(&self, path: &str, bytes: &[u8]) -> Result<()> {
        path::check(path)?;
        path::check_size(path, bytes.len() as u64)?;
        let temporary = format!("{TEMPORARY}{}", hex(&random::<16>()?));
        self.write_through(&temporary, path, bytes)
            .map_err(|cause| explain("write", path, cause))
    }

    fn delete(&self, path: &str) -> Result<()> {
        path::check(path)?;
        match self.unlink(path) {
            Ok(()) | Err(Errno::NOENT) => Ok(()),
            Err(cause) => Err(explain("delete", path, cause.into())),
        }
    }
}

fn open(folder: impl AsFd, path: &str, flags: OFlags) -> rustix::io::Result<OwnedFd> {
    let inside = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
    let path = if path.is_empty() { "." } else { path };
    fs::openat2(folder, path, flags | OFlags::CLOEXEC, Mode::empty(), inside)
}

fn read_at(file: &File, path: &str, offset: u64, length: u64) -> Result<Vec<u8>> {
    path::check_size(path, length)?;
    let mut bytes = vec![0; length as usize];
    file.read_exact_at(&mut bytes, offset)
        .map_err(|cause| explain("read", path, cause))?;
    Ok(bytes)
}

fn explain(step: &str, path: &str, cause: io::Error) -> Error {
    let what = format!("cannot {step} {path:?} in the backup folder: {cause}");
    match Errno::from_io_error(&cause) {
        Some(Errno::NOSPC | Errno::DQUOT) => {
            Error::Full(format!("{what}. Make room there, or keep fewer backups"))
        }
        Some(Errno::ACCESS | Errno::PERM | Errno::ROFS) => Error::Denied(format!(
            "{what}. Mount the folder so that root on the node may write to it"
        )),
        Some(Errno::LOOP | Errno::XDEV | Errno::NOTDIR | Errno::ISDIR) => Error::Misconfigured(
            format!("{what}. Remove the symlink, mount or file that is in the way"),
        ),
        _ => Error::Unavailable(format!("{what}. Check the folder's disk or server")),
    }
}

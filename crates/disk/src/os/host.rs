//! The node's own filesystem tree, as the agent's container sees it under one folder.

use super::error::{Error, IoContext, Result, found};
use super::folder::Folder;
use super::mount_table::{Mount, MountTable};
use super::pods::{self, Pods};
use rustix::fs::{self, AtFlags, Mode, OFlags, ResolveFlags, StatxFlags};
use rustix::io::Errno;
use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};

#[derive(Debug)]
pub struct Host {
    root: OwnedFd,
    prefix: PathBuf,
}

/// The mount that holds a path, or that would hold it if it were made.
#[derive(Clone, Debug)]
pub struct Location {
    pub mount: Mount,
    /// The mount point, as the node names it.
    pub mount_point: PathBuf,
    pub is_mount_point: bool,
}

impl Host {
    pub fn open(root: &Path) -> Result<Self> {
        let opening = || format!("open the host's root at {}", root.display());
        let prefix = root.canonicalize().io_context(opening)?;
        let root = fs::open(
            &prefix,
            OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC,
            Mode::empty(),
        )
        .io_context(opening)?;
        Ok(Self { root, prefix })
    }

    /// Opens a path as the node would: its symlinks are followed, and cannot lead out of the node's root.
    pub fn open_path(&self, path: &Path, flags: OFlags) -> Result<Option<OwnedFd>> {
        let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        let flags = flags | OFlags::CLOEXEC;
        // The kernel asks for another try when a rename or a mount anywhere races with a `..`.
        let mut opened = Err(Errno::AGAIN);
        for _ in 0..100 {
            opened = fs::openat2(&self.root, path, flags, Mode::empty(), resolve);
            if !matches!(opened, Err(Errno::AGAIN)) {
                break;
            }
        }
        found(opened).io_context(|| format!("open {}", path.display()))
    }

    pub fn folder(&self, path: &Path) -> Result<Option<Folder>> {
        Ok(self
            .open_path(path, OFlags::DIRECTORY)?
            .map(|fd| Folder::new(fd, path)))
    }

    /// The node's name for a path in this process's mount table.
    pub fn path_on_node(&self, path: &Path) -> Option<PathBuf> {
        path.strip_prefix(&self.prefix)
            .ok()
            .map(|inner| Path::new("/").join(inner))
    }

    /// The node's sysfs. A pod's own is read-only, even for a privileged container.
    pub(crate) fn sysfs(&self) -> PathBuf {
        self.prefix.join("sys")
    }

    pub(crate) fn prefix(&self) -> &Path {
        &self.prefix
    }

    pub(crate) fn procfs(&self) -> PathBuf {
        self.prefix.join("proc")
    }

    pub fn is_mount_point(&self, path: &Path) -> Result<bool> {
        let Some(fd) = self.open_path(path, OFlags::PATH)? else {
            return Ok(false);
        };
        let stat = fs::statx(fd, "", AtFlags::EMPTY_PATH, StatxFlags::empty());
        let stat = stat.io_context(|| format!("examine {}", path.display()))?;
        Ok(path == Path::new("/")
            || stat
                .stx_attributes
                .contains(fs::StatxAttributes::MOUNT_ROOT))
    }

    /// Whether any process of the node has the folder mounted. A `hostPath` shows only in its container's table.
    pub fn is_mounted_by_a_process(&self, folder: &Folder) -> Result<bool> {
        Ok(!self.mounts_in_processes(folder)?.is_empty())
    }

    /// The pods that have the folder mounted, with the kubelet's help or as a `hostPath`.
    pub fn pods_with(&self, folder: &Folder) -> Result<Pods> {
        let mut found = Pods::default();
        for (process, mount) in self.mounts_in_processes(folder)? {
            // The kubelet's mounts also show in the pods that watch its folder, such as ours.
            if let Some(pod) = pods::of_mount_point(&mount.point) {
                found.0.insert(pod.into());
                continue;
            }
            let cgroups = match std::fs::read_to_string(process.join("cgroup")) {
                Err(error) if has_ended(&error) => continue,
                read => read.io_context(|| format!("read the cgroups of {}", process.display()))?,
            };
            match cgroups.split(['/', '\n']).find_map(pods::of_cgroup) {
                Some(pod) => found.0.insert(pod),
                None => {
                    return Err(Error::NotNow(format!(
                        "it is mounted at {} outside any pod; unmount that",
                        mount.point.display()
                    )));
                }
            };
        }
        Ok(found)
    }

    /// Each mount of the folder, with one of the processes that see it.
    fn mounts_in_processes(&self, folder: &Folder) -> Result<Vec<(PathBuf, Mount)>> {
        let ours = MountTable::read()?;
        let processes = self.procfs();
        let mut found = Vec::new();
        let mut seen = BTreeSet::new();
        let listing = || format!("list the node's processes in {}", processes.display());
        for entry in std::fs::read_dir(&processes).io_context(listing)? {
            let entry = entry.io_context(listing)?;
            let process = entry.path();
            // What a table lists depends on the process's root as well.
            let view = ["ns/mnt", "root"].map(|link| std::fs::read_link(process.join(link)).ok());
            let is_process = entry
                .file_name()
                .as_encoded_bytes()
                .iter()
                .all(u8::is_ascii_digit);
            let is_known_view = view[0].is_some() && seen.contains(&view);
            if !is_process || is_known_view {
                continue;
            }
            let text = match std::fs::read(process.join("mountinfo")) {
                Err(error) if has_ended(&error) => continue,
                read => read.io_context(|| format!("read the mounts of {}", process.display()))?,
            };
            let table = MountTable::parse(&text);
            for mount in ours.binds_in(&table, folder)? {
                found.push((process.clone(), mount.clone()));
            }
            seen.insert(view);
        }
        if seen.is_empty() {
            return Err(Error::NotNow(format!(
                "{} shows no process, so mounts cannot be seen",
                processes.display()
            )));
        }
        Ok(found)
    }

    /// The mount table, once it agrees with the node's on what is writable. A mount that was read-only when it reached
    /// this container stays so here after the node has remounted it, since a mount's own flags do not propagate.
    pub fn mounts(&self) -> Result<MountTable> {
        let ours = MountTable::read()?;
        let held_back = ours
            .0
            .iter()
            .filter(|mount| mount.read_only && !mount.filesystem_read_only);
        let held_back: Vec<_> = held_back
            .filter_map(|mount| Some((mount, self.path_on_node(&mount.point)?)))
            .collect();
        if held_back.is_empty() || self.prefix == Path::new("/") {
            return Ok(ours);
        }
        let text = std::fs::read(self.prefix.join("proc/1/mountinfo"));
        let nodes = MountTable::parse(&text.unwrap_or_default());
        let mut changed = false;
        for (mount, point) in held_back {
            let is_twin = |other: &&Mount| {
                other.point == point && other.device == mount.device && other.root == mount.root
            };
            if nodes
                .0
                .iter()
                .rfind(is_twin)
                .is_some_and(|twin| !twin.read_only)
                && let Ok(Some(folder)) = self.folder(&point)
                && ours.holding(&folder).is_ok_and(|top| top.id == mount.id)
            {
                match super::mount::allow_writes(&folder) {
                    Ok(()) => changed = true,
                    Err(error) => {
                        tracing::warn!(%error, "a remounted disk stays read-only until the agent restarts")
                    }
                }
            }
        }
        if changed {
            MountTable::read()
        } else {
            Ok(ours)
        }
    }

    pub fn locate(&self, path: &Path, table: &MountTable) -> Result<Location> {
        let mount = table.holding(&self.nearest(path)?)?.clone();
        let mount_point = self
            .path_on_node(&mount.point)
            .unwrap_or_else(|| "/".into());
        Ok(Location {
            mount,
            mount_point,
            is_mount_point: self.is_mount_point(path)?,
        })
    }

    /// Durably makes `path` and its parents, provided that they are still on `mount`.
    pub fn make_folder(&self, path: &Path, mount: &Mount) -> Result<Folder> {
        let mut folder = self.nearest(path)?;
        let now = MountTable::read()?.holding(&folder)?.clone();
        if now.id != mount.id || now.device != mount.device {
            return Err(Error::Offline(format!(
                "the disk that holds {} has just changed",
                path.display()
            )));
        }
        for name in path.components().skip(folder.path().components().count()) {
            let child = folder.ensure_child(name, 0o755)?;
            folder.sync()?;
            folder = child;
        }
        Ok(folder)
    }

    fn nearest(&self, path: &Path) -> Result<Folder> {
        if !path.is_absolute() || path.components().any(|part| part == Component::ParentDir) {
            return Err(Error::Invalid(format!(
                "{path:?} is not an absolute path without \"..\"; write it in full"
            )));
        }
        for ancestor in path.ancestors() {
            if let Some(folder) = self.folder(ancestor)? {
                return Ok(folder);
            }
        }
        Err(Errno::NOENT).io_context(|| "open the host's root")
    }
}

/// Whether reading a process's file failed because the process has gone since it was listed.
fn has_ended(error: &std::io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::NOENT | Errno::SRCH | Errno::INVAL)
    )
}

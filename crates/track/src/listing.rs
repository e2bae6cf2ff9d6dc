//! Lists a folder of any size in name order, a batch at a time, with what `stat` says of each entry.

use crate::clock;
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, RawDir, ResolveFlags, SeekFrom, Stat};
use rustix::io::Errno;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// A folder with more names is read again for each further batch.
const BATCH: usize = if cfg!(test) { 8 } else { 1 << 16 };
/// With a cold cache, each waits for the disk much of the time.
const THREADS: usize = 4;
/// How many entries are worth a thread's turn.
const SHARE: usize = 2048;
pub const READING: OFlags = OFlags::RDONLY.union(OFlags::NOATIME).union(OFlags::CLOEXEC);

/// What shows that an inode was changed or replaced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    pub device: u64,
    pub inode: u64,
    pub changed: i64,
    pub modified: i64,
    pub accessed: i64,
    pub size: u64,
    pub mode: u32,
    pub links: u32,
}

impl Stamp {
    pub fn file_type(&self) -> FileType {
        FileType::from_raw_mode(self.mode)
    }

    pub fn is_folder(&self) -> bool {
        self.file_type() == FileType::Directory
    }

    /// Equal but, perhaps, for the time of the last access.
    pub fn is_alike(&self, other: &Self) -> bool {
        *self
            == Self {
                accessed: self.accessed,
                ..*other
            }
    }

    pub fn is_same_inode(&self, other: &Self) -> bool {
        self.device == other.device
            && self.inode == other.inode
            && self.file_type() == other.file_type()
    }
}

pub struct Entry {
    pub name: Box<[u8]>,
    pub stamp: Stamp,
    pub allocated: u64,
}

impl Entry {
    #[allow(clippy::unnecessary_cast, reason = "the widths differ on Arm")]
    pub fn new(name: Box<[u8]>, stat: &Stat) -> Self {
        let stamp = Stamp {
            device: stat.st_dev,
            inode: stat.st_ino,
            changed: clock::nanoseconds(stat.st_ctime, stat.st_ctime_nsec as i64),
            modified: clock::nanoseconds(stat.st_mtime, stat.st_mtime_nsec as i64),
            accessed: clock::nanoseconds(stat.st_atime, stat.st_atime_nsec as i64),
            size: stat.st_size as u64,
            mode: stat.st_mode,
            links: stat.st_nlink as u32,
        };
        Self {
            name,
            stamp,
            allocated: (stat.st_blocks as u64).saturating_mul(512),
        }
    }
}

pub struct Batch {
    pub entries: Vec<Entry>,
    /// The name after which the next batch begins, if there is one.
    pub resume: Option<Box<[u8]>>,
}

/// Follows no symlink and crosses no mount. Nothing if the entry has gone, or is no longer of the kind asked for.
pub fn open(folder: BorrowedFd, name: &[u8], flags: OFlags) -> io::Result<Option<OwnedFd>> {
    let inside = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
    let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    match fs::openat2(folder, name, flags, Mode::empty(), inside) {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
        Err(Errno::XDEV) => Err(io::Error::other("something is mounted inside it")),
        other => Ok(Some(other?)),
    }
}

pub fn batch(folder: BorrowedFd, after: &[u8]) -> io::Result<Batch> {
    let (names, has_more) = names(folder, after)?;
    let resume = names.last().filter(|_| has_more).map(|it| it.0.clone());
    let mut by_inode = names;
    // That is their order on the disk.
    by_inode.sort_unstable_by_key(|(_, inode)| *inode);
    let shares: Vec<_> = by_inode.chunks(SHARE).collect();
    let mut entries = Vec::with_capacity(by_inode.len());
    for share in in_parallel(&shares, |share| examine(folder, share)) {
        entries.extend(share?);
    }
    entries.sort_unstable_by(|one, other| one.name.cmp(&other.name));
    Ok(Batch { entries, resume })
}

type Named = (Box<[u8]>, u64);

fn examine(folder: BorrowedFd, names: &[Named]) -> io::Result<Vec<Entry>> {
    let mut entries = Vec::with_capacity(names.len());
    for (name, _) in names {
        match fs::statat(folder, &**name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => {}
            stat => entries.push(Entry::new(name.clone(), &stat?)),
        }
    }
    Ok(entries)
}

/// The first names that sort after `after`, and whether there are more.
fn names(folder: BorrowedFd, after: &[u8]) -> io::Result<(Vec<Named>, bool)> {
    fs::seek(folder, SeekFrom::Start(0))?;
    let mut buffer = vec![MaybeUninit::uninit(); 32 << 10];
    let mut entries = RawDir::new(folder, &mut buffer);
    let mut names: Vec<Named> = Vec::new();
    let mut last: Option<Box<[u8]>> = None;
    while let Some(entry) = entries.next() {
        let entry = match entry {
            Err(Errno::NOENT) => break,
            other => other?,
        };
        let name = entry.file_name().to_bytes();
        let is_in_batch = name > after && last.as_deref().is_none_or(|last| name <= last);
        if is_in_batch && name != b"." && name != b".." {
            names.push((name.into(), entry.ino()));
        }
        if names.len() == 2 * BATCH {
            last = keep_first(&mut names).or(last);
        }
    }
    let has_more = keep_first(&mut names).or(last).is_some();
    Ok((names, has_more))
}

/// Sorts the names. If some had to go, returns the last that stays.
fn keep_first(names: &mut Vec<Named>) -> Option<Box<[u8]>> {
    names.sort_unstable();
    // A folder that changes while it is read can show a name twice.
    names.dedup_by(|one, other| one.0 == other.0);
    if names.len() <= BATCH {
        return None;
    }
    names.truncate(BATCH);
    names.last().map(|(name, _)| name.clone())
}

/// Maps the items on a few threads, or on this one alone if no other can be had.
pub fn in_parallel<T: Sync, U: Send + Sync>(items: &[T], map: impl Fn(&T) -> U + Sync) -> Vec<U> {
    let results: Vec<OnceLock<U>> = items.iter().map(|_| OnceLock::new()).collect();
    let next = AtomicUsize::new(0);
    let work = || {
        loop {
            let index = next.fetch_add(1, Relaxed);
            let Some(item) = items.get(index) else { break };
            results[index].get_or_init(|| map(item));
        }
    };
    std::thread::scope(|scope| {
        for _ in 1..THREADS.min(items.len()) {
            let _ = std::thread::Builder::new().spawn_scoped(scope, work);
        }
        work();
    });
    results
        .into_iter()
        .filter_map(OnceLock::into_inner)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::fd::AsFd;

    #[test]
    fn batches_hold_each_name_once_and_in_order() {
        for count in [0, BATCH, BATCH + 1, 2 * BATCH, 7 * BATCH + 3] {
            let home = tempfile::tempdir().unwrap();
            let wanted: Vec<String> = (0..count).map(|index| format!("{index:03}")).collect();
            for name in &wanted {
                std::fs::write(home.path().join(name), "").unwrap();
            }
            let folder = std::fs::File::open(home.path()).unwrap();
            let mut found = Vec::new();
            let mut resume = Some(Box::default());
            while let Some(after) = resume {
                let batch = batch(folder.as_fd(), &after).unwrap();
                assert!(batch.entries.len() <= BATCH);
                let names = batch.entries.into_iter().map(|entry| entry.name.into());
                found.extend(names.map(|name| String::from_utf8(name).unwrap()));
                resume = batch.resume;
            }
            assert_eq!(found, wanted);
        }
    }
}

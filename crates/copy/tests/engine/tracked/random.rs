//! Seeded writers of every kind run beside tracked passes. One more pass must then leave the copy exact.

use super::follower::{Follower, Way};
use super::writes::{self, DirectWrites, Mapped, PAGE};
use crate::fixture::*;
use proptest::prelude::*;
use rustix::fs::{CWD, FallocateFlags, OFlags, RenameFlags};
use std::collections::HashMap;
use std::fs::{self, FileTimes};
use std::io;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

const LARGE: u64 = 2 << 20;
/// The names of two folders' files are alike, so that one folder can stand in for the other.
const FILES: [&str; 7] = [
    "large",
    "a/large",
    "b/large",
    "a/small",
    "b/small",
    "a/c/large",
    "new",
];
const FOLDERS: [&str; 4] = ["a", "b", "a/c", "d"];

#[derive(Clone, Copy, Debug)]
enum Kind {
    Write,
    WriteAndSetTimeBack,
    WriteMapped,
    WriteDirect,
    Punch,
    Zero,
    Truncate,
    Reflink,
    /// These four undo what they did, a moment later.
    FillAndPunch,
    ReflinkAndRestore,
    InsertAndCollapse,
    SwapFoldersAndBack,
    RenameFolder,
    Rename,
    Link,
    Remove,
    Create,
    SetMode,
}

#[derive(Clone, Copy, Debug)]
struct Edit {
    kind: Kind,
    first: usize,
    second: usize,
    page: u64,
    pages: u64,
    /// Microseconds that spread the edits over the passes.
    pause: u64,
}

fn edits() -> impl Strategy<Value = Vec<Edit>> {
    use Kind::*;
    let content = vec![
        Write,
        WriteAndSetTimeBack,
        WriteMapped,
        WriteMapped,
        WriteDirect,
        WriteDirect,
        Punch,
        Zero,
        Truncate,
        Reflink,
        FillAndPunch,
        ReflinkAndRestore,
        InsertAndCollapse,
        SwapFoldersAndBack,
    ];
    let names = vec![RenameFolder, Rename, Link, Remove, Create, SetMode];
    let kind = prop_oneof![5 => prop::sample::select(content), 1 => prop::sample::select(names)];
    let pause = prop_oneof![Just(0), 0..8000_u64];
    let edit = (
        kind,
        0..28_usize,
        0..28_usize,
        0..LARGE / PAGE,
        1..40_u64,
        pause,
    );
    let edit = edit.prop_map(|(kind, first, second, page, pages, pause)| Edit {
        kind,
        first,
        second,
        page,
        pages,
        pause,
    });
    prop::collection::vec(edit, 0..16)
}

struct Writer<'a> {
    root: &'a Path,
    /// They stay from round to round, so that pages which are already dirty get written again.
    mapped: HashMap<&'static str, Mapped>,
    count: u64,
}

impl Writer<'_> {
    fn run(&mut self, edits: &[Edit]) {
        let mut direct = DirectWrites::new();
        for edit in edits {
            self.count += 1;
            // Many fail, for want of the entry or because the filesystem lacks the operation.
            let _ = self.apply(*edit, &mut direct);
            std::thread::sleep(Duration::from_micros(edit.pause));
        }
    }

    fn apply(&mut self, edit: Edit, direct: &mut DirectWrites) -> io::Result<()> {
        let name = FILES[edit.first % FILES.len()];
        let path = &self.root.join(name);
        let other = &self.root.join(FILES[edit.second % FILES.len()]);
        let folder = &self.root.join(FOLDERS[edit.first % FOLDERS.len()]);
        let other_folder = &self.root.join(FOLDERS[edit.second % FOLDERS.len()]);
        let is_small = name.ends_with("small");
        let offset = if is_small { 0 } else { edit.page * PAGE };
        let length = if is_small { PAGE } else { edit.pages * PAGE };
        let bytes = noise(self.count, length as usize - 100);
        let open = || writes::open(path, OFlags::empty());
        let linger = || std::thread::sleep(Duration::from_micros(2 * edit.pause));
        match edit.kind {
            Kind::Write => open()?.write_all_at(&bytes, offset + 50),
            Kind::WriteAndSetTimeBack => {
                let file = open()?;
                let modified = file.metadata()?.modified()?;
                file.write_all_at(&bytes, offset)?;
                file.set_times(FileTimes::new().set_modified(modified))
            }
            Kind::WriteMapped => {
                if !self.mapped.contains_key(name) {
                    self.mapped.insert(name, Mapped::new(path, LARGE as usize)?);
                }
                let offset = offset % (3 * PAGE) * 64;
                self.mapped[name].write(offset as usize, &self.count.to_le_bytes())
            }
            Kind::WriteDirect => direct.submit(path, offset, length / PAGE, self.count as u8),
            Kind::Punch => writes::punch(path, offset + edit.pages % 2 * 700, length),
            Kind::Zero => writes::allocate(path, FallocateFlags::ZERO_RANGE, offset, length),
            Kind::Truncate => open()?.set_len(2 * offset + edit.pages),
            Kind::Reflink => writes::reflink(other, path, offset, length),
            Kind::FillAndPunch => {
                writes::punch(path, offset, length)?;
                linger();
                open()?.write_all_at(&bytes, offset)?;
                linger();
                writes::punch(path, offset, length)
            }
            Kind::ReflinkAndRestore => {
                let kept = tempfile::NamedTempFile::new_in(self.root.join(".."))?;
                open()?.write_all_at(&bytes, offset)?;
                writes::reflink(path, kept.path(), 0, 0)?;
                linger();
                writes::reflink(other, path, 0, 0)?;
                linger();
                writes::reflink(kept.path(), path, 0, 0)
            }
            Kind::InsertAndCollapse => {
                writes::allocate(path, FallocateFlags::INSERT_RANGE, offset, length)?;
                linger();
                writes::allocate(path, FallocateFlags::COLLAPSE_RANGE, offset, length)
            }
            Kind::SwapFoldersAndBack => {
                let swap = || {
                    rustix::fs::renameat_with(CWD, folder, CWD, other_folder, RenameFlags::EXCHANGE)
                };
                swap()?;
                linger();
                Ok(swap()?)
            }
            Kind::RenameFolder => fs::rename(folder, other_folder),
            Kind::Rename => fs::rename(path, other),
            Kind::Link => {
                let _ = fs::remove_file(other);
                fs::hard_link(path, other)
            }
            Kind::Remove => fs::remove_file(path),
            Kind::Create => fs::write(path, noise(self.count, offset as usize)),
            Kind::SetMode => {
                fs::set_permissions(path, fs::Permissions::from_mode(0o600 | edit.pages as u32))
            }
        }
    }
}

fn fill(root: &Path) {
    fs::create_dir_all(root.join("a/c")).unwrap();
    fs::create_dir(root.join("b")).unwrap();
    for (seed, name) in (1000..).zip(&FILES[..6]) {
        let size = if name.ends_with("small") { PAGE } else { LARGE };
        fs::write(root.join(name), noise(seed, size as usize)).unwrap();
    }
}

fn no_change_is_missed(filesystem: &str) {
    let disk = Mounted::new(filesystem, 512);
    let target_disk = Mounted::new("ext4", 256);
    let cases = std::env::var("PROPTEST_CASES").map_or(12, |cases| cases.parse().unwrap());
    // The timing differs from run to run, so a smaller case would say little.
    let config = ProptestConfig {
        max_shrink_iters: 0,
        ..ProptestConfig::with_cases(cases)
    };
    let way = || {
        prop::sample::select(vec![
            Way::Compared,
            Way::Patched,
            Way::SetAside,
            Way::Staged,
        ])
    };
    proptest!(config, |(rounds in prop::collection::vec(([edits(), edits()], way(), way()), 4))| {
        let mut follower = Follower::new(&disk.path(), &target_disk.path());
        let root = follower.pair.source.clone();
        fill(&root);
        let mut writers = [0, 1 << 32].map(|count| Writer { root: &root, mapped: HashMap::new(), count });
        for (round, while_written, at_rest) in &rounds {
            follower.way = *while_written;
            std::thread::scope(|scope| {
                let work = writers.iter_mut().zip(round);
                let threads: Vec<_> = work.map(|(writer, edits)| scope.spawn(|| writer.run(edits))).collect();
                follower.draft();
                while !threads.iter().all(|thread| thread.is_finished()) {
                    follower.draft();
                }
            });
            follower.way = *at_rest;
            follower.catch_up();
        }
    });
}

#[test]
fn no_change_is_missed_on_ext4() {
    no_change_is_missed("ext4");
}

#[test]
fn no_change_is_missed_on_xfs() {
    no_change_is_missed("xfs");
}

#[test]
fn no_change_is_missed_on_btrfs() {
    no_change_is_missed("btrfs");
}

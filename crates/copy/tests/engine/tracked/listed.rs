//! What a scan must list although the file looks as it did: the races that a random test meets too rarely.

use super::follower::{run, scratch_in};
use super::writes::{self, DirectWrites};
use crate::fixture::*;
use holdfast_track::{Change, Checkpoint, Fallback, ScanControl, Subject, Tracker};
use rustix::fs::FallocateFlags;
use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const SIZE: u64 = 4 << 20;
const SPOT: u64 = 1 << 20;
const LENGTH: u64 = 128 << 10;

struct Scanner {
    tracker: Tracker,
    root: File,
    file: PathBuf,
    since: Option<Checkpoint>,
    fallback: Option<Fallback>,
}

impl Scanner {
    fn new(disk: &Path, prepare: impl FnOnce(&Path)) -> Self {
        let root = tempfile::tempdir_in(disk).unwrap().keep();
        let file = root.join("file");
        fs::write(&file, noise(1, SIZE as usize)).unwrap();
        prepare(&file);
        let mut scanner = Self {
            tracker: Tracker::new(scratch_in(&std::env::temp_dir())),
            root: File::open(root).unwrap(),
            file,
            since: None,
            fallback: None,
        };
        assert!((0..1000).any(|_| scanner.scan(None).is_empty()));
        scanner
    }

    /// What is listed inside the root.
    fn scan(&mut self, missed: Option<u64>) -> Vec<Change> {
        let subject = Subject::Live(self.root.as_fd());
        let scanned = self
            .tracker
            .scan(subject, self.since, &ScanControl::default());
        let mut changes = scanned.unwrap();
        self.since = Some(changes.checkpoint);
        self.fallback = changes.fallback.clone();
        missed
            .into_iter()
            .for_each(|inode| changes.note_missed(inode));
        let all = std::iter::from_fn(|| changes.take().ok()).skip(1);
        all.filter(|change| *change != Change::End).collect()
    }

    fn lists_the_spot(&mut self) -> bool {
        self.scan(None).iter().any(|change| match change {
            Change::Range(range) => range.contains(&SPOT),
            other => matches!(other, Change::Whole { .. }),
        })
    }
}

#[test]
fn data_that_became_a_hole_again_is_listed() {
    let empty: [fn(&Path); 3] = [
        |file| writes::punch(file, SPOT, SIZE).unwrap(),
        |file| writes::allocate(file, FallocateFlags::ZERO_RANGE, SPOT, SIZE - SPOT).unwrap(),
        |file| {
            let file = File::options().write(true).open(file).unwrap();
            file.set_len(SPOT)
                .and_then(|()| file.set_len(SIZE))
                .unwrap();
        },
    ];
    for filesystem in ["ext4", "xfs"] {
        let disk = Mounted::new(filesystem, 320);
        for empty in empty {
            let mut scanner = Scanner::new(&disk.path(), empty);
            write_at(&scanner.file, SPOT, b"seen by a reader");
            empty(&scanner.file);
            assert!(scanner.lists_the_spot(), "{filesystem}");
        }
    }
}

#[test]
fn a_new_sparse_file_with_a_deleted_ones_inode_number_is_listed() {
    let make_sparse = |file: &Path| {
        fs::remove_file(file).unwrap();
        File::create_new(file).unwrap().set_len(SIZE).unwrap();
    };
    let disk = Mounted::new("ext4", 64);
    let mut scanner = Scanner::new(&disk.path(), make_sparse);
    let inode = fs::metadata(&scanner.file).unwrap().ino();
    write_at(&scanner.file, SPOT, b"seen by a reader");
    make_sparse(&scanner.file);
    assert_eq!(fs::metadata(&scanner.file).unwrap().ino(), inode);
    assert!(scanner.lists_the_spot());
}

#[test]
fn extents_that_were_shifted_and_shifted_back_are_listed() {
    for filesystem in ["ext4", "xfs"] {
        let disk = Mounted::new(filesystem, 320);
        let mut scanner = Scanner::new(&disk.path(), |_| ());
        for flags in [FallocateFlags::INSERT_RANGE, FallocateFlags::COLLAPSE_RANGE] {
            writes::allocate(&scanner.file, flags, 0, LENGTH).unwrap();
        }
        assert!(scanner.lists_the_spot(), "{filesystem}");
    }
}

#[test]
fn extents_that_a_reflink_brought_back_are_listed() {
    let disk = Mounted::new("xfs", 320);
    let [kept, other] = ["kept", "other"].map(|name| disk.path().join(name));
    fs::write(&kept, "").unwrap();
    fs::write(&other, noise(2, SIZE as usize)).unwrap();
    let mut scanner = Scanner::new(&disk.path(), |file| {
        writes::reflink(file, &kept, 0, 0).unwrap()
    });
    writes::reflink(&other, &scanner.file, SPOT, LENGTH).unwrap();
    writes::reflink(&kept, &scanner.file, SPOT, LENGTH).unwrap();
    assert!(scanner.lists_the_spot());
}

#[test]
fn what_a_reader_missed_is_listed_again() {
    let disk = Mounted::new("ext4", 64);
    let mut scanner = Scanner::new(&disk.path(), |_| ());
    let file = fs::metadata(&scanner.file).unwrap().ino();
    let folder = scanner.root.metadata().unwrap().ino();
    for inode in [file, folder] {
        assert_eq!(scanner.scan(Some(inode)), []);
        assert!(scanner.lists_the_spot());
    }
}

struct Frozen(PathBuf);

impl Drop for Frozen {
    fn drop(&mut self) {
        run("fsfreeze", &["--unfreeze"], &[&self.0]);
    }
}

#[test]
fn a_write_stays_listed_until_a_scan_begins_after_it_landed() {
    for filesystem in ["ext4", "xfs"] {
        let outer = Mounted::new("xfs", 512);
        let disk = Mounted::within(&outer.path(), filesystem, 320);
        let mut scanner = Scanner::new(&disk.path(), |_| ());
        rustix::fs::syncfs(&scanner.root).unwrap();
        let mut direct = DirectWrites::new();
        run("fsfreeze", &["--freeze"], &[&outer.path()]);
        let frozen = Frozen(outer.path());
        direct.submit(&scanner.file, SPOT, 1, 7).unwrap();
        for _ in 0..3 {
            assert!(scanner.lists_the_spot(), "{filesystem}");
            assert_eq!(scanner.fallback, Some(Fallback::NeverIdle));
        }
        drop(frozen);
        drop(direct);
        assert!(scanner.lists_the_spot(), "{filesystem}");
        assert!(!scanner.lists_the_spot(), "{filesystem}");
    }
}

#[test]
fn one_huge_write_is_marked_from_its_first_block_to_its_last() {
    let disk = Mounted::new("xfs", 320);
    let mut scanner = Scanner::new(&disk.path(), |file| write_at(file, 0, &vec![1; 64 << 20]));
    DirectWrites::new()
        .submit(&scanner.file, SPOT, 10_000, 7)
        .unwrap();
    let listed = scanner.scan(None);
    let [Change::Part { .. }, Change::Range(range), ..] = &listed[..] else {
        panic!("{listed:?}");
    };
    let end = SPOT + 10_000 * writes::PAGE;
    assert!((SPOT - LENGTH..=SPOT).contains(&range.start), "{range:?}");
    assert!((end..end + LENGTH).contains(&range.end), "{range:?}");
}

#[test]
fn a_neighbours_scans_on_the_same_device_hide_no_write() {
    let disk = Mounted::new("ext4", 64);
    let mut scanner = Scanner::new(&disk.path(), |_| {});
    let mut neighbour = Scanner::new(&disk.path(), |_| {});
    write_at(&scanner.file, SPOT, b"news");
    File::open(&scanner.file).unwrap().sync_all().unwrap();
    for _ in 0..3 {
        assert_eq!(neighbour.scan(None), []);
    }
    assert!(scanner.lists_the_spot());
}

#[test]
fn this_kernel_passes_the_check() {
    assert_eq!(holdfast_track::check_kernel(), Ok(()));
}

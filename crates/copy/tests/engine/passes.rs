use crate::fixture::*;
use holdfast_copy::{Control, Error, Root};
use proptest::prelude::*;
use rustix::fs::{FallocateFlags, fallocate};
use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;
use std::time::{Duration, Instant};

const BLOCK: u64 = 64 << 10;

fn punch(path: &Path, offset: u64, length: u64) -> std::io::Result<()> {
    let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    Ok(fallocate(
        File::options().write(true).open(path)?,
        flags,
        offset,
        length,
    )?)
}

#[test]
fn every_kind_of_file_arrives_identical_and_is_not_sent_twice() {
    let pair = Pair::new();
    fill_with_every_kind(&pair.source);
    pair.try_pass(&Control::default()).unwrap();
    for root in [&pair.source, &pair.target] {
        assert_eq!(fs::metadata(root.join("empty")).unwrap().atime(), -86_400);
        assert_eq!(
            extents(&root.join("sparse")),
            [(8192, 12288), (3 << 20, (3 << 20) + (80 << 10))]
        );
        assert_eq!(extents(&root.join("zeros")), [(0, 200_000)]);
    }
    pair.assert_same();
    assert_eq!(pair.pass().sent, 0);
}

#[test]
fn a_change_that_leaves_the_times_alone_sends_one_block() {
    let pair = Pair::new();
    let file = pair.source.join("large");
    fs::write(&file, noise(1, 4 << 20)).unwrap();
    set_times(&file, 1000);
    assert_eq!(pair.pass().sent, 4 << 20);
    write_at(&file, 1_000_000, b"changed");
    set_times(&file, 1000);
    assert_eq!(pair.pass().sent, BLOCK);
}

#[test]
fn damage_to_the_target_is_repaired() {
    let pair = Pair::new();
    fill_with_every_kind(&pair.source);
    pair.pass();
    write_at(&pair.target.join("deep/large"), 5, b"torn");
    write_at(&pair.target.join("sparse"), 1 << 20, b"stray");
    set_attribute(&pair.target.join("zeros"), "user.stray", b"1");
    // Made anew in a folder with a default ACL, it must not inherit one.
    fs::remove_file(pair.target.join("a-link")).unwrap();
    fs::create_dir_all(pair.target.join("a-link/in/the/way")).unwrap();
    fs::rename(
        pair.source.join("program"),
        pair.source.join("deep/program"),
    )
    .unwrap();
    pair.pass();
    assert_eq!(extents(&pair.target.join("sparse")).len(), 2);
}

#[test]
fn a_cancelled_pass_resumes_and_a_limit_holds() {
    let pair = Pair::new();
    let control = Control::default();
    let started = Instant::now();
    fs::write(pair.source.join("large"), noise(1, 16 << 20)).unwrap();
    control.limit(Some(2 << 20));
    std::thread::scope(|scope| {
        let pass = scope.spawn(|| pair.try_pass(&control));
        while control.progress().sent < 1 << 20 {
            std::thread::sleep(Duration::from_millis(5));
        }
        control.cancel();
        assert!(matches!(pass.join().unwrap(), Err(Error::Cancelled)));
    });
    assert!(started.elapsed() >= Duration::from_millis(400));
    assert_eq!(pair.pass().sent, (16 << 20) - control.progress().sent);
}

#[test]
fn an_image_keeps_its_size_and_its_room() {
    let pair = Pair::new();
    let from = pair.source.join("image");
    let to = pair.target.join("image");
    let open = |path, size| {
        let file = File::options()
            .read(true)
            .write(true)
            .create_new(true)
            .open(path)
            .unwrap();
        fallocate(&file, FallocateFlags::empty(), 0, size).unwrap();
        file
    };
    let source = open(&from, 4 << 20);
    let target = open(&to, 8 << 20);
    let copy = |source: &File, target: &File| {
        pass(
            Root::Image(source.as_fd()),
            Root::Image(target.as_fd()),
            &Control::default(),
        )
    };
    write_at(&from, 0, &noise(1, 1 << 20));
    write_at(&from, 2 << 20, &[0; 1 << 20]);
    assert_eq!(copy(&source, &target).unwrap().sent, 1 << 20);
    write_at(&from, 0, &[0; BLOCK as usize]);
    punch(&from, 2 * BLOCK + 4096, 2 * BLOCK).unwrap();
    copy(&source, &target).unwrap();
    assert!(fs::read(&to).unwrap() == [fs::read(&from).unwrap(), vec![0; 4 << 20]].concat());
    assert!(target.metadata().unwrap().blocks() * 512 >= 8 << 20);
    assert!(
        copy(&target, &source)
            .unwrap_err()
            .to_string()
            .contains("larger than the target")
    );
}

#[test]
fn reflinks_share_blocks_where_the_filesystem_has_them() {
    let xfs = Mounted::new("xfs", 320);
    let pair = Pair::within(&xfs.path());
    fill_with_every_kind(&pair.source);
    (0..300).for_each(|index| {
        fs::write(pair.source.join(format!("f{index}")), noise(index, 100)).unwrap()
    });
    // Two real copies would not fit.
    fs::write(pair.source.join("large"), vec![7; 150 << 20]).unwrap();
    assert_eq!(pair.pass().sent, 0);
}

#[test]
fn a_full_target_names_the_file() {
    let small = Mounted::new("ext4", 4);
    let mut pair = Pair::new();
    pair.target = small.path();
    fs::create_dir(pair.source.join("folder")).unwrap();
    fs::write(pair.source.join("folder/large"), noise(1, 8 << 20)).unwrap();
    let error = pair.try_pass(&Control::default()).unwrap_err();
    assert!(
        error.is_lasting()
            && error
                .to_string()
                .starts_with("cannot write \"folder/large\": No space"),
        "{error}"
    );
}

#[test]
fn a_mount_inside_the_source_is_not_crossed() {
    let inner = Mounted::new("ext4", 4);
    let mut pair = Pair::new();
    pair.source = inner.path().parent().unwrap().into();
    let error = pair.try_pass(&Control::default()).unwrap_err();
    assert!(
        error.is_lasting()
            && error
                .to_string()
                .contains("\"mounted\": something is mounted there"),
        "{error}"
    );
}

#[test]
fn a_tree_deeper_than_any_path_is_copied() {
    use rustix::fs::{Mode, OFlags, mkdirat, openat};
    let pair = Pair::new();
    let name = "d".repeat(100);
    let descend = |root: &Path, create: bool| {
        (0..150).fold(
            File::open(root).unwrap().into(),
            |folder: std::os::fd::OwnedFd, _| {
                if create {
                    mkdirat(&folder, &name, Mode::RWXU).unwrap();
                }
                openat(&folder, &name, OFlags::RDONLY, Mode::empty()).unwrap()
            },
        )
    };
    descend(&pair.source, true);
    pair.try_pass(&Control::default()).unwrap();
    descend(&pair.target, false);
    fs::remove_dir_all(pair.source.join(&name)).unwrap();
    pair.pass();
}

/// One random edit. Most of them fail, for want of the entry or because one is in the way, and that is fine.
fn edit(
    root: &Path,
    (kind, first, second, amount): (u8, usize, usize, u64),
) -> std::io::Result<()> {
    const NAMES: [&str; 8] = ["a", "b", "c", "a/a", "a/b", "b/a", "a/a/a", "a.b"];
    let path = root.join(NAMES[first]);
    let other = root.join(NAMES[second]);
    let open = || {
        File::options()
            .create(true)
            .truncate(false)
            .write(true)
            .open(&path)
    };
    match kind {
        0 | 1 => std::os::unix::fs::FileExt::write_all_at(
            &open()?,
            &noise(amount, amount as usize % 90_000),
            amount,
        ),
        2 => open()?.set_len(amount),
        3 => punch(&path, amount / 2, amount + 1),
        4 => fs::create_dir_all(path),
        5 => fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)),
        6 => fs::rename(path, other),
        7 | 8 => fs::hard_link(path, other),
        _ => symlink("no/such/file", path),
    }
}

fn edits() -> impl Strategy<Value = Vec<(u8, usize, usize, u64)>> {
    prop::collection::vec((0..10u8, 0..8usize, 0..8usize, 0..300_000u64), 0..25)
}

#[test]
fn any_target_becomes_any_source_even_one_that_changed_during_a_pass() {
    // Each pass syncs its filesystem, so this one is kept apart from the machine's.
    let disk = Mounted::new("ext4", 64);
    proptest!(ProptestConfig::with_cases(64), |(before in edits(), during in edits(), after in edits())| {
        let pair = Pair::within(&disk.path());
        let apply = |edits: &[_]| edits.iter().for_each(|one| drop(edit(&pair.source, *one)));
        apply(&before);
        pair.pass();
        std::thread::scope(|scope| {
            scope.spawn(|| apply(&during));
            pair.try_pass(&Control::default()).unwrap();
        });
        pair.pass();
        apply(&after);
        pair.pass();
    });
}

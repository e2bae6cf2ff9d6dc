//! How much a tracked pass reads, and when it compares everything again.

use super::follower::{FILESYSTEMS, Follower, run, scratch_in};
use super::writes::{DirectWrites, Mapped};
use crate::fixture::*;
use holdfast_copy::{Control, Error, Replica};
use holdfast_track::Tracker;
use std::fs::{self, File};
use std::path::Path;

const LARGE: u64 = 32 << 20;
/// The kernel writes a dirty folio whole, and a folio has up to 2 MiB.
const LITTLE: u64 = 3 << 20;

fn with_large_file(disk: &Path, target_disk: &Path) -> Follower {
    let mut follower = Follower::new(disk, target_disk);
    let large = follower.pair.source.join("large");
    fs::write(large, noise(1, 1 << 20).repeat(32)).unwrap();
    follower.draft();
    follower
}

fn reads_little_of_a_changed_file(follower: &mut Follower) {
    follower.settle();
    write_at(&follower.pair.source.join("large"), 20 << 20, b"changed");
    let progress = follower.catch_up();
    assert_eq!(follower.replica.tracking().caveat, None);
    assert_eq!(progress.sent, 64 << 10);
    assert!(progress.done <= LITTLE, "{progress:?}");
}

#[test]
fn a_pass_reads_only_what_changed() {
    for filesystem in FILESYSTEMS {
        let disk = Mounted::new(filesystem, 320);
        let target_disk = Mounted::new("xfs", 320);
        let mut follower = with_large_file(&disk.path(), &target_disk.path());
        let source = follower.pair.source.clone();
        for index in 0..100 {
            let folder = source.join(format!("folder-{}", index % 20));
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join(index.to_string()), "small").unwrap();
        }
        reads_little_of_a_changed_file(&mut follower);
        follower.settle();
        fs::write(source.join("folder-7/47"), "other").unwrap();
        fs::remove_file(source.join("folder-9/9")).unwrap();
        assert_eq!(follower.catch_up().done, 5, "{filesystem}");
    }
}

#[test]
fn every_kind_of_file_is_followed() {
    for filesystem in ["ext4", "btrfs"] {
        let disk = Mounted::new(filesystem, 512);
        let target_disk = Mounted::new("ext4", 512);
        let mut follower = Follower::new(&disk.path(), &target_disk.path());
        follower.draft();
        fill_with_every_kind(&follower.pair.source);
        follower.catch_up();
        let source = &follower.pair.source;
        fs::rename(source.join("deep"), source.join("renamed")).unwrap();
        set_attribute(&source.join("zeros"), "user.new", b"1");
        follower.catch_up();
    }
}

#[test]
fn a_page_that_is_already_dirty_can_change_with_no_trace_in_the_times() {
    for filesystem in FILESYSTEMS {
        let disk = Mounted::new(filesystem, 320);
        let target_disk = Mounted::new("ext4", 64);
        let mut follower = Follower::new(&disk.path(), &target_disk.path());
        let small = follower.pair.source.join("small");
        fs::write(&small, [0; 4096]).unwrap();
        let mapped = Mapped::new(&small, 4096).unwrap();
        follower.draft();
        for count in 1..20_u64 {
            mapped.write(0, &count.to_le_bytes()).unwrap();
            follower.catch_up();
        }
    }
}

#[test]
fn an_image_is_followed_block_by_block() {
    for filesystem in FILESYSTEMS {
        let disk = Mounted::new(filesystem, 320);
        let target_disk = Mounted::new("ext4", 128);
        let mut follower = Follower::new(&disk.path(), &target_disk.path());
        let [from, to] = [&follower.pair.source, &follower.pair.target].map(|it| it.join("image"));
        for path in [&from, &to] {
            let image = File::create_new(path).unwrap();
            let _ = rustix::fs::ioctl_setflags(&image, rustix::fs::IFlags::NOCOW);
            rustix::fs::fallocate(&image, rustix::fs::FallocateFlags::empty(), 0, LARGE).unwrap();
        }
        DirectWrites::new().submit(&from, 0, 4096, 1).unwrap();
        assert_eq!(
            follower
                .try_pass("image", &Control::default())
                .unwrap()
                .sent,
            16 << 20
        );
        for (offset, byte) in [(1 << 20, 2), (1 << 20, 3), (1 << 20, 0), (20 << 20, 4)] {
            DirectWrites::new().submit(&from, offset, 32, byte).unwrap();
            let progress = follower.try_pass("image", &Control::default()).unwrap();
            assert!(progress.done <= 512 << 10, "{filesystem}: {progress:?}");
            assert!(
                fs::read(&from).unwrap() == fs::read(&to).unwrap(),
                "{filesystem}"
            );
        }
    }
}

#[test]
fn after_a_restart_of_either_end_or_a_broken_pass_everything_is_compared() {
    let disk = Mounted::new("ext4", 128);
    let target_disk = Mounted::new("ext4", 128);
    let scratch = scratch_in(&target_disk.path());
    let mut follower = with_large_file(&disk.path(), &target_disk.path());
    let break_a_pass = |follower: &mut Follower| {
        write_at(&follower.pair.source.join("large"), 0, &noise(2, 4 << 20));
        let control = Control::default();
        control.limit(Some(1 << 20));
        std::thread::scope(|scope| {
            let pass = scope.spawn(|| follower.try_pass(".", &control));
            while control.progress().sent == 0 {
                std::thread::yield_now();
            }
            control.cancel();
            assert!(matches!(pass.join().unwrap(), Err(Error::Cancelled)));
        });
    };
    let gaps: [&dyn Fn(&mut Follower); 3] = [
        &|follower| follower.tracker = Tracker::new(scratch.clone()),
        &|follower| follower.replica = Replica::new(scratch.clone()),
        &break_a_pass,
    ];
    for gap in gaps {
        follower.settle();
        gap(&mut follower);
        write_at(&follower.pair.target.join("large"), 30 << 20, b"torn");
        assert_eq!(follower.draft().done, LARGE);
        assert!(!follower.replica.tracking().is_incremental);
        follower.pair.assert_same();
    }
}

#[test]
fn what_cannot_be_tracked_is_compared_and_the_cause_is_named() {
    let disk = Mounted::new("ext4", 128);
    let target_disk = Mounted::new("ext4", 128);
    let image = disk.path().with_file_name("image");
    let remounts = [
        (&["-oloop,data=journal"][..], "data=journal"),
        (&["-ttmpfs"][..], "not ext4, XFS or btrfs"),
    ];
    for (options, cause) in remounts {
        run("umount", &[], &[&disk.path()]);
        run("mount", options, &[&image, &disk.path()]);
        let mut follower = Follower::new(&disk.path(), &target_disk.path());
        let large = follower.pair.source.join("large");
        for seed in 0..3 {
            write_at(&large, 0, &noise(seed, 1 << 20));
            assert_eq!(
                follower.try_pass(".", &Control::default()).unwrap().done,
                1 << 20
            );
            follower.pair.assert_same();
        }
        let caveat = follower.replica.tracking().caveat.clone().unwrap();
        assert!(caveat.contains(cause), "{caveat}");
    }
}

#[test]
fn a_nested_subvolume_which_no_snapshot_holds_is_still_copied() {
    let disk = Mounted::new("btrfs", 320);
    let target_disk = Mounted::new("ext4", 64);
    let mut follower = Follower::new(&disk.path(), &target_disk.path());
    let nested = follower.pair.source.join("nested");
    run("btrfs", &["subvolume", "create"], &[&nested]);
    fs::write(nested.join("file"), "inside").unwrap();
    follower.try_pass(".", &Control::default()).unwrap();
    let copied = fs::read(follower.pair.target.join("nested/file")).unwrap();
    assert_eq!(copied, b"inside");
}

/// A loop device whose one partition is mounted.
struct Partitioned(String, tempfile::TempDir);

impl Drop for Partitioned {
    fn drop(&mut self) {
        let _ = rustix::mount::unmount(
            self.1.path().join("mounted"),
            rustix::mount::UnmountFlags::DETACH,
        );
        run("losetup", &["-d", &self.0], &[]);
    }
}

#[test]
fn blocks_are_tracked_on_a_partition() {
    let home = tempfile::tempdir().unwrap();
    let [image, node, point] = ["image", "node", "mounted"].map(|name| home.path().join(name));
    File::create(&image).unwrap().set_len(256 << 20).unwrap();
    let disk = Partitioned(
        run("losetup", &["--find", "--show", "--partscan"], &[&image]),
        home,
    );
    run("addpart", &[&disk.0, "1", "100008", "300000"], &[]);
    let name = disk.0.trim_start_matches("/dev/");
    let number = fs::read_to_string(format!("/sys/class/block/{name}p1/dev")).unwrap();
    let (major, minor) = number.trim().split_once(':').unwrap();
    run("mknod", &[node.to_str().unwrap(), "b", major, minor], &[]);
    run("mkfs.ext4", &["-q"], &[&node]);
    fs::create_dir(&point).unwrap();
    run("mount", &[], &[&node, &point]);
    let target_disk = Mounted::new("ext4", 128);
    reads_little_of_a_changed_file(&mut with_large_file(&point, &target_disk.path()));
}

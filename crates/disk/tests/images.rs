//! Image volumes on real filesystems and loop devices.

mod rig;

use holdfast_disk::filesystem::Filesystem::{Ext4, Xfs};
use holdfast_disk::mount::MountOptions;
use holdfast_disk::{Error, Record, Stage, Volume};
use rig::*;
use std::fs::File;
use std::os::unix::fs::FileExt;

#[test]
fn room_stays_allocated_through_mkfs_and_fstrim_unless_sparse() {
    for pool in ["ext4", "xfs", "btrfs"] {
        let rig = Rig::new(pool);
        for (filesystem, size, sparse) in [
            (Ext4, 200 * MIB, false),
            (Xfs, 300 * MIB, false),
            (Ext4, 200 * MIB, true),
        ] {
            let volume = rig.mounted(Record {
                sparse,
                ..image(Some(filesystem), size)
            });
            store(&rig.path("target/file"), 64 * MIB).unwrap();
            rig.sh("rm target/file; sync -f target; fstrim target || true; sync -f disk");
            let allocated = volume.allocated_bytes().unwrap().unwrap();
            assert!(
                if sparse {
                    allocated < 32 * MIB
                } else {
                    allocated >= size
                },
                "{allocated} for {filesystem:?} on {pool}"
            );
            // The devices that others are offered keep their discards.
            assert!(
                rig.sh("findmnt -no SOURCE target")["/dev/loop".len()..]
                    .parse::<u32>()
                    .unwrap()
                    >= 3000
            );
            assert_eq!(rig.sh("losetup -nO DIO $(findmnt -no SOURCE target)"), "1");
            rig.erase(volume);
        }
    }
}

#[test]
fn pods_share_one_device_which_goes_with_the_last() {
    let rig = Rig::new("xfs");
    let mut volume = rig.mounted(image(Some(Ext4), 32 * MIB));
    let target = rig.path("target");
    let other = rig.path("other");
    volume
        .publish(&other, &MountOptions::parse(&[], true))
        .unwrap();
    assert_eq!(
        (
            rig.sh("echo shared >target/file; ! touch other/new; cat other/file"),
            rig.loops()
        ),
        ("shared".into(), 1)
    );
    assert!(!volume.usage().unwrap().unwrap().read_only);
    volume.unpublish(&target).unwrap();
    assert!(matches!(volume.begin_erase(), Err(Error::NotNow(_))));
    volume.unpublish(&other).unwrap();
    rig.assert_no_loops();
}

#[test]
fn a_bad_mount_option_is_not_taken_for_damage() {
    let rig = Rig::new("xfs");
    let mut volume = rig.create(image(Some(Ext4), 32 * MIB));
    let mut publish = |option: &str| {
        volume.publish(
            &rig.path("target"),
            &MountOptions::parse(&[option.into()], false),
        )
    };
    assert!(matches!(publish("nonsense"), Err(Error::Invalid(_))));
    assert!(matches!(
        publish("data=journal,dax=always"),
        Err(Error::Invalid(_))
    ));
    rig.assert_no_loops();
    publish("commit=17").unwrap();
    assert!(
        rig.sh("findmnt -no OPTIONS target").contains("commit=17")
            && volume.record.damage.is_none()
    );
}

#[test]
fn a_damaged_image_is_an_error_and_is_never_formatted_again() {
    let rig = Rig::new("xfs");
    for record in [image(Some(Ext4), 32 * MIB), image(Some(Xfs), 300 * MIB)] {
        let mut volume = rig.mounted(record.clone());
        let target = rig.path("target");
        let path = volume.path();
        rig.sh("echo kept >target/file");
        volume.unpublish(&target).unwrap();
        rig.assert_no_loops();
        let file = File::options().read(true).write(true).open(&path).unwrap();
        let mut start = [0; 4096];
        file.read_exact_at(&mut start, 0).unwrap();
        file.write_all_at(&[0; 4096], 0).unwrap();
        let sum = || rig.sh(&format!("cksum {}", path.display()));
        let before = sum();

        assert!(matches!(
            volume.publish(&target, &writable()),
            Err(Error::Damaged(_))
        ));
        assert!(rig.open().unwrap().record.damage.is_some());
        assert!(matches!(volume.create(), Err(Error::Conflict(_))));
        assert!(matches!(
            Volume {
                pool: rig.pool(),
                record
            }
            .create(),
            Err(Error::Conflict(_))
        ));
        assert_eq!(sum(), before);
        rig.assert_no_loops();

        file.write_all_at(&start, 0).unwrap();
        volume.publish(&target, &writable()).unwrap();
        assert_eq!(
            (rig.sh("cat target/file"), &volume.record.damage),
            ("kept".into(), &None)
        );
        rig.erase(volume);
    }
}

#[test]
fn an_unclean_ext4_is_checked_before_it_is_mounted() {
    let rig = Rig::new("xfs");
    let mut volume = rig.mounted(image(Some(Ext4), 32 * MIB));
    let target = rig.path("target");
    let path = volume.path().display().to_string();
    rig.sh("echo kept >target/file");
    volume.unpublish(&target).unwrap();
    rig.assert_no_loops();
    rig.sh(&format!(
        "debugfs -w -R 'sif file links_count 5' {path}; debugfs -w -R 'ssv state 2' {path}"
    ));
    volume.publish(&target, &writable()).unwrap();
    assert_eq!(rig.sh("stat -c %h target/file; ls -A target"), "1\nfile");
}

#[test]
fn a_raw_device_is_blank_honours_read_only_and_grows() {
    let rig = Rig::with("64M", "mkfs.ext4", "rw");
    for _tenant in 0..2 {
        let mut volume = rig.mounted(image(None, 32 * MIB));
        assert_eq!(rig.sh("tr -d '\\0' <target | wc -c"), "0");
        rig.sh("yes | dd of=target bs=1M count=32 iflag=fullblock conv=fsync");
        volume
            .publish(&rig.path("other"), &MountOptions::parse(&[], true))
            .unwrap();
        assert_eq!(
            rig.sh("! dd if=/dev/zero of=other count=1 conv=fsync || exit 1; head -c 1 other"),
            "y"
        );
        volume.grow(40 * MIB, 40 * MIB).unwrap();
        volume.expand().unwrap();
        assert_eq!(
            rig.sh("blockdev --getsize64 target other"),
            format!("{0}\n{0}", 40 * MIB)
        );
        volume.tend().unwrap();
        assert_eq!(rig.loops(), 2);
        volume.unpublish(&rig.path("other")).unwrap();
        rig.erase(volume);
    }
}

#[test]
fn a_device_on_another_pools_image_of_the_same_name_is_left_alone() {
    let theirs = Rig::new("ext4");
    let ours = Rig::new("ext4");
    theirs.sh("truncate -s 1M disk/pool/.holdfast/volumes/pvc-test; losetup -f disk/pool/.holdfast/volumes/pvc-test");
    ours.erase(ours.mounted(image(None, MIB)));
    assert_eq!(theirs.loops(), 1);
}

#[test]
fn no_room_leaves_nothing_behind() {
    let rig = Rig::with("64M", "mkfs.ext4", "rw");
    let free = || rig.pool().space().unwrap().available_bytes / MIB;
    let mut volume = Volume {
        pool: rig.pool(),
        record: image(Some(Ext4), 100 * MIB),
    };
    assert!(matches!(volume.create(), Err(Error::NoRoom(_))));
    volume.abandon().unwrap();
    rig.assert_clean();

    let mut volume = rig.create(image(None, 16 * MIB));
    let before = free();
    assert!(matches!(
        volume.grow(100 * MIB, 100 * MIB),
        Err(Error::NoRoom(_))
    ));
    rig.sh("sync -f disk");
    assert_eq!(
        (rig.open().unwrap().record.size_bytes, volume.record.stage),
        (16 * MIB, Stage::Made)
    );
    assert!(free() + 1 >= before);
}

#[test]
fn xfs_grows_under_a_read_only_mount() {
    let rig = Rig::new("ext4");
    let mut volume = rig.create(image(Some(Xfs), 300 * MIB));
    volume
        .publish(&rig.path("target"), &MountOptions::parse(&[], true))
        .unwrap();
    let before = volume.usage().unwrap().unwrap().total_bytes;
    volume.grow(500 * MIB, 500 * MIB).unwrap();
    volume.expand().unwrap();
    assert_eq!(
        volume.usage().unwrap().unwrap().total_bytes,
        before + 200 * MIB
    );
}

#[test]
fn a_stopped_filesystem_is_reported_and_is_mounted_anew_only_once_its_pod_has_gone() {
    for (filesystem, size) in [(Ext4, 32 * MIB), (Xfs, 300 * MIB)] {
        let rig = Rig::new("xfs");
        let mut volume = rig.mounted(image(Some(filesystem), size));
        let target = rig.path("target");
        let other = rig.path("other");
        // A shared block is written to a new place, and a full disk has none.
        rig.sh(&format!(
            "echo kept >target/file; sync -f target
            cp --reflink disk/pool/.holdfast/volumes/{ID} disk/twin; sync -f disk
            for size in 1G 64M 4M 256K 4K; do while fallocate -l $size disk/filler-$((n += 1)); do :; done; done
            for try in $(seq 200); do touch target/$try && sync target/$try || failed=1; done; test -n \"$failed\"
            rm disk/filler-*; sync -f disk"
        ));
        assert!(
            volume
                .usage()
                .unwrap()
                .is_some_and(|usage| usage.read_only && usage.used_bytes > 0),
            "{filesystem:?}"
        );
        assert!(volume.is_in_use().unwrap());
        volume.flush().unwrap();
        let refusal = volume.publish(&other, &writable()).unwrap_err();
        assert!(
            matches!(refusal, Error::NotNow(_)),
            "{filesystem:?}: {refusal}"
        );

        volume.unpublish(&target).unwrap();
        volume.publish(&target, &writable()).unwrap();
        assert_eq!(
            rig.sh("echo more >>target/file; sync target/file; cat target/file"),
            "kept\nmore"
        );
        assert!(!volume.usage().unwrap().unwrap().read_only);
        rig.erase(volume);
    }
}

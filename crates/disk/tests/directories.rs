//! Pools and directory volumes on real filesystems.

mod rig;

use holdfast_disk::mount::MountOptions;
use holdfast_disk::mount_table::MountTable;
use holdfast_disk::{Error, Folder, Host, Pool, Record, Volume};
use rig::*;
use std::path::Path;

#[test]
fn a_pool_is_known_by_its_id_and_leaves_its_path_alone() {
    let rig = Rig::new("ext4");
    rig.sh("mkdir -m 1777 disk/shared; touch disk/shared/theirs; ln -s /disk/shared link");
    // An absolute link means the node's root, not this process's.
    let host = Host::open(rig.folder.path()).unwrap();
    let path = Path::new("/link");
    let at = host.locate(path, &MountTable::read().unwrap()).unwrap();
    assert_eq!(at.mount_point, Path::new("/disk"));
    let id = Pool::set_up(&host, path, &at.mount).unwrap().id;
    assert_eq!(
        rig.sh("stat -c %a disk/shared disk/shared/.holdfast; ls disk/shared"),
        "1777\n700\ntheirs"
    );
    assert!(Pool::open(&host, path, &id).is_ok());
    assert!(matches!(
        Pool::open(&host, Path::new("/disk/pool"), &id),
        Err(Error::Offline(_))
    ));

    rig.sh("umount -l disk");
    assert!(matches!(
        Pool::open(&host, path, &id),
        Err(Error::Offline(_))
    ));
    assert!(matches!(
        Pool::set_up(&host, Path::new("/disk/late"), &at.mount),
        Err(Error::Offline(_))
    ));
    assert_eq!(rig.sh("ls -A disk"), "");
}

#[test]
fn volumes_without_their_pools_id_get_no_new_one() {
    let rig = Rig::new("ext4");
    rig.create(directory(MIB));
    rig.sh("rm disk/pool/.holdfast/pool.json");
    assert!(matches!(
        Pool::find(&rig.host, &rig.path("disk/pool")),
        Err(Error::Damaged(_))
    ));
}

#[test]
fn mounting_never_creates_and_follows_nothing() {
    let rig = Rig::new("ext4");
    let mut volume = rig.create(directory(MIB));
    let path = volume.path().display().to_string();
    let target = rig.path("target");
    rig.sh(&format!("rmdir {path}"));
    assert!(matches!(
        volume.publish(&target, &writable()),
        Err(Error::Missing(_))
    ));
    rig.sh(&format!(
        "test ! -e {path}; mkdir disk/secret; ln -s ../../../secret {path}"
    ));
    assert!(matches!(
        volume.publish(&target, &writable()),
        Err(Error::Damaged(_))
    ));
    rig.sh(&format!(
        "rm {path}; mkdir {path}; mount --bind disk/secret {path}"
    ));
    assert!(matches!(
        volume.publish(&target, &writable()),
        Err(Error::Damaged(_))
    ));
    assert!(!target.exists() && !rig.open().unwrap().record.handed_out);
}

#[test]
fn a_new_volume_never_takes_over_data_or_leaves_its_pool() {
    let rig = Rig::new("ext4");
    rig.sh("mkdir disk/pool/theirs disk/pool/.holdfast/volumes/pvc-test; touch disk/pool/theirs/a disk/pool/.holdfast/volumes/pvc-test/a");
    let create = |record| {
        Volume {
            pool: rig.pool(),
            record,
        }
        .create()
    };
    assert!(matches!(create(directory(MIB)), Err(Error::Conflict(_))));
    assert!(matches!(
        create(Record {
            folder: Some("theirs".into()),
            ..directory(MIB)
        }),
        Err(Error::Conflict(_))
    ));
    for folder in ["../out", "/out", "", ".holdfast/records", "a//b"] {
        assert!(
            matches!(
                create(Record {
                    folder: Some(folder.into()),
                    ..directory(MIB)
                }),
                Err(Error::Invalid(_))
            ),
            "{folder}"
        );
    }
    assert!(matches!(
        create(Record {
            id: "../x".into(),
            ..directory(MIB)
        }),
        Err(Error::Invalid(_))
    ));
}

#[test]
fn mounts_are_repeatable_and_hold_off_an_erase() {
    let rig = Rig::new("btrfs");
    let mut volume = rig.mounted(directory(MIB));
    let target = rig.path("target");
    let other = rig.path("other");
    let read_only = MountOptions::parse(&[], true);
    volume.publish(&target, &writable()).unwrap();
    assert!(matches!(
        volume.publish(&target, &read_only),
        Err(Error::Conflict(_))
    ));
    volume.publish(&other, &read_only).unwrap();
    assert_eq!(
        store(&other.join("file"), 1).unwrap_err().kind(),
        std::io::ErrorKind::ReadOnlyFilesystem
    );
    volume.unpublish(&other).unwrap();

    // As the kubelet does for a subPath.
    rig.sh("mkdir target/part other; mount --bind target/part other");
    volume.unpublish(&target).unwrap();
    assert!(matches!(volume.begin_erase(), Err(Error::NotNow(_))));
    rig.sh("umount -l other");

    for change in [
        |record: &mut Record| record.trashed = true,
        |record: &mut Record| record.fence = Some("moving".into()),
    ] {
        volume.update(change).unwrap();
        assert!(matches!(
            rig.open().unwrap().publish(&target, &writable()),
            Err(Error::NotNow(_))
        ));
        volume
            .update(|record| {
                record.trashed = false;
                record.fence = None;
            })
            .unwrap();
    }
    assert!(volume.finish_erase().is_err() && volume.abandon().is_err());
    rig.erase(volume);
}

fn dig(mut folder: Folder, depth: usize) {
    for _ in 0..depth {
        folder.ensure_child("sibling", 0o700).unwrap();
        folder = Folder::new(
            std::os::fd::AsFd::as_fd(&folder.ensure_child("deeper", 0).unwrap())
                .try_clone_to_owned()
                .unwrap(),
            "deep",
        );
    }
}

#[test]
fn an_erase_takes_any_tree_and_nothing_outside_it() {
    for filesystem in ["ext4", "xfs", "btrfs"] {
        let rig = Rig::new(filesystem);
        let volume = rig.mounted(directory(MIB));
        rig.sh("mkdir disk/outside; echo safe >disk/outside/file; cd target; ln -s ../../../../outside link; ln -s / root; mkfifo fifo");
        rig.sh("cd target; mkdir locked .1; touch locked/file \"$(printf '\\377\\n.')\"; chattr +i locked/file locked; seq 3000 | xargs touch");
        rig.sh(if filesystem == "btrfs" {
            "btrfs subvolume create target/inner"
        } else {
            "mkdir target/inner"
        });
        dig(
            rig.host.folder(&rig.path("target/inner")).unwrap().unwrap(),
            5000,
        );
        rig.erase(volume);
        assert_eq!(rig.sh("cat disk/outside/file"), "safe");
    }
}

#[test]
fn an_erase_stops_at_a_mount() {
    let rig = Rig::new("ext4");
    let mut volume = rig.create(directory(MIB));
    let inner = volume.path().join("inner").display().to_string();
    rig.sh(&format!("mkdir disk/outside {inner}; echo safe >disk/outside/file; mount --bind disk/outside {inner}"));
    volume.begin_erase().unwrap();
    assert!(volume.finish_erase().is_err());
    assert_eq!(
        rig.sh(&format!("umount -l {inner}; cat disk/outside/file")),
        "safe"
    );
    rig.erase(volume);
}

#[test]
fn a_full_pool_can_be_erased_from() {
    let rig = Rig::with("32M", "mkfs.ext4", "rw");
    let volume = rig.mounted(directory(MIB));
    assert!(store(&rig.path("target/all"), 64 * MIB).is_err());
    rig.sh("n=0; while head -c 1024 /dev/zero >target/$n; do n=$((n+1)); done");
    rig.erase(volume);
}

#[test]
fn use_counts_blocks_once() {
    let rig = Rig::new("ext4");
    let volume = rig.mounted(directory(8 * MIB));
    store(&rig.path("target/file"), 3 * MIB).unwrap();
    rig.sh("cd target; ln file again; truncate -s 1G hollow; ln -s / root");
    let usage = volume.usage().unwrap().unwrap();
    assert_eq!(
        (
            usage.total_bytes,
            usage.used_bytes,
            usage.available_bytes,
            usage.used_inodes
        ),
        (8 * MIB, 3 * MIB, 5 * MIB, 4)
    );
    assert!(!volume.check().unwrap());
}

#[test]
fn btrfs_quotas_hold_grow_and_reach_older_volumes() {
    let rig = Rig::new("btrfs");
    let mut volume = rig.mounted(directory(32 * MIB));
    assert!(!rig.pool().has_quotas().unwrap() && !volume.check().unwrap());
    rig.sh("btrfs quota enable disk; btrfs quota rescan -W disk");
    volume.tend().unwrap();
    assert!(rig.pool().has_quotas().unwrap() && volume.check().unwrap());
    let file = rig.path("target/file");
    assert_eq!(
        store(&file, 40 * MIB).unwrap_err().kind(),
        std::io::ErrorKind::QuotaExceeded
    );
    volume.grow(96 * MIB, 96 * MIB).unwrap();
    store(&file, 40 * MIB).unwrap();
    assert!(store(&rig.path("target/more"), 96 * MIB).is_err());
    rig.erase(volume);
}

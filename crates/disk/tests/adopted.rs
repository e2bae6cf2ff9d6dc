//! Folders that another provisioner named, and may have made: what is erased, and all that is not.

mod rig;

use holdfast_disk::{Error, Record, Volume};
use rig::*;

fn at(rig: &Rig, folder: &str) -> Volume {
    Volume {
        pool: rig.pool(),
        record: Record {
            folder: Some(folder.into()),
            unbounded: true,
            ..directory(MIB)
        },
    }
}

fn tree(rig: &Rig) -> String {
    rig.sh(
        "cd disk/pool; find . -mindepth 1 -name .holdfast -prune -o -printf '%P\\n' | sort | xargs",
    )
}

#[test]
fn taking_over_and_disowning_change_nothing_in_the_folder() {
    let rig = Rig::new("ext4");
    let state = "stat -c '%u %a %y %z' disk/pool/old disk/pool/old/file";
    let before = rig.sh(&format!(
        "mkdir -m 0711 disk/pool/old; echo data >disk/pool/old/file; {state}"
    ));
    assert!(matches!(at(&rig, "old").create(), Err(Error::Conflict(_))));
    assert!(matches!(
        at(&rig, "absent").take_over(true),
        Err(Error::Missing(_))
    ));
    at(&rig, "old").take_over(true).unwrap();
    let volume = rig.open().unwrap();
    volume.tend().unwrap();
    volume.discard_if_empty().unwrap();
    volume.disown().unwrap();
    assert_eq!(rig.sh(state), before);
    rig.assert_clean();
}

#[test]
fn an_erase_takes_empty_parents_and_no_neighbour() {
    let rig = Rig::new("ext4");
    rig.sh("mkdir -p disk/pool/a/other");
    let volume = rig.mounted(at(&rig, "a/b/c/d").record);
    rig.sh("ln -s ../../../other target/link");
    rig.erase(volume);
    assert_eq!(tree(&rig), "a a/other");
    at(&rig, "a/other").discard_if_empty().unwrap();
    assert_eq!(tree(&rig), "");
}

#[test]
fn no_symlink_mount_or_dots_lead_out_of_the_base() {
    let rig = Rig::new("ext4");
    rig.sh("cd disk; mkdir -p victim/x pool/mount; touch victim/x/file; ln -s ../victim pool/link; mount --bind victim pool/mount");
    for folder in [
        "link",
        "link/x",
        "link/new",
        "mount",
        "mount/x",
        "../victim",
        "/",
        ".holdfast/volumes",
        "a/../..",
    ] {
        let mut volume = at(&rig, folder);
        assert!(
            volume.create().is_err() && volume.take_over(true).is_err(),
            "{folder}"
        );
        volume.record.stage = holdfast_disk::Stage::Erasing;
        assert!(volume.finish_erase().is_err(), "{folder}");
    }
    assert_eq!(tree(&rig), "link mount mount/x mount/x/file");
    rig.assert_clean();
}

#[test]
fn an_unbounded_volume_is_a_plain_folder_even_where_the_pool_has_quotas() {
    let rig = Rig::new("btrfs");
    rig.sh("btrfs quota enable disk; btrfs subvolume create disk/pool/old");
    at(&rig, "old").take_over(true).unwrap();
    let old = rig.open().unwrap();
    old.tend().unwrap();
    assert!(!old.check().unwrap());
    store(&rig.path("disk/pool/old/large"), 8 * MIB).unwrap();
    rig.erase(old);
    rig.create(at(&rig, "new").record);
    store(&rig.path("disk/pool/new/large"), 8 * MIB).unwrap();
    assert_ne!(
        rig.sh("stat -c %i disk/pool/new"),
        "256",
        "it is a subvolume"
    );
}

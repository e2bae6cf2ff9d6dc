//! What a whole disk is known by.

mod rig;

use holdfast_disk::mount_table::MountTable;
use holdfast_disk::whole_disk::{self, WholeDisk};
use rig::*;

fn open(rig: &Rig, path: &str) -> WholeDisk {
    WholeDisk::open(&rig.host, &rig.path(path), &MountTable::read().unwrap()).unwrap()
}

fn identity(rig: &Rig, path: &str) -> String {
    open(rig, path).identity().unwrap().unwrap()
}

#[test]
fn a_mount_is_known_by_the_uuid_that_blkid_reads_on_any_kernel() {
    for filesystem in ["ext4", "xfs", "btrfs"] {
        let rig = Rig::new(filesystem);
        let uuid =
            rig.sh("mkdir other; mount --bind disk/pool other; blkid -p -o value -s UUID disk.img");
        assert_eq!(
            [identity(&rig, "disk"), identity(&rig, "other")],
            [format!("fs:{uuid}:/"), format!("fs:{uuid}:/pool")]
        );
        let WholeDisk::Mounted(mounted) = open(&rig, "disk") else {
            panic!("it is a folder")
        };
        assert!(filesystem == "btrfs" || mounted.uuid_in_superblock().unwrap() == Some(uuid));
    }
}

#[test]
fn without_a_uuid_a_folder_is_known_wherever_it_is_mounted_and_told_from_a_new_one() {
    let rig = Rig::with("64M", "mkfs.ext4 -U clear", "rw");
    let first = identity(&rig, "disk/pool");
    let search =
        || whole_disk::search(&rig.host, &MountTable::read().unwrap(), &first, &[]).unwrap();
    rig.sh("mkdir other; mount --move disk other");
    assert_eq!(
        (identity(&rig, "other/pool"), search()),
        (first.clone(), Some(rig.path("other")))
    );
    rig.sh("mkdir other/new; rm -r other/pool; mv other/new other/pool");
    assert!(identity(&rig, "other/pool") != first && search().is_none());
}

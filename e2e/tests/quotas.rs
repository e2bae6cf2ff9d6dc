//! What needs a real kernel and no cluster: how much an image holds and, in a virtual machine with Debian's kernel,
//! project quotas and growing a mounted ext4.

#[path = "../../crates/disk/tests/rig/mod.rs"]
mod rig;

use e2e::{ExitCode, Group, run};
use holdfast_disk::filesystem::Filesystem;
use holdfast_disk::whole_disk::{Listed, PoolFilesystem, new_uuid};
use holdfast_disk::{Pool, Record, Stage, Volume, effect};
use holdfast_plan::api::{FsType, VolumeKind};
use rig::*;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

fn main() -> ExitCode {
    run(&[
        &Group::alone(an_image_holds_nine_tenths_of_its_size_and_no_more_than_all),
        &Group::sharing(debians_kernel)
            .in_guest()
            .scenario(project_quotas_hold_on_xfs)
            .scenario(project_quotas_hold_on_ext4)
            .scenario(project_quotas_hold_on_a_pool_made_from_a_blank_device)
            .scenario(quotas_that_are_only_counted_do_not_pass_for_enforced)
            .scenario(ext4_grows_while_a_file_is_open),
    ])
}

/// These scenarios share only the guest's boot.
fn debians_kernel() {}

fn project_quotas_hold_on_xfs(_: &()) {
    project_quotas_hold(&Rig::with("300M", "mkfs.xfs", "prjquota"));
}

fn project_quotas_hold_on_ext4(_: &()) {
    project_quotas_hold(&Rig::with("64M", "mkfs.ext4 -O quota,project", "prjquota"));
}

fn project_quotas_hold_on_a_pool_made_from_a_blank_device(_: &()) {
    let rig = Rig::with("16M", "mkfs.ext4", "rw");
    let node = rig.sh("umount disk; truncate -s 320M blank.img; losetup --find --show blank.img");
    let listed = Listed::all().unwrap();
    let listed = listed.iter().find(|it| it.name == node).unwrap();
    let device = listed.open(&listed.identity().unwrap().unwrap()).unwrap();
    let uuid = new_uuid().unwrap();
    let xfs = PoolFilesystem::Xfs;
    device
        .format_pool(&rig.host, &Default::default(), xfs, &uuid, "test")
        .unwrap();
    assert!(
        device
            .mount_pool(&rig.host, xfs, &uuid, &rig.path("disk"))
            .unwrap()
    );
    // It goes once it is unmounted.
    rig.sh(&format!("losetup -d {node}"));

    let path = rig.path("disk/pool");
    let location = rig.host.locate(&path, &rig.host.mounts().unwrap()).unwrap();
    Pool::set_up(&rig.host, &path, &location.mount).unwrap();
    project_quotas_hold(&rig);
}

fn an_image_holds_nine_tenths_of_its_size_and_no_more_than_all() {
    let rig = Rig::new("xfs");
    let ext4 = [
        16,
        17,
        24,
        32,
        64,
        100,
        128,
        129,
        200,
        320,
        512,
        1024,
        4096,
        1 << 17,
    ]
    .map(|size| (Filesystem::Ext4, FsType::Ext4, size));
    let xfs = [300, 400, 512, 1024, 1536, 2048, 4096, 1 << 17]
        .map(|size| (Filesystem::Xfs, FsType::Xfs, size));
    let share = |(filesystem, fs_type, mebibytes)| {
        let size = mebibytes * MIB;
        let footprint_bytes = VolumeKind::Image.rules().footprint(Some(fs_type), size);
        let volume = rig.mounted(Record {
            footprint_bytes,
            sparse: true,
            ..image(Some(filesystem), size)
        });
        let available = volume.usage().unwrap().unwrap().available_bytes;
        rig.erase(volume);
        (filesystem, mebibytes, available * 1000 / size)
    };
    let shares: Vec<_> = ext4.into_iter().chain(xfs).map(share).collect();
    println!("thousandths available: {shares:?}");
    assert!(
        shares
            .iter()
            .all(|(.., share)| (905..=1000).contains(share))
    );
}

/// As a pod would: on ext4, CAP_SYS_RESOURCE overrides a quota.
fn fits(rig: &Rig, file: &str, mebibytes: u64) -> bool {
    let write = format!("dd if=/dev/zero of={file} bs=1M count={mebibytes} conv=fsync");
    rig.sh(&format!(
        "setpriv --bounding-set -sys_resource {write} && echo yes || true"
    )) == "yes"
}

fn limits(rig: &Rig) -> String {
    rig.sh("xfs_quota -f -x -c 'report -p -N -n' $PWD/disk | awk 'NF && $4 != 0 {print $1}'")
}

fn project_quotas_hold(rig: &Rig) {
    assert!(rig.pool().has_quotas().unwrap());
    let mut volume = rig.mounted(directory(4 * MIB));
    let mut neighbour = rig.create(Record {
        id: "neighbour".into(),
        ..directory(4 * MIB)
    });
    neighbour.publish(&rig.path("other"), &writable()).unwrap();
    assert!(volume.check().unwrap() && volume.record.project != neighbour.record.project);
    assert_eq!(limits(rig).lines().count(), 2);

    rig.sh("mkdir target/inner");
    assert!(
        fits(rig, "target/inner/file", 3)
            && fits(rig, "other/file", 3)
            && !fits(rig, "target/more", 2)
    );
    volume.grow(8 * MIB, 8 * MIB).unwrap();
    assert!(fits(rig, "target/more", 2));
    let usage = volume.usage().unwrap().unwrap();
    assert_eq!(
        (usage.total_bytes, usage.used_bytes / MIB, usage.used_inodes),
        (8 * MIB, 5, 4)
    );

    neighbour.unpublish(&rig.path("other")).unwrap();
    neighbour
        .begin_erase()
        .and_then(|()| neighbour.finish_erase())
        .unwrap();
    assert_eq!(limits(rig), format!("#{}", volume.record.project.unwrap()));
    rig.erase(volume);

    for crash_at in 1..=7 {
        let mut effects = 0;
        effect::observe(Some(Box::new(move |_| {
            effects += 1;
            if effects == crash_at {
                resume_unwind(Box::new(()));
            }
        })));
        assert!(catch_unwind(AssertUnwindSafe(|| rig.create(directory(MIB)))).is_err());
        effect::observe(None);
        let mut volume = rig.open().unwrap_or_else(|| Volume {
            pool: rig.pool(),
            record: directory(MIB),
        });
        if volume.record.stage == Stage::Creating {
            volume.create().unwrap();
        }
        assert!(volume.check().unwrap());
        volume
            .begin_erase()
            .and_then(|()| volume.finish_erase())
            .unwrap();
    }
    assert_eq!(limits(rig), "");
}

fn quotas_that_are_only_counted_do_not_pass_for_enforced(_: &()) {
    let rig = Rig::with("64M", "mkfs.ext4 -O quota,project", "rw");
    assert!(!rig.pool().has_quotas().unwrap() && !rig.create(directory(MIB)).check().unwrap());
}

fn ext4_grows_while_a_file_is_open(_: &()) {
    let rig = Rig::with("128M", "mkfs.ext4", "rw");
    let mut volume = rig.mounted(image(Some(Filesystem::Ext4), 16 * MIB));
    let open = std::fs::File::create(rig.path("target/open")).unwrap();
    assert!(!fits(&rig, "target/file", 20));
    volume.grow(48 * MIB, 48 * MIB).unwrap();
    volume.expand().unwrap();
    assert!(fits(&rig, "target/file", 20) && !rig.open().unwrap().record.growth_pending);
    assert!(volume.allocated_bytes().unwrap() >= Some(48 * MIB));
    drop(open);
    rig.erase(volume);
}

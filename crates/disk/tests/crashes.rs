//! Each operation is stopped after each of its effects in turn, then repeated, and must end as if it had not been.
//!
//! The stop is an unwinding, which closes descriptors as the death of the process would and does nothing else.

mod rig;

use holdfast_disk::filesystem::Filesystem;
use holdfast_disk::mount_table::MountTable;
use holdfast_disk::{Error, Pool, Record, Stage, Volume, effect};
use rig::*;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

struct Crash;

/// Runs `scenario` once for each effect. It gets a function that runs an operation up to that effect.
fn after_each_effect(least: usize, mut scenario: impl FnMut(&mut dyn FnMut(&mut dyn FnMut()))) {
    for at in 1.. {
        let mut crashed = false;
        scenario(&mut |operation| {
            let mut effects = 0;
            effect::observe(Some(Box::new(move |name| {
                effects += 1;
                if effects == at {
                    eprintln!("crash after effect {at}: {name}");
                    resume_unwind(Box::new(Crash));
                }
            })));
            let outcome = catch_unwind(AssertUnwindSafe(operation));
            effect::observe(None);
            crashed = outcome
                .map_err(|panic| {
                    panic
                        .downcast::<Crash>()
                        .unwrap_or_else(|other| resume_unwind(other))
                })
                .is_err();
        });
        if !crashed {
            return assert!(at > least, "only {} effects were seen", at - 1);
        }
    }
}

fn kinds(pool: &str) -> (Rig, Vec<Record>) {
    let mut kinds = vec![
        directory(32 * MIB),
        image(Some(Filesystem::Ext4), 32 * MIB),
        image(None, 8 * MIB),
    ];
    kinds.extend((pool == "xfs").then(|| image(Some(Filesystem::Xfs), 300 * MIB)));
    (Rig::new(pool), kinds)
}

fn create(rig: &Rig, record: &Record) {
    let mut volume = rig.open().unwrap_or_else(|| Volume {
        pool: rig.pool(),
        record: record.clone(),
    });
    if volume.record.stage == Stage::Creating {
        volume.create().unwrap();
    }
}

fn erase(rig: &Rig, record: &Record) {
    let mut volume = rig.open().unwrap_or_else(|| Volume {
        pool: rig.pool(),
        record: record.clone(),
    });
    volume.begin_erase().unwrap();
    volume.finish_erase().unwrap();
}

fn is_raw(record: &Record) -> bool {
    *record == image(None, record.size_bytes)
}

fn write_note(rig: &Rig, record: &Record) {
    rig.sh(if is_raw(record) {
        "printf kept | dd of=target conv=fsync"
    } else {
        "mkdir -p target/a/b; printf kept >target/a/b/note"
    });
}

fn read_note(rig: &Rig, record: &Record) -> String {
    rig.sh(if is_raw(record) {
        "head -c 4 target"
    } else {
        "cat target/a/b/note"
    })
}

#[test]
fn creation_is_finished_by_a_repeat_and_cannot_be_mounted_before() {
    for (rig, records) in ["xfs", "btrfs"].into_iter().map(kinds) {
        for record in &records {
            after_each_effect(3, |until_crash| {
                until_crash(&mut || create(&rig, record));
                if let Some(mut half) = rig
                    .open()
                    .filter(|volume| volume.record.stage != Stage::Made)
                {
                    assert!(matches!(
                        half.publish(&rig.path("target"), &writable()),
                        Err(Error::NotNow(_))
                    ));
                }
                create(&rig, record);
                let mut volume = rig.open().unwrap();
                assert_eq!(
                    volume.record,
                    Record {
                        stage: Stage::Made,
                        ..record.clone()
                    }
                );
                volume.publish(&rig.path("target"), &writable()).unwrap();
                if !is_raw(record) {
                    assert_eq!(
                        rig.sh("stat -c '%u %g %a' target; ls -A target"),
                        "999 70 2750"
                    );
                }
                rig.erase(volume);
            });
        }
    }
}

#[test]
fn an_interrupted_creation_is_erased_without_a_trace() {
    let (rig, records) = kinds("ext4");
    for record in &records {
        after_each_effect(3, |until_crash| {
            until_crash(&mut || create(&rig, record));
            erase(&rig, record);
            rig.assert_clean();
        });
    }
}

#[test]
fn an_interrupted_erase_is_never_mounted_and_is_finished_by_a_repeat() {
    for (rig, records) in ["ext4", "btrfs"].into_iter().map(kinds) {
        for record in &records {
            after_each_effect(4, |until_crash| {
                let volume = rig.mounted(record.clone());
                write_note(&rig, record);
                volume.unpublish(&rig.path("target")).unwrap();
                until_crash(&mut || erase(&rig, record));
                if rig.open().is_some_and(|mut volume| {
                    volume.publish(&rig.path("target"), &writable()).is_ok()
                }) {
                    assert_eq!(read_note(&rig, record), "kept");
                    volume.unpublish(&rig.path("target")).unwrap();
                }
                erase(&rig, record);
                rig.assert_clean();
            });
        }
    }
}

#[test]
fn a_mount_is_never_there_before_its_record_and_leaks_no_device() {
    let (rig, records) = kinds("ext4");
    let target = rig.path("target");
    for record in &records {
        after_each_effect(4, |until_crash| {
            rig.create(record.clone());
            until_crash(&mut || rig.open().unwrap().publish(&target, &writable()).unwrap());
            let mut volume = rig.open().unwrap();
            volume.tend().unwrap();
            match holdfast_disk::mount::is_mounted(&target).unwrap() {
                true => assert!(volume.record.handed_out),
                false => rig.assert_no_loops(),
            }
            volume.publish(&target, &writable()).unwrap();
            write_note(&rig, record);
            assert_eq!(
                MountTable::read()
                    .unwrap()
                    .0
                    .iter()
                    .filter(|mount| mount.point == target)
                    .count(),
                1
            );
            rig.erase(volume);
        });
        after_each_effect(1, |until_crash| {
            let volume = rig.mounted(record.clone());
            until_crash(&mut || volume.unpublish(&target).unwrap());
            volume.tend().unwrap();
            rig.assert_no_loops();
            rig.erase(volume);
        });
    }
}

#[test]
fn interrupted_growth_keeps_the_data_and_is_finished_by_a_repeat() {
    let (rig, records) = kinds("xfs");
    let target = rig.path("target");
    for record in &records {
        let size = record.size_bytes + 64 * MIB;
        let grow = || {
            let mut volume = rig.open().unwrap();
            volume.grow(size, size).unwrap();
            volume.publish(&target, &writable()).unwrap();
            volume
        };
        after_each_effect(4, |until_crash| {
            let volume = rig.mounted(record.clone());
            write_note(&rig, record);
            let before = volume.usage().unwrap().map(|usage| usage.total_bytes);
            volume.unpublish(&target).unwrap();
            until_crash(&mut || drop(grow()));
            let volume = grow();
            assert_eq!(
                (read_note(&rig, record), volume.record.growth_pending),
                ("kept".into(), false)
            );
            match before {
                Some(before) => {
                    assert!(volume.usage().unwrap().unwrap().total_bytes > before + 56 * MIB)
                }
                None => assert_eq!(rig.sh("blockdev --getsize64 target"), size.to_string()),
            }
            rig.erase(volume);
        });
    }
}

#[test]
fn an_interrupted_set_up_gives_one_id() {
    let rig = Rig::new("ext4");
    let path = rig.path("disk/new/pool");
    let set_up = || {
        Pool::set_up(
            &rig.host,
            &path,
            &rig.host
                .locate(&path, &MountTable::read().unwrap())
                .unwrap()
                .mount,
        )
        .unwrap()
        .id
    };
    after_each_effect(6, |until_crash| {
        until_crash(&mut || drop(set_up()));
        let seen = Pool::find(&rig.host, &path).unwrap().map(|pool| pool.id);
        let id = set_up();
        assert!(seen.is_none_or(|seen| seen == id) && set_up() == id);
        rig.sh("rm -r disk/new");
    });
}

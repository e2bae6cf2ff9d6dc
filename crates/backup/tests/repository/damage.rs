//! Packs and index files that were changed, cut or lost.

use crate::faulty::changes;
use crate::fixture::*;
use holdfast_backup::{BlobKind, Id, Repository};
use std::fs;

/// Ten segments in one pack, whose path comes last.
fn backed_up() -> (Lab, Repository, Backup, String) {
    let lab = Lab::new();
    let repository = lab.create("r");
    let backup = Backup::take(&repository, 0..10);
    let pack = lab.largest("r/data");
    (lab, repository, backup, pack)
}

fn flip_middle(bytes: &mut [u8]) {
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
}

/// Restoring and verifying name the pack, and the next backup sends the `lost` segments and so heals the first.
fn assert_heals(lab: &Lab, repository: &Repository, backup: &Backup, pack: &str, lost: u64) {
    let name = pack.rsplit('/').next().unwrap();
    assert!(assert_says(backup.restore(repository), name).is_lasting());
    assert!(assert_says(repository.verify(backup.id), name).is_damage());
    prune_at_once(repository).unwrap();
    assert_says(backup.restore(repository), name);
    assert_says(repository.verify(backup.id), name);
    assert_eq!(
        in_segments(Backup::take(repository, 0..10).sent_bytes),
        lost
    );
    backup.restore(repository).unwrap();
    repository.verify(backup.id).unwrap();
    lab.check(repository.name());
    prune_at_once(repository).unwrap();
    assert!(!lab.path(pack).exists());
    lab.check_tidy(repository.name());
}

#[test]
fn a_damaged_pack_costs_only_its_bad_blob() {
    let (lab, repository, backup, pack) = backed_up();
    lab.edit(&pack, |bytes| flip_middle(bytes));
    assert_heals(&lab, &repository, &backup, &pack, 1);
}

#[test]
fn a_truncated_pack_costs_only_its_end() {
    let (lab, repository, backup, pack) = backed_up();
    lab.edit(&pack, |bytes| bytes.truncate(SEGMENT * 15 / 2));
    assert!(!open(&repository).has(BlobKind::Data, Id::of(&segment(0))));
    assert_heals(&lab, &repository, &backup, &pack, 3);
}

#[test]
fn a_missing_pack_is_sent_again() {
    let (lab, repository, backup, pack) = backed_up();
    fs::remove_file(lab.path(&pack)).unwrap();
    assert!(!open(&repository).has(BlobKind::Data, Id::of(&segment(0))));
    assert_heals(&lab, &repository, &backup, &pack, 10);
}

#[test]
fn a_damaged_header_costs_nothing() {
    let (lab, repository, backup, pack) = backed_up();
    lab.edit(&pack, |bytes| *bytes.last_mut().unwrap() ^= 0x80);
    repository.verify(backup.id).unwrap();
    lab.check("r");
}

#[test]
fn a_pack_that_reads_well_again_comes_back() {
    let (lab, repository, backup, pack) = backed_up();
    lab.edit(&pack, |bytes| flip_middle(bytes));
    repository.verify(backup.id).unwrap_err();
    lab.edit(&pack, |bytes| flip_middle(bytes));
    prune_at_once(&repository).unwrap();
    backup.restore(&repository).unwrap();
    lab.check_tidy("r");
}

#[test]
fn a_verify_that_is_killed_loses_no_good_blob() {
    let (lab, _, backup, pack) = backed_up();
    lab.edit(&pack, |bytes| flip_middle(bytes));
    for calls in 0.. {
        let repository = lab.copy("r", &format!("r{calls}"));
        lab.store.die_after(calls);
        let has_ended = repository.verify(backup.id).unwrap_err().is_damage();
        lab.store.heal();
        let blobs = open(&repository);
        let is_there =
            |id: &Id| blobs.has(BlobKind::Data, *id) && blobs.read(BlobKind::Data, *id).is_ok();
        let ids = (0..10).map(|number| Id::of(&segment(number)));
        assert_eq!(ids.filter(is_there).count(), 9);
        if has_ended {
            break;
        }
    }
}

#[test]
fn the_good_one_of_two_copies_is_read_and_kept() {
    let lab = Lab::new();
    let repository = lab.create("r");
    let unaware = open(&repository);
    let backup = Backup::take(&repository, 0..10);
    add_image(&unaware, (0..10).map(segment)).unwrap();
    unaware.flush().unwrap();
    let mut packs = lab.list("r/data");
    packs.retain(|pack| pack.size > SEGMENT as u64);
    assert_eq!(packs.len(), 2);
    for (name, pack) in ["a", "b"].into_iter().zip(packs) {
        let repository = lab.copy("r", name);
        lab.edit(&pack.path.replacen('r', name, 1), |bytes| {
            flip_middle(bytes)
        });
        backup.restore(&repository).unwrap();
        prune_at_once(&repository).unwrap();
        backup.restore(&repository).unwrap();
        lab.check(name);
    }
}

#[test]
fn a_prune_lists_again_the_packs_of_a_lost_index_file() {
    let (lab, repository, backup, _) = backed_up();
    fs::remove_dir_all(lab.path("r/index")).unwrap();
    prune_at_once(&repository).unwrap();
    backup.restore(&repository).unwrap();
    lab.check_tidy("r");
}

#[test]
fn a_verify_replaces_a_damaged_index_file() {
    let (lab, repository, backup, _) = backed_up();
    let index = lab.largest("r/index");
    let other = Backup::take(&repository, 20..22);
    lab.edit(&index, |bytes| flip_middle(bytes));
    assert_says(backup.restore(&repository), &index["r/".len()..]);
    repository.verify(other.id).unwrap();
    backup.restore(&repository).unwrap();
    lab.check_tidy("r");
}

#[test]
fn a_prune_changes_nothing_unless_it_can_read_every_snapshot_index_and_tree() {
    let (lab, repository, _, _) = backed_up();
    let mut objects = lab.list("r");
    objects.retain(|object| {
        object.size < SEGMENT as u64 && !object.path.contains("keys") && object.path != "r/config"
    });
    assert!(objects.len() >= 3);
    repository
        .forget(Backup::take(&repository, 20..30).id)
        .unwrap();
    for object in objects {
        let flip = |bytes: &mut Vec<u8>| bytes[20] ^= 1;
        lab.edit(&object.path, flip);
        lab.store.heal();
        assert_says(prune_at_once(&repository), &object.path["r/".len()..]);
        assert_eq!(changes(&lab.store.heal()), 0);
        lab.edit(&object.path, flip);
    }
}

#[test]
fn a_prune_that_meets_a_bad_blob_keeps_its_pack() {
    let (lab, repository, first, pack) = backed_up();
    let second = Backup::take(&repository, 0..4);
    repository.forget(first.id).unwrap();
    let spoil_all =
        |bytes: &mut Vec<u8>| bytes.iter_mut().step_by(1000).for_each(|byte| *byte ^= 1);
    lab.edit(&pack, spoil_all);
    prune_at_once(&repository).unwrap();
    assert!(!open(&repository).has(BlobKind::Data, Id::of(&segment(0))));
    lab.edit(&pack, spoil_all);
    repository.verify(second.id).unwrap();
}

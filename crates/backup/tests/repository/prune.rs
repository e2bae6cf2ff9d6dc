//! Pruning frees space, and nothing that a snapshot needs.

use crate::faulty::changes;
use crate::fixture::*;
use holdfast_backup::{BlobKind, Error, Id, Repository};
use jiff::Timestamp;
use std::fs;

/// Packs that are unused, mostly unused, mostly used and unlisted, and a half-written file. The backup needs 14 segments.
fn cluttered() -> (Lab, Repository, Backup) {
    let lab = Lab::new();
    let repository = lab.create("r");
    Backup::take(&repository, 100..110);
    fs::remove_dir_all(lab.path("r/index")).unwrap();
    for numbers in [0..10, 10..20, 20..30] {
        Backup::take(&repository, numbers);
    }
    for id in repository.snapshot_ids().unwrap() {
        repository.forget(id).unwrap();
    }
    fs::write(lab.path("r/data/.holdfast-tmp-1"), segment(200)).unwrap();
    let kept = Backup::take(&repository, (17..29).chain(30..32));
    (lab, repository, kept)
}

#[test]
fn with_no_delay_one_prune_frees_the_space() {
    let (lab, repository, kept) = cluttered();
    let before = lab.size("r");
    let pruned = prune_at_once(&repository).unwrap();
    assert_eq!(pruned.freed_bytes, before - lab.size("r"));
    assert_eq!(pruned.next_due, None);
    assert_eq!(in_segments(lab.size("r/data")), 15);
    assert_eq!(lab.list("r/index").len(), 1);
    kept.restore(&repository).unwrap();
    lab.check_tidy("r");

    lab.store.heal();
    assert_eq!(prune_at_once(&repository).unwrap().freed_bytes, 0);
    assert_eq!(changes(&lab.store.heal()), 0);

    repository.forget(kept.id).unwrap();
    prune_at_once(&repository).unwrap();
    assert_eq!(lab.size("r/data") + lab.size("r/index"), 0);
    lab.check_tidy("r");
}

#[test]
fn a_pack_waits_out_the_delay_and_is_not_reused_meanwhile() {
    let (lab, repository, kept) = cluttered();
    let restoring = open(&repository);
    let start = Timestamp::now();
    for now in [start, start + DAY / 2] {
        let pruned = repository.prune(&[kept.id], DAY, now).unwrap();
        assert_eq!(pruned.next_due, Some(start + DAY));
        assert_eq!(in_segments(lab.size("r/data")), 45);
    }
    lab.check("r");
    restoring
        .read(BlobKind::Data, Id::of(&segment(17)))
        .unwrap();
    let later = Backup::take(&repository, 0..2);
    assert_eq!(in_segments(later.sent_bytes), 2);

    let pruned = repository.prune(&[kept.id], DAY, start + DAY).unwrap();
    assert_eq!(pruned.next_due, None);
    assert_eq!(in_segments(lab.size("r/data")), 17);
    kept.restore(&repository).unwrap();
    later.restore(&repository).unwrap();
    lab.check_tidy("r");
}

#[test]
fn a_waiting_pack_comes_back_when_a_snapshot_needs_it() {
    let lab = Lab::new();
    let repository = lab.create("r");
    let backup = Backup::take(&repository, 0..10);
    let file = lab.path(&lab.largest("r/snapshots"));
    let start = Timestamp::now();
    fs::rename(&file, lab.path("aside")).unwrap();
    repository.prune(&[], DAY, start).unwrap();
    assert_says(repository.commit(&snapshot_of(backup.tree)), "set aside");
    fs::rename(lab.path("aside"), &file).unwrap();
    assert_eq!(
        repository.prune(&[], DAY, start + DAY).unwrap().next_due,
        None
    );
    backup.restore(&repository).unwrap();
    lab.check_tidy("r");
}

#[test]
fn a_prune_stops_if_a_known_snapshot_is_not_listed() {
    let (lab, repository, kept) = cluttered();
    fs::remove_dir_all(lab.path("r/snapshots")).unwrap();
    lab.store.heal();
    assert_says(
        repository.prune(&[kept.id], DAY, Timestamp::now()),
        &kept.id.to_string(),
    );
    assert_eq!(changes(&lab.store.heal()), 0);
}

#[test]
fn a_prune_may_be_killed_at_every_call() {
    let (lab, _, kept) = cluttered();
    let mut checked = 0;
    for calls in 0.. {
        let name = format!("r{calls}");
        let repository = lab.copy("r", &name);
        lab.store.die_after(calls);
        let outcome = prune_at_once(&repository);
        let done = changes(&lab.store.heal());
        kept.restore(&repository).unwrap();
        // A call that only reads leaves what restic has judged already.
        if done != checked {
            lab.check(&name);
            checked = done;
        }
        // It may rely on a pack that the killed prune had begun to retire.
        let next = Backup::take(&repository, 0..10);
        prune_at_once(&repository).unwrap();
        kept.restore(&repository).unwrap();
        next.restore(&repository).unwrap();
        assert_eq!(in_segments(lab.size(&format!("{name}/data"))), 25);
        assert_eq!(lab.list(&format!("{name}/index")).len(), 1);
        if outcome.is_ok() {
            break;
        }
    }
    assert!(checked > 12);
}

#[test]
fn packs_that_are_due_are_deleted_from_a_full_store() {
    let (lab, repository, kept) = cluttered();
    let start = Timestamp::now();
    repository.prune(&[], DAY, start).unwrap();
    lab.store.fill();
    assert!(matches!(
        repository.prune(&[], DAY, start + DAY),
        Err(Error::Full(_))
    ));
    assert_eq!(in_segments(lab.size("r/data")), 15);
    kept.restore(&repository).unwrap();
    lab.check("r");
}

#[test]
fn many_small_packs_are_merged() {
    let lab = Lab::new();
    let repository = lab.create("r");
    let backups: Vec<_> = (1..=20)
        .map(|end| Backup::take(&repository, 0..end))
        .collect();
    prune_at_once(&repository).unwrap();
    assert_eq!(lab.list("r/data").len(), 2);
    backups
        .iter()
        .for_each(|backup| backup.restore(&repository).unwrap());
    lab.check_tidy("r");
}

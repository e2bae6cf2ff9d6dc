//! Adding and reading blobs, and committing snapshots.

use crate::fixture::*;
use holdfast_backup::{Access, BlobKind, Blobs, Cancellable, Error, Id};
use serde_json::json;
use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

const MIB: usize = 1 << 20;

#[test]
fn restic_checks_and_restores_a_backup_of_several_packs() {
    let lab = Lab::new();
    let repository = lab.create("r");
    let mut segments: Vec<_> = (0..36).map(|seed| noise(seed, MIB)).collect();
    segments.extend([vec![0; MIB], vec![0; MIB], b"end".to_vec()]);
    let blobs = open(&repository);
    let tree = add_image(&blobs, segments.clone()).unwrap();
    blobs.flush().unwrap();
    let id = repository.commit(&snapshot_of(tree)).unwrap();
    assert_eq!(blobs.sent_bytes(), lab.size("r/data") + lab.size("r/index"));
    assert_eq!(blobs.sent_bytes() as usize / MIB, 36);
    assert_eq!(repository.snapshot_ids(), Ok(vec![id]));
    assert_eq!(repository.snapshot(id), Ok(snapshot_of(tree)));
    assert_eq!(repository.verify(id), Ok(lab.size("r/data")));

    lab.check_tidy("r");
    lab.restic(
        "r",
        &[
            "restore",
            "latest",
            "--target",
            lab.path("out").to_str().unwrap(),
        ],
    );
    assert!(fs::read(lab.path("out/image")).unwrap() == segments.concat());

    // A user's restic takes a lock, and finds no folder for it.
    lab.restic("r", &["--no-lock=false", "snapshots"]);

    let ids: Vec<Id> = segments.iter().map(|bytes| Id::of(bytes)).collect();
    let blobs = open(&repository);
    lab.store.heal();
    assert!(read_data(&blobs, &ids).unwrap() == segments);
    assert!(lab.store.heal().len() < 20);
    let stopped = blobs.read_data(&ids, &mut |_| Err(Error::Cancelled));
    assert_eq!(stopped, Err(Error::Cancelled));
}

#[test]
fn reads_and_prunes_what_restic_wrote() {
    let lab = Lab::new();
    let source = tempfile::tempdir().unwrap();
    fs::create_dir_all(source.path().join("a/empty")).unwrap();
    fs::write(source.path().join("a/file"), noise(1, 3 * MIB)).unwrap();
    lab.restic("r", &["init"]);
    lab.restic("r", &["backup", source.path().to_str().unwrap()]);
    let repository = lab.target.repository("r").unwrap();
    let theirs = repository.snapshot_ids().unwrap()[0];
    assert!(repository.snapshot(theirs).unwrap().details.is_null());
    assert_eq!(repository.verify(theirs), Ok(lab.size("r/data")));
    repository
        .forget(Backup::take(&repository, 0..4).id)
        .unwrap();
    prune_at_once(&repository).unwrap();
    lab.check_tidy("r");
}

#[test]
fn a_later_backup_sends_only_what_is_new() {
    let lab = Lab::new();
    let repository = lab.create("r");
    Backup::take(&repository, 0..20);
    assert_eq!(Backup::take(&repository, 0..20).sent_bytes, 0);
    assert_eq!(in_segments(Backup::take(&repository, 0..23).sent_bytes), 3);
}

#[test]
fn a_blob_can_be_read_at_every_stage_of_its_way() {
    let lab = Lab::new();
    let blobs = open(&lab.create("r"));
    let mut added = Vec::new();
    for seed in 0..40 {
        let bytes = noise(seed, seed as usize * 30_000);
        added.push((blobs.add(BlobKind::Data, bytes.clone()).unwrap(), bytes));
        for (id, bytes) in [&added[added.len() - 1], &added[added.len() / 2]] {
            assert!(blobs.has(BlobKind::Data, *id) && !blobs.has(BlobKind::Tree, *id));
            assert!(blobs.read(BlobKind::Data, *id).unwrap() == *bytes);
        }
    }
}

#[test]
fn many_small_blobs_cost_few_requests_and_make_small_index_files() {
    let lab = Lab::new();
    let repository = lab.create("r");
    let small = |number: u32| number.to_string().into_bytes();
    let blobs = open(&repository);
    let tree = add_image(&blobs, (0..55_000).map(small)).unwrap();
    blobs.flush().unwrap();
    repository.commit(&snapshot_of(tree)).unwrap();
    prune_at_once(&repository).unwrap();
    lab.check_tidy("r");
    for file in lab.list("r/index") {
        let json = lab.restic("r", &["cat", "index", &file.path["r/index/".len()..]]);
        assert!(json.len() < 8 * MIB);
    }
    let blobs = open(&repository);
    lab.store.heal();
    for number in 0..20_000 {
        read_data(&blobs, &[Id::of(&small(number))]).unwrap();
    }
    assert!(lab.store.heal().len() <= 3);
}

#[test]
fn a_broken_run_does_not_send_everything_again() {
    let lab = Lab::new();
    let repository = lab.create("r");
    let run = |blobs: Blobs| {
        add_image(&blobs, (0..96).map(|seed| noise(seed, MIB)))?;
        blobs.flush().map(|()| blobs.sent_bytes())
    };
    let blobs = open(&repository);
    lab.store.die_after(6);
    assert_says(run(blobs), "killed");
    lab.store.heal();
    lab.check("r");
    assert!(run(open(&repository)).unwrap() < 70 << 20);
}

#[test]
fn a_snapshot_is_committed_only_if_it_is_whole_in_the_store() {
    let lab = Lab::new();
    let repository = lab.create("r");
    let blobs = open(&repository);
    let tree = add_image(&blobs, [segment(1)]).unwrap();
    assert_says(repository.commit(&snapshot_of(tree)), "no pack");
    let node = json!({ "name": "f", "type": "file", "content": [Id::of(b"never added")] });
    let hollow = add_tree(&blobs, json!([node])).unwrap();
    let nonsense = blobs.add(BlobKind::Tree, b"[1,".to_vec()).unwrap();
    blobs.flush().unwrap();
    assert_says(repository.commit(&snapshot_of(hollow)), "no pack");
    assert_says(repository.commit(&snapshot_of(nonsense)), "JSON");
    assert_eq!(repository.snapshot_ids(), Ok(vec![]));
}

#[test]
fn deep_trees_that_share_their_subtrees_are_walked_once() {
    let lab = Lab::new();
    let repository = lab.create("r");
    let blobs = open(&repository);
    let mut tree = add_image(&blobs, [segment(1)]).unwrap();
    for _ in 0..4096 {
        let folder = |name| json!({ "name": name, "type": "dir", "subtree": tree });
        tree = add_tree(&blobs, json!([folder("a"), folder("b")])).unwrap();
    }
    blobs.flush().unwrap();
    let id = repository.commit(&snapshot_of(tree)).unwrap();
    prune_at_once(&repository).unwrap();
    repository.verify(id).unwrap();
}

#[test]
fn a_node_can_add_packs_and_index_files_and_nothing_else() {
    let lab = Lab::new();
    let repository = lab.create("r");
    let backup = Backup::take(&repository, 0..2);
    lab.create("other");
    let before = lab.list("");
    let node = repository.store_for_node(Access::Append);
    let id = Id::of(b"x");
    let pack = &lab.largest("r/data")["r/".len()..];
    let key = &lab.largest("r/keys")["r/".len()..];
    let is_denied = |error: Option<Error>| matches!(error, Some(Error::Denied(_)));
    for path in [
        "config".into(),
        key.into(),
        format!("snapshots/{}", backup.id),
        format!("snapshots/{id}"),
        format!("data/{id}"),
        format!("data/ff/{id}"),
        format!("../other/index/{id}"),
        format!("index/../../other/index/{id}"),
    ] {
        assert!(is_denied(node.read(&path).err()), "{path}");
        assert!(is_denied(node.read_range(&path, 0, 1).err()), "{path}");
        assert!(is_denied(node.write(&path, b"x").err()), "{path}");
    }
    for folder in ["", "keys", "snapshots", "..", "data/.."] {
        assert!(is_denied(node.list(folder).err()) && is_denied(node.folders(folder).err()));
    }
    assert!(is_denied(node.write(pack, b"x").err()));
    assert!(is_denied(node.delete(pack).err()));
    let reader = repository.store_for_node(Access::Read);
    assert!(is_denied(reader.write(&format!("index/{id}"), b"x").err()));
    assert!(is_denied(node.write(&format!("index/{id}"), b"x").err()));
    assert_eq!(lab.list(""), before);

    // Nor does nonsense under a fitting name harm a backup.
    node.write(&format!("data/{:02x}/{id}", id.0[0]), b"x")
        .unwrap();
    std::fs::write(lab.path(&format!("r/index/{id}")), b"x").unwrap();
    backup.restore(&repository).unwrap();
}

#[test]
fn a_stopped_store_ends_the_backup() {
    let lab = Lab::new();
    let repository = lab.create("r");
    let stop = Arc::new(AtomicBool::new(false));
    let store = Cancellable::new(repository.store_for_node(Access::Append), stop.clone());
    let blobs = Blobs::open(Arc::new(store), repository.master_key()).unwrap();
    add_image(&blobs, [segment(1)]).unwrap();
    stop.store(true, Ordering::Relaxed);
    assert_eq!(blobs.flush(), Err(Error::Cancelled));
    assert_eq!(blobs.add(BlobKind::Data, segment(2)), Err(Error::Cancelled));
}

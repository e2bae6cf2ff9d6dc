//! `fixtures/v1` is a pool as the first release wrote it. It never changes, and every later release must open it.

use holdfast_disk::filesystem::Filesystem;
use holdfast_disk::{Error, Host, Kind, Pool, Record, Root, Stage, Volume};
use std::path::Path;
use std::process::Command;

fn first_format() -> (
    tempfile::TempDir,
    impl Fn(&str) -> Result<Option<Volume>, Error>,
) {
    let copy = tempfile::tempdir().unwrap();
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/v1/.holdfast");
    assert!(
        Command::new("cp")
            .args(["-r", fixture])
            .arg(copy.path())
            .status()
            .unwrap()
            .success()
    );
    std::fs::create_dir(copy.path().join(".holdfast/volumes")).unwrap();
    let host = Host::open(copy.path()).unwrap();
    (copy, move |id: &str| {
        Volume::open(
            Pool::open(&host, Path::new("/"), "5f0c1d6e8a3b4c2d9e7f60718293a4b5")?,
            id,
        )
    })
}

fn edit(file: &Path, from: &str, to: &str) -> String {
    let text = std::fs::read_to_string(file).unwrap().replacen(from, to, 1);
    std::fs::write(file, &text).unwrap();
    text
}

#[test]
fn the_first_format_opens_with_every_field_understood() {
    let (_copy, open) = first_format();
    let directory = open("pvc-directory").unwrap().unwrap().record;
    assert_eq!(directory.description["claim"]["name"], "data");
    let expected = Record {
        id: "pvc-directory".into(),
        stage: Stage::Made,
        size_bytes: 1 << 30,
        footprint_bytes: 1 << 30,
        root: Root {
            uid: 999,
            gid: 70,
            mode: 0o750,
        },
        handed_out: true,
        trashed: true,
        folder: Some("db/data".into()),
        project: Some(1234567890),
        description: directory.description.clone(),
        ..Record::default()
    };
    assert_eq!(directory, expected);
    let image = open("pvc-image").unwrap().unwrap().record;
    assert_eq!(
        (image.kind, image.stage, image.filesystem),
        (Kind::Image, Stage::Erasing, Some(Filesystem::Xfs))
    );
    assert!(
        image.growth_pending
            && image.sparse
            && image.fence.is_some()
            && image.damage.is_some()
            && image.other.is_empty()
    );
}

#[test]
fn a_newer_format_is_refused_and_left_untouched() {
    let (copy, open) = first_format();
    let file = copy.path().join(".holdfast/records/pvc-image.json");
    let newer = edit(&file, "\"version\": 1", "\"version\": 2");
    assert!(
        open("pvc-image")
            .unwrap_err()
            .to_string()
            .contains("upgrade Holdfast")
    );
    let mut again = open("pvc-directory").unwrap().unwrap();
    again.record = Record {
        id: "pvc-image".into(),
        ..Record::default()
    };
    assert!(matches!(again.create(), Err(Error::Damaged(_))));
    assert_eq!(std::fs::read_to_string(file).unwrap(), newer);

    edit(
        &copy.path().join(".holdfast/pool.json"),
        "\"version\": 1",
        "\"version\": 2",
    );
    assert!(
        open("pvc-directory")
            .unwrap_err()
            .to_string()
            .contains("upgrade Holdfast")
    );
}

#[test]
fn a_field_from_a_later_release_survives_a_rewrite() {
    let (copy, open) = first_format();
    edit(
        &copy.path().join(".holdfast/records/pvc-image.json"),
        "{",
        "{\"later\": [1],",
    );
    open("pvc-image")
        .unwrap()
        .unwrap()
        .update(|record| record.trashed = true)
        .unwrap();
    assert_eq!(
        open("pvc-image").unwrap().unwrap().record.other["later"][0],
        1
    );
}

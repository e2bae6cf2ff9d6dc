//! A target in a folder, and backups of one file that is made of numbered segments.

use crate::faulty::Faulty;
use crate::process::Run;
use crate::{cmd, s3};
use holdfast_backup::{
    Access, BlobKind, Blobs, Error, FolderStore, Id, Object, Passwords, Pruned, Repository, Result,
    Snapshot, Store, Target,
};
use jiff::Timestamp;
use serde_json::{Value, json};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use tempfile::TempDir;

pub const PASSWORD: &str = "open sesame";
pub const SEGMENT: usize = 16 << 10;
pub const DAY: Duration = Duration::from_secs(24 * 3600);

pub struct Lab {
    pub folder: TempDir,
    pub store: Arc<Faulty>,
    pub target: Target,
}

impl Lab {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let store = Faulty::new(folder_store(folder.path()));
        let target = Target::open(store.clone(), passwords(PASSWORD, None), None).unwrap();
        Self {
            folder,
            store,
            target,
        }
    }

    pub fn create(&self, name: &str) -> Repository {
        self.target.create_repository(name).unwrap()
    }

    pub fn copy_folder(&self, from: &str, to: &str) {
        cmd!("cp", "-r", self.path(from), self.path(to))
            .read()
            .unwrap();
    }

    pub fn copy(&self, from: &str, to: &str) -> Repository {
        self.copy_folder(from, to);
        self.target.repository(to).unwrap()
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.folder.path().join(path)
    }

    pub fn list(&self, folder: &str) -> Vec<Object> {
        let mut objects = self.store.list(folder).unwrap();
        objects.sort();
        objects
    }

    pub fn size(&self, folder: &str) -> u64 {
        self.list(folder).iter().map(|object| object.size).sum()
    }

    /// The path of the largest object there.
    pub fn largest(&self, folder: &str) -> String {
        let objects = self.list(folder).into_iter();
        objects.max_by_key(|object| object.size).unwrap().path
    }

    pub fn edit(&self, path: &str, change: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = fs::read(self.path(path)).unwrap();
        change(&mut bytes);
        fs::write(self.path(path), bytes).unwrap();
    }

    pub fn restic(&self, name: &str, arguments: &[&str]) -> String {
        restic(self.path(name).to_str().unwrap(), arguments)
    }

    /// Returns what restic says, hints included.
    #[track_caller]
    pub fn check(&self, name: &str) -> String {
        self.restic(name, &["check", "--read-data"])
    }

    /// restic finds neither errors nor leftovers.
    #[track_caller]
    pub fn check_tidy(&self, name: &str) {
        let report = self.check(name);
        assert!(!report.contains("non-critical"), "{report}");
    }
}

pub fn restic(repository: &str, arguments: &[&str]) -> String {
    let mut command = s3::restic(repository, PASSWORD).unwrap();
    let outcome = command.args(arguments).outcome().unwrap();
    outcome.ok() + &outcome.stderr
}

pub fn folder_store(path: &Path) -> Arc<dyn Store> {
    Arc::new(FolderStore::new(File::open(path).unwrap().into()))
}

pub fn passwords(current: &str, previous: Option<&str>) -> Passwords {
    Passwords {
        current: current.into(),
        previous: previous.map(String::from),
    }
}

/// Bytes that do not compress.
pub fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

pub fn segment(number: u64) -> Vec<u8> {
    noise(number, SEGMENT)
}

pub fn open(repository: &Repository) -> Blobs {
    Blobs::open(
        repository.store_for_node(Access::Append),
        repository.master_key(),
    )
    .unwrap()
}

pub fn add_tree(blobs: &Blobs, nodes: Value) -> Result<Id> {
    blobs.add(BlobKind::Tree, json!({ "nodes": nodes }).to_string().into())
}

/// Returns the tree, which is not yet flushed.
pub fn add_image(blobs: &Blobs, segments: impl IntoIterator<Item = Vec<u8>>) -> Result<Id> {
    let mut size = 0;
    let mut content = Vec::new();
    for bytes in segments {
        size += bytes.len();
        content.push(blobs.add(BlobKind::Data, bytes)?);
    }
    let node =
        json!({ "name": "image", "type": "file", "mode": 0o600, "size": size, "content": content });
    add_tree(blobs, json!([node]))
}

pub fn snapshot_of(tree: Id) -> Snapshot {
    Snapshot {
        time: "2026-01-02T03:04:05.678Z".parse().unwrap(),
        tree,
        path: "/image".into(),
        hostname: "cluster".into(),
        tags: vec!["nightly".into()],
        details: json!({ "claim": "db" }),
    }
}

pub struct Backup {
    pub id: Id,
    pub tree: Id,
    pub segments: Vec<u64>,
    pub sent_bytes: u64,
}

impl Backup {
    pub fn take(repository: &Repository, numbers: impl IntoIterator<Item = u64>) -> Self {
        let segments: Vec<u64> = numbers.into_iter().collect();
        let blobs = open(repository);
        let tree = add_image(&blobs, segments.iter().copied().map(segment)).unwrap();
        blobs.flush().unwrap();
        Self {
            id: repository.commit(&snapshot_of(tree)).unwrap(),
            tree,
            segments,
            sent_bytes: blobs.sent_bytes(),
        }
    }

    /// Succeeds if it is whole, and reads back as it was.
    pub fn restore(&self, repository: &Repository) -> Result<()> {
        let blobs = open(repository);
        blobs.check_whole(self.tree)?;
        let expected: Vec<_> = self.segments.iter().copied().map(segment).collect();
        let ids: Vec<Id> = expected.iter().map(|bytes| Id::of(bytes)).collect();
        assert!(read_data(&blobs, &ids)? == expected);
        Ok(())
    }
}

pub fn read_data(blobs: &Blobs, ids: &[Id]) -> Result<Vec<Vec<u8>>> {
    let mut read = Vec::new();
    blobs.read_data(ids, &mut |bytes| {
        read.push(bytes.to_vec());
        Ok(())
    })?;
    Ok(read)
}

pub fn prune_at_once(repository: &Repository) -> Result<Pruned> {
    repository.prune(&[], Duration::ZERO, Timestamp::now())
}

/// How many segments these bytes amount to.
pub fn in_segments(bytes: u64) -> u64 {
    bytes / SEGMENT as u64
}

#[track_caller]
pub fn assert_says<T>(result: Result<T>, words: &str) -> Error {
    let Err(error) = result else {
        panic!("expected an error with {words:?}");
    };
    assert!(error.to_string().contains(words), "{error}");
    error
}

/// What every kind of store must do. It starts empty.
pub fn assert_is_a_store(store: &dyn Store) {
    const ODD: &str = "a/b/x y+z%2F&\u{e9}";
    assert_eq!(store.list(""), Ok(vec![]));
    assert_eq!(store.read("a/none"), Err(Error::Absent("a/none".into())));
    assert_eq!(
        store.read_range("none", 0, 1),
        Err(Error::Absent("none".into()))
    );
    store.write(ODD, b"old").unwrap();
    store.write(ODD, b"0123456789").unwrap();
    store.write("ab/empty", b"").unwrap();
    assert_eq!(store.read(ODD).unwrap(), b"0123456789");
    assert_eq!(store.read("ab/empty").unwrap(), b"");
    assert_eq!(store.read_range(ODD, 7, 3).unwrap(), b"789");
    assert_says(store.read_range(ODD, 7, 4), "shorter");
    assert_says(store.read_range(ODD, 20, 1), "shorter");
    assert_says(store.read_range(ODD, u64::MAX, 2), "shorter");
    let path = ODD.into();
    assert_eq!(store.list("a"), Ok(vec![Object { path, size: 10 }]));
    assert_eq!(store.list("none"), Ok(vec![]));
    assert_eq!(store.folders("a").unwrap(), ["b"]);
    assert_eq!(store.folders("").unwrap().len(), 2);
    for path in ["", "/a", "a//b", "../a", "a/./b"] {
        assert_says(store.write(path, b""), "not a path");
        assert_says(store.read(path), "not a path");
        assert_says(store.delete(path), "not a path");
    }
    for path in [ODD, ODD, "ab/empty", "no/such"] {
        store.delete(path).unwrap();
    }
    assert_eq!(store.list(""), Ok(vec![]));
}

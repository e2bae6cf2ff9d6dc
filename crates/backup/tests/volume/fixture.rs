//! A repository in a folder, and a volume whose backups follow its tracker.

pub use crate::engine::Mounted;
pub use crate::kinds::*;
use holdfast_backup::tree::{self, Merged, SEGMENT};
use holdfast_backup::{
    Access, Blobs, FolderStore, Id, Passwords, Repository, Result, Snapshot, Store, Target,
};
use holdfast_copy::{Change, Control, Export, Root, deep_thread};
use holdfast_track::{Checkpoint, Scratch, Subject, Tracker};
use std::fs::{self, File};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub const MIB: u64 = 1 << 20;
const PASSWORD: &str = "only for tests";
/// Without it, restic removes the second names that XFS gives to ACLs, and the ACLs with them.
const ALIASES: &str = "--exclude-xattr=trusted.SGI_*";

pub struct Vault {
    pub home: tempfile::TempDir,
    pub repository: Repository,
}

pub fn folder_store(path: &Path) -> Arc<dyn Store> {
    Arc::new(FolderStore::new(File::open(path).unwrap().into()))
}

pub fn create_repository(store: Arc<dyn Store>) -> Repository {
    let passwords = Passwords {
        current: PASSWORD.into(),
        previous: None,
    };
    let target = Target::open(store, passwords, None).unwrap();
    target.create_repository("lineage").unwrap()
}

pub fn root_of(file: &File) -> Root<'_> {
    if file.metadata().unwrap().is_dir() {
        Root::Tree(file.as_fd())
    } else {
        Root::Image(file.as_fd())
    }
}

/// With no tracker.
pub fn read_all(blobs: &Blobs, path: &Path) -> Result<Merged> {
    let file = File::open(path).unwrap();
    let export = Export {
        source: root_of(&file),
        changes: None,
        control: &Control::default(),
    };
    let merged = tree::merge(blobs, None, export.source.is_image(), |each| {
        export.read(SEGMENT, each).map(drop)
    })?;
    blobs.flush().map(|()| merged)
}

pub fn restore_into(blobs: &Blobs, tree: Id, path: &Path, most_bytes: u64) -> Result<()> {
    let file = File::options()
        .read(true)
        .write(path.is_file())
        .open(path)
        .unwrap();
    let restore = || tree::restore(blobs, tree, root_of(&file), most_bytes, &mut |_| Ok(()));
    std::thread::scope(|scope| {
        deep_thread()
            .spawn_scoped(scope, restore)
            .unwrap()
            .join()
            .unwrap()
    })
}

/// restic restores no socket, and links only regular files, so those entries are removed first.
pub fn assert_same_by_restic(source: &Path, copy: &Path) {
    for root in [source, copy] {
        let modified = fs::metadata(root).unwrap().modified().unwrap();
        for name in ["socket", "b", "pipe2"] {
            fs::remove_file(root.join(name)).ok();
        }
        File::open(root).unwrap().set_modified(modified).unwrap();
    }
    assert_same(source, copy);
}

pub fn assert_same(source: &Path, copy: &Path) {
    let [source, copy] = [source, copy].map(describe);
    assert_eq!(Vec::from_iter(source.keys()), Vec::from_iter(copy.keys()));
    for (path, facts) in &source {
        assert_eq!(*facts, copy[path], "{path:?}");
    }
}

impl Vault {
    pub fn new() -> Self {
        Self::within(&std::env::temp_dir(), |store| store)
    }

    pub fn within(parent: &Path, wrap: impl FnOnce(Arc<dyn Store>) -> Arc<dyn Store>) -> Self {
        let home = tempfile::tempdir_in(parent).unwrap();
        fs::create_dir(home.path().join("target")).unwrap();
        let repository = create_repository(wrap(folder_store(&home.path().join("target"))));
        Self { home, repository }
    }

    pub fn path(&self) -> PathBuf {
        self.home.path().join("target/lineage")
    }

    pub fn new_folder(&self) -> PathBuf {
        tempfile::tempdir_in(&self.home).unwrap().keep()
    }

    pub fn blobs(&self) -> Blobs {
        let store = self.repository.store_for_node(Access::Append);
        Blobs::open(store, self.repository.master_key()).unwrap()
    }

    /// With just the room that the backup says it needs.
    pub fn restore(&self, merged: Merged) -> PathBuf {
        let folder = self.new_folder();
        restore_into(&self.blobs(), merged.tree, &folder, merged.bytes).unwrap();
        folder
    }

    pub fn commit(&self, tree: Id, path: &str) -> Id {
        let snapshot = Snapshot {
            time: jiff::Timestamp::now(),
            tree,
            path: path.into(),
            hostname: "test".into(),
            tags: Vec::new(),
            details: serde_json::Value::Null,
        };
        self.repository.commit(&snapshot).unwrap()
    }

    pub fn restic(&self, folder: &Path, words: &[&str]) {
        let mut command = crate::s3::restic(self.path().to_str().unwrap(), PASSWORD).unwrap();
        let output = command.current_dir(folder).args(words).output().unwrap();
        let said = [output.stdout, output.stderr].concat();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&said)
        );
    }

    /// Has restic check the repository and restore the tree. Gives the place of `name`, which is `data` or `image`.
    pub fn restore_by_restic(&self, tree: Id, name: &str) -> PathBuf {
        let snapshot = self.commit(tree, &format!("/{name}")).to_string();
        let folder = self.new_folder();
        self.restic(&folder, &["check", "--read-data"]);
        self.restic(&folder, &["restore", &snapshot, "--target", ".", ALIASES]);
        folder.join(name)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Route {
    Direct,
    Aside,
}

pub struct Followed {
    tracker: Tracker,
    scratch: Scratch,
    since: Option<Checkpoint>,
    tree: Option<Id>,
    pub path: PathBuf,
    /// In the last pass.
    pub read_bytes: u64,
    _disk: Mounted,
}

impl Followed {
    /// The caller makes the folder or the image at `path`.
    pub fn new(filesystem: &str, vault: &Vault) -> Self {
        let disk = Mounted::new(filesystem, 600);
        let scratch = Scratch::new(File::open(vault.home.path()).unwrap());
        Self {
            tracker: Tracker::new(scratch.clone()),
            scratch,
            since: None,
            tree: None,
            path: disk.path().join("volume"),
            read_bytes: 0,
            _disk: disk,
        }
    }

    pub fn pass(&mut self, blobs: &Blobs, route: Route) -> Merged {
        self.pass_while(blobs, route, || {})
    }

    /// `meddle` runs between the scan and the reading.
    pub fn pass_while(&mut self, blobs: &Blobs, route: Route, meddle: impl FnOnce()) -> Merged {
        let file = File::open(&self.path).unwrap();
        let source = root_of(&file);
        let scanned =
            self.tracker
                .scan(Subject::Live(source.fd()), self.since, &Default::default());
        let mut changes = scanned.unwrap();
        assert_eq!(changes.is_incremental, self.tree.is_some());
        self.since = Some(changes.checkpoint);
        meddle();
        let export = Export {
            source,
            changes: Some(&mut changes),
            control: &Control::default(),
        };
        self.read_bytes = 0;
        let merged = tree::merge(blobs, self.tree, source.is_image(), |each| {
            let mut count = |change: Change| {
                if let Change::Data { bytes, .. } = change {
                    self.read_bytes += bytes.len() as u64;
                }
                each(change)
            };
            match route {
                Route::Direct => export.read(SEGMENT, &mut count).map(drop),
                Route::Aside => export
                    .set_aside(self.scratch.file().unwrap())?
                    .replay(&mut count),
            }
        });
        blobs.flush().unwrap();
        let merged = merged.unwrap();
        self.tree = Some(merged.tree);
        merged
    }
}

pub fn resize(path: &Path, size: u64) {
    let file = File::options()
        .create(true)
        .truncate(false)
        .write(true)
        .open(path);
    file.unwrap().set_len(size).unwrap();
}

pub fn punch(path: &Path, offset: u64, length: u64) {
    use rustix::fs::{FallocateFlags, fallocate};
    let file = File::options().write(true).open(path).unwrap();
    fallocate(
        file,
        FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE,
        offset,
        length,
    )
    .unwrap();
}

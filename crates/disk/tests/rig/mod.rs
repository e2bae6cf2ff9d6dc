//! Real filesystems on loop devices, in a mount namespace of the test's own thread. It needs root.
#![allow(dead_code, reason = "each test file uses a part")]

use holdfast_disk::filesystem::Filesystem;
use holdfast_disk::mount::MountOptions;
use holdfast_disk::mount_table::MountTable;
use holdfast_disk::{Host, Kind, Pool, Record, Root, Volume};
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

pub const MIB: u64 = 1 << 20;
pub const ID: &str = "pvc-test";

pub struct Rig {
    pub folder: tempfile::TempDir,
    pub host: Host,
}

#[track_caller]
pub fn sh(script: &str) -> String {
    let output = Command::new("sh").args(["-ec", script]).output().unwrap();
    assert!(
        output.status.success(),
        "{script}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8_lossy(&output.stdout).trim().into()
}

pub fn directory(size: u64) -> Record {
    let root = Root {
        uid: 999,
        gid: 70,
        mode: 0o2750,
    };
    Record {
        id: ID.into(),
        size_bytes: size,
        footprint_bytes: size,
        root,
        ..Record::default()
    }
}

pub fn image(filesystem: Option<Filesystem>, size: u64) -> Record {
    Record {
        kind: Kind::Image,
        filesystem,
        ..directory(size)
    }
}

pub fn writable() -> MountOptions {
    MountOptions::default()
}

/// Writes and syncs a file.
pub fn store(file: &Path, bytes: u64) -> std::io::Result<()> {
    let mut file = File::create(file)?;
    let chunk = vec![7; MIB as usize];
    (0..bytes.div_ceil(MIB)).try_for_each(|_| file.write_all(&chunk))?;
    file.sync_all()
}

impl Rig {
    /// A pool on a new disk that `mkfs` formats and `options` mount.
    pub fn with(size: &str, mkfs: &str, options: &str) -> Self {
        use rustix::thread::{UnshareFlags, unshare_unsafe};
        #[allow(unsafe_code)]
        // SAFETY: only unsharing the descriptor table is unsafe.
        unsafe { unshare_unsafe(UnshareFlags::NEWNS) }
            .expect("these tests mount filesystems, so they need root");
        let rig = Self {
            folder: tempfile::tempdir().unwrap(),
            host: Host::open(Path::new("/")).unwrap(),
        };
        sh("mount --make-rprivate /");
        rig.sh(&format!(
            "truncate -s {size} disk.img; {mkfs} -q disk.img; mkdir disk; mount -o loop,{options} disk.img disk"
        ));
        let path = rig.path("disk/pool");
        let table = MountTable::read().unwrap();
        Pool::set_up(
            &rig.host,
            &path,
            &rig.host.locate(&path, &table).unwrap().mount,
        )
        .unwrap();
        rig
    }

    pub fn new(filesystem: &str) -> Self {
        Self::with("2G", &format!("mkfs.{filesystem}"), "rw")
    }

    pub fn path(&self, inner: &str) -> PathBuf {
        self.folder.path().join(inner)
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        sh(&format!("cd {}; {script}", self.folder.path().display()))
    }

    pub fn pool(&self) -> Pool {
        Pool::find(&self.host, &self.path("disk/pool"))
            .unwrap()
            .unwrap()
    }

    pub fn open(&self) -> Option<Volume> {
        Volume::open(self.pool(), ID).unwrap()
    }

    pub fn create(&self, record: Record) -> Volume {
        let mut volume = Volume {
            pool: self.pool(),
            record,
        };
        volume.create().unwrap();
        volume
    }

    /// Makes a volume and mounts it at `target`.
    pub fn mounted(&self, record: Record) -> Volume {
        let mut volume = self.create(record);
        volume.publish(&self.path("target"), &writable()).unwrap();
        volume
    }

    /// The loop devices on files of this disk.
    pub fn loops(&self) -> usize {
        let backing = self.sh("cat /sys/block/loop*/loop/backing_file 2>/dev/null || true");
        backing
            .lines()
            .filter(|file| Path::new(file).starts_with(self.path("disk")))
            .count()
    }

    /// Waits for the kernel, which detaches a device some time after its last close.
    #[track_caller]
    pub fn assert_no_loops(&self) {
        let gone = (0..1000).any(|_| {
            self.loops() == 0 || {
                std::thread::sleep(std::time::Duration::from_millis(10));
                false
            }
        });
        assert!(gone, "a loop device has leaked");
    }

    #[track_caller]
    pub fn erase(&self, mut volume: Volume) {
        volume.unpublish(&self.path("target")).unwrap();
        volume.begin_erase().unwrap();
        volume.finish_erase().unwrap();
        self.assert_clean();
    }

    #[track_caller]
    pub fn assert_clean(&self) {
        assert_eq!(self.sh("find disk/pool/.holdfast -mindepth 2"), "");
        self.assert_no_loops();
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        let script = "for l in $(losetup -nO NAME -j disk/pool/.holdfast/volumes/pvc-test); do losetup -d $l; done; \
                      umount -l target other disk";
        let _ = Command::new("sh")
            .args(["-c", script])
            .current_dir(self.folder.path())
            .output();
    }
}

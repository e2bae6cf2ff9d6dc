pub use crate::kinds::*;
use holdfast_copy::{Control, Demand, Progress, Request, Result, Root, Sender, copy_locally};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

pub const REQUEST: Request = Request {
    demand: Demand::Final,
    drafted: false,
    form: holdfast_copy::Form::Compared,
};

pub struct Pair {
    pub home: tempfile::TempDir,
    pub source: PathBuf,
    pub target: PathBuf,
}

impl Pair {
    pub fn new() -> Self {
        Self::within(&std::env::temp_dir())
    }

    pub fn within(parent: &Path) -> Self {
        let home = tempfile::tempdir_in(parent).unwrap();
        let [source, target] = ["source", "target"].map(|name| home.path().join(name));
        fs::create_dir(&source)
            .and_then(|()| fs::create_dir(&target))
            .unwrap();
        Self {
            home,
            source,
            target,
        }
    }

    pub fn try_pass(&self, control: &Control) -> Result<Progress> {
        let source = File::open(&self.source).unwrap();
        let target = File::open(&self.target).unwrap();
        pass(
            Root::Tree(source.as_fd()),
            Root::Tree(target.as_fd()),
            control,
        )
    }

    /// Runs a pass and checks that the trees are then the same.
    pub fn pass(&self) -> Progress {
        let progress = self.try_pass(&Control::default()).unwrap();
        self.assert_same();
        progress
    }

    pub fn assert_same(&self) {
        let source = describe(&self.source);
        let target = describe(&self.target);
        assert_eq!(
            source.keys().collect::<Vec<_>>(),
            target.keys().collect::<Vec<_>>()
        );
        for (path, facts) in &source {
            assert_eq!(*facts, target[path], "{path:?}");
        }
    }
}

pub fn serve(mut sender: Sender, source: Root) {
    let outcome = sender.send(source, &Control::default());
    sender.finish(outcome.map(|()| true));
}

pub fn pass(source: Root, target: Root, control: &Control) -> Result<Progress> {
    assert!(copy_locally(
        target,
        REQUEST,
        None,
        control,
        |sender, _| serve(sender, source)
    )?);
    Ok(control.progress())
}

/// A filesystem of its own, on a loop device that goes away with the mount.
pub struct Mounted(tempfile::TempDir);

impl Mounted {
    pub fn new(kind: &str, mebibytes: u64) -> Self {
        Self::within(&std::env::temp_dir(), kind, mebibytes)
    }

    pub fn within(parent: &Path, kind: &str, mebibytes: u64) -> Self {
        let home = tempfile::tempdir_in(parent).unwrap();
        let image = home.path().join("image");
        let point = home.path().join("mounted");
        File::create(&image)
            .unwrap()
            .set_len(mebibytes << 20)
            .unwrap();
        fs::create_dir(&point).unwrap();
        let run = |program: &str, arguments: &[&OsStr]| {
            let output = std::process::Command::new(program)
                .args(arguments)
                .output()
                .expect(program);
            assert!(
                output.status.success(),
                "{program}: {}",
                String::from_utf8_lossy(&output.stderr)
            );
        };
        run(&format!("mkfs.{kind}"), &["-q".as_ref(), image.as_ref()]);
        run(
            "mount",
            &["-oloop".as_ref(), image.as_ref(), point.as_ref()],
        );
        Self(home)
    }

    pub fn path(&self) -> PathBuf {
        self.0.path().join("mounted")
    }
}

impl Drop for Mounted {
    fn drop(&mut self) {
        let _ = rustix::mount::unmount(self.path(), rustix::mount::UnmountFlags::DETACH);
    }
}

//! A volume on a filesystem of its own, with a tracker and a copy that follows it.

use crate::fixture::*;
use holdfast_copy::{
    Aside, Control, Form, Link, Progress, Replica, Request, Result, Root, Sender, receive, replay,
    stage,
};
use holdfast_track::{Scratch, Subject, Tracker};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Seek;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;

pub const FILESYSTEMS: [&str; 3] = ["ext4", "xfs", "btrfs"];

pub fn run(program: &str, words: &[&str], paths: &[&Path]) -> String {
    let paths = paths.iter().map(OsStr::new);
    let mut command = Command::new(program);
    let output = command.args(words).args(paths).output().expect(program);
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{program}: {complaint}");
    String::from_utf8_lossy(&output.stdout).trim().into()
}

pub fn scratch_in(folder: &Path) -> Scratch {
    Scratch::new(File::open(folder).unwrap())
}

struct Snapshot(File, PathBuf);

impl AsFd for Snapshot {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        run("btrfs", &["subvolume", "delete"], &[&self.1]);
    }
}

/// How a pass travels.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    Compared,
    Patched,
    SetAside,
    Staged,
}

/// The fields are in the order in which they must go.
pub struct Follower {
    pub tracker: Tracker,
    pub replica: Replica,
    pub pair: Pair,
    pub way: Way,
    /// The passes that the target has yet to get.
    staged: Vec<File>,
    snapshots: u32,
}

impl Follower {
    pub fn new(disk: &Path, target_disk: &Path) -> Self {
        let mut pair = Pair::within(disk);
        if Tracker::wants_snapshots(File::open(disk).unwrap().as_fd()) {
            fs::remove_dir(&pair.source).unwrap();
            run("btrfs", &["subvolume", "create"], &[&pair.source]);
        }
        pair.target = target_disk.join("target");
        let _ = fs::remove_dir_all(&pair.target);
        fs::create_dir(&pair.target).unwrap();
        Self {
            tracker: Tracker::new(scratch_in(target_disk)),
            replica: Replica::new(scratch_in(target_disk)),
            pair,
            way: Way::Compared,
            staged: Vec::new(),
            snapshots: 0,
        }
    }

    pub fn subject<'a>(&mut self, live: &'a File) -> Subject<'a> {
        if !Tracker::wants_snapshots(live.as_fd()) {
            return Subject::Live(live.as_fd());
        }
        self.snapshots += 1;
        let path = self.pair.home.path().join(self.snapshots.to_string());
        rustix::fs::syncfs(live).unwrap();
        if live.metadata().unwrap().is_file() {
            let twin = File::create_new(&path).unwrap();
            rustix::fs::ioctl_setflags(&twin, rustix::fs::ioctl_getflags(live).unwrap()).unwrap();
            assert!(holdfast_copy::reflink(live.as_fd(), twin.as_fd()).unwrap());
            fs::remove_file(path).unwrap();
            return Subject::Snapshot(Box::new(twin));
        }
        let source = &self.pair.source;
        run("btrfs", &["subvolume", "snapshot"], &[source, &path]);
        Subject::Snapshot(Box::new(Snapshot(File::open(&path).unwrap(), path)))
    }

    pub fn try_pass(&mut self, name: &str, control: &Control) -> Result<Progress> {
        let source = File::open(self.pair.source.join(name)).unwrap();
        let is_image = source.metadata().unwrap().is_file();
        let mut options = File::options();
        let options = options.read(true).write(is_image);
        let target = options.open(self.pair.target.join(name)).unwrap();
        let root = if is_image { Root::Image } else { Root::Tree };
        let way = self.way;
        if way != Way::Staged {
            self.replay(root(target.as_fd()));
        }
        let can_list = self.staged.is_empty() && matches!(way, Way::Compared | Way::Staged);
        let request = Request {
            form: if can_list {
                Form::Compared
            } else {
                Form::Patch
            },
            ..REQUEST
        };
        let subject = self.subject(&source);
        let (near, far) = UnixStream::pair().unwrap();
        let tracker = &mut self.tracker;
        let source = root(source.as_fd());
        std::thread::scope(|scope| {
            scope.spawn(move || {
                let (mut sender, _) = Sender::accept(Link::over(far).unwrap()).unwrap();
                let sent = match way {
                    Way::SetAside => send_aside(&mut sender, source, tracker, subject),
                    _ => sender.send_changes(source, tracker, subject, &Control::default()),
                };
                sender.finish(sent.map(|()| true));
            });
            let link = Link::over(near).unwrap();
            let target = root(target.as_fd());
            if way != Way::Staged {
                return receive(link, target, request, Some(&mut self.replica), control);
            }
            self.staged.push(tempfile::tempfile().unwrap());
            stage(
                link,
                target,
                request,
                &mut self.replica,
                control,
                self.staged.last().unwrap(),
            )
        })?;
        Ok(control.progress())
    }

    /// Each pass twice, as after a crash just before it was struck off.
    pub fn replay(&mut self, target: Root) {
        for mut file in self.staged.drain(..) {
            for _ in 0..2 {
                file.rewind().unwrap();
                replay(file.try_clone().unwrap(), target).unwrap();
            }
        }
    }

    pub fn draft(&mut self) -> Progress {
        let progress = self.try_pass(".", &Control::default()).unwrap();
        assert!(
            self.replica.tracking().is_tracked,
            "{:?}",
            self.replica.tracking()
        );
        progress
    }

    /// Runs a pass that must build on the last, and compares everything.
    pub fn catch_up(&mut self) -> Progress {
        let progress = self.draft();
        assert!(self.replica.tracking().is_incremental);
        let target = File::open(&self.pair.target).unwrap();
        self.replay(Root::Tree(target.as_fd()));
        self.pair.assert_same();
        progress
    }

    /// Runs passes until one finds nothing to read, as must soon happen to a volume at rest.
    pub fn settle(&mut self) {
        let has_settled = (0..50).any(|_| self.draft().done == 0);
        assert!(has_settled, "{:?}", self.replica.tracking());
    }
}

fn send_aside(
    sender: &mut Sender,
    source: Root,
    tracker: &mut Tracker,
    subject: Subject,
) -> Result<()> {
    let control = Control::default();
    let since = sender.since();
    let mut changes = sender
        .keep_alive(&control, move |scanning| {
            tracker.scan(subject, since, scanning)
        })?
        .unwrap();
    if !changes.is_incremental {
        return sender.send_scanned(source, Ok(changes), &control);
    }
    let aside = Aside::write(
        source.at(changes.root()),
        &mut changes,
        tempfile::tempfile().unwrap(),
    )?;
    sender.send_aside(source, &changes, aside, &control)
}

//! The pause itself under cgroup v2, as the systemd driver lays it out. The lab has whichever version its machine has.

use e2e::{ExitCode, wait_until};
use holdfast_disk::point_in_time::pause::{Miss, Pause, watchdog};
use holdfast_disk::{Host, Pods, Writers};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Duration;
use tempfile::TempDir;

const AS_WATCHDOG: &str = "HOLDFAST_TEST_WATCHDOG";

pub fn act_as_watchdog() -> Option<ExitCode> {
    std::env::var_os(AS_WATCHDOG)?;
    watchdog::run();
    Some(ExitCode::SUCCESS)
}

/// These scenarios share only the guest's boot.
pub fn debians_kernel() {}

/// A process in a pod's cgroup, which makes a file grow.
struct Pod {
    uid: String,
    cgroup: PathBuf,
    home: TempDir,
    process: Child,
}

impl Pod {
    fn start(uid: &str) -> Self {
        let slice = format!("kubepods-pod{}.slice", uid.replace('-', "_"));
        let cgroup = Path::new("/sys/fs/cgroup/kubepods.slice").join(slice);
        let container = cgroup.join("container.scope");
        fs::create_dir_all(&container).unwrap();
        let home = tempfile::tempdir().unwrap();
        let mut shell = Command::new("sh");
        let process = shell
            .args(["-c", "while :; do echo >>file; done"])
            .current_dir(&home)
            .spawn()
            .unwrap();
        fs::write(container.join("cgroup.procs"), process.id().to_string()).unwrap();
        let pod = Self {
            uid: uid.into(),
            cgroup,
            home,
            process,
        };
        pod.await_writes();
        pod
    }

    fn written(&self) -> u64 {
        fs::metadata(self.home.path().join("file")).map_or(0, |file| file.len())
    }

    fn await_writes(&self) {
        let so_far = self.written();
        wait_until("the pod to write", || self.written() > so_far);
    }

    fn pause(&self, longest: Duration) -> Pause {
        let mut program = Command::new(std::env::current_exe().unwrap());
        program.env(AS_WATCHDOG, "1");
        let host = Host::open(Path::new("/")).unwrap();
        let writers = Writers::Pods(Pods([self.uid.clone()].into()));
        Pause::begin(
            program,
            &host,
            &self.home.path().join("notes"),
            &[&writers],
            longest,
        )
        .unwrap()
    }
}

impl Drop for Pod {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

pub fn a_pod_stands_still_until_the_pause_is_ended(_: &()) {
    let pod = Pod::start("0b7e6c1a-52f1-4c8e-9d0a-3f6b1e2d4c5a");
    let pause = pod.pause(Duration::from_secs(600));
    let written = pod.written();
    assert!(
        fs::read_to_string(pod.cgroup.join("cgroup.events"))
            .unwrap()
            .contains("frozen 1")
    );
    e2e::stays(1, "the pod writes nothing", || pod.written() == written);
    assert_eq!(pause.end().miss, None);
    pod.await_writes();
}

pub fn a_pause_that_nobody_ends_runs_out(_: &()) {
    let pod = Pod::start("1b7e6c1a-52f1-4c8e-9d0a-3f6b1e2d4c5a");
    let pause = pod.pause(Duration::from_secs(3));
    pod.await_writes();
    assert_eq!(pause.end().miss, Some(Miss::RanOut));
}

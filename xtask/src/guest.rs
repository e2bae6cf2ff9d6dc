//! Runs a command as root under Debian's own kernel, in QEMU: for project quotas, online ext4 growth and cgroup v2.
//!
//! The guest sees this machine's files read-only. It has its own `/tmp`, `/run` and `/dev`, an empty 16 GiB disk at
//! `/var/tmp`, and no network.

use crate::process::{Run, search_path, which};
use crate::{cmd, tools, workspace};
use anyhow::{Context, Result, ensure};
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

const MARK: &str = "HOLDFAST_GUEST";
const MODULES: &str = "virtio_pci virtio_blk 9pnet_virtio 9p crc32c_generic ext4 xfs btrfs quota_v2 loop overlay bridge veth";
const PACKAGES: &[tools::Package] = &[
    ("qemu-system-x86", "qemu-system-x86_64"),
    ("busybox-static", "busybox"),
    ("kmod", "depmod"),
    ("e2fsprogs", "mkfs.ext4"),
    ("xfsprogs", "mkfs.xfs"),
];

/// Leaves the initial RAM disk for good, as a container runtime cannot pivot out of a mere chroot.
const INIT: &str = r#"#!/busybox sh
/busybox mkdir /bin /host /files; /busybox --install -s /bin; . /settings
for module in /modules/*; do insmod "$module" 2>/dev/null; done
mount -t 9p -o trans=virtio,version=9p2000.L,ro,cache=loose,msize=512000 host /files; mount --bind /files /host
mount -t proc proc /host/proc; mount -t sysfs sysfs /host/sys; mount -t cgroup2 cgroup2 /host/sys/fs/cgroup
mount -t devtmpfs dev /host/dev; mount -t tmpfs tmp /host/tmp; mount -t tmpfs run /host/run
ln -s /proc/self/fd /host/dev/fd; mount -t ext4 /host/dev/vda /host/var/tmp; ip link set lo up
[ -d "/host$workspace" ] || { mkdir -p "/host$workspace"; mount --bind "/files$workspace" "/host$workspace"; }
cp /busybox /command /host/run/
exec switch_root /host /run/busybox sh -c \
  '/bin/sh /run/command </dev/null >/dev/ttyS1 2>&1; echo "guest-status $?"; /run/busybox poweroff -nf'
"#;

/// Whether this process runs in the guest.
pub fn is_inside() -> bool {
    std::env::var_os(MARK).is_some()
}

/// Runs the calling test's `body` in the guest, by running this test's program there.
#[track_caller]
pub fn test(body: impl FnOnce()) {
    if is_inside() {
        return body();
    }
    let program = std::env::current_exe().unwrap_or_default();
    let program = program.to_string_lossy().into_owned();
    let name = std::thread::current().name().unwrap_or_default().to_owned();
    let mut passed = false;
    let status = run(
        &[program, "--exact".into(), name, "--nocapture".into()],
        |line| {
            passed |= line.starts_with("test result: ok. 1 passed");
            println!("guest: {line}");
        },
    );
    assert!(
        matches!(status, Ok(0)) && passed,
        "the test failed in the guest: {status:?}"
    );
}

/// Gives each line of the command's output to `on_line`, and returns its exit status. Booting takes about 15 s.
pub fn run(command: &[String], mut on_line: impl FnMut(&str)) -> Result<i32> {
    ensure!(
        cfg!(target_arch = "x86_64"),
        "the guest runs this machine's programs, and is made for x86-64 only"
    );
    let kernel = kernel()?;
    let work = tempfile::tempdir_in("/var/tmp")?;
    let at = |name: &str| work.path().join(name);
    write_ram_disk(work.path(), &kernel, command)?;
    cmd!("mkfs.ext4", "-q", "-O", "^has_journal", at("disk"), "16G").read()?;
    // Emulated, since KVM inside a virtual machine can open and then hang.
    let limit = (crate::wait::patience().as_secs() * 10).to_string();
    let console = format!("file:{}", at("console").display());
    let drive = format!(
        "file={},format=raw,if=virtio,cache=unsafe",
        at("disk").display()
    );
    let files = "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap";
    let mut qemu = cmd!("setpriv", "--pdeathsig", "TERM");
    qemu.args(["timeout", "--foreground", &limit, "qemu-system-x86_64"]);
    qemu.args(["-accel", "tcg", "-m", "4096", "-smp", "2"]);
    qemu.args(["-display", "none", "-no-reboot", "-nic", "none"]);
    qemu.args(["-append", "console=ttyS0 quiet panic=-1 mitigations=off"]);
    qemu.args(["-serial", &console, "-serial", "stdio"]);
    qemu.args(["-drive", &drive, "-virtfs", files]);
    qemu.arg("-kernel").arg(kernel.join("vmlinuz"));
    qemu.arg("-initrd").arg(at("initrd"));
    let mut qemu = qemu.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    let output = qemu.stdout.take().context("no pipe from QEMU")?;
    for line in BufReader::new(output).split(b'\n') {
        on_line(String::from_utf8_lossy(&line?).trim_end_matches('\r'));
    }
    qemu.wait()?;
    let console = fs::read(at("console")).unwrap_or_default();
    let console = String::from_utf8_lossy(&console);
    let status = status_in(&console);
    status
        .with_context(|| format!("the guest ended before its command did. Its console:\n{console}"))
}

fn status_in(console: &str) -> Option<i32> {
    let (_, rest) = console.split_once("guest-status ")?;
    rest.split_whitespace().next()?.parse().ok()
}

fn quote(word: impl AsRef<std::ffi::OsStr>) -> String {
    format!(
        "'{}'",
        word.as_ref().to_string_lossy().replace('\'', r"'\''")
    )
}

fn write_ram_disk(work: &Path, kernel: &Path, command: &[String]) -> Result<()> {
    let root = work.join("root");
    fs::create_dir(&root)?;
    cmd!(
        "cp",
        "-r",
        kernel.join("modules"),
        which("busybox").context("no busybox")?,
        root
    )
    .read()?;
    let mut variables: Vec<_> = std::env::vars()
        .filter(|(name, _)| name.starts_with("HOLDFAST_"))
        .collect();
    let tools = (
        workspace::TOOLS_VARIABLE.into(),
        workspace::tools().to_string_lossy().into_owned(),
    );
    variables.extend([
        ("PATH".into(), search_path()),
        ("HOME".into(), "/tmp".into()),
        (MARK.into(), "1".into()),
        tools,
    ]);
    let words = variables
        .iter()
        .map(|(name, value)| format!("{name}={value}"))
        .chain(command.iter().cloned());
    let words: Vec<_> = words.map(quote).collect();
    let folder = quote(std::env::current_dir()?);
    let script = format!("cd {folder} || cd /; exec env {}", words.join(" "));
    fs::write(root.join("command"), script)?;
    fs::write(
        root.join("settings"),
        format!("workspace={}", quote(workspace::root())),
    )?;
    fs::write(root.join("init"), INIT)?;
    fs::set_permissions(root.join("init"), fs::Permissions::from_mode(0o755))?;
    cmd!("sh", "-ec", "find . | ./busybox cpio -o -H newc >../initrd")
        .current_dir(root)
        .read()
        .map(drop)
}

/// A folder with `vmlinuz` and `modules/`, whose names are in loading order.
fn kernel() -> Result<PathBuf> {
    tools::debian(PACKAGES)?;
    let folder = workspace::tools().with_extension("guest");
    let _lock = tools::install_lock()?;
    if folder.exists() {
        return Ok(folder);
    }
    eprintln!("Unpacking Debian's kernel into {}", folder.display());
    // Unpacked, not installed: this machine's own boot files stay as they are.
    let work = tempfile::tempdir_in(folder.parent().context("the tools folder has no parent")?)?;
    crate::process::as_root("apt-get")
        .args(["update", "-qq"])
        .read()?;
    let depends = cmd!("apt-cache", "depends", "linux-image-amd64").read()?;
    let package = depends
        .lines()
        .find_map(|line| line.trim().strip_prefix("Depends: linux-image-"));
    let version = package.context("Debian's linux-image-amd64 was not found")?;
    let unpack = r#"apt-get download -qq "linux-image-$1"; dpkg -x ./*.deb .; [ -d lib ] || ln -s usr/lib lib; depmod -b . "$1""#;
    cmd!("sh", "-ec", unpack, "sh", version)
        .current_dir(&work)
        .read()?;
    let order = cmd!(
        "modprobe",
        "-d",
        work.path(),
        "-S",
        version,
        "--show-depends",
        "-a"
    )
    .args(MODULES.split(' '))
    .read()?;
    let kept = work.path().join("kept");
    fs::create_dir_all(kept.join("modules"))?;
    let mut seen = std::collections::BTreeSet::new();
    let modules = order
        .lines()
        .filter_map(|line| line.strip_prefix("insmod ")?.split(' ').next());
    for (number, module) in modules.filter(|module| seen.insert(*module)).enumerate() {
        let name = module.rsplit('/').next().unwrap_or(module);
        fs::copy(module, kept.join(format!("modules/{number:03}-{name}")))?;
    }
    fs::copy(
        work.path().join(format!("boot/vmlinuz-{version}")),
        kept.join("vmlinuz"),
    )?;
    fs::rename(kept, &folder)?;
    Ok(folder)
}

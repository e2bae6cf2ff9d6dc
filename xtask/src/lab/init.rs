//! Process 1 of a host: sets up its mounts, then keeps its services running.

use super::host::{Services, start_time};
use super::mounts::mount_new;
use super::{CONTROL, Lab, cgroups, slot};
use crate::cmd;
use anyhow::{Context, Result, bail};
use rustix::mount::{MountPropagationFlags, UnmountFlags, mount_bind, mount_change, unmount};
use rustix::process::{WaitOptions, wait};
use std::collections::BTreeMap;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::time::Duration;

/// What a node keeps on its own disk.
const OWN_FOLDERS: [&str; 6] = ["var/lib", "var/log", "mnt", "opt", "srv", "tmp"];
/// The kubelet would set these for the whole machine, so it gets stand-ins.
const MACHINE_SETTINGS: [&str; 6] = [
    "vm/overcommit_memory",
    "vm/panic_on_oom",
    "kernel/panic",
    "kernel/panic_on_oops",
    "kernel/keys/root_maxkeys",
    "kernel/keys/root_maxbytes",
];

pub fn main(arguments: &[String]) -> Result<()> {
    match arguments {
        [verb, lab] if verb == "keep" => slot::keep(&Lab::named(lab)),
        _ if !rustix::process::getpid().is_init() => {
            bail!("this program is started by `cargo xtask`")
        }
        [verb, lab, host] if verb == "boot" => boot(&Lab::named(lab), host),
        [verb, lab, node] if verb == "node" => run_node(&Lab::named(lab), node),
        _ => bail!("unknown arguments {arguments:?}"),
    }
}

fn boot(lab: &Lab, host: &str) -> Result<()> {
    // `/proc` is still the machine's, so this is the id that the machine knows.
    let pid = fs::read_link("/proc/self")?.to_string_lossy().into_owned();
    fs::write(
        lab.file(host, "pid"),
        format!("{pid} {}", start_time(&pid).context("no start time")?),
    )?;
    mount_new("proc", "/proc")?;
    drop_foreign_mounts(lab)?;
    if host == CONTROL {
        return supervise(lab, host);
    }
    cgroups::enter(&format!("{}-{host}", lab.name), &lab.file(host, "cgroups"))?;
    Err(cmd!(
        "unshare",
        "--cgroup",
        lab.folder.join("lab-init"),
        "node",
        lab.name,
        host
    )
    .exec()
    .into())
}

/// A copy of another test's mount would keep its loop device or network alive, and show it to the node.
fn drop_foreign_mounts(lab: &Lab) -> Result<()> {
    for line in fs::read_to_string("/proc/self/mounts")?.lines().rev() {
        if let [source, target, kind, ..] = line.split(' ').collect::<Vec<_>>()[..]
            && (kind == "nsfs" || source.starts_with("/dev/loop") && kind != "squashfs")
            && !lab.folder.starts_with(target)
        {
            unmount(target, UnmountFlags::DETACH).ok();
        }
    }
    Ok(())
}

fn run_node(lab: &Lab, node: &str) -> Result<()> {
    rustix::system::sethostname(node.as_bytes())?;
    let unified = cgroups::is_unified();
    unmount("/sys", UnmountFlags::DETACH)?;
    mount_new("sysfs", "/sys")?;
    cgroups::mount_own(unified)?;
    let home = lab.folder.join(node);
    // The kubelet may lie in one of the folders that are about to be hidden.
    fs::write(home.join("kubelet"), "")?;
    mount_bind(
        fs::read_to_string(home.join("kubelet-source"))?,
        home.join("kubelet"),
    )?;
    for folder in OWN_FOLDERS {
        fs::create_dir_all(home.join(folder))?;
        mount_bind(home.join(folder), Path::new("/").join(folder))
            .with_context(|| format!("binding /{folder}"))?;
    }
    mount_new("tmpfs", "/run")?;
    for setting in MACHINE_SETTINGS {
        let real = format!("/proc/sys/{setting}");
        let stand_in = format!("/run/{}", setting.replace('/', "."));
        if let Ok(value) = fs::read(&real) {
            fs::write(&stand_in, value)?;
            mount_bind(stand_in, real)?;
        }
    }
    mount_change(
        "/",
        MountPropagationFlags::SHARED | MountPropagationFlags::REC,
    )?;
    supervise(lab, node)
}

fn supervise(lab: &Lab, host: &str) -> Result<()> {
    let services: Services = serde_json::from_slice(&fs::read(lab.file(host, "services"))?)?;
    let file = |service: &str, ending: &str| lab.file(host, &format!("{service}.{ending}"));
    services
        .keys()
        .for_each(|service| drop(fs::remove_file(file(service, "pid"))));
    fs::write(lab.file(host, "booted"), "")?;
    let mut running = BTreeMap::new();
    loop {
        while let Ok(Some((ended, _))) = wait(WaitOptions::NOHANG) {
            if let Some(service) = running.remove(&ended.as_raw_pid().unsigned_abs()) {
                fs::remove_file(file(service, "pid"))?;
            }
        }
        for (service, words) in &services {
            if !running.values().any(|name| name == service) && !file(service, "held").exists() {
                let log = lab.log(host, service)?;
                let mut command = cmd!(words[0]);
                // Collecting garbage less often trades memory for the CPU that tests are short of.
                command
                    .args(&words[1..])
                    .env("GOGC", "300")
                    .stdout(log.try_clone()?)
                    .stderr(log);
                let pid = command
                    .spawn()
                    .with_context(|| format!("starting {service}"))?
                    .id();
                fs::write(file(service, "pid"), pid.to_string())?;
                running.insert(pid, service.as_str());
            }
        }
        std::thread::sleep(Duration::from_millis(200));
    }
}

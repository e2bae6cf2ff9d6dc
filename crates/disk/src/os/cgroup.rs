//! The node's cgroups, of version 1 or 2: freezing a pod's, and leaving our own.

use super::error::{Error, IoContext, Result};
use super::host::Host;
use super::pods::{self, Pods};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

/// Under version 2, a cgroup that hands controllers down takes no process, and the top one may be such.
const OWN_CGROUP: &str = "holdfast-pause";

fn is_unified(folder: &Path) -> bool {
    folder.join("cgroup.controllers").exists()
}

fn subfolders(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .map(|entry| entry.path())
}

/// The cgroups that can freeze these pods, in an order that is the same for every caller.
pub fn of_pods(host: &Host, pods: &Pods) -> Result<Vec<PathBuf>> {
    let mut top = host.sysfs().join("fs/cgroup");
    if !is_unified(&top) {
        top.push("freezer");
    }
    let mut sought = pods.0.clone();
    let mut found = Vec::new();
    let mut waiting = VecDeque::from([top]);
    while !sought.is_empty()
        && let Some(folder) = waiting.pop_front()
    {
        for child in subfolders(&folder) {
            // What lies beneath a pod's cgroup may be named by the pod.
            match child
                .file_name()
                .and_then(|name| pods::of_cgroup(name.to_str()?))
            {
                Some(pod) if sought.remove(&pod) => found.push(child),
                Some(_) => {}
                None => waiting.push_back(child),
            }
        }
    }
    if let Some(pod) = sought.first() {
        return Err(Error::NotNow(format!(
            "pod {pod} has the volume but no cgroup, as while it starts or ends; if that lasts, check the kubelet's cgroupsPerQOS"
        )));
    }
    found.sort();
    Ok(found)
}

/// Takes this process out of its container's reach, so that it outlives the container. Call it before any thread.
pub fn leave_container(host: &Host) -> Result<()> {
    let init = host.procfs().join("1/ns");
    if fs::read_link(init.join("pid")).ok() != fs::read_link("/proc/self/ns/pid").ok() {
        return Err(Error::Invalid(
            "the agent's pod lacks hostPID, so a pause could outlast the agent; upgrade the chart"
                .into(),
        ));
    }
    let leaving = || "leave the agent's cgroup";
    let namespace = File::open(init.join("cgroup")).io_context(leaving)?;
    move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::ControlGroup))
        .io_context(leaving)?;
    let top = host.sysfs().join("fs/cgroup");
    let homes = if is_unified(&top) {
        let own = top.join(OWN_CGROUP);
        fs::create_dir_all(&own).io_context(leaving)?;
        vec![own]
    } else {
        subfolders(&top)
            .filter(|it| it.join("cgroup.procs").exists())
            .collect()
    };
    homes
        .iter()
        .try_for_each(|home| fs::write(home.join("cgroup.procs"), "0").io_context(leaving))
}

/// The switch that stops all processes in a cgroup and beneath it.
pub struct Freezer {
    folder: PathBuf,
    is_unified: bool,
}

impl Freezer {
    pub fn of(folder: &Path) -> Self {
        Self {
            folder: folder.into(),
            is_unified: is_unified(folder),
        }
    }

    fn read(&self, name: &str) -> Result<String> {
        let path = self.folder.join(name);
        fs::read_to_string(&path).io_context(|| format!("read {}", path.display()))
    }

    fn write(&self, name: &str, value: &str) -> Result<()> {
        let path = self.folder.join(name);
        match fs::write(&path, value) {
            // A cgroup that has gone holds no process.
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            written => written.io_context(|| format!("write {}", path.display())),
        }
    }

    pub fn switch(&self, is_on: bool) -> Result<()> {
        match (self.is_unified, is_on) {
            (true, true) => self.write("cgroup.freeze", "1"),
            (true, false) => self.write("cgroup.freeze", "0"),
            (false, true) => self.write("freezer.state", "FROZEN"),
            (false, false) => self.write("freezer.state", "THAWED"),
        }
    }

    pub fn is_on(&self) -> Result<bool> {
        let name = if self.is_unified {
            "cgroup.freeze"
        } else {
            "freezer.self_freezing"
        };
        Ok(self.read(name)?.trim() == "1")
    }

    /// Every process has left the system call that it was in, and has stopped.
    pub fn has_frozen(&self) -> Result<bool> {
        if self.is_unified {
            return Ok(self
                .read("cgroup.events")?
                .lines()
                .any(|line| line == "frozen 1"));
        }
        Ok(self.read("freezer.state")?.trim() == "FROZEN")
    }
}

//! Starting, entering and ending a host, and holding its services back.

use super::{Lab, network_path};
use crate::process::Run;
use crate::{cmd, wait};
use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, Stdio};

/// Command lines, by service name. Process 1 keeps each running unless it is held.
pub type Services = BTreeMap<String, Vec<String>>;

/// When a process began, which tells it from a later one with the same id.
pub fn start_time(pid: &str) -> Option<String> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let (_, after_name) = stat.rsplit_once(") ")?;
    after_name.split(' ').nth(19).map(String::from)
}

impl Lab {
    pub(super) fn file(&self, host: &str, ending: &str) -> PathBuf {
        self.folder.join(format!("{host}.{ending}"))
    }

    pub(super) fn log(&self, host: &str, service: &str) -> Result<File> {
        Ok(File::options()
            .create(true)
            .append(true)
            .open(self.file(host, &format!("{service}.log")))?)
    }

    /// Starts the host's process 1, with all its services held.
    pub(super) fn boot(&self, host: &str, network: &str, services: &Services) -> Result<()> {
        fs::write(self.file(host, "services"), serde_json::to_vec(services)?)?;
        fs::remove_file(self.file(host, "booted")).ok();
        services
            .keys()
            .try_for_each(|service| self.hold(host, service))?;
        let log = self.log(host, "init")?;
        cmd!(
            "setsid",
            "--fork",
            "nsenter",
            format!("--net={}", network_path(network).display())
        )
        .args([
            "unshare",
            "--pid",
            "--fork",
            "--kill-child",
            "--mount",
            "--uts",
            "--ipc",
        ])
        .arg(self.folder.join("lab-init"))
        .args(["boot", &self.name, host])
        .env_clear()
        .env("PATH", crate::process::search_path())
        .current_dir(&self.folder)
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log)
        .show()?;
        wait::until(&format!("{host} to boot"), || {
            Ok(fs::metadata(self.file(host, "booted")).map(drop)?)
        })
    }

    fn init_of(&self, host: &str) -> Result<String> {
        let record = fs::read_to_string(self.file(host, "pid")).unwrap_or_default();
        match record.split_once(' ') {
            Some((pid, began)) if start_time(pid).as_deref() == Some(began) => Ok(pid.into()),
            _ => bail!("{host} is not running"),
        }
    }

    pub fn is_running(&self, host: &str) -> bool {
        self.init_of(host).is_ok()
    }

    /// A program inside a node.
    pub fn on(&self, host: &str, program: impl AsRef<OsStr>) -> Result<Command> {
        Ok(cmd!(
            "nsenter",
            "-t",
            self.init_of(host)?,
            "-m",
            "-u",
            "-i",
            "-n",
            "-p",
            "-C",
            program
        ))
    }

    /// A shell script's output inside a node.
    pub fn sh(&self, host: &str, script: &str) -> Result<String> {
        self.on(host, "sh")?.args(["-ec", script]).read()
    }

    /// Where this process finds a running node's file. Absolute links in it lead out of the node.
    pub fn path_on(&self, host: &str, path: &str) -> Result<PathBuf> {
        Ok(format!("/proc/{}/root{path}", self.init_of(host)?).into())
    }

    /// Ends process 1, and with it all that the host runs.
    pub(super) fn halt(&self, host: &str) -> Result<()> {
        let Ok(pid) = self.init_of(host) else {
            return Ok(());
        };
        let process = Pid::from_raw(pid.parse()?).context("process id 0")?;
        kill_process(process, Signal::KILL).ok();
        wait::until(&format!("{host} to end"), || {
            super::cgroups::thaw(&self.file(host, "cgroups"));
            ensure!(!self.is_running(host), "process {pid} is still there");
            Ok(())
        })
    }

    pub(super) fn hold(&self, host: &str, service: &str) -> Result<()> {
        Ok(fs::write(self.file(host, &format!("{service}.held")), "")?)
    }

    pub(super) fn release(&self, host: &str, service: &str) {
        fs::remove_file(self.file(host, &format!("{service}.held"))).ok();
    }

    /// Kills a service and waits until it is gone. It starts again unless it is held.
    pub(super) fn kill_service(&self, host: &str, service: &str) -> Result<()> {
        let record = self.file(host, &format!("{service}.pid"));
        let Ok(pid) = fs::read_to_string(&record) else {
            return Ok(());
        };
        self.on(host, "sh")?
            .args(["-c", &format!("kill -9 {}", pid.parse::<u32>()?)])
            .outcome()?;
        wait::until(&format!("{service} to end"), || {
            ensure!(
                fs::read_to_string(&record).ok().as_ref() != Some(&pid),
                "it is still there"
            );
            Ok(())
        })
    }
}

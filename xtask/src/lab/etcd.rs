//! Backups of etcd, and putting one back.

use super::{Lab, Service};
use crate::process::Run;
use crate::{tools, wait};
use anyhow::{Context, Result};
use serde_json::Value;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Revision {
    /// Versions go back with the objects, and are given out a second time.
    Rewound,
    /// They go on from above the highest so far, as after `etcdutl --bump-revision --mark-compacted`.
    Bumped,
}

impl Lab {
    fn etcdctl(&self, words: &[&str]) -> Result<String> {
        let mut etcdctl = self.command(tools::program("etcd")?.with_file_name("etcdctl"));
        etcdctl.env("ETCDCTL_API", "3").current_dir(&self.folder);
        etcdctl.args(words).read()
    }

    pub fn save_etcd(&self) -> Result<PathBuf> {
        let file = format!("backup-{:08x}.db", fastrand::u32(..));
        self.etcdctl(&["snapshot", "save", &file])?;
        Ok(self.folder.join(file))
    }

    /// Restarts the control plane and the kubelets, as Kubernetes' manual asks. Pods run on, Holdfast's too.
    pub fn restore_etcd(&self, backup: &Path, revision: Revision) -> Result<()> {
        let clients = [
            Service::Scheduler,
            Service::ControllerManager,
            Service::ApiServer,
        ];
        clients
            .into_iter()
            .try_for_each(|service| self.stop_service(service))?;
        let highest = self.advance_revision()?;
        self.stop_service(Service::Etcd)?;
        super::remove_tree(&self.folder.join("etcd"))?;
        self.etcdctl(&[
            "snapshot",
            "restore",
            &backup.to_string_lossy(),
            "--data-dir",
            "etcd",
        ])?;
        self.start_service(Service::Etcd)?;
        let mut reached = wait::until("etcd", || self.advance_revision())?;
        if revision == Revision::Bumped {
            // The etcd of the tools folder is older than the flags for this.
            while reached <= highest {
                reached = self.advance_revision()?;
            }
            self.etcdctl(&["compaction", &reached.to_string()])?;
        }
        clients
            .into_iter()
            .rev()
            .try_for_each(|service| self.start_service(service))?;
        let mut running = self.nodes();
        running.retain(|node| self.is_running(node));
        running
            .iter()
            .try_for_each(|node| self.restart_kubelet(node))
    }

    fn advance_revision(&self) -> Result<u64> {
        let answer = self.etcdctl(&["put", "/lab/revision", "", "--write-out", "json"])?;
        let answer: Value = serde_json::from_str(&answer)?;
        answer["header"]["revision"]
            .as_u64()
            .context("etcd gave no revision")
    }
}

//! What to read after a failure.

use super::Cluster;
use crate::objects::{name, text};
use crate::process::Run;
use crate::{cmd, workspace};
use anyhow::Result;
use std::fmt::Write;
use std::fs;
use std::path::PathBuf;

const OBJECTS: &str = "*:pvc pv nodevolumes nodeinventories *:volumemoves *:volumebackups storedbackups \
    backuptargets storageclasses *:csistoragecapacities *:pods nodes";

impl Cluster {
    /// Does the work, and writes a report if it fails.
    pub fn reporting(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        work().inspect_err(|_| self.announce_report())
    }

    pub fn announce_report(&self) {
        match self.write_report() {
            Ok(path) => eprintln!(
                "The cluster's Events, logs and objects are in {}",
                path.display()
            ),
            Err(error) => eprintln!("No report on the cluster: {error:#}"),
        }
    }

    /// Writes the Events, the pods' logs, the objects and the end of Kubernetes' logs to a file.
    pub fn write_report(&self) -> Result<PathBuf> {
        let mut report = String::new();
        if let Err(error) = self.report_events(&mut report) {
            writeln!(report, "{error:#}")?;
        }
        // Read from the nodes' files, which hold earlier containers' logs too, and stopped nodes'.
        for node in self.lab.nodes() {
            let folder = self.lab.folder.join(&node).join("var/log/pods");
            let logs = cmd!(
                "find", folder, "-name", "*.log", "-exec", "tail", "-vn", "300", "{}", "+"
            )
            .outcome()?;
            writeln!(report, "\n######## Pods' logs on {node}\n{}", logs.stdout)?;
        }
        if let Err(error) = self.report_objects(&mut report) {
            writeln!(report, "{error:#}")?;
        }
        writeln!(
            report,
            "\n######## Kubernetes' logs\n{}",
            self.lab.log_tails(60)
        )?;
        let folder = workspace::target().join("failures");
        fs::create_dir_all(&folder)?;
        let path = folder.join(format!("{}.txt", self.lab.name));
        fs::write(&path, report)?;
        Ok(path)
    }

    fn report_events(&self, report: &mut String) -> Result<()> {
        let line = |event: &serde_json::Value| {
            let time = event["lastTimestamp"]
                .as_str()
                .unwrap_or(text(&event["metadata"]["creationTimestamp"]));
            let about = &event["involvedObject"];
            let reason = text(&event["reason"]);
            let message = text(&event["message"]);
            format!(
                "{time} {}/{} {reason}: {message}",
                text(&about["kind"]),
                text(&about["name"])
            )
        };
        let mut lines: Vec<_> = self.api()?.list("*:events")?.iter().map(line).collect();
        lines.sort();
        Ok(writeln!(report, "######## Events\n{}", lines.join("\n"))?)
    }

    fn report_objects(&self, report: &mut String) -> Result<()> {
        self.api()?.text("/readyz")?;
        for target in OBJECTS.split(' ') {
            writeln!(report, "\n######## {}", target.trim_start_matches("*:"))?;
            let objects = self.api()?.list(&format!("{target}?limit=200"));
            for mut object in objects.unwrap_or_default() {
                if let Some(metadata) = object["metadata"].as_object_mut() {
                    metadata.remove("managedFields");
                }
                writeln!(report, "{} {object}", name(&object))?;
            }
        }
        Ok(())
    }
}

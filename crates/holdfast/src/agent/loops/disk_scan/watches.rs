//! Asks for a scan when an entry comes or goes, or a disk is mounted or unmounted.

use super::COALESCE;
use crate::agent::state::{Machine, Signals};
use holdfast_disk::Host;
use holdfast_disk::mount_table::{Mount, MountTable, MountWatch};
use holdfast_disk::whole_disk::FolderWatch;
use holdfast_plan::api::discovery::DiscoveryConfig;
use std::path::Path;
use std::sync::Arc;

pub struct Watches {
    folders: Option<Arc<FolderWatch>>,
}

impl Watches {
    pub fn start(machine: &Arc<Machine>, signals: &Arc<Signals>) -> Self {
        let warn =
            |error| tracing::warn!(%error, "new disks will be noticed only every few seconds");
        let folders = FolderWatch::new().map(Arc::new).map_err(warn).ok();
        if let Some(watch) = folders.clone() {
            let signals = signals.clone();
            std::thread::spawn(move || {
                while watch.wait().is_ok() {
                    signals.disk_scan.raise();
                }
            });
        }
        if let Ok(watch) = MountWatch::new().map_err(warn) {
            let machine = machine.clone();
            let signals = signals.clone();
            std::thread::spawn(move || follow_mounts(&watch, &machine, &signals));
        }
        Self { folders }
    }

    pub fn add_folders(&self, host: &Host, config: &DiscoveryConfig) {
        let Some(watch) = &self.folders else {
            return;
        };
        let classes = config.storage_class_map.values();
        for folder in classes.map(|class| class.host_dir.as_str()).chain(["/dev"]) {
            if let Err(error) = watch.add(host, Path::new(folder)) {
                tracing::debug!(%error, "a folder is not watched");
            }
        }
    }
}

fn follow_mounts(watch: &MountWatch, machine: &Machine, signals: &Signals) {
    let mut last = Vec::new();
    while watch.wait().is_ok() {
        let mut mounts = MountTable::read().map(|table| table.0).unwrap_or_default();
        mounts.retain(|mount| may_be_a_disk(machine, mount));
        if mounts != last {
            last = mounts;
            signals.disk_scan.raise();
        }
        std::thread::sleep(COALESCE);
    }
}

/// Pods come and go all the time, and their mounts bring no disk.
fn may_be_a_disk(machine: &Machine, mount: &Mount) -> bool {
    let Some(point) = machine.host.path_on_node(&mount.point) else {
        return false;
    };
    !point.starts_with(&machine.kubelet_dir) && !point.starts_with("/run")
}

//! Adopted bases and their folders. The agent's decisions about them are the real ones.

use super::machine::{Data, Disk, Machine};
use holdfast_plan::agent::folder::{Action, ObservedFolder, decide};
use holdfast_plan::api::{NodeInventorySpec, NodeVolume, NodeVolumeStatus, PoolSpec, VolumePhase};
use holdfast_plan::model::{View, Volume};
use std::path::Path;

impl Machine {
    pub(super) fn set_up_bases(&mut self, spec: &NodeInventorySpec) {
        for base in spec.pools.iter().filter(|pool| pool.adopted.is_some()) {
            if self.disks.iter().all(|disk| disk.id != base.path) {
                self.disks.push(Disk {
                    id: base.path.clone(),
                    bytes: super::GIB,
                    mounted: true,
                    volumes: [].into(),
                });
            }
        }
    }

    pub(super) fn disks_of<'a>(
        &'a self,
        spec: &'a NodeInventorySpec,
    ) -> impl Iterator<Item = (&'a PoolSpec, &'a Disk)> {
        spec.pools
            .iter()
            .enumerate()
            .filter_map(|(index, pool)| match pool.adopted {
                Some(_) => Some((pool, self.disks.iter().find(|disk| disk.id == pool.path)?)),
                None => Some((pool, self.disks.get(index)?)),
            })
    }

    pub(super) fn found_folders(&self, pool: &PoolSpec) -> Vec<String> {
        let sought = pool.adopted.iter().flat_map(|base| &base.sought_folders);
        sought
            .filter(|path| self.folders.contains_key(&format!("{}/{path}", pool.path)))
            .cloned()
            .collect()
    }

    pub(super) fn converge_folder(&mut self, volume: &Volume) -> NodeVolumeStatus {
        let id = volume.name();
        let spec = &volume.spec;
        let path = spec.folder.as_ref().unwrap().path_on_node();
        let phase = |phase| NodeVolumeStatus {
            phase,
            ..NodeVolumeStatus::default()
        };
        let object = NodeVolume {
            status: volume.status.clone(),
            ..NodeVolume::new(id, spec.clone())
        };
        let disk = self
            .disks
            .iter_mut()
            .find(|disk| disk.id == spec.pool && disk.mounted);
        let Some(records) = disk.map(|disk| &mut disk.volumes) else {
            return self.converge(volume);
        };
        if volume.is_erased() {
            return phase(VolumePhase::Erased);
        }
        // A pod that mounted it through CSI wrote to the record's copy.
        if let Some((folder, data)) = self.folders.get_mut(&path).zip(records.get(id)) {
            *folder = folder.take().or(data.content.clone());
        }
        let content = self.folders.get(&path).cloned().flatten();
        let used = || Some(content.clone().unwrap_or("nothing".into()));
        let recorded = loop {
            let sight = ObservedFolder {
                recorded: records.contains_key(id),
                handed_out: records.get(id).is_some_and(|data| data.content.is_some()),
                exists: self.folders.contains_key(&path),
                has_data: content.is_some(),
            };
            match decide(&object, sight) {
                Action::Proceed => break sight.recorded,
                Action::Wait => return volume.status.clone().unwrap_or_default(),
                Action::MarkHandedOut => records.get_mut(id).unwrap().content = used(),
                Action::TakeOver { handed_out } => {
                    records.insert(
                        id.into(),
                        Data {
                            spec: spec.clone(),
                            content: used().filter(|_| handed_out),
                        },
                    );
                }
                last @ (Action::Forget | Action::Discard) => {
                    records.remove(id);
                    self.folders.retain(|other, content| {
                        last == Action::Forget || *other != path || content.is_some()
                    });
                    return phase(VolumePhase::Erased);
                }
            }
        };
        if !recorded && content.is_some() && !spec.existing {
            return NodeVolumeStatus {
                message: Some(format!("{path} already holds data")),
                ..phase(VolumePhase::Refused)
            };
        }
        let status = self.converge(volume);
        match status.phase {
            VolumePhase::Erased => self
                .folders
                .retain(|other, _| !Path::new(other).starts_with(&path)),
            VolumePhase::Ready if !recorded && !spec.existing => {
                drop(self.folders.entry(path).or_default())
            }
            _ => {}
        }
        status
    }
}

//! A node's disks, and an agent that keeps the contract of NodeVolume and NodeInventory.

use super::api::{Api, key, name};
use super::whole::WholeDisks;
use holdfast_plan::api::discovery::DiscoveryStatus;
use holdfast_plan::api::{
    AgentStatus, Health, NodeInventorySpec, NodeInventoryStatus, PoolState, PoolStatus,
    UnownedVolume,
};
use holdfast_plan::api::{NodeVolumeSpec, NodeVolumeStatus, VolumePhase};
use holdfast_plan::base::object::{Key, Kind};
use holdfast_plan::model::{View, Volume};
use serde_json::{Value, json};
use std::collections::BTreeMap;

#[derive(Clone)]
pub struct Data {
    pub spec: NodeVolumeSpec,
    /// What a pod wrote. Nothing until the volume is first mounted.
    pub content: Option<String>,
}

#[derive(Clone)]
pub struct Disk {
    pub id: String,
    pub bytes: u64,
    pub mounted: bool,
    pub volumes: BTreeMap<String, Data>,
}

#[derive(Default)]
pub struct Machine {
    pub on: bool,
    pub agent_down: bool,
    /// The agent refuses to make or grow a volume, though its figures show room.
    pub refuses: bool,
    /// Its second check found no room for a volume that the controller had ordered.
    pub caught_overpromise: bool,
    /// One for each pool of the node's settings, in order; then one for each adopted base, whose id is its path.
    pub disks: Vec<Disk>,
    /// The folders that other provisioners name, by their paths, with what a pod wrote there.
    pub folders: BTreeMap<String, Option<String>>,
    /// The content of each used volume that was erased.
    pub erased: Vec<String>,
    pub whole: WholeDisks,
}

impl Machine {
    pub fn mount(&mut self, id: &str) -> Option<&mut Data> {
        let disks = self
            .disks
            .iter_mut()
            .filter(|disk| disk.mounted && !self.agent_down);
        disks
            .filter_map(|disk| disk.volumes.get_mut(id))
            .find(|data| data.spec.trash.is_none() && !data.spec.is_fenced())
    }

    pub fn run_agent(&mut self, node: &str, api: &mut Api) {
        let Some(inventory) = api.get(Kind::NodeInventory, &Key::global(node)).cloned() else {
            return;
        };
        if !self.on || self.agent_down {
            return;
        }
        let all = api
            .list(Kind::NodeVolume)
            .into_iter()
            .filter(|volume| volume["spec"]["node"] == node);
        let (ours, whole): (Vec<Value>, Vec<Value>) =
            all.partition(|volume| volume["spec"]["disk"].is_null());
        for object in &whole {
            set_status(
                api,
                Kind::NodeVolume,
                object,
                json!(self.whole.converge(object)),
            );
        }
        for object in &ours {
            let volume = Volume::parse(&object.to_string()).unwrap();
            let transfer = volume.transfer_status().cloned().map(Box::new);
            let status = if volume.spec.folder.is_some() {
                self.converge_folder(&volume)
            } else {
                self.converge(&volume)
            };
            let status = NodeVolumeStatus {
                observed_generation: volume.meta.generation,
                transfer,
                ..status
            };
            set_status(api, Kind::NodeVolume, object, json!(status));
        }
        let spec: NodeInventorySpec = serde_json::from_value(inventory["spec"].clone()).unwrap();
        self.set_up_bases(&spec);
        let pools = self.disks_of(&spec).map(|(pool, disk)| PoolStatus {
            found_folders: self.found_folders(pool),
            name: pool.name.clone(),
            path: pool.path.clone(),
            id: disk.id.clone(),
            state: if disk.mounted {
                PoolState::Ready
            } else {
                PoolState::Offline
            },
            filesystem: disk.id.clone(),
            total_bytes: disk.bytes,
            available_bytes: disk.bytes,
            ..PoolStatus::default()
        });
        let found = self
            .disks
            .iter()
            .filter(|disk| disk.mounted)
            .flat_map(|disk| &disk.volumes);
        let unowned = found.filter(|(id, _)| ours.iter().all(|volume| name(volume) != *id));
        let mut status = NodeInventoryStatus {
            observed_generation: spec
                .adoption
                .as_ref()
                .and(inventory["metadata"]["generation"].as_i64())
                .unwrap_or(0),
            agent: AgentStatus {
                registered: true,
                ..AgentStatus::default()
            },
            pools: pools.collect(),
            unowned: unowned
                .map(|(id, data)| UnownedVolume {
                    id: id.clone(),
                    spec: data.spec.clone(),
                })
                .collect(),
            ..NodeInventoryStatus::default()
        };
        if let Some((entries, unowned)) = spec
            .discovery
            .as_ref()
            .map(|spec| self.whole.scan(spec, &whole))
        {
            let observed_generation = inventory["metadata"]["generation"].as_i64().unwrap();
            status.discovery = Some(DiscoveryStatus {
                observed_generation,
                entries,
            });
            status.unowned.extend(unowned);
        }
        set_status(api, Kind::NodeInventory, &inventory, json!(status));
    }

    pub(super) fn converge(&mut self, volume: &Volume) -> NodeVolumeStatus {
        let id = volume.name();
        let spec = &volume.spec;
        let last = volume.status.clone().unwrap_or_default();
        let phase = |phase| NodeVolumeStatus {
            phase,
            ..NodeVolumeStatus::default()
        };
        let ailing = |health| NodeVolumeStatus {
            health,
            message: Some(format!("{health:?}")),
            ..last.clone()
        };
        let disk = match self.disks.iter_mut().find(|disk| disk.id == spec.pool) {
            None if spec.erase.is_some() => return phase(VolumePhase::Erased),
            None => return ailing(Health::Replaced),
            Some(disk) if !disk.mounted => return ailing(Health::Offline),
            Some(disk) => disk,
        };
        let used = disk
            .volumes
            .get(id)
            .is_some_and(|data| data.content.is_some());
        if spec
            .erase
            .as_ref()
            .is_some_and(|order| order.volume == id && !(order.only_if_unused && used))
        {
            self.erased
                .extend(disk.volumes.remove(id).and_then(|data| data.content));
            return phase(VolumePhase::Erased);
        }
        if !disk.volumes.contains_key(id) {
            if spec.existing || !matches!(last.phase, VolumePhase::Pending | VolumePhase::Refused) {
                return ailing(Health::Missing);
            }
            let promised: u64 = disk.volumes.values().map(|data| data.spec.size_bytes).sum();
            let overpromised = promised + spec.size_bytes > disk.bytes && !spec.unbounded;
            self.caught_overpromise |= overpromised;
            if self.refuses || overpromised || last.phase == VolumePhase::Refused {
                return NodeVolumeStatus {
                    message: Some("the disk is full".into()),
                    ..phase(VolumePhase::Refused)
                };
            }
            disk.volumes.insert(
                id.into(),
                Data {
                    spec: spec.clone(),
                    content: None,
                },
            );
        }
        let data = disk.volumes.get_mut(id).unwrap();
        let size_bytes = if self.refuses {
            data.spec.size_bytes
        } else {
            data.spec.size_bytes.max(spec.size_bytes)
        };
        data.spec = NodeVolumeSpec {
            size_bytes,
            ..spec.clone()
        };
        NodeVolumeStatus {
            size_bytes,
            growth_error: (size_bytes < spec.size_bytes).then(|| "the disk is full".into()),
            handed_out: used,
            ..phase(if spec.trash.is_some() {
                VolumePhase::Trashed
            } else {
                VolumePhase::Ready
            })
        }
    }
}

fn set_status(api: &mut Api, kind: Kind, object: &Value, mut status: Value) {
    for stale in object["status"]
        .as_object()
        .into_iter()
        .flat_map(|fields| fields.keys())
    {
        status
            .as_object_mut()
            .unwrap()
            .entry(stale)
            .or_insert(Value::Null);
    }
    api.patch(kind, &key(object), &json!({"status": status}));
}

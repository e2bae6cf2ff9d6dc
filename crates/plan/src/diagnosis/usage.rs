//! The rows of `volumes` and `nodes`. Field names are public interface.

use super::judge::location;
use super::{Facts, Judge, State};
use crate::api::{NodeVolume, PoolState, PoolStatus};
use crate::base::names;
use crate::base::object::{Key, Kind};
use crate::model::View;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

/// What is not known, as for another provisioner's volume, is null.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct VolumeRow {
    pub namespace: String,
    pub claim: String,
    pub volume: String,
    pub class: Option<String>,
    pub node: Option<String>,
    pub kind: Option<&'static str>,
    pub size_bytes: u64,
    pub used_bytes: Option<u64>,
    pub enforced: Option<bool>,
    pub health: String,
    pub path: Option<String>,
    pub standby_node: Option<String>,
    /// Null until the standby is whole.
    pub standby_age_seconds: Option<u64>,
    /// The name of its newest whole backup.
    pub backup: Option<String>,
    pub backup_age_seconds: Option<u64>,
}

impl VolumeRow {
    fn with(self, volume: &NodeVolume) -> Self {
        let status = volume.status.as_ref();
        Self {
            node: Some(volume.spec.node.clone()),
            kind: Some(volume.spec.kind.as_str()),
            used_bytes: status.and_then(|status| status.used_bytes),
            enforced: status.map(|status| status.enforced),
            path: status.and_then(|status| status.path.clone()),
            ..self
        }
    }
}

/// One row for each claim that has a volume, whoever made it.
pub fn claimed_volumes(judge: &Judge) -> Vec<VolumeRow> {
    let claims = judge
        .facts
        .claims
        .values()
        .filter(|claim| matches!(&*claim.phase, "Bound" | "Lost"));
    let rows = claims.map(|claim| {
        let pv = judge.facts.pv(&claim.volume);
        let judgement = judge.claim(&claim.meta.key);
        let volume = pv.and_then(|pv| judge.facts.node_volume(pv));
        let health = match volume.and_then(|volume| volume.status.as_ref()) {
            Some(status) if judgement.state() == State::Ready => format!("{:?}", status.health),
            _ => format!("{:?}", judgement.reason),
        };
        let standby = judge.standby(claim);
        let backup = judge.backup(claim);
        let row = VolumeRow {
            backup: backup.map(|it| it.name().into()),
            backup_age_seconds: backup.map(|it| judge.age_of(it.taken_at()).as_secs()),
            standby_node: standby.as_ref().map(|it| it.node.into()),
            standby_age_seconds: standby.and_then(|it| Some(it.age?.as_secs())),
            namespace: claim.meta.key.namespace.clone(),
            claim: claim.meta.name().into(),
            volume: claim.volume.clone(),
            class: claim.class.clone(),
            node: pv.and_then(location),
            size_bytes: pv.map_or(claim.capacity, |pv| pv.capacity),
            health,
            path: pv.map(|pv| pv.path.clone()).filter(|path| !path.is_empty()),
            ..VolumeRow::default()
        };
        match volume {
            Some(volume) => row.with(volume),
            None => row,
        }
    });
    rows.collect()
}

/// Our volumes that outlived their claims. They still take room.
pub fn released_volumes(facts: &Facts) -> Vec<VolumeRow> {
    let rows = facts
        .pvs
        .values()
        .filter(|pv| pv.phase == "Released")
        .filter_map(|pv| {
            let (Key { namespace, name }, _) = pv.claim.clone()?;
            let row = VolumeRow {
                namespace,
                claim: name,
                volume: pv.meta.name().into(),
                class: Some(pv.class.clone()),
                size_bytes: pv.capacity,
                health: "Released".into(),
                ..VolumeRow::default()
            };
            Some(row.with(facts.node_volume(pv)?))
        });
    rows.collect()
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeRow {
    pub name: String,
    /// `Ready`, `NodeGone`, `NodeNotReady`, `NoAgent` or `Unregistered`.
    pub health: &'static str,
    pub agent_version: Option<String>,
    pub volumes: usize,
    pub pools: Vec<PoolRow>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PoolRow {
    pub name: String,
    pub path: String,
    pub device: String,
    pub fs_type: String,
    pub state: PoolState,
    pub size_bytes: u64,
    pub used_bytes: u64,
    pub promised_bytes: u64,
    pub volumes: usize,
    /// Directories here are held to their size.
    pub enforced: bool,
}

/// Each Node, and with `departed` each inventory that has outlived its Node.
pub fn nodes(facts: &Facts, departed: bool) -> Vec<NodeRow> {
    let mut volumes: BTreeMap<&str, Vec<&NodeVolume>> = BTreeMap::new();
    for volume in facts.volumes.values() {
        volumes.entry(&volume.spec.node).or_default().push(volume);
    }
    let mut keys: BTreeSet<&Key> = facts.nodes.keys().collect();
    if departed {
        keys.extend(facts.inventories.keys());
    }
    let row = |key: &Key| {
        let status = facts
            .inventories
            .get(key)
            .and_then(|inventory| inventory.status.as_ref());
        let agent = status
            .map(|status| &status.agent)
            .filter(|agent| !agent.version.is_empty());
        let here = volumes
            .get(key.name.as_str())
            .map_or(&[][..], Vec::as_slice);
        let health = match (facts.nodes.get(key), agent) {
            (None, _) if facts.sees(Kind::Node) => "NodeGone",
            (Some(node), _) if node.down => "NodeNotReady",
            (_, None) => "NoAgent",
            (_, Some(agent))
                if !facts
                    .has_registered(&key.name, names::DRIVER)
                    .unwrap_or(agent.registered) =>
            {
                "Unregistered"
            }
            _ => "Ready",
        };
        NodeRow {
            name: key.name.clone(),
            health,
            agent_version: agent.map(|agent| agent.version.clone()),
            volumes: here.len(),
            pools: status
                .iter()
                .flat_map(|status| &status.pools)
                .map(|pool| pool_row(pool, here))
                .collect(),
        }
    };
    keys.into_iter().map(row).collect()
}

fn pool_row(pool: &PoolStatus, on_node: &[&NodeVolume]) -> PoolRow {
    let volumes = on_node.iter().filter(|volume| volume.spec.pool == pool.id);
    PoolRow {
        name: pool.name.clone(),
        path: pool.path.clone(),
        device: pool.device.clone(),
        fs_type: pool.fs_type.clone(),
        state: pool.state,
        size_bytes: pool.total_bytes,
        used_bytes: pool.total_bytes.saturating_sub(pool.available_bytes),
        promised_bytes: volumes
            .clone()
            .map(|volume| volume.spec.promised_bytes(volume.status.as_ref()))
            .fold(0, u64::saturating_add),
        volumes: volumes.count(),
        enforced: pool.quotas,
    }
}

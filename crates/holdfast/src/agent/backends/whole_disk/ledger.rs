//! The node's durable record of each tenancy that may have left data on a disk. The disk is all the tenant's, so the
//! records are in the agent's own folder. Without one, a disk is judged by its contents.

use crate::agent::loops::pool_scan::own_records;
use crate::agent::state::agent::Agent;
use holdfast_disk::{Error, Records, Result};
use holdfast_plan::api::NodeVolumeSpec;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::collections::BTreeMap;

const FOLDER: &str = "disks";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    /// From which the NodeVolume can be rebuilt. Its `pool` is the disk's identity.
    pub description: NodeVolumeSpec,
    pub stage: Stage,
    #[serde(default)]
    pub format: Format,
    /// It is being moved, and must not be mounted.
    #[serde(default)]
    pub fenced: bool,
    /// The command that the wipe began with, and how many bytes it has overwritten for good.
    #[serde(default)]
    pub cleaner: Vec<String>,
    #[serde(default)]
    pub wiped_bytes: u64,
    /// Of the device as the wipe left it.
    #[serde(default)]
    pub fingerprint: Option<String>,
    /// Fields that a later release added. They survive a rewrite.
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    #[default]
    Held,
    Wiping,
    Wiped,
}

/// Whether a device may be given a filesystem.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Format {
    #[default]
    Never,
    IfBlank,
    Begun,
}

pub struct Ledger(Option<Records>);

impl Ledger {
    pub fn open(node: &Agent) -> Result<Self> {
        Ok(Self(own_records(node)?.0.child(FOLDER)?.map(Records)))
    }

    pub fn read(&self, id: &str) -> Result<Option<Entry>> {
        self.0.as_ref().map_or(Ok(None), |records| records.read(id))
    }

    fn ids(&self) -> Result<Vec<String>> {
        self.0.as_ref().map_or(Ok(Vec::new()), Records::ids)
    }

    /// One that cannot be read is left out: its own volume reports that, or else `stray_damage` does.
    pub fn all(&self) -> Result<BTreeMap<String, Entry>> {
        Ok(self
            .ids()?
            .into_iter()
            .filter_map(|id| Some((id.clone(), self.read(&id).ok()??)))
            .collect())
    }

    /// What is wrong with a record that has no NodeVolume to say which disk it is about.
    pub fn stray_damage(&self, node: &Agent) -> Result<Option<Error>> {
        let is_stray = |id: &&String| !node.state().objects.contains_key(*id);
        Ok(self
            .ids()?
            .iter()
            .filter(is_stray)
            .find_map(|id| self.read(id).err()))
    }

    /// The fingerprint that the disk's last wipe left.
    pub fn fingerprint(&self, identity: &str) -> Result<Option<String>> {
        let mut wiped = self
            .all()?
            .into_values()
            .filter(|entry| entry.stage == Stage::Wiped);
        Ok(wiped
            .find(|entry| entry.description.pool == identity)
            .and_then(|entry| entry.fingerprint))
    }

    pub fn write(node: &Agent, id: &str, entry: &Entry) -> Result<()> {
        let own = own_records(node)?.0;
        Records(own.ensure_child(FOLDER, 0o700)?).write(id, entry, &[&own])?;
        // A wipe's checkpoints are many, and change no entry.
        if entry.stage != Stage::Wiping {
            node.discovery.scan_wanted.notify_one();
        }
        Ok(())
    }

    /// Drops the notes of the disk's earlier wipes, which no longer say anything about its contents.
    pub fn forget_wipes(&self, identity: &str, except: &str) -> Result<()> {
        let Some(records) = &self.0 else {
            return Ok(());
        };
        let is_past = |id: &String, entry: &Entry| {
            id != except && entry.stage == Stage::Wiped && entry.description.pool == identity
        };
        self.all()?
            .iter()
            .filter(|(id, entry)| is_past(id, entry))
            .try_for_each(|(id, _)| records.remove(id))
    }
}

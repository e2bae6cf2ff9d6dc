//! The node's durable record of each tenancy that may have left data on a disk. The disk is all the tenant's, so the
//! records are in the agent's own folder. Without one, a disk is judged by its contents.

use crate::agent::state::{Machine, Signal};
use holdfast_disk::{Error, Records, Result};
use holdfast_plan::agent::disks::unrecorded;
use holdfast_plan::agent::lineage::{self, Flags};
use holdfast_plan::agent::volume::description;
use holdfast_plan::api::{CopyRecord, NodeVolume, NodeVolumeSpec};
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
    /// The tenancy's history. It is apart from `description`, which the first release rewrites.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub copy: Option<CopyRecord>,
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

pub struct Ledger<'a> {
    machine: &'a Machine,
    disk_scan: &'a Signal,
    /// Nothing if no record had been written when the ledger was opened.
    records: Option<Records>,
}

impl<'a> Ledger<'a> {
    pub(super) fn open(machine: &'a Machine, disk_scan: &'a Signal) -> Result<Self> {
        let Records(own) = machine.own_records()?;
        let records = own.child(FOLDER)?.map(Records);
        Ok(Self {
            machine,
            disk_scan,
            records,
        })
    }

    pub fn read(&self, id: &str) -> Result<Option<Entry>> {
        match &self.records {
            Some(records) => records.read(id),
            None => Ok(None),
        }
    }

    fn ids(&self) -> Result<Vec<String>> {
        match &self.records {
            Some(records) => records.ids(),
            None => Ok(Vec::new()),
        }
    }

    /// One that cannot be read is left out: its own volume reports that, or else `stray_damage` does.
    pub fn all(&self) -> Result<BTreeMap<String, Entry>> {
        let mut entries = BTreeMap::new();
        for id in self.ids()? {
            if let Ok(Some(entry)) = self.read(&id) {
                entries.insert(id, entry);
            }
        }
        Ok(entries)
    }

    /// What is wrong with a record that has no NodeVolume to say which disk it is about.
    pub fn stray_damage(&self, has_object: impl Fn(&str) -> bool) -> Result<Option<Error>> {
        let mut strays = self.ids()?.into_iter().filter(|id| !has_object(id));
        Ok(strays.find_map(|id| self.read(&id).err()))
    }

    /// Fails if the disk holds another tenancy's data. After a restore of etcd, a volume with no record may be one
    /// that was wiped several tenants ago.
    pub fn check_vacant(&self, identity: &str) -> Result<()> {
        let holds_it =
            |entry: &Entry| entry.stage != Stage::Wiped && entry.description.pool == identity;
        match self.all()?.into_iter().find(|(_, entry)| holds_it(entry)) {
            Some((other, _)) => Err(Error::Offline(format!(
                "its disk holds the data of volume {other}; delete this claim, or recover it"
            ))),
            None => Ok(()),
        }
    }

    /// The fingerprint that the disk's last wipe left.
    pub fn fingerprint(&self, identity: &str) -> Result<Option<String>> {
        let wipe = self.all()?.into_values().find(|it| it.is_wipe_of(identity));
        Ok(wipe.and_then(|entry| entry.fingerprint))
    }

    pub fn write(&self, id: &str, entry: &Entry) -> Result<()> {
        let Records(own) = self.machine.own_records()?;
        let records = Records(own.ensure_child(FOLDER, 0o700)?);
        records.write(id, entry, &[&own])?;
        // A wipe's checkpoints are many, and change no entry.
        if entry.stage != Stage::Wiping {
            self.disk_scan.raise();
        }
        Ok(())
    }

    /// Durably notes that the disk may hold this volume's data. `recorded` is its entry so far.
    pub fn hold(&self, id: &str, object: &NodeVolume, recorded: Option<Entry>) -> Result<Entry> {
        let spec = &object.spec;
        let mut entry = match &recorded {
            Some(entry) if entry.description.pool != spec.pool => {
                let other = &entry.description.pool;
                return Err(Error::Damaged(format!(
                    "the node's record has volume {id} on another disk, {other}"
                )));
            }
            Some(entry) => entry.clone(),
            None if unrecorded::may_format(object) => Entry {
                format: Format::IfBlank,
                ..Entry::default()
            },
            None => Entry::default(),
        };
        let before = recorded.as_ref().map(|entry| entry.history(id));
        // An object that was made up from the record orders nothing.
        let is_obeyed = before.as_ref().is_none_or(|before| {
            object.metadata.uid.is_some() && !lineage::is_ahead(before, object)
        });
        if is_obeyed {
            entry.description = description(spec);
            entry.fenced = spec.is_fenced();
            entry.copy = Some(lineage::aligned(before.as_ref(), object));
        }
        if recorded.as_ref() != Some(&entry) {
            self.write(id, &entry)?;
        }
        Ok(entry)
    }

    /// Drops the notes of the disk's earlier wipes, which no longer say anything about its contents.
    pub fn forget_wipes(&self, identity: &str, except: &str) -> Result<()> {
        let Some(records) = &self.records else {
            return Ok(());
        };
        for (id, entry) in self.all()? {
            if id != except && entry.is_wipe_of(identity) {
                records.remove(&id)?;
            }
        }
        Ok(())
    }
}

impl Entry {
    pub fn history(&self, id: &str) -> CopyRecord {
        // The first release keeps no note of the trash for a disk.
        let trashed = self.copy.as_ref().is_some_and(|copy| copy.trash.is_some());
        let flags = Flags {
            handed_out: true,
            trashed,
            fenced: self.fenced,
        };
        lineage::read(id, self.copy.clone(), &self.description, flags)
    }

    fn is_wipe_of(&self, identity: &str) -> bool {
        self.stage == Stage::Wiped && self.description.pool == identity
    }
}

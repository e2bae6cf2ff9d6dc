//! The node's record of the devices that it has made into pools, and of the formats that it has begun.

use super::device::Device;
use super::origin::is_instance_store;
use crate::api::devices::MOUNT_FOLDER;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Ledger {
    /// By mount point.
    pub slots: BTreeMap<String, Slot>,
    /// The UUID that is being written, by the device's identity. Nothing is mounted while it is here.
    pub intents: BTreeMap<String, String>,
}

/// The filesystem that belongs at one mount point, and the device that it was last on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Slot {
    pub uuid: String,
    pub pool: String,
    pub identity: String,
    pub link: String,
    pub model: String,
    pub size_bytes: u64,
}

impl Ledger {
    pub fn path_of(&self, uuid: &str) -> Option<&String> {
        let mut slots = self.slots.iter();
        slots.find_map(|(path, slot)| (slot.uuid == uuid).then_some(path))
    }

    pub fn slot_of(&self, device: &Device) -> Option<(&String, &Slot)> {
        let identity = device.identity.as_ref()?;
        let mut slots = self.slots.iter();
        slots.find(|(_, slot)| slot.identity == *identity)
    }

    pub fn intent_for(&self, device: &Device) -> Option<&str> {
        Some(self.intents.get(device.identity.as_ref()?)?)
    }

    /// Gives a filesystem its mount point, and ends the intent to format its device.
    ///
    /// A pool is Replaced once another is mounted in its place, and its volumes may then be given up. So only a new
    /// filesystem gets another's place, and only where that one cannot be merely absent.
    /// `remembered` are the paths of the pools that the NodeInventory lists, which outlives this record.
    /// `needed` are those of them that have volumes.
    pub fn place(
        &mut self,
        slot: Slot,
        devices: &[Device],
        remembered: &BTreeSet<String>,
        needed: &BTreeSet<String>,
    ) -> String {
        let is_new = self.intents.remove(&slot.identity).as_ref() == Some(&slot.uuid);
        let path = if let Some(path) = self.path_of(&slot.uuid) {
            path.clone()
        } else if is_new && let Some(path) = self.predecessor(&slot, devices, needed) {
            path
        } else if is_new && is_instance_store(&slot.model) {
            // This record may have been erased along with the instance stores.
            self.unused_path(&slot.pool, devices, &BTreeSet::new())
        } else {
            self.unused_path(&slot.pool, devices, remembered)
        };
        // The device can be the home of one filesystem only.
        for other in self.slots.values_mut() {
            if other.identity == slot.identity {
                other.identity.clear();
            }
        }
        self.slots.insert(path.clone(), slot);
        path
    }

    /// The place of the pool that was on this device, or on the instance store that it stands in for.
    fn predecessor(
        &self,
        new: &Slot,
        devices: &[Device],
        needed: &BTreeSet<String>,
    ) -> Option<String> {
        let is_here = |old: &Slot| {
            let mut identities = devices.iter().filter_map(|it| it.identity.as_ref());
            identities.any(|identity| *identity == old.identity)
        };
        // An instance store comes back with another serial number.
        let stands_in_for = |old: &Slot| {
            let is_alike = old.model == new.model && old.size_bytes == new.size_bytes;
            is_instance_store(&new.model) && is_alike && old.pool == new.pool && !is_here(old)
        };
        let slots = self.slots.iter();
        let vacant = slots.filter(|(path, _)| !is_mounted(path, devices));
        vacant
            .filter(|(_, old)| old.identity == new.identity || stands_in_for(old))
            .min_by_key(|(path, old)| (old.identity != new.identity, needed.contains(*path)))
            .map(|(path, _)| path.clone())
    }

    fn unused_path(&self, pool: &str, devices: &[Device], avoided: &BTreeSet<String>) -> String {
        let name = pool.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        let mut paths = (0..u32::MAX).map(|number| format!("{MOUNT_FOLDER}/{name}-{number}"));
        let is_unused = |path: &String| {
            !self.slots.contains_key(path) && !avoided.contains(path) && !is_mounted(path, devices)
        };
        paths.find(is_unused).unwrap_or_default()
    }
}

pub(super) fn is_mounted(path: &str, devices: &[Device]) -> bool {
    let mut paths = devices.iter().map(|device| device.pool_path.as_deref());
    paths.any(|other| other == Some(path))
}

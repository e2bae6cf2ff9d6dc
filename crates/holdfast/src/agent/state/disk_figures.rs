//! The figures of the disks beneath the pools, which change too often for the NodeInventory.

use holdfast_disk::drive::{NvmeLog, Traffic};
use parking_lot::Mutex;
use std::collections::BTreeMap;

#[derive(Clone, Default)]
pub struct DiskReading {
    /// The kernel's name for the device.
    pub device: String,
    pub traffic: Option<Traffic>,
    pub filesystem_errors: Option<u64>,
    pub command_errors: Option<u64>,
    pub nvme: Option<NvmeLog>,
}

/// By the pool's id.
#[derive(Default)]
pub struct DiskFigures(Mutex<BTreeMap<String, DiskReading>>);

impl DiskFigures {
    pub fn of(&self, pool: &str) -> Option<DiskReading> {
        self.0.lock().get(pool).cloned()
    }

    pub fn set(&self, readings: BTreeMap<String, DiskReading>) {
        *self.0.lock() = readings;
    }
}

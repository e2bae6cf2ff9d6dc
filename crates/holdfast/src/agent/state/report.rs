//! What the NodeInventory's status says besides the pools. Each change has the status written again.

use super::signals::Signals;
use holdfast_plan::api::UnownedVolume;
use holdfast_plan::api::devices::DeviceEntry;
use holdfast_plan::api::discovery::DiscoveryStatus;
use holdfast_plan::api::transfer::Offer;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;

pub struct NodeReport {
    signals: Arc<Signals>,
    findings: Mutex<Findings>,
}

#[derive(Default)]
struct Findings {
    registered: bool,
    discovery: Option<DiscoveryStatus>,
    devices: Vec<DeviceEntry>,
    device_surveys: BTreeMap<String, Vec<DeviceEntry>>,
    backup_offer: Option<Offer>,
    unowned_in_pools: Vec<UnownedVolume>,
    unowned_on_disks: Vec<UnownedVolume>,
}

impl NodeReport {
    pub fn new(signals: Arc<Signals>) -> Self {
        Self {
            signals,
            findings: Mutex::default(),
        }
    }

    /// Whether the kubelet has accepted the driver.
    pub fn is_registered(&self) -> bool {
        self.findings.lock().registered
    }

    pub fn set_registered(&self, registered: bool) {
        self.findings.lock().registered = registered;
        self.signals.inventory.raise();
    }

    /// For the agent's last write, which the caller makes. False if there is nothing to take back.
    pub fn withdraw_registration(&self) -> bool {
        std::mem::take(&mut self.findings.lock().registered)
    }

    pub fn backup_offer(&self) -> Option<Offer> {
        self.findings.lock().backup_offer.clone()
    }

    pub fn set_backup_offer(&self, offer: Option<Offer>) {
        let before = std::mem::replace(&mut self.findings.lock().backup_offer, offer.clone());
        if before != offer {
            self.signals.inventory.raise();
        }
    }

    pub fn discovery(&self) -> Option<DiscoveryStatus> {
        self.findings.lock().discovery.clone()
    }

    pub fn set_disks(&self, discovery: Option<DiscoveryStatus>, unowned: Vec<UnownedVolume>) {
        let mut findings = self.findings.lock();
        findings.discovery = discovery;
        findings.unowned_on_disks = unowned;
        self.signals.inventory.raise();
    }

    pub fn devices(&self) -> Vec<DeviceEntry> {
        self.findings.lock().devices.clone()
    }

    pub fn set_devices(&self, devices: Vec<DeviceEntry>) {
        self.findings.lock().devices = devices;
        self.signals.inventory.raise();
    }

    pub fn device_surveys(&self) -> BTreeMap<String, Vec<DeviceEntry>> {
        self.findings.lock().device_surveys.clone()
    }

    pub fn set_device_surveys(&self, answers: BTreeMap<String, Vec<DeviceEntry>>) {
        self.findings.lock().device_surveys = answers;
        self.signals.inventory.raise();
    }

    pub fn set_unowned_in_pools(&self, unowned: Vec<UnownedVolume>) {
        self.findings.lock().unowned_in_pools = unowned;
        self.signals.inventory.raise();
    }

    /// The volumes that had no NodeVolume when they were last looked for.
    pub fn unowned(&self) -> Vec<UnownedVolume> {
        let findings = self.findings.lock();
        [&findings.unowned_in_pools[..], &findings.unowned_on_disks].concat()
    }
}

//! Wipes a disk between two tenants.

use super::WholeDisks;
use super::inspector::{DiskInspector, Located, Search};
use super::ledger::{Entry, Ledger, Stage};
use holdfast_disk::whole_disk::{Method, WholeDisk};
use holdfast_disk::{Error, Result};
use holdfast_plan::agent::disks::eligibility::Eligibility;
use holdfast_plan::agent::disks::tenancy;
use holdfast_plan::config::discovery::cleaner::Cleaner;

impl WholeDisks {
    pub(super) fn wipe(&self, id: &str) -> Result<()> {
        let inspector = self.inspector()?;
        let ledger = self.ledger()?;
        let entry = match ledger.read(id)? {
            Some(entry) if entry.stage == Stage::Wiping => entry,
            Some(entry) if entry.stage == Stage::Wiped => return Ok(()),
            _ => return Err(Error::NotNow("no order to wipe it is on record".into())),
        };
        let cleaner = tenancy::cleaner_command(&inspector.spec.config, &entry.description);
        let running = self.metrics.wiping(&entry.description, &cleaner);
        let wiped = run(&inspector, &ledger, id, entry, cleaner);
        running.end(wiped.is_ok());
        self.operations.count("erase", &wiped);
        wiped.inspect(|()| tracing::info!(volume = id, "wiped"))
    }
}

fn run(
    inspector: &DiskInspector,
    ledger: &Ledger,
    id: &str,
    mut entry: Entry,
    cleaner: Vec<String>,
) -> Result<()> {
    let identity = entry.description.pool.clone();
    let located = inspector.locate(&entry.description, Search::AnyEntry)?;
    check_unshared(inspector, ledger, id, &identity, &located)?;
    entry.fingerprint = match &located.disk {
        WholeDisk::Mounted(mounted) => {
            mounted.wipe()?;
            None
        }
        WholeDisk::Device(device) => {
            let parsed = Cleaner::parse(&cleaner).map_err(|why| Error::Invalid(why.to_string()))?;
            let method = method_of(parsed);
            if entry.cleaner != cleaner {
                entry.cleaner = cleaner;
                entry.wiped_bytes = 0;
            }
            tracing::info!(
                volume = id,
                path = located.path,
                ?method,
                from_byte = entry.wiped_bytes,
                "wiping"
            );
            let mut checkpoint = |wiped_bytes| {
                let advanced = Entry {
                    wiped_bytes,
                    ..entry.clone()
                };
                ledger.write(id, &advanced)
            };
            Some(device.wipe(&method, entry.wiped_bytes, &mut checkpoint)?)
        }
    };
    ledger.forget_wipes(&identity, id)?;
    entry.stage = Stage::Wiped;
    ledger.write(id, &entry)
}

/// Fails while anything else reaches the disk or uses it.
pub(super) fn check_unshared(
    inspector: &DiskInspector,
    ledger: &Ledger,
    id: &str,
    identity: &str,
    located: &Located,
) -> Result<()> {
    let found = inspector.entries();
    let reserved = inspector.reserved();
    let holders = inspector.holders(&found, &ledger.all()?);
    let eligibility = Eligibility {
        config: &inspector.spec.config,
        found: &found,
        holders: &holders,
        reserved: &reserved,
    };
    let claimant = eligibility.other_claimant(id, identity, &located.disk.extent());
    let user = inspector.user(&located.disk)?;
    match claimant.or(user) {
        Some(why) => Err(Error::NotNow(format!(
            "{} is not wiped while {why}",
            located.path
        ))),
        None => Ok(()),
    }
}

fn method_of(cleaner: Cleaner) -> Method {
    match cleaner {
        Cleaner::QuickReset => Method::QuickReset,
        Cleaner::Discard => Method::Discard,
        Cleaner::Overwrite {
            random_passes,
            zero_passes,
        } => Method::Overwrite {
            random_passes,
            zero_passes,
        },
        Cleaner::Command(command) => Method::Command(command),
    }
}

//! One disk's NodeVolume, from its offer to its wipe. All of it blocks, under the volume's lock.

use crate::agent::backends::whole_disk::inspector::{DiskInspector, Located};
use crate::agent::backends::whole_disk::ledger::{Entry, Format, Ledger, Stage};
use crate::agent::state::agent::Agent;
use holdfast_disk::whole_disk::{Method, WholeDisk};
use holdfast_disk::{Error, Result};
use holdfast_plan::agent::disks::eligibility::Eligibility;
use holdfast_plan::agent::disks::unrecorded;
use holdfast_plan::agent::volume::{self as plan, Action, Facts, Found, Outcome};
use holdfast_plan::api::{Health, NodeVolume, NodeVolumeSpec};
use holdfast_plan::config::discovery::cleaner::Cleaner;

pub fn step(node: &Agent, id: &str, object: &NodeVolume) -> (Found, Outcome) {
    try_step(node, id, object).unwrap_or_else(|error| {
        let health = if matches!(error, Error::Damaged(_)) {
            Health::Damaged
        } else {
            Health::Offline
        };
        (
            Found::Unreachable(health, error.to_string()),
            Outcome::Failed(error.to_string()),
        )
    })
}

fn try_step(node: &Agent, id: &str, object: &NodeVolume) -> Result<(Found, Outcome)> {
    let spec = &object.spec;
    let inspector = DiskInspector::new(node)?;
    let ledger = Ledger::open(node)?;
    let recorded = ledger.read(id)?;
    let last = object.status.clone().unwrap_or_default();
    if recorded
        .as_ref()
        .is_some_and(|entry| entry.stage == Stage::Wiped)
    {
        return Ok((Found::Unrecorded { has_data: false }, Outcome::Erased));
    }
    let mut used =
        recorded.is_some() || spec.claim.is_some() || spec.trash.is_some() || last.handed_out;
    // With no pod to mount it by its path, the disk may be under any name.
    let located = match inspector.locate(spec, spec.erase.is_some() || spec.trash.is_some()) {
        Ok(located) => located,
        Err((health, message)) => {
            if used && recorded.is_none() && !last.handed_out {
                hold(node, id, object, None)?;
            }
            return Ok((Found::Unreachable(health, message), Outcome::Done));
        }
    };
    if recorded.is_none()
        && spec.erase.is_none()
        && let Some((health, why)) = emptied(object, &located)?
    {
        return Ok((Found::Unreachable(health, why), Outcome::Done));
    }
    // The kubelet mounts a `local` PV without telling us, so the disk itself is asked whether it was used.
    if !used
        && spec
            .erase
            .as_ref()
            .is_some_and(|order| order.only_if_unused)
    {
        let wiped = ledger.fingerprint(&spec.pool)?;
        used = inspector.user(&located.disk)?.is_some()
            || located.disk.sign_of_data(wiped.as_deref())?.is_some();
    }
    let mut facts = Facts {
        stage: plan::Stage::Made,
        size_bytes: spec.size_bytes,
        used_bytes: None,
        enforced: true,
        handed_out: used,
        trashed: spec.trash.is_some(),
        path: located.path,
        trouble: located.trouble,
        ..Facts::default()
    };
    if let WholeDisk::Mounted(mounted) = &located.disk {
        facts.enforced = mounted.is_whole_filesystem();
        facts.used_bytes = mounted
            .usage()
            .ok()
            .filter(|_| facts.enforced)
            .map(|usage| usage.used_bytes);
    }
    let erase = plan::decide(object, &Found::Recorded(facts.clone())) == Action::Erase;
    if erase
        && spec
            .erase
            .as_ref()
            .is_some_and(|order| order.only_if_unused)
    {
        return Ok((Found::Recorded(facts), Outcome::Erased));
    }
    if used || erase {
        let entry = hold(node, id, object, recorded)?;
        if erase && entry.stage == Stage::Held {
            Ledger::write(
                node,
                id,
                &Entry {
                    stage: Stage::Wiping,
                    format: Format::Never,
                    ..entry
                },
            )?;
        } else if !erase && entry.stage == Stage::Wiping {
            facts.trouble = Some((
                Health::Damaged,
                "its wipe was begun and never finished; purge it".into(),
            ));
        }
    }
    facts.stage = if erase {
        plan::Stage::Erasing
    } else {
        plan::Stage::Made
    };
    Ok((Found::Recorded(facts), Outcome::Done))
}

pub fn emptied(object: &NodeVolume, located: &Located) -> Result<Option<(Health, String)>> {
    unrecorded::emptied(object, &located.path, || {
        Ok(located.disk.sign_of_data(None)?.is_none())
    })
}

/// Durably notes that the disk may hold this volume's data.
pub fn hold(node: &Agent, id: &str, object: &NodeVolume, recorded: Option<Entry>) -> Result<Entry> {
    let spec = &object.spec;
    let format = if unrecorded::may_format(object) {
        Format::IfBlank
    } else {
        Format::Never
    };
    let mut entry = recorded.clone().unwrap_or(Entry {
        format,
        ..Entry::default()
    });
    if recorded.is_some() && entry.description.pool != spec.pool {
        return Err(Error::Damaged(format!(
            "the node's record has volume {id} on another disk, {}",
            entry.description.pool
        )));
    }
    entry.description = plan::description(spec);
    // An object that was made up from the record knows nothing of a fence.
    if object.metadata.uid.is_some() {
        entry.fenced = spec.is_fenced();
    }
    if recorded.as_ref() != Some(&entry) {
        Ledger::write(node, id, &entry)?;
    }
    Ok(entry)
}

/// Wipes the disk, if `step` has recorded the order.
pub fn finish_erase(node: &Agent, id: &str) -> Result<()> {
    let inspector = DiskInspector::new(node)?;
    let ledger = Ledger::open(node)?;
    let entry = ledger.read(id)?.filter(|entry| entry.stage != Stage::Held);
    let entry = entry.ok_or_else(|| Error::NotNow("no order to wipe it is on record".into()))?;
    if entry.stage == Stage::Wiped {
        return Ok(());
    }
    let cleaner = cleaner_of(&inspector, &entry.description);
    let running = node.discovery.metrics.wiping(&entry.description, &cleaner);
    let wiped = wipe(&inspector, &ledger, id, entry, cleaner);
    running.end(wiped.is_ok());
    node.operations.count("erase", &wiped);
    wiped.inspect(|()| tracing::info!(volume = id, "wiped"))
}

/// The class's command as it is now, so that one that fails can be corrected.
fn cleaner_of(inspector: &DiskInspector, spec: &NodeVolumeSpec) -> Vec<String> {
    let class = spec
        .storage_class
        .as_ref()
        .and_then(|class| inspector.spec.config.storage_class_map.get(class));
    let noted = spec.disk.as_ref().map(|disk| &disk.block_cleaner_command);
    class
        .map(|class| &class.block_cleaner_command)
        .or(noted)
        .cloned()
        .unwrap_or_default()
}

fn wipe(
    inspector: &DiskInspector,
    ledger: &Ledger,
    id: &str,
    mut entry: Entry,
    cleaner: Vec<String>,
) -> Result<()> {
    let Located { disk, path, .. } = inspector
        .locate(&entry.description, true)
        .map_err(|(_, why)| Error::Offline(why))?;
    let found = inspector.entries();
    let reserved = inspector.reserved();
    let holders = inspector.holders(&found, &ledger.all()?);
    let survey = Eligibility {
        config: &inspector.spec.config,
        found: &found,
        holders: &holders,
        reserved: &reserved,
    };
    if let Some(why) = survey
        .other_claimant(id, &entry.description.pool, &disk.extent())
        .or(inspector.user(&disk)?)
    {
        return Err(Error::NotNow(format!("{path} is not wiped while {why}")));
    }
    let fingerprint = match &disk {
        WholeDisk::Mounted(mounted) => mounted.wipe().map(|()| None)?,
        WholeDisk::Device(device) => {
            let method = method_of(Cleaner::parse(&cleaner).map_err(Error::Invalid)?);
            if entry.cleaner != cleaner {
                entry.cleaner = cleaner;
                entry.wiped_bytes = 0;
            }
            tracing::info!(
                volume = id,
                path,
                ?method,
                from_byte = entry.wiped_bytes,
                "wiping"
            );
            let mut checkpoint = |wiped_bytes| {
                Ledger::write(
                    inspector.node,
                    id,
                    &Entry {
                        wiped_bytes,
                        ..entry.clone()
                    },
                )
            };
            Some(device.wipe(&method, entry.wiped_bytes, &mut checkpoint)?)
        }
    };
    ledger.forget_wipes(&entry.description.pool, id)?;
    Ledger::write(
        inspector.node,
        id,
        &Entry {
            stage: Stage::Wiped,
            fingerprint,
            ..entry
        },
    )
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

//! Whether a device is formatted, mounted or left alone, and why.

use super::device::{Contents, Device};
use super::ledger::{Ledger, Slot, is_mounted};
use super::origin::Origin;
use crate::api::devices::{DeviceEntry, DevicePool, DeviceReason, DeviceState, PoolFilesystem};
use crate::base::names;
use crate::base::refusal::Refusal;
use crate::config::devices::has_wildcard;
use std::collections::BTreeSet;

/// The least that mkfs.xfs accepts.
const SMALLEST: u64 = 300 << 20;
/// Any other name in `/dev`, such as `vdb` or one in `by-path`, goes to whichever disk comes next.
const LASTING_NAMES: [&str; 2] = ["/dev/disk/by-id/", "/dev/mapper/"];

/// The looks that open a device. They are taken only at one that is selected or was a pool here.
pub trait Probe {
    fn contents(&mut self, device: &Device) -> Result<Contents, Refusal>;
    /// What has it open or claimed, in any namespace.
    fn user(&mut self, device: &Device) -> Result<Option<String>, Refusal>;
}

pub struct Scene<'a> {
    pub node: &'a str,
    pub pools: &'a [DevicePool],
    pub devices: &'a [Device],
    pub ledger: &'a Ledger,
    /// The paths of the pools that have volumes. These are mounted even if nothing selects them any more.
    pub needed: &'a BTreeSet<String>,
    /// Why it is not known which devices others have. Until it is, only the recorded pools are mounted.
    pub blind_spot: Option<&'a str>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Mount(PoolFilesystem, Slot),
    Format(PoolFilesystem),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    pub entry: DeviceEntry,
    pub action: Option<Action>,
}

struct Selection<'a> {
    index: usize,
    pool: &'a DevicePool,
    link: &'a str,
    /// The pattern that found it could as well find another driver's device.
    is_sweeping: bool,
}

struct Skip {
    reason: DeviceReason,
    message: String,
    code: Option<String>,
}

fn skip<T>(reason: DeviceReason, message: impl Into<String>) -> Result<T, Skip> {
    Err(Skip {
        reason,
        message: message.into(),
        code: None,
    })
}

impl From<Refusal> for Skip {
    fn from(cause: Refusal) -> Self {
        Self {
            reason: DeviceReason::Unreadable,
            message: cause.into(),
            code: None,
        }
    }
}

impl Scene<'_> {
    /// One for each device, in order.
    pub fn verdicts(&self, probe: &mut dyn Probe) -> Vec<Verdict> {
        let devices = self.devices.iter();
        devices.map(|device| self.verdict(device, probe)).collect()
    }

    /// Which verdict to act on first. Every pool that is here gets its place before a new one can take it.
    pub fn first_due(&self, verdicts: &[Verdict]) -> Option<usize> {
        let rank = |action: &Action| match action {
            Action::Mount(_, slot) => {
                let is_new = self.ledger.intents.get(&slot.identity) == Some(&slot.uuid);
                let mut recorded = self.ledger.slots.values();
                let is_at_home =
                    recorded.any(|old| old.uuid == slot.uuid && old.identity == slot.identity);
                usize::from(!is_at_home) + usize::from(is_new)
            }
            Action::Format(_) => 3,
        };
        let due = verdicts.iter().enumerate();
        let due = due.filter_map(|(at, verdict)| Some((rank(verdict.action.as_ref()?), at)));
        due.min().map(|(_, at)| at)
    }

    fn verdict(&self, device: &Device, probe: &mut dyn Probe) -> Verdict {
        let selection = self.selection(device);
        let mut entry = DeviceEntry {
            device: device.name.clone(),
            link: selection.as_ref().map(|it| it.link.into()),
            identity: device.identity.clone(),
            model: device.model.clone(),
            size_bytes: device.size_bytes,
            rotational: device.rotational,
            pool: selection.as_ref().map(|it| it.pool.name.clone()),
            pool_index: selection.as_ref().map_or(0, |it| it.index as u32),
            path: device.pool_path.clone(),
            ..DeviceEntry::default()
        };
        let mut action = None;
        if device.pool_path.is_some() {
            entry.state = DeviceState::Pool;
            return Verdict { entry, action };
        }
        match self.judge(device, selection.as_ref(), probe) {
            Ok(None) => entry.message = device.user.clone(),
            Ok(Some(due)) => {
                entry.state = match due {
                    Action::Mount(..) => DeviceState::ToMount,
                    Action::Format(_) => DeviceState::ToFormat,
                };
                action = Some(due);
            }
            Err(skip) => {
                entry.state = DeviceState::Skipped;
                entry.reason = Some(skip.reason);
                entry.message = Some(skip.message);
                entry.code = skip.code;
            }
        }
        Verdict { entry, action }
    }

    fn selection<'a>(&'a self, device: &'a Device) -> Option<Selection<'a>> {
        self.pools.iter().enumerate().find_map(|(index, pool)| {
            let selector = &pool.selector;
            if !selector.admits(device.size_bytes, &device.model, device.rotational) {
                return None;
            }
            let matches = device.links.iter().flat_map(|link| {
                selector.patterns_for(link).map(move |pattern| Selection {
                    index,
                    pool,
                    link,
                    is_sweeping: is_sweeping(pattern),
                })
            });
            matches.min_by_key(|selection| selection.is_sweeping)
        })
    }

    fn judge(
        &self,
        device: &Device,
        selection: Option<&Selection>,
        probe: &mut dyn Probe,
    ) -> Result<Option<Action>, Skip> {
        if let Some((path, slot)) = self.ledger.slot_of(device)
            && (selection.is_some() || self.needed.contains(path))
        {
            // Its pods may still have it mounted, so being in use is no obstacle.
            if let Some((filesystem, uuid)) = self.contents(device, probe)?.pool()
                && uuid == slot.uuid
            {
                self.check_not_mounted(uuid)?;
                return Ok(Some(Action::Mount(filesystem, slot.clone())));
            }
        }
        let Some(selection) = selection else {
            return Ok(None);
        };
        let identity = self.check_fit(device)?;
        let contents = self.contents(device, probe)?;
        let action = self.action_for(device, identity, selection, &contents)?;
        self.check_owners_known(&action)?;
        match probe.user(device)? {
            Some(user) => skip(DeviceReason::InUse, user),
            None => Ok(Some(action)),
        }
    }

    /// Once a format has ended, the stamp's block is file space, and a tenant may write anything there.
    fn contents(&self, device: &Device, probe: &mut dyn Probe) -> Result<Contents, Refusal> {
        let mut contents = probe.contents(device)?;
        let signature = contents.signature.as_ref();
        contents.unfinished.take_if(|uuid| {
            let is_finished = self.ledger.path_of(uuid).is_some();
            is_finished || signature.is_some_and(|signature| signature.uuid != *uuid)
        });
        Ok(contents)
    }

    fn check_owners_known(&self, action: &Action) -> Result<(), Skip> {
        let is_recorded =
            matches!(action, Action::Mount(_, slot) if self.ledger.path_of(&slot.uuid).is_some());
        match self.blind_spot {
            Some(cause) if !is_recorded => skip(
                DeviceReason::Unreadable,
                format!("discovery may have it, so it is left alone until this is mended: {cause}"),
            ),
            _ => Ok(()),
        }
    }

    /// The refusals that need no look at the device's bytes. Gives its identity.
    fn check_fit<'a>(&self, device: &'a Device) -> Result<&'a str, Skip> {
        if let Some(user) = &device.user {
            return skip(DeviceReason::InUse, user);
        }
        let unfit = match device.origin {
            // Some systems keep a blank partition for their next upgrade.
            Origin::Partition => Some("it is a partition, and only whole devices are formatted"),
            Origin::Memory => Some("it lies in memory"),
            Origin::Image => Some("it is one of Holdfast's volumes"),
            _ if device.read_only => Some("it is read-only"),
            _ if device.size_bytes < SMALLEST => Some("it is smaller than 300Mi"),
            _ => None,
        };
        if let Some(message) = unfit {
            return skip(DeviceReason::Unfit, message);
        }
        let Some(identity) = &device.identity else {
            let message = "no WWN or serial number can be read from it; give it one";
            return skip(DeviceReason::NoIdentity, message);
        };
        let is_twin =
            |other: &&Device| other.name != device.name && other.identity == device.identity;
        if let Some(twin) = self.devices.iter().find(is_twin) {
            let message = format!(
                "{} has the same identity; if they are paths to one disk, select its multipath device",
                twin.name
            );
            return skip(DeviceReason::Duplicate, message);
        }
        Ok(identity)
    }

    fn check_not_mounted(&self, uuid: &str) -> Result<(), Skip> {
        match self.ledger.path_of(uuid) {
            Some(path) if is_mounted(path, self.devices) => skip(
                DeviceReason::Duplicate,
                format!("another device is mounted in its place at {path}; take one of them out"),
            ),
            _ => Ok(()),
        }
    }

    fn action_for(
        &self,
        device: &Device,
        identity: &str,
        selection: &Selection,
        contents: &Contents,
    ) -> Result<Action, Skip> {
        let format = Action::Format(selection.pool.filesystem);
        let intent = self.ledger.intent_for(device);
        let signature = contents.signature.as_ref();
        let is_ours_to_finish = intent.is_some_and(|uuid| {
            contents.unfinished.as_deref() == Some(uuid)
                && signature.is_none_or(|signature| signature.uuid == uuid)
        });
        if is_ours_to_finish {
            return Ok(format);
        }
        if let Some((filesystem, uuid)) = contents.pool() {
            self.check_not_mounted(uuid)?;
            if intent != Some(uuid) {
                let doubt = doubt_of_owner(device, selection);
                self.settle(doubt, device, selection, uuid)?;
            }
            let slot = Slot {
                uuid: uuid.into(),
                pool: selection.pool.name.clone(),
                identity: identity.into(),
                link: selection.link.into(),
                model: device.model.clone(),
                size_bytes: device.size_bytes,
            };
            return Ok(Action::Mount(filesystem, slot));
        }
        if let Some(signature) = signature {
            let message = format!(
                "it has a signature ({}); if nothing on it is wanted, erase it yourself",
                signature.kind
            );
            return skip(DeviceReason::Signature, message);
        }
        let doubt = doubt_of_owner(device, selection);
        let doubt = self.doubt_of_data(device, selection, contents).or(doubt);
        let fingerprint = contents.fingerprint.as_deref().unwrap_or_default();
        self.settle(doubt, device, selection, fingerprint)?;
        Ok(format)
    }

    fn doubt_of_data(
        &self,
        device: &Device,
        selection: &Selection,
        contents: &Contents,
    ) -> Option<Doubt> {
        contents.fingerprint.as_ref()?;
        // A word for a whole model is about new devices, and must not reach a pool whose superblock is damaged.
        let cause = if self.ledger.slot_of(device).is_some() {
            "it was a pool here, and has lost its superblock but is not blank"
        } else if contents.has_remnants {
            "it has no signature, but holds the remains of a filesystem"
        } else if selection.pool.selector.assume_blank {
            return None;
        } else {
            "it has no signature, but does not read as zeroes"
        };
        Some((DeviceReason::NotBlank, cause))
    }

    /// A doubt stands until a person lists the device's code. That covers its contents and its last pool, so it
    /// serves for one format, however long it stays in the values. It covers the node, as others may see the same disk.
    fn settle(
        &self,
        doubt: Option<Doubt>,
        device: &Device,
        selection: &Selection,
        contents: &str,
    ) -> Result<(), Skip> {
        let Some((reason, cause)) = doubt else {
            return Ok(());
        };
        let identity = device.identity.as_deref().unwrap_or_default();
        let last_pool = self
            .ledger
            .slot_of(device)
            .map_or("", |(_, slot)| &slot.uuid);
        let digest = names::digest(&[self.node, identity, contents, last_pool]);
        // The prefix keeps YAML from reading it as a number.
        let code = format!("dev-{digest}");
        if selection.pool.selector.confirm.contains(&code) {
            return Ok(());
        }
        Err(Skip {
            reason,
            message: format!(
                "{cause}; if Holdfast may have it, and nothing else on it is wanted, add {code} to the pool's devices.confirm"
            ),
            code: Some(code),
        })
    }
}

type Doubt = (DeviceReason, &'static str);

/// Every driver's devices appear in `/dev`.
fn is_sweeping(pattern: &str) -> bool {
    let is_lasting = LASTING_NAMES.iter().any(|it| pattern.starts_with(it));
    pattern.starts_with("/dev/") && (has_wildcard(pattern) || !is_lasting)
}

/// A volume that another driver has just attached is blank, and nothing has it open yet.
fn doubt_of_owner(device: &Device, selection: &Selection) -> Option<Doubt> {
    match device.origin {
        Origin::Network => Some((
            DeviceReason::NetworkDisk,
            "it is a network disk, which another driver may have attached",
        )),
        Origin::Virtual if selection.is_sweeping => Some((
            DeviceReason::VirtualDisk,
            "it is a virtual disk that is not selected by its full path in /dev/disk/by-id, and another driver may have made it",
        )),
        _ => None,
    }
}

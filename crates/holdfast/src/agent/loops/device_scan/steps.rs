//! Judging the devices, and acting on one verdict. All of it blocks.

use super::access::{Access, Prober};
use super::observe::{Observation, observe};
use super::record;
use crate::agent::backends::whole_disk::WholeDisks;
use holdfast_disk::whole_disk::{new_uuid, release_mount_point};
use holdfast_disk::{Host, Result};
use holdfast_plan::agent::devices::{Action, Origin, Scene, Slot, Verdict};
use holdfast_plan::api::PoolStatus;
use holdfast_plan::api::devices::{DeviceReason, DeviceState, DevicesSpec, PoolFilesystem};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

pub struct Steps {
    disks: Arc<WholeDisks>,
    pub access: Access,
    /// Why a device's action failed, by its name. It is not tried again until this is cleared.
    pub failures: BTreeMap<String, String>,
}

/// One look at every device.
pub struct Round {
    seen: Observation,
    pub verdicts: Vec<Verdict>,
    /// The verdict to act on first.
    pub due: Option<usize>,
}

/// What an action did that people should hear of.
pub enum News {
    Formatted(PoolFilesystem),
    NoQuotas(String),
}

impl Steps {
    pub fn new(disks: Arc<WholeDisks>) -> Self {
        Self {
            access: Access::new(disks.machine.clone()),
            failures: BTreeMap::new(),
            disks,
        }
    }

    fn host(&self) -> &Host {
        &self.disks.machine.host
    }

    /// Whether the node has ever made a pool of a device.
    pub fn has_history(&self) -> bool {
        record::load(self.host()).map_or(true, |ledger| !ledger.slots.is_empty())
    }

    /// It changes nothing, so it also serves a preview.
    pub fn judge(&mut self, spec: &DevicesSpec) -> Result<Round> {
        let (ledger, damage) = match record::load(self.host()) {
            Ok(ledger) => (ledger, None),
            Err(damage) => (Default::default(), Some(damage)),
        };
        let seen = observe(&self.disks, spec, &ledger)?;
        let scene = Scene {
            node: &self.disks.machine.name,
            pools: &spec.pools,
            devices: &seen.devices,
            ledger: &ledger,
            needed: &self.needed_paths(),
            blind_spot: seen.blind_spot.as_deref(),
        };
        let mut verdicts = scene.verdicts(&mut Prober {
            access: &mut self.access,
            listed: &seen.listed,
            damage: damage.as_ref(),
        });
        for Verdict { entry, action } in &mut verdicts {
            if let Some(failure) = self.failures.get(&entry.device)
                && action.take().is_some()
            {
                entry.state = DeviceState::Skipped;
                entry.reason = Some(DeviceReason::Failed);
                entry.message = Some(failure.clone());
            }
        }
        Ok(Round {
            due: scene.first_due(&verdicts),
            seen,
            verdicts,
        })
    }

    fn needed_paths(&self) -> BTreeSet<String> {
        let named = self.disks.objects.named_pools();
        self.pool_paths(|pool| named.contains(&pool.id))
    }

    fn pool_paths(&self, is_wanted: impl Fn(&PoolStatus) -> bool) -> BTreeSet<String> {
        let inventory = self.disks.objects.inventory();
        let status = inventory.as_ref().and_then(|it| it.status.as_ref());
        let pools = status.iter().flat_map(|status| &status.pools);
        let pools = pools.filter(|pool| is_wanted(pool));
        pools.map(|pool| pool.path.clone()).collect()
    }

    pub fn release_orphans(&self, round: &Round) {
        for path in &round.seen.orphaned {
            match release_mount_point(self.host(), Path::new(path)) {
                Ok(()) => tracing::info!(path, "unmounted a pool whose device has gone"),
                Err(error) => tracing::warn!(%error, "a pool's device has gone"),
            }
        }
    }

    pub fn act(&mut self, round: &Round, at: usize) -> Result<Option<News>> {
        match round.verdicts[at].action.clone() {
            Some(Action::Format(filesystem)) => self.format(round, at, filesystem).map(Some),
            Some(Action::Mount(filesystem, slot)) => self.mount(round, at, filesystem, slot),
            None => Ok(None),
        }
    }

    /// The next round finds the filesystem, as one after a crash would, and mounts it.
    fn format(&mut self, round: &Round, at: usize, filesystem: PoolFilesystem) -> Result<News> {
        let identity = round.seen.devices[at].identity.clone().unwrap_or_default();
        let fresh = new_uuid()?;
        let uuid = record::update(self.host(), |ledger| {
            let intent = ledger.intents.entry(identity.clone());
            intent.or_insert(fresh).clone()
        })?;
        let listed = &round.seen.listed[at];
        self.access.format(listed, &identity, filesystem, uuid)?;
        Ok(News::Formatted(filesystem))
    }

    fn mount(
        &mut self,
        round: &Round,
        at: usize,
        filesystem: PoolFilesystem,
        slot: Slot,
    ) -> Result<Option<News>> {
        let remembered = self.pool_paths(|_| true);
        let needed = self.needed_paths();
        let path = record::update(self.host(), |ledger| {
            ledger.place(slot.clone(), &round.seen.devices, &remembered, &needed)
        })?;
        let listed = &round.seen.listed[at];
        let Slot { identity, uuid, .. } = slot;
        let point = path.clone().into();
        let has_quotas = self
            .access
            .mount(listed, &identity, filesystem, uuid, point)?;
        tracing::info!(device = listed.name, path, "mounted a device's pool");
        Ok((!has_quotas).then_some(News::NoQuotas(path)))
    }
}

impl Round {
    /// Whether a person would count the device among the node's disks.
    pub fn is_disk(&self, at: usize) -> bool {
        !matches!(
            self.seen.devices[at].origin,
            Origin::Image | Origin::Partition
        )
    }
}

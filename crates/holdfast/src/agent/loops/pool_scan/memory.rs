//! The node's own copy of its pools' ids and mount points, for when the NodeInventory has been deleted.

use crate::agent::state::Machine;
use holdfast_disk::{Error, Result};
use holdfast_plan::agent::pools::lasting_facts;
use holdfast_plan::api::PoolStatus;
use serde::{Deserialize, Serialize};

const RECORD: &str = "pools";

#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    pools: Vec<PoolStatus>,
}

impl Memory {
    pub fn load(machine: &Machine) -> Self {
        match machine.own_records().and_then(|it| it.read(RECORD)) {
            Ok(saved) => saved.unwrap_or_default(),
            Err(error) => {
                tracing::warn!(%error, "no memory of the pools");
                Self::default()
            }
        }
    }

    pub fn pools(&self) -> Vec<PoolStatus> {
        self.pools.clone()
    }

    /// Writes only if something that lasts has changed.
    pub fn save<'a>(&mut self, machine: &Machine, pools: impl Iterator<Item = &'a PoolStatus>) {
        let new = Self {
            pools: pools.map(lasting_facts).collect(),
        };
        if new == *self {
            return;
        }
        match new.write(machine) {
            Ok(()) | Err(Error::Damaged(_)) => *self = new,
            Err(error) => tracing::warn!(%error, "cannot save the pools' ids"),
        }
    }

    fn write(&self, machine: &Machine) -> Result<()> {
        let records = machine.own_records()?;
        // What a newer release wrote is left untouched.
        records.read::<Self>(RECORD)?;
        records.write(RECORD, self, &[])
    }
}

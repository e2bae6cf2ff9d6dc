//! The volumes in the pools that are being served: what each was promised, and what it was last found to use.

use crate::agent::state::agent::{Agent, State};
use holdfast_disk::{Error, Kind, Pool, Record, Result, Stage, Usage, Volume};
use holdfast_plan::agent::capacity::FilesystemCapacity;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

pub type Allocations = BTreeMap<String, Allocation>;

#[derive(Clone, Debug, Default)]
pub struct Allocation {
    pub pool: String,
    pub size: u64,
    pub footprint: u64,
    /// The bytes of the pool that it takes now.
    pub occupied: u64,
    /// It was made for a NodeVolume, not through CSI, and is not being erased.
    pub needs_object: bool,
    pub usage: Option<Usage>,
    /// How long the last measurement took.
    pub cost: Duration,
    pub measured_at: Option<Instant>,
    /// How many measurements in a row found no change.
    pub unchanged: u32,
    /// A pod is thought to use it.
    pub published: bool,
    pub tended: bool,
}

impl Allocation {
    pub fn describe(&mut self, record: &Record) {
        self.size = record.size_bytes;
        self.footprint = record.footprint_bytes;
        self.needs_object = !record.description.is_null() && record.stage != Stage::Erasing;
        if record.kind == Kind::Image && !record.sparse {
            self.occupied = record.footprint_bytes;
        }
    }
}

impl State {
    fn count(&mut self, pool: &Pool, record: &Record) {
        let item = self.stock.entry(record.id.clone()).or_default();
        item.pool.clone_from(&pool.id);
        item.describe(record);
    }

    /// The room on the filesystem that holds `pool`, which other pools may share.
    pub fn room(&self, pool: &str, total: u64, available: u64) -> FilesystemCapacity {
        let filesystem = self.pool(pool).map(|pool| &pool.filesystem);
        let pools = self.survey.configured.iter().chain(&self.survey.earlier);
        let sharing: Vec<_> = pools
            .filter(|pool| Some(&pool.filesystem) == filesystem)
            .map(|pool| &pool.id)
            .collect();
        let mut room = FilesystemCapacity {
            total,
            available,
            ..FilesystemCapacity::default()
        };
        self.stock
            .values()
            .filter(|item| sharing.contains(&&item.pool))
            .for_each(|item| room.count(item.footprint, item.occupied));
        room
    }
}

impl Agent {
    /// Counts the volume as its record has it.
    pub fn note(&self, volume: &Volume) {
        self.state().count(&volume.pool, &volume.record);
    }

    /// Promises `wanted` its footprint, if there is room. `note` takes the promise back to what was recorded.
    pub fn reserve(&self, pool: &Pool, wanted: &Record) -> Result<()> {
        if wanted.unbounded {
            self.state().count(pool, wanted);
            return Ok(());
        }
        let Usage {
            total_bytes,
            available_bytes,
            ..
        } = pool.space()?;
        let mut state = self.state();
        let Some(spec) = state.pool_spec(&pool.id) else {
            let path = pool.base.path().display();
            return Err(Error::NoRoom(format!(
                "the pool at {path} is no longer configured; add it to the chart's pools"
            )));
        };
        let more = wanted
            .footprint_bytes
            .saturating_sub(state.stock.get(&wanted.id).map_or(0, |item| item.footprint));
        if let Err(shortage) = state
            .room(&pool.id, total_bytes, available_bytes)
            .admit(spec, more)
        {
            // The controller thought otherwise. Either its figures are old, or recent writes count as foreign here.
            state.exact_figures_wanted = true;
            state
                .stock
                .values_mut()
                .filter(|item| item.cost < crate::agent::loops::usage::CHEAP)
                .for_each(|item| item.measured_at = None);
            self.survey_wanted.notify_one();
            return Err(Error::NoRoom(shortage));
        }
        state.count(pool, wanted);
        Ok(())
    }

    pub fn forget(&self, id: &str) {
        self.state().stock.remove(id);
        self.survey_wanted.notify_one();
    }

    pub fn change_item(&self, id: &str, change: impl FnOnce(&mut Allocation)) {
        self.state().stock.get_mut(id).map(change);
    }
}

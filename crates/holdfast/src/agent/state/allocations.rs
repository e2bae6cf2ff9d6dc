//! The volumes in the pools that are being served: what each was promised, and what it was last found to use.

use holdfast_disk::{Record, Stage, Usage};
use holdfast_plan::agent::usage::{self as plan, History};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// By volume id.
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
    cost: Duration,
    measured_at: Option<Instant>,
    /// How many measurements in a row found no change.
    unchanged: u32,
    /// A pod is thought to use it.
    published: bool,
    tended: bool,
}

pub struct Measurement {
    pub usage: Option<Usage>,
    /// The bytes of the pool that it occupies, if `usage` does not tell.
    pub allocated: Option<u64>,
    /// There would be no figures if no pod had it mounted.
    pub shows_a_pod: bool,
    pub cost: Duration,
}

impl Allocation {
    pub fn new(pool: &str, occupied: u64) -> Self {
        Self {
            pool: pool.into(),
            occupied,
            ..Self::default()
        }
    }

    pub fn describe(&mut self, record: &Record) {
        self.size = record.size_bytes;
        self.footprint = record.footprint_bytes;
        self.needs_object = !record.description.is_null() && record.stage != Stage::Erasing;
        if record.kind.traits().is_preallocated && !record.sparse {
            self.occupied = record.footprint_bytes;
        }
    }

    pub fn used_bytes(&self) -> Option<u64> {
        self.usage.map(|usage| usage.used_bytes)
    }

    /// It has not been repaired since the agent started, or since it was last unmounted.
    pub fn needs_tending(&self) -> bool {
        !self.tended
    }

    pub fn is_due(&self) -> bool {
        let history = History {
            age: self.measured_at.map(|at| at.elapsed()),
            cost: self.cost,
            unchanged: self.unchanged,
            published: self.published,
        };
        self.needs_tending() || plan::is_due(history)
    }

    /// The last figures, if measuring again would keep a caller waiting.
    pub fn costly_usage(&self) -> Option<Usage> {
        self.usage.filter(|_| self.cost > plan::CHEAP)
    }

    pub fn set_published(&mut self, published: bool) {
        self.published = published;
    }

    pub fn note_unpublished(&mut self) {
        self.published = false;
        self.tended = false;
    }

    pub fn note_created(&mut self) {
        self.note_tended();
        self.measure_later();
    }

    pub fn note_tended(&mut self) {
        self.tended = true;
    }

    /// A copy has written to it.
    pub fn note_filled(&mut self) {
        self.measure_soon();
        self.unchanged = 0;
    }

    pub fn measure_soon(&mut self) {
        self.measured_at = None;
    }

    pub fn measure_soon_if_cheap(&mut self) {
        if self.cost < plan::CHEAP {
            self.measure_soon();
        }
    }

    pub fn measure_later(&mut self) {
        self.measured_at = Some(Instant::now());
    }

    /// Says whether the figures have changed.
    pub fn note_measured(&mut self, measurement: Measurement) -> bool {
        let essence = |usage: Usage| (usage.used_bytes, usage.read_only);
        let changed = self.usage.map(essence) != measurement.usage.map(essence);
        self.unchanged = if changed {
            0
        } else {
            self.unchanged.saturating_add(1)
        };
        // The kubelet may never ask about a filesystem that has stopped.
        self.published |= measurement.shows_a_pod;
        self.usage = measurement.usage;
        if let Some(bytes) = measurement.allocated.or(self.used_bytes()) {
            self.occupied = bytes;
        }
        self.cost = measurement.cost;
        self.measure_later();
        changed
    }
}

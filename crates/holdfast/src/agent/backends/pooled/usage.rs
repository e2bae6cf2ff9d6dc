//! Measures a volume in a pool.

use super::Pooled;
use crate::agent::backends::backend::{Figures, check_mounted};
use crate::agent::state::Measurement;
use holdfast_disk::{Result, Usage, Volume};
use std::path::Path;
use std::time::Instant;

impl Pooled {
    pub(super) fn figures_at(&self, id: &str, path: &Path) -> Result<Figures> {
        let volume = self.pools.open_volume(id)?;
        check_mounted(id, path)?;
        self.pools.update(id, |it| it.set_published(true));
        let remembered = self.pools.allocation(id).and_then(|it| it.costly_usage());
        let usage = match remembered {
            Some(usage) if volume.traits().is_tree => Some(usage),
            _ => self.measure(&volume)?,
        };
        Ok(Figures {
            size_bytes: volume.record.size_bytes,
            usage,
        })
    }

    /// Also keeps the figures, and has them reported if they have changed.
    pub fn measure(&self, volume: &Volume) -> Result<Option<Usage>> {
        let id = &volume.record.id;
        let started = Instant::now();
        let usage = volume.usage()?;
        let measurement = Measurement {
            usage,
            allocated: volume.allocated_bytes()?,
            shows_a_pod: volume.traits().has_own_device && usage.is_some(),
            cost: started.elapsed(),
        };
        let changed = self.pools.update(id, |it| it.note_measured(measurement));
        if changed == Some(true) {
            self.objects.wake(id);
            self.signals.pool_scan.raise();
        }
        Ok(usage)
    }
}

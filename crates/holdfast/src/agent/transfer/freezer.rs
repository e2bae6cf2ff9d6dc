//! Freezes images for copies, and sees to it that none stays frozen when the agent is gone.

use super::engine::{not_now, refusal};
use holdfast_copy::Result;
use holdfast_disk::Volume;
use holdfast_disk::point_in_time::{self, Frozen};
use parking_lot::{Mutex, RwLock};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub struct Freezer {
    notes: PathBuf,
    /// Read-locked while a freeze begins, so that none begins after the agent's last thaw.
    leaving: RwLock<bool>,
    /// When each image last stayed frozen for too long.
    overlong: Mutex<HashMap<String, Instant>>,
}

impl Freezer {
    pub fn new(own_dir: &Path) -> Self {
        Self {
            notes: own_dir.join("frozen"),
            leaving: RwLock::default(),
            overlong: Mutex::default(),
        }
    }

    /// The agent's first act. It needs neither the API server nor a pool.
    pub fn thaw_all(&self) {
        if let Err(error) = point_in_time::thaw_noted(&self.notes) {
            tracing::error!(%error, "an image may still be frozen; thaw it with fsfreeze --unfreeze");
        }
    }

    /// The agent's last act on the disks. Passes run on until the process ends, but they freeze nothing more.
    pub fn leave(&self) {
        *self.leaving.write() = true;
        self.thaw_all();
    }

    pub(super) fn freeze(&self, volume: &Volume) -> Result<Frozen> {
        let leaving = self.leaving.read();
        if *leaving {
            return Err(not_now("the source's agent is stopping"));
        }
        let frozen = Frozen::freeze(volume, &self.notes).map_err(refusal)?;
        frozen.ok_or_else(|| not_now("the source is being mounted or unmounted"))
    }

    pub(super) fn note_overlong(&self, id: &str) {
        self.overlong.lock().insert(id.into(), Instant::now());
    }

    pub(super) fn since_overlong(&self, id: &str) -> Option<Duration> {
        self.overlong.lock().get(id).map(Instant::elapsed)
    }
}

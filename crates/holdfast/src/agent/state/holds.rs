//! The idle volumes that copies are reading, and that no pod may mount meanwhile.

use super::locks::VolumeLock;
use parking_lot::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

/// A volume is listed once for each copy.
#[derive(Default)]
pub struct Holds {
    held: Mutex<Vec<String>>,
    watched: Mutex<Vec<(String, Weak<AtomicBool>)>>,
}

/// For a reading that may wait for a store, and so must keep no pod off: it only learns that one came.
pub struct Vigil(Arc<AtomicBool>);

/// Keeps pods off a volume until it is dropped.
pub struct Hold<'a> {
    holds: &'a Holds,
    id: &'a str,
}

impl Holds {
    /// Takes over from the lock under which the volume was found idle.
    pub fn hold<'a>(&'a self, id: &'a str, _lock: VolumeLock) -> Hold<'a> {
        self.held.lock().push(id.into());
        Hold { holds: self, id }
    }

    /// Takes over from the lock under which the volume was found idle.
    pub fn watch(&self, id: &str, _lock: VolumeLock) -> Vigil {
        let was_mounted = Arc::default();
        let mut watched = self.watched.lock();
        watched.retain(|(_, vigil)| vigil.strong_count() > 0);
        watched.push((id.into(), Arc::downgrade(&was_mounted)));
        Vigil(was_mounted)
    }

    /// Call it before each mount, under the volume's lock.
    pub fn forbids_mount(&self, id: &str) -> Option<&'static str> {
        let watched = self.watched.lock();
        let vigils = watched.iter().filter(|(watched, _)| watched == id);
        for was_mounted in vigils.filter_map(|(_, vigil)| vigil.upgrade()) {
            was_mounted.store(true, Relaxed);
        }
        let is_held = self.held.lock().iter().any(|held| held == id);
        is_held.then_some("it is being copied, and must hold still")
    }
}

impl Vigil {
    pub fn has_seen_a_mount(&self) -> bool {
        self.0.load(Relaxed)
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        let mut held = self.holds.held.lock();
        if let Some(index) = held.iter().position(|id| id == self.id) {
            held.swap_remove(index);
        }
    }
}

//! The idle volumes that copies are reading, and that no pod may mount meanwhile.

use super::locks::VolumeLock;
use parking_lot::Mutex;

/// A volume is listed once for each copy.
#[derive(Default)]
pub struct Holds(Mutex<Vec<String>>);

/// Keeps pods off a volume until it is dropped.
pub struct Hold<'a> {
    holds: &'a Holds,
    id: &'a str,
}

impl Holds {
    /// Takes over from the lock under which the volume was found idle.
    pub fn hold<'a>(&'a self, id: &'a str, _lock: VolumeLock) -> Hold<'a> {
        self.0.lock().push(id.into());
        Hold { holds: self, id }
    }

    pub fn forbids_mount(&self, id: &str) -> Option<&'static str> {
        let is_held = self.0.lock().iter().any(|held| held == id);
        is_held.then_some("it is being copied, and must hold still")
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        let mut held = self.holds.0.lock();
        if let Some(index) = held.iter().position(|id| id == self.id) {
            held.swap_remove(index);
        }
    }
}

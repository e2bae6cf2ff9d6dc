//! Finds the further names of a file in a walk.

use crate::tree::{self, Pinned};
use std::collections::HashMap;
use std::collections::hash_map::Entry;

#[derive(Default)]
pub struct Links {
    folders: Vec<Box<[u8]>>,
    /// For each inode with names still to come: its first path, and how many those are.
    linked: HashMap<(u64, u64), (Vec<u8>, u64)>,
}

impl Links {
    pub fn enter(&mut self, folder: &[u8]) {
        self.folders.push(folder.into());
    }

    pub fn leave(&mut self) {
        self.folders.pop();
    }

    pub fn depth(&self) -> usize {
        self.folders.len()
    }

    /// The path under which this inode was already sent, if it was.
    pub fn first_name(&mut self, entry: &Pinned, name: &[u8]) -> Option<Vec<u8>> {
        let others = tree::link_count(&entry.stat).saturating_sub(1);
        if others == 0 {
            return None;
        }
        match self.linked.entry(entry.inode()) {
            Entry::Vacant(unseen) => {
                let parts: Vec<&[u8]> = self
                    .folders
                    .iter()
                    .map(AsRef::as_ref)
                    .chain([name])
                    .collect();
                unseen.insert((parts.join(&b'/'), others));
                None
            }
            Entry::Occupied(seen) if seen.get().1 == 1 => Some(seen.remove().0),
            Entry::Occupied(mut seen) => {
                seen.get_mut().1 -= 1;
                Some(seen.get().0.clone())
            }
        }
    }
}

//! A file that says which blobs some packs hold.

use super::blob::Blob;
use super::text;
use crate::id::Id;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// With one more pack, the JSON stays under the 8 MiB that restic expects.
const FULL_LINES: usize = 40_000;

#[derive(Default, Serialize, Deserialize)]
pub struct IndexFile {
    #[serde(default, deserialize_with = "text::or_empty")]
    pub packs: Vec<ListedPack>,
    /// restic ignores this field, and takes these packs for harmless leftovers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub packs_to_delete: Vec<ListedPack>,
}

#[derive(Serialize, Deserialize)]
pub struct ListedPack {
    pub id: Id,
    #[serde(default, deserialize_with = "text::or_empty")]
    pub blobs: Vec<Blob>,
    /// Since when it waits for deletion.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time: Option<Timestamp>,
}

impl IndexFile {
    /// Its packs and blobs together.
    pub fn lines(&self) -> usize {
        let packs = self.packs.iter().chain(&self.packs_to_delete);
        packs.map(|pack| 1 + pack.blobs.len()).sum()
    }

    pub fn is_full(&self) -> bool {
        self.lines() >= FULL_LINES
    }
}

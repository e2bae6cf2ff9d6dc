//! Where a repository keeps what. Every file but the config is named by its SHA-256.

use crate::error::{Error, Result};
use crate::id::Id;
use crate::store::{Store, path};

pub const CONFIG: &str = "config";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Folder {
    Data,
    Index,
    Keys,
    Snapshots,
}

impl Folder {
    pub fn name(self) -> &'static str {
        match self {
            Self::Data => "data",
            Self::Index => "index",
            Self::Keys => "keys",
            Self::Snapshots => "snapshots",
        }
    }

    pub fn path(self, id: Id) -> String {
        match self {
            Self::Data => format!("data/{:02x}/{id}", id.0[0]),
            _ => format!("{}/{id}", self.name()),
        }
    }

    /// `None` unless the path is exactly that of a file of this folder.
    pub fn id_in(self, path: &str) -> Option<Id> {
        let id = path::split(path).1.parse().ok()?;
        (self.path(id) == path).then_some(id)
    }

    /// Ids and sizes, in the order of the ids.
    pub fn list(self, store: &dyn Store) -> Result<Vec<(Id, u64)>> {
        let objects = store.list(self.name())?;
        let mut files: Vec<_> = objects
            .iter()
            .filter_map(|object| Some((self.id_in(&object.path)?, object.size)))
            .collect();
        files.sort_unstable();
        files.dedup();
        Ok(files)
    }

    pub fn read(self, store: &dyn Store, id: Id) -> Result<Vec<u8>> {
        let path = self.path(id);
        let bytes = store.read(&path)?;
        if Id::of(&bytes) != id {
            return Err(Error::damaged(path, "its SHA-256 is not its name"));
        }
        Ok(bytes)
    }

    pub fn write(self, store: &dyn Store, bytes: &[u8]) -> Result<Id> {
        let id = Id::of(bytes);
        store.write(&self.path(id), bytes)?;
        Ok(id)
    }
}

//! What a node may do to a repository: read packs and index files, and perhaps add some.

use super::format::layout::Folder;
use super::index_quota::IndexQuota;
use crate::error::{Error, Result};
use crate::id::Id;
use crate::store::{Object, Store};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

const FOLDERS: [Folder; 2] = [Folder::Data, Folder::Index];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Access {
    Read,
    Append,
}

pub struct NodeStore {
    pub store: Arc<dyn Store>,
    pub access: Access,
    pub quota: IndexQuota,
}

fn id_in(path: &str) -> Option<Id> {
    FOLDERS.iter().find_map(|folder| folder.id_in(path))
}

fn refusal(step: &str, path: &str) -> Error {
    let shown: String = path.chars().take(100).collect();
    Error::Denied(format!("a node may not {step} {shown:?} in a repository"))
}

impl Store for NodeStore {
    fn list(&self, folder: &str) -> Result<Vec<Object>> {
        if !FOLDERS.iter().any(|allowed| allowed.name() == folder) {
            return Err(refusal("list", folder));
        }
        self.store.list(folder)
    }

    fn folders(&self, folder: &str) -> Result<Vec<String>> {
        Err(refusal("list the folders of", folder))
    }

    fn read(&self, path: &str) -> Result<Vec<u8>> {
        id_in(path).ok_or_else(|| refusal("read", path))?;
        self.store.read(path)
    }

    fn read_range(&self, path: &str, offset: u64, length: u64) -> Result<Vec<u8>> {
        id_in(path).ok_or_else(|| refusal("read", path))?;
        self.store.read_range(path, offset, length)
    }

    /// A name admits only one content, so no write can change an object that is whole.
    fn write(&self, path: &str, bytes: &[u8]) -> Result<()> {
        if self.access != Access::Append || id_in(path) != Some(Id::of(bytes)) {
            return Err(refusal("write these bytes to", path));
        }
        match Folder::Index.id_in(path) {
            Some(id) => self.quota.write(&*self.store, id, bytes),
            None => self.store.write(path, bytes),
        }
    }

    fn delete(&self, path: &str) -> Result<()> {
        Err(refusal("delete", path))
    }
}

//! One folder of a store, as a store.

use super::interface::{Object, Store};
use super::path;
use crate::error::Result;
use std::sync::Arc;

pub struct Within {
    store: Arc<dyn Store>,
    folder: String,
}

impl Within {
    pub fn new(store: Arc<dyn Store>, folder: &str) -> Self {
        Self {
            store,
            folder: folder.into(),
        }
    }

    fn outer(&self, inner: &str) -> Result<String> {
        path::check_folder(inner)?;
        Ok(path::join(&self.folder, inner))
    }
}

impl Store for Within {
    fn list(&self, folder: &str) -> Result<Vec<Object>> {
        let start = format!("{}/", self.folder);
        let inside = |object: Object| {
            let path = object.path.strip_prefix(&start)?.into();
            Some(Object { path, ..object })
        };
        let objects = self.store.list(&self.outer(folder)?)?;
        Ok(objects.into_iter().filter_map(inside).collect())
    }

    fn folders(&self, folder: &str) -> Result<Vec<String>> {
        self.store.folders(&self.outer(folder)?)
    }

    fn read(&self, path: &str) -> Result<Vec<u8>> {
        self.store.read(&self.outer(path)?)
    }

    fn read_range(&self, path: &str, offset: u64, length: u64) -> Result<Vec<u8>> {
        self.store.read_range(&self.outer(path)?, offset, length)
    }

    fn write(&self, path: &str, bytes: &[u8]) -> Result<()> {
        self.store.write(&self.outer(path)?, bytes)
    }

    fn delete(&self, path: &str) -> Result<()> {
        self.store.delete(&self.outer(path)?)
    }
}

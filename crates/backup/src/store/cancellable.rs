//! A store whose user can be stopped between two calls.

use super::interface::{Object, Store};
use crate::error::{Error, Result};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

pub struct Cancellable {
    store: Arc<dyn Store>,
    stop: Arc<AtomicBool>,
}

impl Cancellable {
    /// Every call fails with [`Error::Cancelled`] once `stop` is set.
    pub fn new(store: Arc<dyn Store>, stop: Arc<AtomicBool>) -> Self {
        Self { store, stop }
    }

    fn store(&self) -> Result<&dyn Store> {
        if self.stop.load(Ordering::Relaxed) {
            return Err(Error::Cancelled);
        }
        Ok(&*self.store)
    }
}

impl Store for Cancellable {
    fn list(&self, folder: &str) -> Result<Vec<Object>> {
        self.store()?.list(folder)
    }

    fn folders(&self, folder: &str) -> Result<Vec<String>> {
        self.store()?.folders(folder)
    }

    fn read(&self, path: &str) -> Result<Vec<u8>> {
        self.store()?.read(path)
    }

    fn read_range(&self, path: &str, offset: u64, length: u64) -> Result<Vec<u8>> {
        self.store()?.read_range(path, offset, length)
    }

    fn write(&self, path: &str, bytes: &[u8]) -> Result<()> {
        self.store()?.write(path, bytes)
    }

    fn delete(&self, path: &str) -> Result<()> {
        self.store()?.delete(path)
    }
}

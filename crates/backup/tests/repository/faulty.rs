//! A store that records its calls, and fails on demand.

use holdfast_backup::{Error, Object, Result, Store};
use parking_lot::Mutex;
use std::sync::Arc;

pub struct Faulty {
    store: Arc<dyn Store>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    calls: Vec<String>,
    most_calls: Option<usize>,
    is_full: bool,
}

impl Faulty {
    pub fn new(store: Arc<dyn Store>) -> Arc<Self> {
        Arc::new(Self {
            store,
            state: Mutex::default(),
        })
    }

    /// Every call after so many fails, as if the caller had been killed.
    pub fn die_after(&self, calls: usize) {
        self.heal();
        self.state.lock().most_calls = Some(calls);
    }

    pub fn fill(&self) {
        self.state.lock().is_full = true;
    }

    /// Returns the calls since the last time, each as "verb path".
    pub fn heal(&self) -> Vec<String> {
        std::mem::take(&mut *self.state.lock()).calls
    }

    fn admit(&self, verb: &str, path: &str) -> Result<&dyn Store> {
        let mut state = self.state.lock();
        if state.most_calls == Some(state.calls.len()) {
            return Err(Error::Unavailable("killed".into()));
        }
        if state.is_full && verb == "write" {
            return Err(Error::Full("full".into()));
        }
        state.calls.push(format!("{verb} {path}"));
        Ok(&*self.store)
    }
}

pub fn changes(calls: &[String]) -> usize {
    let is_change = |call: &&String| call.starts_with("write") || call.starts_with("delete");
    calls.iter().filter(is_change).count()
}

impl Store for Faulty {
    fn list(&self, folder: &str) -> Result<Vec<Object>> {
        self.admit("list", folder)?.list(folder)
    }

    fn folders(&self, folder: &str) -> Result<Vec<String>> {
        self.admit("folders", folder)?.folders(folder)
    }

    fn read(&self, path: &str) -> Result<Vec<u8>> {
        self.admit("read", path)?.read(path)
    }

    fn read_range(&self, path: &str, offset: u64, length: u64) -> Result<Vec<u8>> {
        self.admit("range", path)?.read_range(path, offset, length)
    }

    fn write(&self, path: &str, bytes: &[u8]) -> Result<()> {
        self.admit("write", path)?.write(path, bytes)
    }

    fn delete(&self, path: &str) -> Result<()> {
        self.admit("delete", path)?.delete(path)
    }
}

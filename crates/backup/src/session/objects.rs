//! A store at the far end of a line, and the answers that make it one.

use super::frame::{self, breach, broken};
use super::line::{IN_FLIGHT, Line};
use super::message::{Call, Request};
use crate::error::{Error, Result};
use crate::store::{LARGEST_OBJECT, Object, Store};
use serde::Serialize;
use std::sync::Arc;

/// A way to put a request to whoever has the store.
pub trait Ask: Send + Sync {
    fn ask(&self, path: &str, call: Call, payload: &[u8]) -> Result<Vec<u8>>;
}

pub struct Remote<T>(pub T);

impl<T: Ask> Store for Remote<T> {
    fn list(&self, folder: &str) -> Result<Vec<Object>> {
        frame::parse_listing(&self.0.ask(folder, Call::List, &[])?)
    }

    fn folders(&self, folder: &str) -> Result<Vec<String>> {
        frame::parse_listing(&self.0.ask(folder, Call::Folders, &[])?)
    }

    fn read(&self, path: &str) -> Result<Vec<u8>> {
        self.0.ask(path, Call::Read, &[])
    }

    fn read_range(&self, path: &str, offset: u64, length: u64) -> Result<Vec<u8>> {
        let bytes = self.0.ask(path, Call::ReadRange { offset, length }, &[])?;
        if bytes.len() as u64 != length {
            return Err(breach("a range of another length than was asked for"));
        }
        Ok(bytes)
    }

    fn write(&self, path: &str, bytes: &[u8]) -> Result<()> {
        self.0.ask(path, Call::Write, bytes).map(drop)
    }

    fn delete(&self, path: &str) -> Result<()> {
        self.0.ask(path, Call::Delete, &[]).map(drop)
    }
}

/// Answers the other end's requests while `work` runs, and then hangs up. No call to a store outlasts it.
pub fn serve_during<T>(line: &Line, stores: &[Arc<dyn Store>], work: impl FnOnce() -> T) -> T {
    std::thread::scope(|scope| {
        for _ in 0..IN_FLIGHT {
            let builder = std::thread::Builder::new().name("backup-store".into());
            if let Err(cause) = builder.spawn_scoped(scope, || serve(line, stores)) {
                line.end(Err(broken(cause)));
            }
        }
        let outcome = work();
        line.end(Err(Error::Cancelled));
        outcome
    })
}

fn serve(line: &Line, stores: &[Arc<dyn Store>]) {
    while let Some((request, payload)) = line.next_request() {
        let weight = request.call.weight(payload.len());
        line.answer(request.number, weight, answer(stores, &request, payload));
    }
}

fn answer(stores: &[Arc<dyn Store>], request: &Request, payload: Vec<u8>) -> Result<Vec<u8>> {
    let store = stores
        .get(request.store)
        .ok_or_else(|| breach("a request for a store that is not on offer"))?;
    let path = &request.path;
    match request.call {
        Call::List => as_json(&store.list(path)?),
        Call::Folders => as_json(&store.folders(path)?),
        Call::Read => store.read(path),
        Call::ReadRange { offset, length }
            if length > LARGEST_OBJECT || offset > i64::MAX as u64 =>
        {
            Err(breach("a request for a range that no object has"))
        }
        Call::ReadRange { offset, length } => store.read_range(path, offset, length),
        Call::Write => store.write(path, &payload).map(|()| Vec::new()),
        Call::Delete => store.delete(path).map(|()| Vec::new()),
    }
}

fn as_json(listing: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(listing).map_err(|cause| broken(cause.into()))
}

//! The controller's store for a shared folder, which it cannot open itself.

use super::line::{Line, Patience};
use super::message::{Call, Order};
use super::objects::{Ask, Remote};
use crate::error::Result;
use crate::store::Store;
use holdfast_copy::Link;
use parking_lot::Mutex;
use std::sync::Arc;
use std::time::Duration;

const PATIENCE: Patience = Patience {
    while_unused: Duration::from_secs(20),
    // An agent whose mount hangs still beats.
    for_an_answer: Duration::from_secs(300),
};

type Connect = Box<dyn Fn() -> Result<Link> + Send + Sync>;

struct Folder {
    connect: Connect,
    path: String,
    line: Mutex<Option<Arc<Line>>>,
}

/// A folder of the host, served by an agent. It dials again through `connect` after a failure or an idle spell.
pub fn folder(connect: Connect, path: &str) -> Arc<dyn Store> {
    Arc::new(Remote(Folder {
        connect,
        path: path.into(),
        line: Mutex::default(),
    }))
}

impl Folder {
    /// Also says whether the line was open before.
    fn line(&self) -> Result<(Arc<Line>, bool)> {
        let mut line = self.line.lock();
        if let Some(open) = line.as_ref().filter(|line| !line.has_ended()) {
            return Ok((open.clone(), true));
        }
        let order = Order::Folder(self.path.clone());
        let dialled = Line::dial((self.connect)()?, &order, Some(PATIENCE))?;
        Ok((line.insert(Arc::new(dialled)).clone(), false))
    }
}

impl Ask for Folder {
    fn ask(&self, path: &str, call: Call, payload: &[u8]) -> Result<Vec<u8>> {
        let (line, was_open) = self.line()?;
        match line.ask(0, path, call, payload) {
            // Its agent may have gone since the last call, and every call can be repeated.
            Err(_) if was_open && line.has_ended() => self.line()?.0.ask(0, path, call, payload),
            answer => answer,
        }
    }
}

//! The agent's end of a session.

use super::line::Line;
use super::message::{Call, Message, Order, Progress, Taken};
use super::objects::{Ask, Remote, serve_during};
use crate::error::{Error, Result};
use crate::store::Store;
use holdfast_copy::{Control, Link};
use std::sync::Arc;
use std::time::Duration;

/// How long the controller gets to hang up. To do so first, with its beats unread, could lose our last word.
const PARTING: Duration = Duration::from_secs(10);
const WHILE_SERVING: Duration = Duration::from_millis(200);

/// To drop it without `finish` is to break the link.
pub struct Session(Arc<Line>);

/// One of the repositories that the order names.
struct Offered {
    line: Arc<Line>,
    position: usize,
}

impl Session {
    /// `control` limits the rate of writes, and is cancelled when the controller goes. Its cancel fails the stores' calls.
    pub fn accept(link: Link, control: Arc<Control>) -> Result<(Self, Order)> {
        let (line, order) = Line::pick_up(link, control)?;
        let session = Self(Arc::new(line));
        let order = order.inspect_err(|error| session.finish(Err(error.clone())))?;
        Ok((session, order))
    }

    pub fn control(&self) -> &Arc<Control> {
        &self.0.control
    }

    /// The repository of the source at this position in the order. A restore has only the first.
    pub fn store(&self, position: usize) -> Arc<dyn Store> {
        Arc::new(Remote(Offered {
            line: self.0.clone(),
            position,
        }))
    }

    /// The controller hears of it with the next beat.
    pub fn report(&self, change: impl FnOnce(&mut Progress)) {
        change(&mut self.0.progress.lock());
    }

    pub fn progress(&self) -> Progress {
        self.0.progress.lock().clone()
    }

    /// Answers the controller's requests until it hangs up, or until a cancel.
    pub fn serve(&self, folder: Arc<dyn Store>) {
        serve_during(&self.0, &[folder], || {
            while !self.control().is_cancelled() {
                self.0.await_ending(WHILE_SERVING);
            }
        });
    }

    /// Tells the controller the outcome, and hangs up.
    pub fn finish(&self, outcome: Result<Option<Taken>>) {
        let outcome = outcome.map_err(|error| match error {
            // The controller takes this one for its own doing.
            Error::Cancelled => Error::Unavailable("the node's agent stopped the work".into()),
            other => other,
        });
        self.0.send(&Message::Finished(outcome), &[]);
        self.0.await_ending(PARTING);
        self.0.end(Err(Error::Cancelled));
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.0.end(Err(Error::Cancelled));
    }
}

impl Ask for Offered {
    fn ask(&self, path: &str, call: Call, payload: &[u8]) -> Result<Vec<u8>> {
        let paced = self.line.control.pace(payload.len());
        paced.map_err(|_| Error::Cancelled)?;
        self.line.ask(self.position, path, call, payload)
    }
}

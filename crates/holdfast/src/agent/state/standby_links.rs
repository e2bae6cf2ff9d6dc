//! What this node's primaries have heard from their standbys, and which of them have a lease.

use super::signals::Signal;
use holdfast_disk::lease;
use holdfast_plan::agent::standby::Doubt;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::time::Duration;

#[derive(Default)]
pub struct StandbyLinks {
    /// By the primary's id.
    links: Mutex<HashMap<String, Link>>,
    /// A volume that has or wants a lease has changed.
    pub lease_news: Signal,
}

#[derive(Default)]
struct Link {
    /// When a standby last asked for a pass, by the leases' clock.
    heard_at: Option<Duration>,
    doubt: Doubt,
    lease: Option<Duration>,
}

impl StandbyLinks {
    /// For a volume that had standbys before this agent started.
    pub fn doubt(&self, id: &str) {
        self.links
            .lock()
            .entry(id.into())
            .or_default()
            .doubt
            .raise();
    }

    pub fn hear(&self, id: &str) {
        let mut links = self.links.lock();
        let link = links.entry(id.into()).or_default();
        link.heard_at = Some(lease::now());
        link.doubt = Doubt::Settled;
    }

    pub fn heard_at(&self, id: &str) -> Option<Duration> {
        self.links.lock().get(id)?.heard_at
    }

    pub fn forbids_mount(&self, id: &str) -> Option<&'static str> {
        self.links
            .lock()
            .get_mut(id)?
            .doubt
            .forbids_mount(lease::now())
    }

    /// True once, if the volume was mounted without a word from its standby.
    pub fn take_unanswered(&self, id: &str) -> bool {
        let mut links = self.links.lock();
        let unanswered = links
            .get_mut(id)
            .filter(|link| link.doubt == Doubt::Unanswered);
        unanswered.map(|link| link.doubt = Doubt::Settled).is_some()
    }

    pub fn lease(&self, id: &str) -> Option<Duration> {
        self.links.lock().get(id)?.lease
    }

    /// Says whether that is news.
    pub fn set_lease(&self, id: &str, lease: Option<Duration>) -> bool {
        std::mem::replace(
            &mut self.links.lock().entry(id.into()).or_default().lease,
            lease,
        ) != lease
    }

    pub fn forget(&self, id: &str) {
        self.links.lock().remove(id);
    }
}

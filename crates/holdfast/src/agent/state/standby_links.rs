//! What this node's primaries have heard from their standbys, and which of them have a lease.

use super::signals::Signal;
use holdfast_disk::lease;
use holdfast_plan::agent::standby::STANDBY_PATIENCE;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::time::{Duration, Instant};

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

/// Whether a standby may have taken over while this agent was not running.
#[derive(Clone, Copy, Default, PartialEq)]
enum Doubt {
    #[default]
    None,
    Open,
    MountHeldSince(Instant),
    Unanswered,
    Told,
}

impl StandbyLinks {
    /// For a volume that had standbys before this agent started.
    pub fn doubt(&self, id: &str) {
        let mut links = self.links.lock();
        let link = links.entry(id.into()).or_default();
        if link.heard_at.is_none() && link.doubt == Doubt::None {
            link.doubt = Doubt::Open;
        }
    }

    /// One that has taken over asks for no pass.
    pub fn hear(&self, id: &str) {
        let mut links = self.links.lock();
        let link = links.entry(id.into()).or_default();
        link.heard_at = Some(lease::now());
        link.doubt = Doubt::None;
    }

    pub fn heard_at(&self, id: &str) -> Option<Duration> {
        self.links.lock().get(id)?.heard_at
    }

    pub fn forbids_mount(&self, id: &str) -> Option<&'static str> {
        let mut links = self.links.lock();
        let link = links.get_mut(id)?;
        match link.doubt {
            Doubt::Open => link.doubt = Doubt::MountHeldSince(Instant::now()),
            Doubt::MountHeldSince(since) if since.elapsed() > STANDBY_PATIENCE => {
                link.doubt = Doubt::Unanswered
            }
            _ => {}
        }
        matches!(link.doubt, Doubt::MountHeldSince(_))
            .then_some("its standby has yet to confirm that it has not taken over")
    }

    /// True once, if the volume was mounted without a word from its standby.
    pub fn take_unanswered(&self, id: &str) -> bool {
        let mut links = self.links.lock();
        let unanswered = links
            .get_mut(id)
            .filter(|link| link.doubt == Doubt::Unanswered);
        unanswered.map(|link| link.doubt = Doubt::Told).is_some()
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

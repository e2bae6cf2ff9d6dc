//! Begins the pauses of copies, counts them, and sees to it that nothing stays frozen when the agent is gone.

use crate::agent::state::{Errands, Machine};
use holdfast_disk::Writers;
use holdfast_disk::point_in_time::{
    self,
    pause::{Ending, Miss, Pause},
};
use parking_lot::RwLock;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

const SECONDS: [f64; 11] = [
    0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 30.0, 120.0,
];

/// An image in a pool that hangs cannot be thawed, and must not keep the agent from starting or stopping.
const THAW_PATIENCE: Duration = Duration::from_secs(5);

pub struct Freezer {
    machine: Arc<Machine>,
    /// Read-locked while a pause begins, so that none begins after the agent's last thaw.
    leaving: RwLock<bool>,
    seconds: Family<[(&'static str, &'static str); 1], Histogram>,
}

impl Freezer {
    pub fn new(machine: Arc<Machine>) -> Self {
        Self {
            machine,
            leaving: RwLock::default(),
            seconds: Family::new_with_constructor(|| Histogram::new(SECONDS)),
        }
    }

    pub fn register(&self, registry: &mut Registry) {
        // Prometheus sees no increase in a series that begins at 1.
        for outcome in ["ok", "missed"] {
            drop(self.seconds.get_or_create(&[("outcome", outcome)]));
        }
        registry.register(
            "holdfast_pause_seconds",
            "For how long pods were held up for copies",
            self.seconds.clone(),
        );
    }

    fn notes(&self) -> PathBuf {
        self.machine.own_dir.join("frozen")
    }

    /// The agent's first act. It needs neither the API server nor a pool.
    pub fn thaw_all(self: &Arc<Self>) {
        self.with_patience(Self::thaw_noted);
    }

    fn with_patience(self: &Arc<Self>, work: fn(&Self)) {
        let freezer = self.clone();
        let errand = Errands::default().start("", move || work(&freezer));
        if errand.answer_by(Instant::now() + THAW_PATIENCE).is_none() {
            tracing::warn!("an image stays frozen until its disk answers");
        }
    }

    fn thaw_noted(&self) {
        if let Err(error) = point_in_time::thaw_noted(&self.notes()) {
            tracing::error!(%error, "an image or a pod may still be frozen; see the manual on pausing");
        }
    }

    /// The agent's last act on the disks. Passes run on until the process ends, but they freeze nothing more.
    pub fn leave(self: &Arc<Self>) {
        self.with_patience(|freezer| {
            *freezer.leaving.write() = true;
            freezer.thaw_noted();
        });
    }

    pub(super) fn pause(&self, writers: &[&Writers], longest: Duration) -> Result<Pause, Ending> {
        let leaving = self.leaving.read();
        if *leaving {
            return Err(Ending {
                length: Duration::ZERO,
                miss: Some(Miss::Failed("its agent is stopping".into())),
            });
        }
        let mut watchdog = Command::new("/proc/self/exe");
        watchdog.arg("pause-watchdog");
        Pause::begin(
            watchdog,
            &self.machine.host,
            &self.notes(),
            writers,
            longest,
        )
    }

    pub(super) fn count(&self, length: Duration, gave_an_instant: bool) {
        let outcome = if gave_an_instant { "ok" } else { "missed" };
        self.seconds
            .get_or_create(&[("outcome", outcome)])
            .observe(length.as_secs_f64());
    }
}

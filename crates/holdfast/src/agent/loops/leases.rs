//! Renews the lease of each volume with an `unreachable-grace`, for as long as the cluster can be heard.
//!
//! A heartbeat or a word from the standby keeps a lease going. One that has run out needs the API server's word that
//! the volume is still the claim's.

use super::objects::ObjectWatcher;
use super::status::parse;
use crate::agent::backends::Backends;
use crate::agent::state::{Machine, Objects, StandbyLinks, blocking};
use crate::cluster::{ApiError, Cluster};
use holdfast_disk::Pods;
use holdfast_disk::lease::{self, Lease, Leases};
use holdfast_plan::api::NodeVolume;
use holdfast_plan::base::object::{Key, Kind};
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout, timeout_at};

const TICK: Duration = Duration::from_secs(1);
const API_PATIENCE: Duration = Duration::from_secs(2);
/// How long each round waits for the disks to tell of the pods. One that hangs must not let the leases run out.
const DISK_PATIENCE: Duration = Duration::from_secs(1);
const HEARTBEATS_PER_LEASE: u32 = 4;

pub struct LeaseKeeper {
    pub machine: Arc<Machine>,
    pub objects: Arc<Objects>,
    pub backends: Arc<Backends>,
    pub links: Arc<StandbyLinks>,
    pub watcher: ObjectWatcher,
    pub cluster: Cluster,
}

struct State {
    /// What each file says. One that an earlier agent left counts as run out.
    held: BTreeMap<String, Lease>,
    /// When the last heartbeat that arrived was sent.
    heartbeat_at: Option<Duration>,
    watchdog: Option<Child>,
    /// The searches for a volume's pods that have outlasted their round.
    searches: BTreeMap<String, JoinHandle<Option<Pods>>>,
    /// The volumes whose files may lack a pod, and are written again in each round.
    unsure: BTreeSet<String>,
    /// Until when this round waits for searches.
    deadline: Instant,
}

impl LeaseKeeper {
    pub async fn run(self) {
        let files = self.machine.leases();
        let held = files
            .ids()
            .into_iter()
            .map(|id| (id, Lease::default()))
            .collect();
        let mut state = State {
            held,
            heartbeat_at: None,
            watchdog: None,
            searches: BTreeMap::new(),
            unsure: BTreeSet::new(),
            deadline: Instant::now(),
        };
        loop {
            let has_news = if state.held.is_empty() && self.wanted().is_empty() {
                self.links.lease_news.raised().await;
                true
            } else {
                self.links.lease_news.raised_within(TICK).await
            };
            if let Ok(Err(error)) = timeout(API_PATIENCE, self.beat(&mut state)).await {
                tracing::warn!(%error, "cannot send a heartbeat");
            }
            state.deadline = Instant::now() + DISK_PATIENCE;
            self.renew(&mut state, &files, has_news).await;
            self.end_unwanted(&mut state, &files).await;
            self.guard(&mut state, &files);
        }
    }

    fn wanted(&self) -> BTreeMap<String, Duration> {
        let volumes = self.objects.volumes().into_iter();
        volumes
            .filter_map(|(id, volume)| Some((id, volume.spec.wanted_lease()?)))
            .collect()
    }

    async fn beat(&self, state: &mut State) -> Result<(), ApiError> {
        let now = lease::now();
        let wanted = self.wanted();
        let Some(shortest) = wanted.values().min() else {
            return Ok(());
        };
        if state
            .heartbeat_at
            .is_some_and(|last| now < last + *shortest / HEARTBEATS_PER_LEASE)
        {
            return Ok(());
        }
        let patch =
            json!({"status": {"agent": {"heartbeatAt": format!("{:.0}", jiff::Timestamp::now())}}});
        self.cluster
            .patch(
                Kind::NodeInventory,
                &Key::global(&self.machine.name),
                "status",
                &patch,
            )
            .await?;
        // After that write no failover can begin. This shows whether one already has.
        let has_run_out = |id: &&String| {
            state
                .held
                .get(*id)
                .is_some_and(|lease| lease.until <= lease::now() + API_PATIENCE)
        };
        for id in wanted.keys().filter(has_run_out) {
            let text = self.cluster.get(Kind::NodeVolume, &Key::global(id)).await?;
            text.as_deref()
                .and_then(parse::<NodeVolume>)
                .into_iter()
                .for_each(|live| self.watcher.absorb(live));
        }
        state.heartbeat_at = Some(now);
        Ok(())
    }

    /// `has_news` says that the volumes' pods may have changed.
    async fn renew(&self, state: &mut State, files: &Leases, has_news: bool) {
        for (id, length) in self.wanted() {
            let held = state.held.get(&id);
            let is_running = held.is_some_and(|lease| lease.until > lease::now());
            let heard_at = self.links.heard_at(&id).filter(|_| is_running);
            let Some(renewed_at) = state.heartbeat_at.max(heard_at) else {
                continue;
            };
            let until = (renewed_at + length).max(held.map_or(Duration::ZERO, |lease| {
                lease.until.min(lease::now() + length)
            }));
            let may_lack_pods = has_news || state.unsure.contains(&id);
            if may_lack_pods || held.is_none_or(|lease| lease.until != until) {
                let lease = Lease {
                    until,
                    is_revoked: false,
                    ..held.cloned().unwrap_or_default()
                };
                self.write(state, files, &id, lease).await;
            }
        }
    }

    async fn end_unwanted(&self, state: &mut State, files: &Leases) {
        let wanted = self.wanted();
        for (id, lease) in state
            .held
            .clone()
            .into_iter()
            .filter(|(id, _)| !wanted.contains_key(id))
        {
            let was_given_up = self
                .objects
                .volume(&id)
                .is_some_and(|volume| volume.spec.is_superseded());
            if was_given_up && !(lease.is_revoked && lease.pods.0.is_empty()) {
                self.write(
                    state,
                    files,
                    &id,
                    Lease {
                        is_revoked: true,
                        ..lease
                    },
                )
                .await;
                continue;
            }
            state.held.remove(&id);
            state.searches.remove(&id);
            state.unsure.remove(&id);
            files.release(&id);
            if self.links.set_lease(&id, None) {
                self.objects.wake(&id);
            }
        }
    }

    /// With the pods that have the volume now, or else those that last had it.
    async fn write(&self, state: &mut State, files: &Leases, id: &str, mut lease: Lease) {
        lease.pods = self.find_pods(state, id).await.unwrap_or(lease.pods);
        let files = files.clone();
        let volume = id.to_owned();
        let written = blocking(move || files.grant(&volume, &lease).map(|()| lease));
        match written.await {
            Ok(lease) => drop(state.held.insert(id.into(), lease)),
            Err(error) => {
                tracing::error!(volume = id, %error, "cannot renew a lease, so its pods will be stopped")
            }
        }
    }

    async fn find_pods(&self, state: &mut State, id: &str) -> Option<Pods> {
        state.unsure.insert(id.into());
        // What it finds is old, but newer than the file.
        if let Some(earlier) = state.searches.get(id) {
            if !earlier.is_finished() {
                return None;
            }
            return state.searches.remove(id)?.await.ok()?;
        }
        let backends = self.backends.clone();
        let volume = id.to_owned();
        let mut search = tokio::spawn(blocking(move || backends.of_id(&volume).pods(&volume).ok()));
        let Ok(found) = timeout_at(state.deadline, &mut search).await else {
            state.searches.insert(id.into(), search);
            return None;
        };
        state.unsure.remove(id);
        found.ok()?
    }

    /// Sees to it that a watchdog runs, and has the volumes say whether one does.
    fn guard(&self, state: &mut State, files: &Leases) {
        state
            .watchdog
            .take_if(|child| !matches!(child.try_wait(), Ok(None)));
        if state.watchdog.is_none() && state.held.values().any(|lease| *lease != Lease::default()) {
            state.watchdog = self
                .start_watchdog(files)
                .inspect_err(|error| tracing::error!(%error, "cannot start the leases' watchdog"))
                .ok();
        }
        let is_guarded = state
            .watchdog
            .as_ref()
            .is_some_and(|child| files.is_guarded_by(child.id()));
        for (id, length) in self.wanted() {
            let lease = (is_guarded && state.held.contains_key(&id)).then_some(length);
            if self.links.set_lease(&id, lease) {
                self.objects.wake(&id);
            }
        }
    }

    fn start_watchdog(&self, files: &Leases) -> std::io::Result<Child> {
        let mut watchdog = Command::new("/proc/self/exe");
        watchdog
            .arg("lease-watchdog")
            .arg(self.machine.host.prefix())
            .arg(&files.0);
        watchdog
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
    }
}

//! Makes pools of the blank devices that the values select, mounts them again, and lists devices on request.

mod access;
mod observe;
mod record;
mod steps;

use self::steps::{News, Round, Steps};
use super::status::parse;
use crate::agent::backends::whole_disk::WholeDisks;
use crate::agent::state::{NodeReport, blocking};
use crate::cluster::{Cluster, Events};
use holdfast_disk::whole_disk::FolderWatch;
use holdfast_disk::{Error, Result};
use holdfast_plan::agent::devices::Action;
use holdfast_plan::api::NodeInventory;
use holdfast_plan::api::devices::{DeviceEntry, DeviceState, DevicesSpec};
use holdfast_plan::base::object::{Key, Kind, Notice, ObjectRef};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

/// Nothing announces that a device was erased or let go.
const WHILE_IDLE: Duration = Duration::from_secs(10);
/// udev makes a device's links one by one.
const COALESCE: Duration = Duration::from_millis(300);
/// How long the agent's start waits for its devices, so that their pools are not Offline for a moment.
const HEAD_START: Duration = Duration::from_secs(5);
/// A NodeInventory must stay well within the size of one API object.
const MOST_ENTRIES: usize = 500;

pub struct DeviceScanner {
    disks: Arc<WholeDisks>,
    report: Arc<NodeReport>,
    cluster: Cluster,
    events: Events,
    /// Only this loop locks it, on whichever thread does its disk work.
    steps: Arc<Mutex<Steps>>,
    /// Started with the first selector, as most nodes have none.
    watch: Option<Arc<FolderWatch>>,
    answers: BTreeMap<String, Vec<DeviceEntry>>,
}

impl DeviceScanner {
    pub fn new(
        disks: Arc<WholeDisks>,
        report: Arc<NodeReport>,
        cluster: Cluster,
        events: Events,
    ) -> Self {
        Self {
            steps: Arc::new(Mutex::new(Steps::new(disks.clone()))),
            watch: None,
            answers: BTreeMap::new(),
            disks,
            report,
            cluster,
            events,
        }
    }

    /// Goes on in the background. Until the first scan ends, the status keeps what the last agent found.
    pub async fn start(self) {
        let inventory = self.disks.objects.inventory();
        let last = inventory.and_then(|it| Some(it.status.as_ref()?.devices.clone()));
        self.report.set_devices(last.unwrap_or_default());
        let (scanned, first_scan) = oneshot::channel();
        tokio::spawn(self.run(scanned));
        let _ = timeout(HEAD_START, first_scan).await;
    }

    async fn run(mut self, scanned: oneshot::Sender<()>) {
        let mut scanned = Some(scanned);
        loop {
            let spec = self.disks.objects.devices_spec();
            let is_in_use = spec.is_some() || self.with_steps(|it| it.has_history()).await;
            if is_in_use {
                self.watch_folders(spec.as_ref()).await;
                if let Err(error) = self.converge(spec.clone().unwrap_or_default()).await {
                    tracing::warn!(%error, "cannot look at the devices");
                }
            } else {
                self.report.set_devices(Vec::new());
            }
            scanned.take();
            self.answer_surveys(spec).await;
            let signal = &self.disks.signals.device_scan;
            if is_in_use {
                signal.raised_within(WHILE_IDLE).await;
            } else {
                signal.raised().await;
            }
            sleep(COALESCE).await;
        }
    }

    async fn with_steps<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Steps) -> T + Send + 'static,
    ) -> T {
        let steps = self.steps.clone();
        blocking(move || work(&mut steps.lock())).await
    }

    /// Acts on one device at a time, and judges them all again after each.
    async fn converge(&self, spec: DevicesSpec) -> Result<()> {
        self.with_steps(|steps| steps.failures.clear()).await;
        let mut done = Vec::new();
        loop {
            let judged = spec.clone();
            let round = self.with_steps(move |steps| steps.judge(&judged)).await?;
            let Some(at) = round.due else {
                self.report.set_devices(entries(&round, |_| false));
                self.with_steps(move |it| it.release_orphans(&round)).await;
                return Ok(());
            };
            let verdict = round.verdicts[at].clone();
            let outcome = match &verdict.action {
                _ if done.contains(&verdict) => Err(Error::NotNow(
                    "what was done to it has had no effect; see the agent's log".into(),
                )),
                Some(Action::Format(_)) if !self.is_in_force(&spec).await => Err(Error::NotNow(
                    "the API server has not confirmed that it is still selected".into(),
                )),
                _ => self.with_steps(move |it| it.act(&round, at)).await,
            };
            self.announce(&verdict.entry, &outcome);
            if let Err(error) = outcome {
                let device = verdict.entry.device.clone();
                self.with_steps(move |it| it.failures.insert(device, error.to_string()))
                    .await;
            }
            done.push(verdict);
        }
    }

    /// Asks the API server, as the watch may lag behind a change of mind.
    async fn is_in_force(&self, spec: &DevicesSpec) -> bool {
        let key = Key::global(&self.disks.machine.name);
        let live = timeout(WHILE_IDLE, self.cluster.get(Kind::NodeInventory, &key)).await;
        let Ok(Ok(Some(text))) = live else {
            return false;
        };
        parse::<NodeInventory>(&text).is_some_and(|live| {
            live.spec.devices.as_ref() == Some(spec)
                && live.spec.discovery == self.disks.objects.discovery_spec()
        })
    }

    fn announce(&self, entry: &DeviceEntry, outcome: &Result<Option<News>>) {
        let inventory = self.disks.objects.inventory();
        let uid = inventory.and_then(|it| it.metadata.uid.clone());
        let node = &self.disks.machine.name;
        let about = ObjectRef::new(Kind::NodeInventory, "", node, &uid.unwrap_or_default());
        let identity = entry.identity.as_deref().unwrap_or_default();
        let device = format!("{} ({identity})", entry.device);
        self.events.post(match outcome {
            Ok(None) => return,
            Ok(Some(News::Formatted(filesystem))) => {
                let kind = filesystem.name();
                let pool = entry.pool.as_deref().unwrap_or_default();
                let message = format!("formatted {device} as {kind}, for pool {pool}");
                Notice::normal(about, "DeviceFormatted", message)
            }
            Ok(Some(News::NoQuotas(path))) => {
                let message = format!(
                    "the kernel refuses quotas on the pool at {path}, so a directory there can outgrow its size; \
                     set enforceSize in the class, or choose another filesystem"
                );
                Notice::warning(about, "QuotasUnavailable", message)
            }
            Err(error) => {
                let message = format!("{device} is not a pool yet: {error}");
                Notice::warning(about, "DeviceFailed", message)
            }
        });
    }

    /// Answers each request once, when the controller has said what the node's PVs have.
    async fn answer_surveys(&mut self, spec: Option<DevicesSpec>) {
        let mut surveys = self.disks.objects.device_surveys();
        self.answers.retain(|id, _| surveys.contains_key(id));
        surveys.retain(|id, _| !self.answers.contains_key(id));
        for (id, survey) in surveys {
            let Some(mut spec) = spec.clone() else {
                break;
            };
            spec.pools = survey.preview.unwrap_or(spec.pools);
            let round = self.with_steps(move |steps| {
                steps.access.forget();
                steps.judge(&spec)
            });
            match round.await {
                Ok(round) => {
                    let listed = entries(&round, |at| round.is_disk(at));
                    self.answers.insert(id, listed);
                }
                Err(error) => tracing::warn!(%error, "cannot list the devices"),
            }
        }
        self.report.set_device_surveys(self.answers.clone());
    }

    /// Asks for a scan when an entry comes or goes in a selector's folder.
    async fn watch_folders(&mut self, spec: Option<&DevicesSpec>) {
        let pools = spec.iter().flat_map(|spec| &spec.pools);
        let folders = pools.flat_map(|pool| pool.selector.folders());
        let folders: Vec<String> = folders.map(String::from).collect();
        if self.watch.is_none() && !folders.is_empty() {
            self.watch = FolderWatch::new().map(Arc::new).ok();
            if let Some(watch) = self.watch.clone() {
                let signals = self.disks.signals.clone();
                std::thread::spawn(move || {
                    while watch.wait().is_ok() {
                        signals.device_scan.raise();
                    }
                });
            }
        }
        let Some(watch) = self.watch.clone() else {
            return;
        };
        let machine = self.disks.machine.clone();
        blocking(move || {
            for folder in folders {
                if let Err(error) = watch.add(&machine.host, Path::new(&folder)) {
                    tracing::debug!(%error, "a folder is not watched");
                }
            }
        })
        .await;
    }
}

/// The devices that Holdfast has or was asked to take, and those others that are `wanted`.
fn entries(round: &Round, wanted: impl Fn(usize) -> bool) -> Vec<DeviceEntry> {
    let all = round.verdicts.iter().map(|it| &it.entry).enumerate();
    let mut kept: Vec<_> = all
        .filter(|(at, entry)| entry.state != DeviceState::NotSelected || wanted(*at))
        .map(|(_, entry)| entry.clone())
        .collect();
    // Pools come first, so that no limit drops one.
    kept.sort_by_key(|entry| entry.state as u8);
    kept.truncate(MOST_ENTRIES);
    kept
}

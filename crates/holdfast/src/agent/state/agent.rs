//! What the agent's loops and its CSI service share, and the one way to reach a volume on disk.

use crate::agent::backends::whole_disk::{Discovery, Report};
use crate::agent::metrics::Operations;
use crate::agent::state::allocations::Allocations;
use crate::agent::state::locks::Locks;
use crate::agent::transfer::Transfers;
use holdfast_disk::{Error, Host, Pool, Result, Volume};
use holdfast_plan::agent::pools::PoolScan;
use holdfast_plan::api::is_served;
use holdfast_plan::api::{
    NodeInventory, NodeInventorySpec, NodeVolume, PoolSpec, PoolStatus, UnownedVolume,
};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use tokio::sync::Notify;

pub struct Agent {
    pub name: String,
    pub host: Host,
    pub kubelet_dir: PathBuf,
    /// Our folder under the kubelet's.
    pub own_dir: PathBuf,
    pub transfers: Transfers,
    pub discovery: Discovery,
    pub locks: Locks,
    pub operations: Operations,
    pub survey_wanted: Notify,
    pub inventory_wanted: Notify,
    pub volumes_wanted: Notify,
    state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    /// This node's NodeInventory as last seen, and its NodeVolumes with the newest status known.
    pub inventory: Option<NodeInventory>,
    pub objects: BTreeMap<String, Arc<NodeVolume>>,
    /// The NodeVolumes to look at again.
    pub stale: BTreeSet<String>,
    /// The last settings seen, which outlive a deleted NodeInventory.
    pub settings: NodeInventorySpec,
    pub survey: PoolScan,
    /// The NodeInventory's generation that the survey answers.
    pub surveyed_generation: i64,
    /// The next figures must be written even if they have barely moved.
    pub exact_figures_wanted: bool,
    pub stock: Allocations,
    pub unowned: Vec<UnownedVolume>,
    pub discovery: Report,
    pub registered: bool,
}

impl State {
    pub fn pool(&self, id: &str) -> Option<&PoolStatus> {
        self.survey
            .configured
            .iter()
            .chain(&self.survey.earlier)
            .find(|pool| pool.id == id && !id.is_empty())
    }

    /// Nothing for a pool that is no longer configured.
    pub fn pool_spec(&self, id: &str) -> Option<&PoolSpec> {
        self.pool(id).and_then(|pool| {
            self.settings
                .pools
                .iter()
                .find(|spec| spec.path == pool.path)
        })
    }

    pub fn named_pools(&self) -> BTreeSet<String> {
        self.objects
            .values()
            .map(|object| object.spec.pool.clone())
            .collect()
    }
}

impl Agent {
    pub fn new(
        name: String,
        host: Host,
        kubelet_dir: PathBuf,
        own_dir: PathBuf,
        transfers: Transfers,
    ) -> Self {
        Self {
            name,
            host,
            kubelet_dir,
            own_dir,
            transfers,
            discovery: Discovery::default(),
            locks: Locks::default(),
            operations: Operations::default(),
            survey_wanted: Notify::new(),
            inventory_wanted: Notify::new(),
            volumes_wanted: Notify::new(),
            state: Mutex::default(),
        }
    }

    /// Never held across disk work or an await.
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Has the volume reconciled and its status brought up to date.
    pub fn wake(&self, id: &str) {
        let mut state = self.state();
        if state.objects.contains_key(id) {
            state.stale.insert(id.into());
            self.volumes_wanted.notify_one();
        }
    }

    /// Runs disk work off the async thread.
    pub async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> T {
        let node = self.clone();
        match tokio::task::spawn_blocking(move || work(&node))
            .await
            .map_err(|error| error.try_into_panic())
        {
            Ok(value) => value,
            // A loop that died quietly would leave an agent that looks healthy and does nothing.
            Err(Ok(_)) => std::process::abort(),
            Err(Err(_shutting_down)) => std::future::pending().await,
        }
    }

    /// Runs disk work under the volume's lock, which is held to its end even if the caller goes away.
    pub async fn locked<T: Send + 'static>(
        self: &Arc<Self>,
        id: &str,
        work: impl FnOnce(&Self, &str) -> T + Send + 'static,
    ) -> T {
        let lock = self.locks.lock(id).await;
        let id = id.to_string();
        self.blocking(move |node| {
            let _lock = lock;
            work(node, &id)
        })
        .await
    }

    /// Opens a pool and checks its identity. Drop it soon: it keeps the disk busy.
    pub fn open_pool(&self, id: &str) -> Result<Pool> {
        let path = match self.state().pool(id) {
            Some(pool) if is_served(pool) => pool.path.clone(),
            Some(pool) => {
                let why = pool.message.as_deref().unwrap_or_default();
                return Err(Error::Offline(format!(
                    "pool {} is {:?}: {why}",
                    pool.name, pool.state
                )));
            }
            None => {
                let remedy = "mount the disk that holds it at a configured path";
                return Err(Error::Offline(format!(
                    "pool {id} is not known on node {}; {remedy}",
                    self.name
                )));
            }
        };
        Pool::open(&self.host, Path::new(&path), id)
            .inspect_err(|_| self.survey_wanted.notify_one())
    }

    /// Opens a volume by its id, with its pool's identity and its record checked. Hold its lock to change it.
    pub fn open_volume(&self, id: &str) -> Result<Volume> {
        let pool = {
            let state = self.state();
            let ordered = state.objects.get(id).map(|object| object.spec.pool.clone());
            ordered.or_else(|| state.stock.get(id).map(|item| item.pool.clone()))
        };
        let volume = pool
            .map(|pool| Volume::open(self.open_pool(&pool)?, id))
            .transpose()?
            .flatten();
        volume.ok_or_else(|| {
            let remedy =
                "see `kubectl holdfast nodes` for a pool that is away, or restore the volume";
            Error::Missing(format!(
                "volume {id} is in no pool on node {}; {remedy}",
                self.name
            ))
        })
    }
}

//! Looks at the pools whenever the mount table or the settings change, and every few seconds for their figures.

use crate::agent::state::agent::Agent;
use crate::agent::state::allocations::{Allocation, Allocations};
use holdfast_disk::mount_table::{MountTable, MountWatch};
use holdfast_disk::{Error, Folder, Host, IoContext, Pool, Record, Records, Result, Volume};
use holdfast_plan::agent::pools::{Disks, ObservedPool, PoolScan, without_figures};
use holdfast_plan::api::is_served;
use holdfast_plan::api::{NodeVolumeSpec, PoolState, PoolStatus, UnownedVolume};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{sleep, timeout};

const WHILE_IDLE: Duration = Duration::from_secs(10);
/// Filesystems free blocks in the background, so a change is followed by a second look.
const AFTER_A_CHANGE: Duration = Duration::from_secs(1);
const COALESCE: Duration = Duration::from_millis(200);
const MOST_UNOWNED: usize = 50;
const MEMORY: &str = "pools";

/// The node's own copy of its pools' ids and mount points, for when the NodeInventory has been deleted.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Memory {
    pools: Vec<PoolStatus>,
}

pub struct PoolScanner {
    saved: Memory,
    /// The pools whose records are in the stock.
    counted: BTreeSet<String>,
}

impl PoolScanner {
    /// Ends after the first survey, and goes on in the background.
    pub async fn start(node: &Arc<Agent>) -> Result<()> {
        let watch = MountWatch::new()?;
        let watcher = node.clone();
        std::thread::spawn(move || {
            while watch.wait().is_ok() {
                watcher.survey_wanted.notify_one();
                std::thread::sleep(COALESCE);
            }
        });
        let mut surveyor = node.blocking(|node| Self::recall(node).survey(node)).await;
        let node = node.clone();
        tokio::spawn(async move {
            let mut patience = WHILE_IDLE;
            loop {
                let changed = timeout(patience, node.survey_wanted.notified())
                    .await
                    .is_ok();
                patience = if changed { AFTER_A_CHANGE } else { WHILE_IDLE };
                surveyor = node.blocking(|node| surveyor.survey(node)).await;
                sleep(COALESCE).await;
            }
        });
        Ok(())
    }

    fn recall(node: &Agent) -> Self {
        let saved = own_records(node).and_then(|records| records.read::<Memory>(MEMORY));
        let saved = saved
            .inspect_err(|error| tracing::warn!(%error, "no memory of the pools"))
            .ok()
            .flatten()
            .unwrap_or_default();
        let mut state = node.state();
        let status = state
            .inventory
            .as_ref()
            .and_then(|inventory| inventory.status.clone())
            .unwrap_or_default();
        state.survey = PoolScan::remembered(status.pools, saved.pools.clone());
        Self {
            saved,
            counted: BTreeSet::new(),
        }
    }

    fn survey(mut self, node: &Agent) -> Self {
        if let Err(error) = self.try_survey(node) {
            tracing::warn!(%error, "cannot survey the pools");
        }
        self
    }

    fn try_survey(&mut self, node: &Agent) -> Result<()> {
        let (last, specs, named, generation) = {
            let state = node.state();
            let generation = state
                .inventory
                .as_ref()
                .and_then(|inventory| inventory.metadata.generation);
            (
                state.survey.clone(),
                state.settings.pools.clone(),
                state.named_pools(),
                generation.unwrap_or(0),
            )
        };
        let disks = Mounted {
            host: &node.host,
            table: node.host.mounts()?,
        };
        let mut survey = last.next(&specs, &named, &disks);
        if !survey.blank.is_empty() {
            let failures: Vec<_> = survey
                .blank
                .iter()
                .filter_map(|path| Some((path.clone(), disks.set_up(path).err()?)))
                .collect();
            survey = last.next(&specs, &named, &disks);
            for (path, error) in failures {
                survey
                    .configured
                    .iter_mut()
                    .filter(|pool| pool.path == path)
                    .for_each(|pool| pool.message = Some(error.to_string()));
            }
        }
        crate::agent::backends::adopted::search(node, &specs, &mut survey);
        let found = self.take_stock(node, &mut survey);
        self.remember(
            node,
            Memory {
                pools: survey.listed(&named).map(lasting_facts).collect(),
            },
        );
        let changed = states(&survey) != states(&last);
        if changed {
            for PoolStatus {
                name,
                path,
                id,
                state,
                message,
                ..
            } in survey.listed(&named)
            {
                tracing::info!(
                    pool = name,
                    path,
                    id,
                    ?state,
                    "{}",
                    message.as_deref().unwrap_or("pool surveyed")
                );
            }
        }
        let mut state = node.state();
        state
            .stock
            .retain(|_, item| self.counted.contains(&item.pool));
        state.stock.extend(found);
        state.survey = survey;
        state.surveyed_generation = generation;
        let mut survey = state.survey.clone();
        for pool in survey
            .configured
            .iter_mut()
            .chain(&mut survey.earlier)
            .filter(|pool| is_served(pool))
        {
            pool.foreign_bytes = state
                .room(&pool.id, pool.total_bytes, pool.available_bytes)
                .foreign();
        }
        state.survey = survey;
        if changed {
            state.stale = state.objects.keys().cloned().collect();
            node.volumes_wanted.notify_one();
        }
        drop(state);
        let unowned = unowned(node);
        node.state().unowned = unowned;
        node.inventory_wanted.notify_one();
        Ok(())
    }

    /// Reads the records of pools that have just arrived. One whose records cannot be listed is not served.
    fn take_stock(&mut self, node: &Agent, survey: &mut PoolScan) -> Allocations {
        let mut found = Allocations::new();
        let before = std::mem::take(&mut self.counted);
        for pool in survey
            .configured
            .iter_mut()
            .chain(&mut survey.earlier)
            .filter(|pool| is_served(pool))
        {
            match if before.contains(&pool.id) {
                Ok(Allocations::new())
            } else {
                read_stock(node, pool)
            } {
                Ok(items) => {
                    found.extend(items);
                    self.counted.insert(pool.id.clone());
                }
                Err(error) => {
                    (pool.state, pool.message) = (PoolState::Offline, Some(error.to_string()))
                }
            }
        }
        found
    }

    fn remember(&mut self, node: &Agent, memory: Memory) {
        if memory != self.saved {
            // What a newer release wrote is left untouched.
            let write = |records: Records| {
                records
                    .read::<Memory>(MEMORY)
                    .and_then(|_| records.write(MEMORY, &memory, &[]))
            };
            match own_records(node).and_then(write) {
                Err(error) if !matches!(error, Error::Damaged(_)) => {
                    tracing::warn!(%error, "cannot save the pools' ids")
                }
                _ => self.saved = memory,
            }
        }
    }
}

/// The records in the agent's folder under the kubelet's.
pub fn own_records(node: &Agent) -> Result<Records> {
    let folder = std::fs::File::open(&node.own_dir)
        .io_context(|| format!("open {}", node.own_dir.display()))?;
    Ok(Records(Folder::new(folder.into(), &node.own_dir)))
}

fn lasting_facts(pool: &PoolStatus) -> PoolStatus {
    match pool.state {
        PoolState::Replaced => pool.clone(),
        _ => PoolStatus {
            state: PoolState::Offline,
            message: None,
            ..without_figures(pool)
        },
    }
}

fn states(survey: &PoolScan) -> Vec<(&str, &str, PoolState, &Option<String>, bool)> {
    let pools = survey.configured.iter().chain(&survey.earlier);
    pools
        .map(|pool| {
            (
                &*pool.id,
                &*pool.path,
                pool.state,
                &pool.message,
                pool.quotas,
            )
        })
        .collect()
}

fn read_stock(node: &Agent, status: &PoolStatus) -> Result<Allocations> {
    let pool = Pool::open(&node.host, Path::new(&status.path), &status.id)?;
    let mut stock = Allocations::new();
    for id in pool.records.ids()? {
        let reported = node
            .state()
            .objects
            .get(&id)
            .and_then(|object| object.status.as_ref()?.used_bytes);
        let mut item = Allocation {
            pool: pool.id.clone(),
            occupied: reported.unwrap_or(0),
            ..Allocation::default()
        };
        match pool.records.read::<Record>(&id) {
            Ok(Some(record)) => item.describe(&record),
            Ok(None) => continue,
            Err(error) => tracing::warn!(volume = id, %error, "cannot read a record"),
        }
        stock.insert(id, item);
    }
    Ok(stock)
}

fn unowned(node: &Agent) -> Vec<UnownedVolume> {
    let ids: Vec<String> = {
        let state = node.state();
        let orphans = state
            .stock
            .iter()
            .filter(|(id, item)| item.needs_object && !state.objects.contains_key(*id));
        orphans.map(|(id, _)| id.clone()).collect()
    };
    let describe = |id: String| {
        let Volume { pool, record } = node.open_volume(&id).ok()?;
        let mut spec: NodeVolumeSpec = serde_json::from_value(record.description).ok()?;
        // The disk may have come from another node, or another path.
        spec.folder
            .iter_mut()
            .for_each(|folder| folder.base = pool.base.path().to_string_lossy().into());
        let spec = NodeVolumeSpec {
            node: node.name.clone(),
            pool: pool.id,
            size_bytes: record.size_bytes,
            existing: true,
            ..spec
        };
        Some(UnownedVolume { id, spec })
    };
    ids.into_iter()
        .filter_map(describe)
        .take(MOST_UNOWNED)
        .collect()
}

struct Mounted<'a> {
    host: &'a Host,
    table: MountTable,
}

impl Mounted<'_> {
    fn set_up(&self, path: &str) -> Result<()> {
        let path = Path::new(path);
        let pool = Pool::set_up(self.host, path, &self.host.locate(path, &self.table)?.mount)?;
        tracing::info!(?path, id = pool.id, "set up a new pool");
        Ok(())
    }

    fn try_look(&self, path: &Path) -> Result<ObservedPool> {
        let at = self.host.locate(path, &self.table)?;
        let root = self.host.locate(Path::new("/"), &self.table)?;
        let mut found = PoolStatus {
            path: path.to_string_lossy().into(),
            mount_point: at.mount_point.to_string_lossy().into(),
            filesystem: format!("{}:{}", at.mount.device.0, at.mount.device.1),
            on_root_disk: at.mount.device == root.mount.device,
            device: at.mount.source,
            fs_type: at.mount.fs_type,
            ..PoolStatus::default()
        };
        if let Some(pool) = Pool::find(self.host, path)? {
            let space = pool.space()?;
            found.total_bytes = space.total_bytes;
            found.available_bytes = space.available_bytes;
            found.quotas = pool.has_quotas()?;
            found.id = pool.id;
        }
        Ok(ObservedPool {
            found,
            is_mount_point: at.is_mount_point,
            read_only: at.mount.read_only,
            error: None,
        })
    }
}

impl Disks for Mounted<'_> {
    fn look(&self, path: &str) -> ObservedPool {
        self.try_look(Path::new(path))
            .unwrap_or_else(|error| ObservedPool {
                error: Some(error.to_string()),
                ..ObservedPool::default()
            })
    }

    /// By the table that `look` and `set_up` use, so that all three speak of the same moment.
    fn is_mounted(&self, mount_point: &str) -> bool {
        let at = self.host.locate(Path::new(mount_point), &self.table);
        at.is_ok_and(|at| at.is_mount_point)
    }

    fn search(&self, pool: &PoolStatus) -> Option<String> {
        let inner = Path::new(&pool.path)
            .strip_prefix(&pool.mount_point)
            .unwrap_or(Path::new(""));
        let disks = self
            .table
            .0
            .iter()
            .filter(|mount| mount.source.starts_with("/dev/"));
        let points = disks.filter_map(|mount| self.host.path_on_node(&mount.point));
        // A pod could forge a pool in its volume.
        let mut places = points
            .filter(|point| !point.iter().any(|part| part == "pods"))
            .map(|point| point.join(inner));
        let place = places.find(|place| Pool::open(self.host, place, &pool.id).is_ok())?;
        Some(place.to_string_lossy().trim_end_matches('/').into())
    }
}

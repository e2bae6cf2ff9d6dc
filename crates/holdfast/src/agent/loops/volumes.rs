//! The NodeVolume loop: one task for each volume that needs looking at.

use crate::agent::backends::pooled;
use crate::agent::loops::objects;
use crate::agent::state::agent::Agent;
use crate::agent::transfer;
use crate::cluster::{ApiError, Cluster, Events};
use holdfast_plan::agent::volume::{self as plan, Facts, Found, Outcome, Stage};
use holdfast_plan::api::{NodeVolume, NodeVolumeStatus, VolumeKind, VolumePhase};
use holdfast_plan::base::object::{Key, Kind};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

/// Creations that run together share their filesystem's journal commits.
const QUICK_STEPS: usize = 16;
const IMAGE_STEPS: usize = 4;
const ERASES: usize = 2;
/// Each request in flight holds a connection, and a pool that goes away changes all its volumes at once.
const REQUESTS: usize = 12;
/// An erase that ends within this time needs no status of its own.
const QUICK_ERASE: Duration = Duration::from_secs(1);
const HEALTH_CHECK: Duration = Duration::from_secs(30);
const FIRST_RETRY: Duration = Duration::from_millis(250);

struct Volumes {
    node: Arc<Agent>,
    cluster: Cluster,
    events: Events,
    quick_steps: Semaphore,
    image_steps: Semaphore,
    erases: Semaphore,
    requests: Semaphore,
}

pub async fn run(node: Arc<Agent>, cluster: Cluster, events: Events) {
    tokio::spawn(check_health(node.clone()));
    let [quick_steps, image_steps, erases, requests] =
        [QUICK_STEPS, IMAGE_STEPS, ERASES, REQUESTS].map(Semaphore::new);
    let volumes = Arc::new(Volumes {
        node: node.clone(),
        cluster,
        events,
        quick_steps,
        image_steps,
        erases,
        requests,
    });
    let mut tasks = JoinSet::new();
    let mut running = HashMap::new();
    let mut failures = HashMap::<String, u32>::new();
    loop {
        let idle: Vec<_> = node
            .state()
            .stale
            .extract_if(.., |id| !running.values().any(|busy| busy == id))
            .collect();
        for id in idle {
            running.insert(tasks.spawn(volumes.clone().reconcile(id.clone())).id(), id);
        }
        let ended = tokio::select! {
            () = node.volumes_wanted.notified() => continue,
            Some(ended) = tasks.join_next_with_id() => ended,
        };
        let (task, settled) = ended.unwrap_or_else(|error| (error.id(), false));
        let Some(id) = running.remove(&task) else {
            continue;
        };
        if settled {
            failures.remove(&id);
            continue;
        }
        // After a few tries the health check takes over.
        let count = failures
            .entry(id.clone())
            .and_modify(|count| *count = count.saturating_add(1))
            .or_default();
        if *count < 20 {
            let node = node.clone();
            let delay = FIRST_RETRY * (1 << (*count).min(4));
            tokio::spawn(async move {
                sleep(delay).await;
                node.wake(&id);
            });
        }
    }
}

async fn check_health(node: Arc<Agent>) {
    loop {
        sleep(HEALTH_CHECK).await;
        let ids: Vec<_> = node.state().objects.keys().cloned().collect();
        for id in ids {
            node.wake(&id);
            sleep(Duration::from_millis(10)).await;
        }
    }
}

impl Volumes {
    /// False if it is worth trying again soon.
    async fn reconcile(self: Arc<Self>, id: String) -> bool {
        self.try_reconcile(&id).await.unwrap_or_else(|error| {
            tracing::warn!(volume = id, %error, "cannot report on a volume");
            false
        })
    }

    async fn try_reconcile(&self, id: &str) -> Result<bool, ApiError> {
        let Some(object) = self.current(id).await? else {
            return Ok(true);
        };
        transfer::settle(&self.node, id, &object).await;
        let lock = self.node.locks.lock(id).await;
        let slow = object.spec.kind == VolumeKind::Image;
        let turn = if slow {
            &self.image_steps
        } else {
            &self.quick_steps
        }
        .acquire()
        .await;
        let name = id.to_string();
        let ordered = object.clone();
        let step = self.node.blocking(move |node| {
            let _lock = lock;
            pooled::step(node, &name, &ordered)
        });
        let (found, mut outcome) = step.await;
        drop(turn);
        if matches!(
            found,
            Found::Recorded(Facts {
                stage: Stage::Erasing,
                ..
            })
        ) {
            outcome = self.erase(id, &object, &found).await;
        }
        self.report(id, &object, &found, &outcome).await?;
        Ok(!matches!(outcome, Outcome::Failed(_)))
    }

    /// The object to act on. An order to erase is read again from the API server, as it may have been withdrawn.
    async fn current(&self, id: &str) -> Result<Option<Arc<NodeVolume>>, ApiError> {
        let Some(cached) = self.node.state().objects.get(id).cloned() else {
            return Ok(None);
        };
        if cached.spec.erase.is_none()
            || cached
                .status
                .as_ref()
                .is_some_and(|status| status.phase == VolumePhase::Erased)
        {
            return Ok(Some(cached));
        }
        let _turn = self.requests.acquire().await;
        let live = self.cluster.get(Kind::NodeVolume, &Key::global(id)).await?;
        let live = live.as_deref().and_then(objects::parse::<NodeVolume>);
        Ok(live
            .filter(|live| live.metadata.uid == cached.metadata.uid)
            .map(Arc::new))
    }

    async fn erase(&self, id: &str, object: &NodeVolume, found: &Found) -> Outcome {
        let mut erasing = std::pin::pin!(async {
            // A whole disk shares no I/O with others, and its wipe may take hours.
            let _turn = if object.spec.disk.is_none() {
                Some(self.erases.acquire().await)
            } else {
                None
            };
            self.node.locked(id, pooled::finish_erase).await
        });
        let erased = match timeout(QUICK_ERASE, &mut erasing).await {
            Ok(erased) => erased,
            Err(_) => tokio::join!(erasing, self.report(id, object, found, &Outcome::Done)).0,
        };
        erased.map_or_else(
            |error| Outcome::Failed(error.to_string()),
            |()| Outcome::Erased,
        )
    }

    async fn report(
        &self,
        id: &str,
        object: &NodeVolume,
        found: &Found,
        outcome: &Outcome,
    ) -> Result<(), ApiError> {
        let mut found = found.clone();
        let transfer = transfer::attend(&self.node, id, object, &mut found).await;
        let status = NodeVolumeStatus {
            transfer,
            ..plan::report(object, &found, outcome)
        };
        if let Some(notice) = plan::notice(object, &status) {
            self.events.post(notice);
        }
        if object.status.as_ref() == Some(&status) {
            return Ok(());
        }
        let _turn = self.requests.acquire().await;
        let written =
            match objects::write_status(&self.cluster, Kind::NodeVolume, &object.metadata, &status)
                .await
            {
                Err(error) if error.code() == Some(404) => None,
                written => written?,
            };
        // The watch may already have seen it deleted, or made anew.
        let still_known = self
            .node
            .state()
            .objects
            .get(id)
            .is_some_and(|known| known.metadata.uid == object.metadata.uid);
        if written
            .filter(|_| still_known)
            .is_some_and(|written| objects::absorb(&self.node, written))
        {
            self.node.wake(id);
        }
        Ok(())
    }
}

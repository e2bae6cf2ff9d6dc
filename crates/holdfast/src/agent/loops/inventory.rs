//! Writes the NodeInventory's status, when it has changed enough to matter.

use crate::agent::loops::objects;
use crate::agent::state::agent::Agent;
use crate::cluster::{ApiError, Cluster};
use holdfast_plan::agent::{capacity, pools};
use holdfast_plan::api::{AgentStatus, NodeInventory, NodeInventoryStatus};
use holdfast_plan::base::object::Kind;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use std::sync::{Arc, LazyLock};
use std::time::Duration;
use tokio::time::{sleep, timeout};

const BETWEEN_WRITES: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(2);

/// In whole seconds, as the API server keeps it.
static STARTED_AT: LazyLock<Option<Time>> = LazyLock::new(|| {
    jiff::Timestamp::from_second(jiff::Timestamp::now().as_second())
        .ok()
        .map(Time)
});

pub async fn run(node: Arc<Agent>, cluster: Cluster) {
    loop {
        node.inventory_wanted.notified().await;
        while let Err(error) = write(&node, &cluster).await {
            tracing::warn!(%error, "cannot write the NodeInventory's status");
            sleep(RETRY).await;
        }
        sleep(BETWEEN_WRITES).await;
    }
}

/// Tells the controller not to place volumes here for now.
pub async fn sign_off(node: &Agent, cluster: &Cluster) {
    if std::mem::take(&mut node.state().registered) {
        let _ = timeout(RETRY, write(node, cluster)).await;
    }
}

async fn write(node: &Agent, cluster: &Cluster) -> Result<(), ApiError> {
    let (metadata, status) =
        {
            let mut state = node.state();
            let exact = std::mem::take(&mut state.exact_figures_wanted);
            let Some(inventory) = &state.inventory else {
                return Ok(());
            };
            let pools: Vec<_> = state.survey.listed(&state.named_pools()).cloned().collect();
            let unowned = state.unowned.iter().chain(&state.discovery.unowned);
            let status = NodeInventoryStatus {
                observed_generation: state.surveyed_generation,
                agent: AgentStatus {
                    version: env!("CARGO_PKG_VERSION").into(),
                    started_at: STARTED_AT.clone(),
                    registered: state.registered,
                    kubelet_dir: node.kubelet_dir.to_string_lossy().into(),
                },
                summary: pools::summary(&pools),
                pools,
                unowned: unowned
                    .filter(|volume| !state.objects.contains_key(&volume.id))
                    .cloned()
                    .collect(),
                discovery: state.discovery.status.clone(),
            };
            if inventory.status.as_ref().is_some_and(|old| {
                *old == status || !exact && !capacity::worth_writing(old, &status)
            }) {
                return Ok(());
            }
            (inventory.metadata.clone(), status)
        };
    let written = match objects::write_status::<NodeInventory>(
        cluster,
        Kind::NodeInventory,
        &metadata,
        &status,
    )
    .await
    {
        Err(error) if error.code() == Some(404) => None,
        written => written?,
    };
    // Only the status is taken, so that a new spec still comes as news through the watch.
    if let Some((known, written)) = node.state().inventory.as_mut().zip(written)
        && known.metadata.uid == written.metadata.uid
    {
        known.status = written.status;
    }
    Ok(())
}

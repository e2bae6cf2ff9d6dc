//! Measures volumes in the background, one at a time, and tends each after a restart.

use crate::agent::backends::pooled;
use crate::agent::state::agent::Agent;
use crate::agent::state::allocations::Allocation;
use holdfast_disk::{Kind, Result, Stage, Usage, Volume};
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::time::sleep;

const TICK: Duration = Duration::from_secs(2);
const INTERVAL: Duration = Duration::from_secs(15);
/// A measurement that takes less than this is simply repeated when someone asks.
pub const CHEAP: Duration = Duration::from_millis(100);

pub async fn run(node: Arc<Agent>) {
    loop {
        let due: Vec<_> = node
            .state()
            .stock
            .iter()
            .filter(|(_, item)| is_due(item))
            .map(|(id, item)| (id.clone(), item.tended))
            .collect();
        for (id, tended) in due {
            let started = Instant::now();
            // A volume that is being made or erased is left for later.
            let Some(lock) = futures::FutureExt::now_or_never(node.locks.lock(&id)) else {
                continue;
            };
            node.blocking(move |node| {
                if !tended && let Err(error) = tend(node, &id) {
                    tracing::warn!(volume = id, %error, "cannot tend a volume");
                }
                // Measuring an image holds its device, which an unmount must not meet. A tree may take long.
                let volume = node.open_volume(&id);
                let _lock = volume
                    .as_ref()
                    .is_ok_and(|volume| volume.record.kind == Kind::Image)
                    .then_some(lock);
                if let Err(error) = volume.and_then(|volume| measure(node, &volume)) {
                    tracing::debug!(volume = id, %error, "cannot measure a volume");
                    node.change_item(&id, |item| item.measured_at = Some(Instant::now()));
                    node.wake(&id);
                }
            })
            .await;
            sleep(started.elapsed().min(INTERVAL)).await;
        }
        sleep(TICK).await;
    }
}

/// A tree gets at most a hundredth of the time, and one that no pod is known to use less and less.
fn is_due(item: &Allocation) -> bool {
    let patience = if item.published {
        1
    } else {
        1 << item.unchanged.min(5)
    };
    !item.tended
        || item
            .measured_at
            .is_none_or(|at| at.elapsed() > INTERVAL.max(item.cost * 100) * patience)
}

fn tend(node: &Agent, id: &str) -> Result<()> {
    node.change_item(id, |item| item.tended = true);
    let volume = node.open_volume(id)?;
    let has_object = node.state().objects.contains_key(id);
    match volume.record.stage {
        Stage::Made if !volume.pool.space()?.read_only => volume.tend(),
        Stage::Erasing if !has_object => pooled::finish_erase(node, id),
        _ => Ok(()),
    }
}

pub fn measure(node: &Agent, volume: &Volume) -> Result<Option<Usage>> {
    let id = &volume.record.id;
    let started = Instant::now();
    let usage = volume.usage()?;
    let allocated = volume.allocated_bytes()?;
    let mut changed = false;
    node.change_item(id, |item| {
        let essence = |usage: Option<Usage>| usage.map(|usage| (usage.used_bytes, usage.read_only));
        changed = essence(item.usage) != essence(usage);
        item.unchanged = if changed {
            0
        } else {
            item.unchanged.saturating_add(1)
        };
        // An image has figures only while it is mounted. The kubelet may never ask about one that has stopped.
        item.published |= volume.record.kind == Kind::Image && usage.is_some();
        item.occupied = allocated
            .or(usage.map(|usage| usage.used_bytes))
            .unwrap_or(item.occupied);
        item.usage = usage;
        item.cost = started.elapsed();
        item.measured_at = Some(Instant::now());
    });
    if changed {
        node.wake(id);
        node.survey_wanted.notify_one();
    }
    Ok(usage)
}

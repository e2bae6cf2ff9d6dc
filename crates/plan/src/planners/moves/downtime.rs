//! How long a move will keep its pods down, and what makes that long.

use crate::agent::copy::LITTLE;
use crate::api::Feature;
use crate::api::transfer::{Downtime, PassReport};
use crate::base::quantity;
use crate::model::{Volume, World};
use std::time::Duration;

/// What Kubernetes takes to start a pod on a volume that has changed node.
const RESTART: Duration = Duration::from_secs(2);
/// The bytes that two nodes are taken to compare in a second, until a pass has shown better.
const COMPARED_PER_SECOND: f64 = 500e6;
/// A last pass that is shorter needs no explanation.
const NOTICEABLE: Duration = Duration::from_secs(1);

/// One volume of a move.
pub struct Subject<'a> {
    pub claim: &'a str,
    pub source: &'a Volume,
    /// Its latest draft, if the target's agent has reported one.
    pub draft: Option<&'a PassReport>,
}

pub fn estimate<'a>(
    world: &World,
    to: &str,
    subjects: impl Iterator<Item = Subject<'a>>,
) -> Downtime {
    // The volumes' last passes run at once. Those that were measured have already shared their disks.
    let mut measured = Duration::ZERO;
    let mut guessed = Duration::ZERO;
    let mut causes = Vec::new();
    for Subject {
        claim,
        source,
        draft,
    } in subjects
    {
        let obstacle = obstacle(world, source, to);
        let cause = match draft {
            Some(draft) if draft.tracked => {
                measured = measured.max(Duration::from_millis(draft.milliseconds));
                explain(draft)
            }
            _ => {
                let obstacle = draft.and_then(|draft| draft.caveat.clone()).or(obstacle);
                let bytes = obstacle.as_ref().map_or(0, |_| stored_bytes(source));
                guessed += Duration::from_secs_f64(bytes as f64 / COMPARED_PER_SECOND);
                let amount = quantity::human(bytes);
                obstacle.map(|why| format!("{why}, so the last pass may read all {amount}"))
            }
        };
        causes.extend(cause.map(|cause| format!("claim {claim}: {cause}")));
    }
    let total = RESTART.saturating_add(measured).saturating_add(guessed);
    Downtime {
        seconds: total.as_secs_f64().round() as u64,
        causes,
    }
}

fn stored_bytes(volume: &Volume) -> u64 {
    let used = volume.status.as_ref().and_then(|status| status.used_bytes);
    used.unwrap_or(volume.spec.size_bytes)
}

/// Why the changed blocks of a volume will not be known, as far as its objects tell.
fn obstacle(world: &World, source: &Volume, to: &str) -> Option<String> {
    let from = source.spec.node.as_str();
    let status = |node: &str| {
        world
            .unwatched(|| world.inventories.named(node))?
            .status
            .as_ref()
    };
    let is_old = |node: &&str| status(node).is_some_and(|it| !it.agent.has(Feature::Tracker));
    if let Some(node) = [from, to].into_iter().find(is_old) {
        return Some(format!("the agent on {node} is too old to track changes"));
    }
    let status = status(from)?;
    let pool = status.pools.iter().find(|pool| pool.id == source.spec.pool);
    match pool.map(|pool| pool.fs_type.as_str()) {
        Some("btrfs") => None,
        // An offline pool has no type.
        None | Some("" | "ext4" | "xfs") => {
            let refusal = status.agent.tracker_refusal.as_ref()?;
            Some(format!("on {from}, {refusal}"))
        }
        Some(other) => Some(format!("changes cannot be tracked on {other}")),
    }
}

fn explain(draft: &PassReport) -> Option<String> {
    let amount = quantity::human(draft.compared_bytes);
    if let Some(caveat) = &draft.caveat {
        return Some(format!("{caveat}, and the latest pass read {amount}"));
    }
    if Duration::from_millis(draft.milliseconds) < NOTICEABLE {
        return None;
    }
    Some(if draft.compared_bytes < LITTLE {
        "each pass has many files to look at, or waits for a busy disk".into()
    } else {
        format!("about {amount} change during each pass")
    })
}

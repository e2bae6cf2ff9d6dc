//! The StoredBackups of a target are all there only once it is ready.

use super::follow::{Look, Waiting};
use crate::cli::decide::observe;
use crate::cli::{Exit, terminal};
use crate::cluster::Cluster;
use holdfast_plan::base::object::Kind;
use holdfast_plan::model::{Target, View, World};
use std::time::{Duration, Instant};

/// A controller that has just started may need this long to make its BackupTargets, or to get over a first failure.
const SETTLE: Duration = Duration::from_secs(20);

fn state(target: &Target) -> String {
    let why = target.status.message.as_deref();
    format!(
        "backup target {} is not ready: {}",
        target.name(),
        why.unwrap_or("the controller has yet to list it")
    )
}

fn chosen<'a>(world: &'a World, name: Option<&str>) -> Vec<&'a Target> {
    let is_chosen = |target: &&Target| name.is_none_or(|name| name == target.name());
    world.targets.all().filter(is_chosen).collect()
}

pub fn are_ready(world: &World, name: Option<&str>) -> bool {
    let targets = chosen(world, name);
    !targets.is_empty() && targets.iter().all(|target| target.status.ready)
}

pub fn warn(world: &World, name: Option<&str>) {
    for target in chosen(world, name) {
        if !target.status.ready {
            terminal::note(&format!(
                "warning: some backups may not be known, as {}",
                state(target)
            ));
        }
    }
}

/// Waits for the target of this name, or for all. One that goes on saying why it is not ready is an error.
pub async fn wait(cluster: &Cluster, name: Option<&str>, waiting: Waiting) -> anyhow::Result<()> {
    let mut hopeful_at = Instant::now();
    let look = async || {
        let world = observe(cluster, &[Kind::BackupTarget], "").await?.world;
        if are_ready(&world, name) {
            return Ok(Look::Over(()));
        }
        let mut targets = chosen(&world, name);
        targets.retain(|target| !target.status.ready);
        let trouble = match targets.iter().find(|it| it.status.message.is_some()) {
            Some(failing) => state(failing),
            None if targets.is_empty() => absence(&world, name)?,
            None => {
                hopeful_at = Instant::now();
                state(targets[0])
            }
        };
        if hopeful_at.elapsed() >= SETTLE {
            return Err(Exit::Failed.because(trouble));
        }
        Ok(Look::waiting(trouble))
    };
    waiting.until(look).await
}

/// An error if waiting would not help.
fn absence(world: &World, name: Option<&str>) -> anyhow::Result<String> {
    let known: Vec<&str> = world.targets.all().map(View::name).collect();
    match name {
        Some(name) if !known.is_empty() => Err(Exit::BadInput.because(format!(
            "no backup target is named {name}; use one of {}",
            known.join(", ")
        ))),
        _ => Ok("this cluster has no backup target; add one to backup.targets in the chart's values, and check that the controller runs".into()),
    }
}

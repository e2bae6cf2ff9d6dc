//! The leader's work in backup targets. Only this part has their keys, and agents reach a target only through it.

mod chores;
mod desk;
mod jobs;
mod mirror;
mod restore;
mod store;
mod take;
mod target;

use self::desk::Desk;
use self::target::Keeper;
use super::cache::Cache;
use crate::cluster::{Cluster, Events};
use holdfast_copy::tls::Key;
use holdfast_plan::config::settings::Settings;
use std::sync::Arc;

/// The key by which agents know this term's controller.
pub struct Identity(Arc<Key>);

impl Identity {
    /// Nothing if there is no target. The planners learn of it through `settings`.
    pub fn new(settings: &mut Settings) -> Option<Self> {
        if !settings.backup.is_on() {
            return None;
        }
        let key = Key::generate().inspect_err(|error| tracing::error!(%error, "cannot make a key"));
        let key = key.ok()?;
        settings.backup.fingerprint = Some(key.fingerprint());
        Some(Self(key.into()))
    }
}

/// Never returns. Dropping it stops all of its work.
pub async fn serve(cluster: &Cluster, events: &Events, cache: &Cache, identity: Option<Identity>) {
    let Some(Identity(key)) = identity else {
        return std::future::pending().await;
    };
    holdfast_disk::keep_no_large_buffers();
    let desk = Desk::new(cluster, events, cache, key).await;
    let targets = desk.settings.targets.iter();
    let keepers: Vec<Keeper> = targets.map(|setting| Keeper::new(&desk, setting)).collect();
    let keeping = futures::future::join_all(keepers.iter().map(Keeper::keep));
    tokio::join!(keeping, jobs::run(&desk, &keepers));
}

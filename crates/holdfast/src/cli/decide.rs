//! Runs one of the controller's planners from the command line: list, plan, show, apply.

use super::terminal;
use crate::cluster::{ApiError, Cluster, Collection, Events, Seen};
use anyhow::Context;
use holdfast_plan::base::object::Kind;
use holdfast_plan::config::settings::Settings;
use holdfast_plan::engine::{Engine, Step};
use jiff::Timestamp;

/// Lists these kinds once. Namespaced ones come from `namespace`, or from all if it is empty.
pub async fn observe(cluster: &Cluster, kinds: &[Kind], namespace: &str) -> anyhow::Result<Engine> {
    let mut engine = Engine::new(Settings::default(), &[], Timestamp::now());
    for &kind in kinds {
        list_into(&mut engine, cluster, kind, namespace).await?;
    }
    Ok(engine)
}

/// Adds kinds that an earlier release of the command did not read, and that a user's role may thus not allow, nor
/// the cluster serve.
pub async fn observe_if_allowed(
    engine: &mut Engine,
    cluster: &Cluster,
    kinds: &[Kind],
) -> anyhow::Result<()> {
    for &kind in kinds {
        match list_into(engine, cluster, kind, "").await {
            Err(error) if error.downcast_ref().and_then(ApiError::code) == Some(403) => {
                terminal::note(&format!(
                    "You may not list {} objects, so they were not checked.",
                    kind.as_str()
                ));
            }
            Err(error) if error.downcast_ref().and_then(ApiError::code) == Some(404) => {}
            outcome => outcome?,
        }
    }
    Ok(())
}

async fn list_into(
    engine: &mut Engine,
    cluster: &Cluster,
    kind: Kind,
    namespace: &str,
) -> anyhow::Result<()> {
    let now = Timestamp::now();
    let mut collection = Collection::all(kind);
    if matches!(
        kind,
        Kind::Claim | Kind::Pod | Kind::StatefulSet | Kind::VolumeMove | Kind::VolumeBackup
    ) {
        collection.namespace = namespace.into();
    }
    let mut unreadable = Ok(());
    let mut report = |seen: Seen| {
        if let Err(error) = engine.observe(kind, None, seen, now) {
            unreadable = Err(error);
        }
    };
    let listing = || format!("listing {} objects (is Holdfast installed?)", kind.as_str());
    cluster
        .list(&collection, &mut report)
        .await
        .with_context(listing)?;
    unreadable.with_context(|| {
        format!(
            "reading a {}; is this plugin older than the cluster's Holdfast?",
            kind.as_str()
        )
    })
}

pub async fn carry_out(cluster: &Cluster, step: &Step) -> anyhow::Result<()> {
    let mut done = 0;
    let outcome = cluster.apply(step, &mut |_, _| done += 1).await;
    let events = Events::start(cluster.clone(), "plugin", "");
    for notice in step.notices_after(done) {
        events.post(notice.clone());
    }
    events.flush().await;
    Ok(outcome?)
}

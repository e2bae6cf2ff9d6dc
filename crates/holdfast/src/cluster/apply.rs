//! Carries out a planner's step. It chooses nothing.

use super::{ApiError, Cluster, Collection, Seen, object_path};
use holdfast_plan::base::object::Kind;
use holdfast_plan::base::selector::node_matches;
use holdfast_plan::engine::{Guard, Step, Write};
use holdfast_plan::model::{Meta, Node, View};
use http::Method;
use serde_json::json;

#[derive(Debug, thiserror::Error)]
pub enum StepError {
    /// The cluster is no longer as the planner saw it. Planning again is the cure.
    #[error("{0} changed meanwhile; try again")]
    Stale(String),
    #[error("cannot {action}")]
    Failed { action: String, source: ApiError },
}

impl Cluster {
    /// `written` hears of each write that succeeds, with the object that the API server returns, if there is one.
    pub async fn apply(
        &self,
        step: &Step,
        written: &mut (dyn FnMut(Kind, Option<&str>) + Send),
    ) -> Result<(), StepError> {
        if !step.writes.is_empty() {
            futures::future::try_join_all(step.guards.iter().map(|guard| self.confirm(guard)))
                .await?;
        }
        for write in &step.writes {
            let (kind, key) = write.target();
            let object = || format!("{} {key}", kind.as_str());
            match (self.write(write).await, write) {
                (Ok(_), Write::Delete { .. } | Write::Evict { .. }) => written(kind, None),
                (Ok(answer), _) => written(kind, Some(&answer)),
                (Err(error), Write::Delete { .. } | Write::Evict { .. })
                    if error.code() == Some(404) =>
                {
                    written(kind, None)
                }
                (Err(error), Write::Patch { .. }) if error.code() == Some(404) => {
                    return Err(StepError::Stale(object()));
                }
                (Err(error), _) if error.code() == Some(409) => {
                    return Err(StepError::Stale(object()));
                }
                (Err(source), _) => {
                    return Err(StepError::Failed {
                        action: format!("{} {}", write.verb(), object()),
                        source,
                    });
                }
            }
        }
        Ok(())
    }

    async fn write(&self, write: &Write) -> Result<String, ApiError> {
        match write {
            Write::Create { kind, key, object } => self.create(*kind, &key.namespace, object).await,
            Write::Patch {
                target,
                subresource,
                patch,
            } => {
                self.patch(target.kind, &target.key, subresource, patch)
                    .await
            }
            Write::Evict { target } => {
                let eviction = json!({
                    "apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": target.key.name},
                    "deleteOptions": {"preconditions": {"uid": target.uid}},
                });
                self.request(
                    Method::POST,
                    &object_path(target.kind, &target.key, "eviction"),
                    Some(&eviction),
                )
                .await
            }
            Write::Delete {
                target,
                version,
                grace_seconds,
            } => {
                let options = json!({
                    "preconditions": {"uid": target.uid, "resourceVersion": version.to_string()},
                    "gracePeriodSeconds": grace_seconds,
                });
                self.request(
                    Method::DELETE,
                    &object_path(target.kind, &target.key, ""),
                    Some(&options),
                )
                .await
            }
        }
    }

    async fn confirm(&self, guard: &Guard) -> Result<(), StepError> {
        let (what, holds) = match guard {
            Guard::At { kind, key, version } => {
                let live = self.get(*kind, key).await;
                let live_version =
                    |json: String| Meta::of_json(&json).map_or(0, |meta| meta.version.0);
                (
                    format!("{} {key}", kind.as_str()),
                    live.map(|live| live.map(live_version) == *version),
                )
            }
            Guard::NoNodeMatches(affinity) => {
                let mut nodes = Collection::all(Kind::Node);
                nodes.label_selector =
                    holdfast_plan::base::selector::hostname_selector(affinity).unwrap_or_default();
                let mut matched = false;
                let mut look = |seen: Seen| {
                    if let Seen::Present(json) = seen {
                        matched |= Node::parse(json).map_or(true, |node| {
                            node_matches(affinity, node.name(), &node.labels)
                        });
                    }
                };
                let listed = self.list(&nodes, &mut look).await;
                ("the list of nodes".into(), listed.map(|_| !matched))
            }
        };
        match holds {
            Ok(true) => Ok(()),
            Ok(false) => Err(StepError::Stale(what)),
            Err(source) => Err(StepError::Failed {
                action: format!("read {what}"),
                source,
            }),
        }
    }
}

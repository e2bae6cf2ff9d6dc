//! Carries out a planner's step. It chooses nothing.

use super::{ApiError, Cluster, Collection, Seen, object_path};
use holdfast_plan::base::object::{Key, Kind};
use holdfast_plan::base::selector::{hostname_selector, node_matches};
use holdfast_plan::engine::{Guard, Step, Write};
use holdfast_plan::model::{Meta, Node, View};
use http::Method;
use k8s_openapi::api::core::v1::NodeSelector;
use serde_json::json;

#[derive(Debug, thiserror::Error)]
pub enum StepError {
    /// The cluster is no longer as the planner saw it. Planning again is the cure.
    #[error("{0} changed meanwhile; try again")]
    Stale(String),
    #[error("cannot {action}")]
    Failed { action: String, source: ApiError },
}

impl StepError {
    fn of_write(write: &Write, source: ApiError) -> Self {
        let (kind, key) = write.target();
        let object = format!("{} {key}", kind.as_str());
        match (write, source.code()) {
            (_, Some(409)) | (Write::Patch { .. }, Some(404)) => Self::Stale(object),
            _ => Self::Failed {
                action: format!("{} {object}", write.verb()),
                source,
            },
        }
    }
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
            let (kind, _) = write.target();
            let removes = matches!(write, Write::Delete { .. } | Write::Evict { .. });
            match self.write(write).await {
                Ok(_) if removes => written(kind, None),
                Ok(answer) => written(kind, Some(&answer)),
                Err(error) if removes && error.code() == Some(404) => written(kind, None),
                Err(error) => return Err(StepError::of_write(write, error)),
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
                    "apiVersion": "policy/v1",
                    "kind": "Eviction",
                    "metadata": {"name": target.key.name},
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
        let holds = match guard {
            Guard::At { kind, key, version } => self.is_at(*kind, key, *version).await,
            Guard::NoNodeMatches(affinity) => self.no_node_matches(affinity).await,
        };
        let what = || match guard {
            Guard::At { kind, key, .. } => format!("{} {key}", kind.as_str()),
            Guard::NoNodeMatches(_) => "the list of nodes".into(),
        };
        match holds {
            Ok(true) => Ok(()),
            Ok(false) => Err(StepError::Stale(what())),
            Err(source) => Err(StepError::Failed {
                action: format!("read {}", what()),
                source,
            }),
        }
    }

    async fn is_at(&self, kind: Kind, key: &Key, version: Option<u64>) -> Result<bool, ApiError> {
        let live = self.get(kind, key).await?;
        let live_version = live.map(|json| Meta::of_json(&json).map_or(0, |meta| meta.version.0));
        Ok(live_version == version)
    }

    async fn no_node_matches(&self, affinity: &NodeSelector) -> Result<bool, ApiError> {
        let mut nodes = Collection::all(Kind::Node);
        nodes.label_selector = hostname_selector(affinity).unwrap_or_default();
        let mut matched = false;
        let mut look = |seen: Seen| {
            if let Seen::Present(json) = seen {
                matched |= match Node::parse(json) {
                    Ok(node) => node_matches(affinity, node.name(), &node.labels),
                    // A node that cannot be read might match.
                    Err(_) => true,
                };
            }
        };
        self.list(&nodes, &mut look).await?;
        Ok(!matched)
    }
}

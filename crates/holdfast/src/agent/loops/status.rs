//! Reading an object that the API server sent, and writing its status.

use crate::cluster::{ApiError, Cluster};
use holdfast_plan::base::object::{Key, Kind};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

/// Replaces the whole status of the object that has `metadata`'s UID, and gives the object as it then is, unless it
/// is gone.
pub async fn write_status<T: DeserializeOwned>(
    cluster: &Cluster,
    kind: Kind,
    metadata: &ObjectMeta,
    status: &impl Serialize,
) -> Result<Option<T>, ApiError> {
    let patch = json!([
        {"op": "test", "path": "/metadata/uid", "value": metadata.uid},
        {"op": "add", "path": "/status", "value": status},
    ]);
    let key = Key::global(metadata.name.as_deref().unwrap_or_default());
    match cluster.patch(kind, &key, "status", &patch).await {
        Ok(text) => Ok(parse(&text)),
        Err(error) if error.code() == Some(404) => Ok(None),
        Err(error) => Err(error),
    }
}

pub fn parse<T: DeserializeOwned>(text: &str) -> Option<T> {
    serde_json::from_str(text)
        .inspect_err(|error| tracing::warn!(%error, text, "ignoring an object that cannot be read"))
        .ok()
}

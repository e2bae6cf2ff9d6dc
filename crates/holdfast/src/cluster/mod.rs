//! The API server, as JSON text in and out. Staying untyped here keeps one copy of this code in the binary.

mod apply;
mod events;
mod watch;

pub use apply::StepError;
pub use events::Events;
pub use holdfast_plan::engine::Seen;
pub use watch::Collection;

use anyhow::Context;
use holdfast_plan::base::object::{Key, Kind};
use http::Method;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use std::time::Duration;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// Spares the API server a search for unknown fields, whose only result is a warning that nothing here reads.
const NO_WARNINGS: &str = "?fieldValidation=Ignore";

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("the API server answered {code}: {message}")]
    Refused { code: u16, message: String },
    /// A write may or may not have happened.
    #[error("no answer from the API server: {0}")]
    Unanswered(String),
}

impl ApiError {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            Self::Unanswered(_) => None,
        }
    }

    /// The same request may succeed later.
    pub fn is_transient(&self) -> bool {
        self.code().is_none_or(|code| code == 429 || code >= 500)
    }

    fn unanswered(cause: impl std::fmt::Display) -> Self {
        Self::Unanswered(cause.to_string())
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused {
                code: status.code,
                message: status.message,
            },
            other => Self::unanswered(other),
        }
    }
}

#[derive(Clone)]
pub struct Cluster(kube::Client);

impl From<kube::Client> for Cluster {
    fn from(client: kube::Client) -> Self {
        Self(client)
    }
}

impl Cluster {
    /// Uses KUBECONFIG or else the pod's service account, whose token is read again as it rotates.
    pub async fn connect() -> anyhow::Result<Self> {
        let mut config = kube::Config::infer()
            .await
            .context("cannot find a cluster; run in a pod or set KUBECONFIG")?;
        config.connect_timeout = Some(Duration::from_secs(5));
        // Callers plan again before they retry; a blind repeat could land long after its reason has passed.
        config.default_retry = false;
        // It names us in the audit log and in each object's managed fields.
        let name = http::HeaderValue::from_static(concat!("holdfast/", env!("CARGO_PKG_VERSION")));
        config.headers.push((http::header::USER_AGENT, name));
        Ok(Self(kube::Client::try_from(config)?))
    }

    /// Any request. A PATCH body is a JSON merge patch or, if it is an array, a JSON patch.
    pub async fn request(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<String, ApiError> {
        let format = match body {
            Some(Value::Array(_)) if method == Method::PATCH => "application/json-patch+json",
            _ if method == Method::PATCH => "application/merge-patch+json",
            _ => "application/json",
        };
        let request = http::Request::builder()
            .method(method)
            .uri(path)
            .header(http::header::CONTENT_TYPE, format);
        let body = body
            .map(|body| body.to_string().into_bytes())
            .unwrap_or_default();
        let request = request.body(body).map_err(ApiError::unanswered)?;
        let answer = tokio::time::timeout(REQUEST_TIMEOUT, self.0.request_text(request))
            .await
            .map_err(ApiError::unanswered)?;
        Ok(answer?)
    }

    /// The live object, or nothing if there is none.
    pub async fn get(&self, kind: Kind, key: &Key) -> Result<Option<String>, ApiError> {
        match self
            .request(Method::GET, &object_path(kind, key, ""), None)
            .await
        {
            Err(error) if error.code() == Some(404) => Ok(None),
            answer => answer.map(Some),
        }
    }

    pub async fn create(
        &self,
        kind: Kind,
        namespace: &str,
        object: &Value,
    ) -> Result<String, ApiError> {
        let path = kind.path(namespace) + NO_WARNINGS;
        self.request(Method::POST, &path, Some(object)).await
    }

    pub fn default_namespace(&self) -> &str {
        self.0.default_namespace()
    }

    /// True if it had to be created. Someone who may not read namespaces is taken to know that theirs exists.
    pub async fn ensure_namespace(&self, name: &str) -> Result<bool, ApiError> {
        const PATH: &str = "/api/v1/namespaces";
        match self
            .request(Method::GET, &format!("{PATH}/{}", escape(name)), None)
            .await
        {
            Err(error) if error.code() == Some(404) => {}
            Err(error) if error.code() != Some(403) => return Err(error),
            _ => return Ok(false),
        }
        let namespace = serde_json::json!({"metadata": {"name": name}});
        self.request(Method::POST, PATH, Some(&namespace)).await?;
        Ok(true)
    }

    /// Merges `patch` into the object, or into a subresource such as `status`. A `metadata.uid` or
    /// `metadata.resourceVersion` in the patch is a precondition.
    pub async fn patch(
        &self,
        kind: Kind,
        key: &Key,
        subresource: &str,
        patch: &Value,
    ) -> Result<String, ApiError> {
        let path = object_path(kind, key, subresource) + NO_WARNINGS;
        self.request(Method::PATCH, &path, Some(patch)).await
    }
}

pub fn object_path(kind: Kind, key: &Key, subresource: &str) -> String {
    let object = format!("{}/{}", kind.path(&key.namespace), escape(&key.name));
    if subresource.is_empty() {
        object
    } else {
        format!("{object}/{subresource}")
    }
}

fn escape(text: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(text, ESCAPED).to_string()
}

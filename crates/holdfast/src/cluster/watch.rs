//! Lists a collection page by page, then follows it for ever.

use super::{ApiError, Cluster, escape};
use futures::AsyncBufReadExt;
use holdfast_plan::base::object::Kind;
use holdfast_plan::engine::Seen;
use http::Method;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use std::convert::Infallible;
use std::time::Duration;
use tokio::time::{Instant, sleep, sleep_until, timeout};

const PAGE_SIZE: usize = 250;
/// The server ends each watch after this long, so a longer silence means a dead connection.
const WATCH_SECONDS: u64 = 60;
const SILENCE: Duration = Duration::from_secs(WATCH_SECONDS + 10);
/// A watch that ends sooner was cut short.
const WHOLE_WATCH: Duration = Duration::from_secs(WATCH_SECONDS - 1);
const FIRST_RETRY: Duration = Duration::from_millis(200);
const LAST_RETRY: Duration = Duration::from_secs(5);
const BETWEEN_WATCHES: Duration = Duration::from_secs(1);
/// How often to look again for a kind that is not installed.
const ABSENT_RETRY: Duration = Duration::from_secs(15);

#[derive(Clone, Debug)]
pub struct Collection {
    pub kind: Kind,
    /// Empty for all namespaces.
    pub namespace: String,
    pub field_selector: String,
    pub label_selector: String,
    /// A kind that the cluster does not serve counts as empty.
    pub optional: bool,
    /// So does one that we may not list.
    pub dispensable: bool,
}

impl Collection {
    pub fn all(kind: Kind) -> Self {
        Self::with_fields(kind, "")
    }

    pub fn with_fields(kind: Kind, selector: &str) -> Self {
        Self {
            kind,
            namespace: String::new(),
            field_selector: selector.into(),
            label_selector: String::new(),
            optional: false,
            dispensable: false,
        }
    }

    fn counts_as_empty(&self, error: &ApiError) -> bool {
        match error.code() {
            Some(404) => self.optional,
            Some(403) => self.dispensable,
            _ => false,
        }
    }

    fn url(&self, query: &str) -> String {
        let fields = escape(&self.field_selector);
        let labels = escape(&self.label_selector);
        format!(
            "{}?fieldSelector={fields}&labelSelector={labels}&{query}",
            self.kind.path(&self.namespace)
        )
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Position {
    resource_version: String,
    r#continue: String,
}

#[derive(Deserialize)]
struct Page<'a> {
    metadata: Position,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
struct Change<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

/// An object, or the Status that an ERROR carries.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Header {
    metadata: Position,
    code: Value,
    message: Value,
}

impl Header {
    fn into_error(self) -> ApiError {
        let code = self.code.as_u64().and_then(|code| code.try_into().ok());
        ApiError::Refused {
            code: code.unwrap_or(500),
            message: self.message.to_string(),
        }
    }
}

impl Cluster {
    /// Reports the collection and each change to it. It never ends, and retries all errors.
    pub async fn watch(&self, collection: &Collection, report: &mut (dyn FnMut(Seen) + Send)) {
        let mut retry = FIRST_RETRY;
        loop {
            let Err(error) = self.list_and_follow(collection, &mut retry, report).await;
            if collection.counts_as_empty(&error) {
                report(Seen::ListStarted);
                report(Seen::ListEnded);
                sleep(ABSENT_RETRY).await;
                continue;
            }

            tracing::warn!(kind = collection.kind.as_str(), %error, "watch interrupted; retrying");
            sleep(retry).await;
            retry = LAST_RETRY.min(retry * 2);
        }
    }

    /// Any error ends it, to be mended by a new list. While the server was away etcd may have been restored, and a
    /// watch from a version that it has given out anew would miss changes without a word.
    async fn list_and_follow(
        &self,
        collection: &Collection,
        retry: &mut Duration,
        report: &mut (dyn FnMut(Seen) + Send),
    ) -> Result<Infallible, ApiError> {
        let mut version = self.list(collection, report).await?;
        loop {
            let began = Instant::now();
            self.follow(collection, &mut version, report).await?;
            *retry = FIRST_RETRY;
            if began.elapsed() < WHOLE_WATCH {
                // A proxy, or a server that is stopping, may end every watch at once.
                sleep_until(began + BETWEEN_WATCHES).await;
                self.check_not_rewound(collection, &version).await?;
            }
        }
    }

    async fn check_not_rewound(
        &self,
        collection: &Collection,
        version: &str,
    ) -> Result<(), ApiError> {
        let text = self
            .request(Method::GET, &collection.url("limit=1"), None)
            .await?;
        let page: Page = serde_json::from_str(&text).map_err(ApiError::unanswered)?;
        let live = page.metadata.resource_version;
        if live.parse::<u128>().ok() < version.parse().ok() {
            return Err(ApiError::Refused {
                code: 410,
                message: format!("its version has gone back from {version} to {live}"),
            });
        }
        Ok(())
    }

    /// Reports the live collection once, and gives its resource version.
    pub async fn list(
        &self,
        collection: &Collection,
        report: &mut (dyn FnMut(Seen) + Send),
    ) -> Result<String, ApiError> {
        report(Seen::ListStarted);
        let mut token = String::new();
        loop {
            let url = collection.url(&format!("limit={PAGE_SIZE}&continue={}", escape(&token)));
            let text = self.request(Method::GET, &url, None).await?;
            let page: Page = serde_json::from_str(&text).map_err(ApiError::unanswered)?;
            for item in page.items.unwrap_or_default() {
                report(Seen::Present(item.get()));
            }
            token = page.metadata.r#continue;
            if token.is_empty() {
                report(Seen::ListEnded);
                return Ok(page.metadata.resource_version);
            }
        }
    }

    /// Reports changes after `version`, which it advances, until the server ends the watch.
    pub async fn follow(
        &self,
        collection: &Collection,
        version: &mut String,
        report: &mut (dyn FnMut(Seen) + Send),
    ) -> Result<(), ApiError> {
        let query = format!(
            "watch=1&allowWatchBookmarks=1&timeoutSeconds={WATCH_SECONDS}&resourceVersion={version}"
        );
        let request = http::Request::get(collection.url(&query))
            .body(Vec::new())
            .map_err(ApiError::unanswered)?;
        let lines = timeout(SILENCE, self.0.request_stream(request))
            .await
            .map_err(ApiError::unanswered)??;
        let mut lines = std::pin::pin!(lines);
        loop {
            let mut line = String::new();
            let read = timeout(SILENCE, lines.read_line(&mut line))
                .await
                .map_err(ApiError::unanswered)?;
            if read.map_err(ApiError::unanswered)? == 0 {
                return Ok(());
            }
            let change: Change = serde_json::from_str(&line).map_err(ApiError::unanswered)?;
            let header: Header =
                serde_json::from_str(change.object.get()).map_err(ApiError::unanswered)?;
            match change.r#type {
                "ERROR" => return Err(header.into_error()),
                "DELETED" => report(Seen::Deleted(change.object.get())),
                "BOOKMARK" => {}
                _ => report(Seen::Present(change.object.get())),
            }
            *version = header.metadata.resource_version;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::Arc;
    use std::sync::atomic::{AtomicBool, Ordering};

    /// A server that gives each query the status and the body that `answer` does.
    async fn serve(
        answer: impl Fn(&str) -> (u16, &'static str) + Clone + Send + 'static,
    ) -> Cluster {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let service =
            hyper::service::service_fn(move |request: http::Request<hyper::body::Incoming>| {
                let (code, body) = answer(request.uri().query().unwrap());
                std::future::ready(
                    http::Response::builder()
                        .status(code)
                        .body(body.to_string()),
                )
            });
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let io = hyper_util::rt::TokioIo::new(stream);
                tokio::spawn(
                    hyper::server::conn::http1::Builder::new()
                        .serve_connection(io, service.clone()),
                );
            }
        });
        kube::Client::try_from(kube::Config::new(url.parse().unwrap()))
            .unwrap()
            .into()
    }

    #[tokio::test]
    async fn a_watch_that_ends_at_once_is_not_repeated_at_once() {
        let (sender, mut watches) = tokio::sync::mpsc::unbounded_channel();
        let cluster = serve(move |query| {
            if !query.contains("watch=1") {
                return (200, r#"{"metadata": {"resourceVersion": "7"}}"#);
            }
            match sender.send(Instant::now()) {
                Ok(()) => (200, ""),
                Err(_) => (500, ""),
            }
        });
        let cluster = cluster.await;
        let start = Instant::now();
        tokio::spawn(async move { cluster.watch(&Collection::all(Kind::Pv), &mut |_| {}).await });
        watches.recv().await.unwrap();
        assert!(watches.recv().await.unwrap() >= start + BETWEEN_WATCHES);
    }

    #[tokio::test]
    async fn an_expired_continue_token_restarts_the_list_and_never_ends_it_short() {
        let expired = Arc::new(AtomicBool::new(true));
        let cluster = serve(move |query| {
            if !query.ends_with("continue=a%2Bb") {
                (200, r#"{"metadata": {"continue": "a+b"}, "items": [1]}"#)
            } else if expired.swap(false, Ordering::SeqCst) {
                (410, r#"{"status": "Failure", "code": 410}"#)
            } else {
                (
                    200,
                    r#"{"metadata": {"resourceVersion": "7"}, "items": [2]}"#,
                )
            }
        });
        let cluster = cluster.await;
        let (sender, mut seen) = tokio::sync::mpsc::unbounded_channel();
        tokio::spawn(async move {
            cluster
                .watch(&Collection::all(Kind::Pv), &mut |event| {
                    drop(sender.send(format!("{event:?}")))
                })
                .await
        });
        for expected in [
            "ListStarted",
            "Present(\"1\")",
            "ListStarted",
            "Present(\"1\")",
            "Present(\"2\")",
            "ListEnded",
        ] {
            assert_eq!(seen.recv().await.unwrap(), expected);
        }
    }
}

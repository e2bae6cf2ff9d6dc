//! Posts Events in the background, so that no work waits for them.

use super::{ApiError, Cluster};
use holdfast_plan::base::names;
use holdfast_plan::base::object::Notice;
use http::Method;
use serde_json::json;
use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};
use tokio::sync::{mpsc, oneshot};

/// A notice that keeps coming is renewed this often: well within the hour after which Kubernetes forgets it.
const RENEWAL: Duration = Duration::from_secs(20 * 60);
const BACKLOG: usize = 8192;
const LONGEST_MESSAGE: usize = 1024;
const ATTEMPTS: u32 = 5;
/// An Event costs the API server about as much as the write that it tells of, so routine ones wait for a lull.
const LULL: Duration = Duration::from_millis(100);
const LONGEST_HOLD: Duration = Duration::from_secs(2);

enum Order {
    Post(Box<Notice>),
    Flush(oneshot::Sender<()>),
}

#[derive(Clone)]
pub struct Events(mpsc::Sender<Order>);

impl Events {
    /// `component` is `agent` or `controller`; `instance` is the node or the pod.
    pub fn start(cluster: Cluster, component: &str, instance: &str) -> Self {
        let (sender, orders) = mpsc::channel(BACKLOG);
        let source = json!({"component": format!("holdfast-{component}"), "host": instance});
        tokio::spawn(post_all(cluster, source, orders));
        Self(sender)
    }

    /// Logs and posts the notice. Repeats of the same one are dropped, so callers need not remember what they said.
    pub fn post(&self, notice: Notice) {
        if self.0.try_send(Order::Post(Box::new(notice))).is_err() {
            tracing::debug!("too many Events are waiting; dropped one");
        }
    }

    /// Waits, briefly, until what was posted has been sent.
    pub async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        if self.0.try_send(Order::Flush(done)).is_ok() {
            let _ = tokio::time::timeout(Duration::from_secs(2), flushed).await;
        }
    }
}

/// The next order and, for as long as the last is routine, those that follow it closely. Empty once no more can come.
async fn gather(
    orders: &mut mpsc::Receiver<Order>,
    lull: Duration,
    longest: Duration,
) -> VecDeque<Order> {
    let mut gathered = VecDeque::from_iter(orders.recv().await);
    let began = Instant::now();
    while matches!(gathered.back(), Some(Order::Post(notice)) if notice.routine)
        && began.elapsed() < longest
        && let Ok(Some(order)) = tokio::time::timeout(lull, orders.recv()).await
    {
        gathered.push_back(order);
    }
    gathered
}

async fn post_all(cluster: Cluster, source: serde_json::Value, mut orders: mpsc::Receiver<Order>) {
    let mut posted = HashMap::<String, Instant>::new();
    let mut swept = Instant::now();
    let mut gathered = VecDeque::new();
    loop {
        if gathered.is_empty() {
            gathered = gather(&mut orders, LULL, LONGEST_HOLD).await;
        }
        let Some(order) = gathered.pop_front() else {
            return;
        };
        let notice = match order {
            Order::Post(notice) => notice,
            Order::Flush(done) => {
                let _ = done.send(());
                continue;
            }
        };
        if swept.elapsed() > RENEWAL {
            posted.retain(|_, at| at.elapsed() < RENEWAL);
            swept = Instant::now();
        }
        let about = &notice.about;
        let reason = notice.reason;
        // An agent may not renew another node's Event, while the controller's replicas share theirs.
        let node = source["host"]
            .as_str()
            .filter(|_| source["component"] == "holdfast-agent");
        let words = [&about.key.name, &about.uid, reason, &notice.message];
        let id = names::digest(&Vec::from_iter(words.into_iter().chain(node)));
        if posted.get(&id).is_some_and(|at| at.elapsed() < RENEWAL) {
            continue;
        }
        log(&notice);
        match post_with_retries(&cluster, &source, &notice, &id).await {
            Ok(()) => {
                posted.insert(id, Instant::now());
            }
            Err(error) => tracing::warn!(%error, reason, "cannot post an Event"),
        }
    }
}

fn log(notice: &Notice) {
    let kind = notice.about.kind.as_str();
    let object = &notice.about.key;
    let reason = notice.reason;
    if notice.warning {
        tracing::warn!(kind, %object, reason, "{}", notice.message);
    } else {
        tracing::info!(kind, %object, reason, "{}", notice.message);
    }
}

async fn post_with_retries(
    cluster: &Cluster,
    source: &serde_json::Value,
    notice: &Notice,
    id: &str,
) -> Result<(), ApiError> {
    for attempt in 1..ATTEMPTS {
        match post(cluster, source, notice, id).await {
            Err(error) if error.is_transient() => {
                tokio::time::sleep(Duration::from_secs(attempt.into())).await;
            }
            outcome => return outcome,
        }
    }
    post(cluster, source, notice, id).await
}

async fn post(
    cluster: &Cluster,
    source: &serde_json::Value,
    notice: &Notice,
    id: &str,
) -> Result<(), ApiError> {
    let about = &notice.about;
    let namespace = if about.key.namespace.is_empty() {
        "default"
    } else {
        &about.key.namespace
    };
    let path = format!("/api/v1/namespaces/{namespace}/events");
    let name = format!("holdfast.{id}");
    let now = format!("{:.0}", jiff::Timestamp::now());
    let event = json!({
        "metadata": {"name": name},
        "involvedObject": {
            "apiVersion": about.kind.api_version(),
            "kind": about.kind.as_str(),
            "namespace": about.key.namespace,
            "name": about.key.name,
            "uid": about.uid,
        },
        "type": if notice.warning { "Warning" } else { "Normal" },
        "reason": notice.reason,
        "message": notice.message[..notice.message.floor_char_boundary(LONGEST_MESSAGE)],
        "source": source,
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    });
    match cluster.request(Method::POST, &path, Some(&event)).await {
        Ok(_) => Ok(()),
        Err(error) if error.code() == Some(409) => {
            let path = format!("{path}/{name}");
            let renewal = json!({"lastTimestamp": now});
            cluster
                .request(Method::PATCH, &path, Some(&renewal))
                .await?;
            Ok(())
        }
        Err(error) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use holdfast_plan::base::object::{Kind, ObjectRef};

    #[tokio::test]
    async fn routine_notices_wait_for_a_lull_a_limit_or_any_other_notice() {
        let (sender, mut orders) = mpsc::channel(8);
        let events = Events(sender);
        for routine in [false, true, true, false, true, true, true] {
            let mut notice =
                Notice::normal(ObjectRef::new(Kind::Pv, "", "pv", "uid"), "Reason", "");
            notice.routine = routine;
            events.post(notice);
        }
        let never = Duration::MAX;
        let at_once = Duration::ZERO;
        for (lull, longest, count) in [
            (never, never, 1),
            (never, never, 3),
            (never, at_once, 1),
            (at_once, never, 2),
        ] {
            assert_eq!(gather(&mut orders, lull, longest).await.len(), count);
        }
    }
}

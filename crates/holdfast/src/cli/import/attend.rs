//! The command's part in an import: it runs the reader that is missing, and introduces it to the agent.

use crate::cluster::{ApiError, Cluster, object_path};
use anyhow::Context;
use holdfast_plan::base::object::{Key, Kind};
use holdfast_plan::engine::{Guard, Step, Write};
use holdfast_plan::model::{Claim, Pod, View, Volume};
use holdfast_plan::rules::import::reader::{self, Container, Readers, Role};
use holdfast_plan::rules::import::{Import, parking};
use http::Method;
use serde_json::Value;
use std::net::{IpAddr, SocketAddr};

pub async fn read<T: View>(cluster: &Cluster, key: &Key) -> anyhow::Result<Option<T>> {
    let json = cluster.get(T::KIND, key).await;
    let json = json.with_context(|| format!("reading {} {key}", T::KIND.as_str()))?;
    Ok(json.as_deref().map(T::parse).transpose()?)
}

#[derive(Default)]
pub struct Attendance {
    pub may_leave: bool,
    /// Why a reader does not run.
    pub trouble: Option<String>,
}

pub async fn attend(
    cluster: &Cluster,
    volume: &Volume,
    import: &Import,
    container: &Container,
) -> anyhow::Result<Attendance> {
    let mut pods: Vec<(Pod, Value)> = Vec::new();
    for role in Role::ALL {
        let key = import.key_of(&role.pod_name(volume.name()));
        if let Some(json) = cluster.get(Kind::Pod, &key).await? {
            pods.push((Pod::parse(&json)?, serde_json::from_str(&json)?));
        }
    }
    let find = |name: &str| pods.iter().find(|(pod, _)| pod.name() == name);
    let readers = Readers::of(volume, import, |name| find(name).map(|(pod, _)| pod));
    let unknown = readers.current().filter(|pod| !readers.is_introduced(pod));
    let mut step = Step::idle();
    if let Some((role, agents_key)) = readers.missing() {
        let uid = Some(volume.meta.uid.as_str());
        let pod = reader::pod(import, volume.name(), uid, role, agents_key, container);
        let before = match role {
            Role::Draft => None,
            Role::Last => bind_stand_in(cluster, volume, import).await?,
        };
        step = before.unwrap_or_else(|| Write::create(Kind::Pod, pod).into());
    } else if let Some((pod, object)) = unknown.and_then(|pod| find(pod.name()))
        && let Some(address) = address_of(object)
        && let Some(fingerprint) = announced_key(cluster, pod).await?
    {
        step = readers.introduce(pod, address.to_string(), fingerprint);
    }
    cluster
        .apply(&step.guard(Guard::unchanged(volume)), &mut |_, _| {})
        .await?;
    Ok(Attendance {
        may_leave: readers.need_no_command(),
        trouble: pods
            .iter()
            .find_map(|(pod, object)| trouble_with(pod, object)),
    })
}

/// Nothing once it is bound. The kubelet would leave a pod that came sooner waiting for ten seconds.
async fn bind_stand_in(
    cluster: &Cluster,
    volume: &Volume,
    import: &Import,
) -> anyhow::Result<Option<Step>> {
    let key = import.key_of(&parking::stand_in_name(volume.name()));
    if let Some(existing) = read::<Claim>(cluster, &key).await? {
        return Ok((!existing.bound).then(Step::idle));
    }
    let old: Option<Claim> = read(cluster, &import.claim_key()).await?;
    let manifest =
        old.map(|old| reader::stand_in(import, volume.name(), Some(&volume.meta.uid), &old));
    let creation = manifest.map(|it| Step::from(Write::create(Kind::Claim, it)));
    Ok(Some(creation.unwrap_or_default()))
}

fn address_of(pod: &Value) -> Option<SocketAddr> {
    let address: IpAddr = pod["status"]["podIP"].as_str()?.parse().ok()?;
    (pod["status"]["phase"] == "Running").then_some(SocketAddr::new(address, reader::PORT))
}

/// The key never leaves the reader, and its fingerprint comes through the API server.
async fn announced_key(cluster: &Cluster, pod: &Pod) -> anyhow::Result<Option<String>> {
    let path = object_path(Kind::Pod, pod.key(), "log");
    let path = format!("{path}?container={}&limitBytes=4096", reader::CONTAINER);
    let log = match cluster.request(Method::GET, &path, None).await {
        // The container has yet to start, or is gone.
        Err(ApiError::Refused {
            code: 400 | 404, ..
        }) => return Ok(None),
        answer => answer.with_context(|| format!("reading the log of pod {}", pod.key()))?,
    };
    let mut lines = log.split_inclusive('\n');
    let key = lines.find_map(|line| line.strip_prefix(reader::ANNOUNCEMENT)?.strip_suffix('\n'));
    Ok(key.map(String::from))
}

fn trouble_with(pod: &Pod, object: &Value) -> Option<String> {
    let state = &object["status"]["containerStatuses"][0]["state"];
    let causes = [&state["waiting"], &state["terminated"], &object["status"]];
    let cause = causes.iter().find_map(|it| it["message"].as_str())?;
    (!pod.meta.deleting).then(|| format!("pod {}: {}", pod.name(), cause.trim()))
}

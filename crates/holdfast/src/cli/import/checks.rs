//! What the API server is asked before an import, so that a refusal does not come while the pods are down.

use crate::cli::Exit;
use crate::cluster::{ApiError, Cluster};
use anyhow::Context;
use holdfast_plan::base::names;
use holdfast_plan::base::object::{Key, Kind};
use holdfast_plan::model::{Meta, View, World};
use holdfast_plan::rules::import::owners::{self, Owner};
use holdfast_plan::rules::import::preflight::{self, Plan};
use holdfast_plan::rules::import::reader::{self, Container, Role};
use holdfast_plan::rules::import::{Import, Sharing};
use holdfast_plan::rules::workload::stateful_set_of;
use http::Method;
use serde_json::{Value, json};

async fn try_to_create(cluster: &Cluster, kind: Kind, mut object: Value) -> Result<(), ApiError> {
    let path = kind.path(object["metadata"]["namespace"].as_str().unwrap_or_default());
    object["apiVersion"] = kind.api_version().into();
    object["kind"] = kind.as_str().into();
    let answer = cluster
        .request(Method::POST, &(path + "?dryRun=All"), Some(&object))
        .await;
    match answer {
        // That is found out after admission.
        Err(error) if error.code() == Some(409) => Ok(()),
        answer => answer.map(drop),
    }
}

/// The chart notes it on an object that no tenant can write.
async fn installed_image(cluster: &Cluster) -> anyhow::Result<String> {
    let driver = cluster
        .get(Kind::CsiDriver, &Key::global(names::DRIVER))
        .await;
    let driver = driver.context("reading Holdfast's CSIDriver")?;
    let meta = driver.as_deref().map(Meta::of_json).transpose()?;
    let image = meta
        .as_ref()
        .and_then(|it| it.annotations.get(names::IMAGE));
    let image = image.ok_or_else(|| {
        Exit::Failed.because("the cluster's Holdfast is too old to import; upgrade it")
    })?;
    Ok(image.into())
}

/// The reader's container, if the user may run it in the claim's namespace.
pub async fn container(
    cluster: &Cluster,
    import: &Import,
    id: &str,
    image: Option<&str>,
) -> anyhow::Result<Container> {
    let container = Container {
        image: match image {
            Some(image) => image.into(),
            None => installed_image(cluster).await?,
        },
    };
    let pod = reader::pod(import, id, None, Role::Draft, "", &container);
    let answer = try_to_create(cluster, Kind::Pod, pod).await;
    let namespace = &import.claim.namespace;
    answer.with_context(|| {
        if import.sys_admin {
            format!("--sys-admin needs a pod in namespace {namespace} that runs as root with SYS_ADMIN, which only the privileged Pod Security level allows")
        } else {
            format!("an import needs a pod in namespace {namespace} that runs as root, which the baseline Pod Security level allows")
        }
    })?;
    Ok(container)
}

pub async fn check_writes(cluster: &Cluster, plan: &Plan<'_>) -> anyhow::Result<()> {
    let volume = json!({"metadata": {"name": plan.id}, "spec": plan.spec});
    let answer = try_to_create(cluster, Kind::NodeVolume, volume).await;
    answer.context("an import needs the right to create NodeVolumes")?;
    let next = preflight::next_claim(plan.claim, &plan.import, &plan.id, &plan.spec);
    let answer = try_to_create(cluster, Kind::Claim, next).await;
    answer.context("the new claim would be refused beside the old one; raise a quota for the time being, or mend the cause")?;
    if plan.import.sharing != Sharing::OneNode {
        let stand_in = reader::stand_in(&plan.import, &plan.id, None, plan.claim);
        let answer = try_to_create(cluster, Kind::Claim, stand_in).await;
        answer.context("the last pass needs a second claim of the old class for a while")?;
    }
    Ok(())
}

/// Those that the controller's view of the cluster cannot give.
pub async fn warnings(cluster: &Cluster, plan: &Plan<'_>) -> Vec<String> {
    let policy = fs_group_policy(cluster, plan).await;
    let mut warnings = Vec::from_iter(plan.fs_group_warning(policy.as_deref()));
    if !plan.import.sys_admin {
        warnings.push(
            "without --sys-admin, trusted.* attributes are not copied, and the last pass \
             reads the whole of each file that has changed"
                .into(),
        );
    }
    warnings
}

/// Nothing stands for Kubernetes' default.
async fn fs_group_policy(cluster: &Cluster, plan: &Plan<'_>) -> Option<String> {
    let key = Key::global(plan.pv.manifest()["spec"]["csi"]["driver"].as_str()?);
    let json = cluster.get(Kind::CsiDriver, &key).await.ok()??;
    let driver: Value = serde_json::from_str(&json).ok()?;
    Some(driver["spec"]["fsGroupPolicy"].as_str()?.into())
}

pub async fn owners(
    cluster: &Cluster,
    world: &World,
    plan: &Plan<'_>,
) -> anyhow::Result<Vec<Owner>> {
    let mut set = None;
    // The view of a StatefulSet has no annotations.
    if let Some((view, _)) = stateful_set_of(world, plan.claim) {
        let json = cluster.get(Kind::StatefulSet, view.key()).await;
        let json = json.with_context(|| format!("reading StatefulSet {}", view.key()))?;
        set = json.as_deref().map(Meta::of_json).transpose()?;
    }
    let class = plan.spec.storage_class.as_deref().unwrap_or_default();
    Ok(owners::of(&plan.claim.meta, set.as_ref(), class))
}

//! `clone`: a new claim with a copy of another's data, in the same namespace or another.

use super::confirm::Confirmation;
use super::connection::{self, Connection, claim_name, node_name};
use super::output::Output;
use super::table::Table;
use super::terminal::Palette;
use super::{Exit, terminal, wait};
use crate::cluster::{Cluster, StepError, object_path};
use anyhow::Context;
use holdfast_plan::base::object::{Key, Kind};
use holdfast_plan::base::{duration, names, quantity};
use holdfast_plan::model::{Claim, Pv, View};
use holdfast_plan::rules::clone_grant;
use http::Method;
use serde_json::{Value, json};
use std::time::Duration;

/// Others write to the source claim too.
const GRANT_TRIES: u32 = 5;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The claim to copy
    #[arg(value_parser = claim_name)]
    claim: String,
    /// The new claim's name
    #[arg(value_parser = claim_name)]
    new: String,
    /// The new claim's namespace, instead of the source's
    #[arg(long, value_name = "NAMESPACE", value_parser = connection::namespace)]
    to_namespace: Option<String>,
    /// Copy now, to this node, instead of when and where the new claim's first pod is scheduled
    #[arg(long, value_name = "NODE", value_parser = node_name)]
    to: Option<String>,
    /// The new claim's class, instead of the source's
    #[arg(long)]
    class: Option<String>,
    /// The new claim's size, instead of the source's
    #[arg(long, value_parser = quantity::parse)]
    size: Option<u64>,
    /// Return once the claim has been created
    #[arg(long)]
    no_wait: bool,
    /// Stop waiting after this long; the copy goes on
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = duration::parse, conflicts_with = "no_wait")]
    timeout: Duration,
    #[command(flatten)]
    confirmation: Confirmation,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    output: Output,
}

pub async fn run(options: Options) -> anyhow::Result<Exit> {
    let client = options.connection.connect().await?;
    let cluster = Cluster::from(client.clone());
    let from = Key::new(cluster.default_namespace(), &options.claim);
    let namespace = options.to_namespace.as_ref().unwrap_or(&from.namespace);
    let key = Key::new(namespace, &options.new);
    let crosses = key.namespace != from.namespace;

    let source = read_source(&cluster, &from).await?;
    let manifest = options.manifest(&source, &key)?;
    let begun = read_earlier_try(&cluster, &key, &manifest).await?;
    if crosses {
        check_may_grant(&cluster, &from).await?;
    }
    if begun.is_none() {
        check_may_create(&cluster, &key, &manifest).await?;
    }
    options.show(&from, &key, &manifest)?;
    let question = format!("Create claim {key} with the data of {from}?");
    if !options.confirmation.ask_if_attended(&question)? {
        return Ok(Exit::Fine);
    }

    let clone = match begun {
        Some(clone) => clone,
        None => create(&cluster, &key, &manifest).await?,
    };
    if crosses && clone.is_pending() {
        grant(&cluster, &source, &clone).await?;
    }
    terminal::note(&format!("Claim {key} is a clone of {from}."));
    if options.no_wait {
        return Ok(Exit::Fine);
    }
    wait::for_copies(
        &client,
        vec![key],
        options.to.is_some(),
        Some(options.timeout),
    )
    .await
}

impl Options {
    fn manifest(&self, source: &Claim, key: &Key) -> anyhow::Result<Value> {
        let least = source.request.unwrap_or(source.capacity);
        if self.size.is_some_and(|size| size < least) {
            return Err(Exit::BadInput.because(format!(
                "a clone cannot be smaller than its source; ask for at least {}",
                quantity::human(least)
            )));
        }
        let mut manifest = json!({
            "apiVersion": Kind::Claim.api_version(),
            "kind": Kind::Claim.as_str(),
            "metadata": {"namespace": key.namespace, "name": key.name},
            "spec": {
                "storageClassName": self.class.as_ref().or(source.class.as_ref()),
                "accessModes": source.access_modes,
                "volumeMode": if source.block { "Block" } else { "Filesystem" },
                "resources": {"requests": {"storage": quantity::exact(self.size.unwrap_or(least))}},
                "dataSourceRef": clone_grant::reference(source.key(), &key.namespace),
            },
        });
        if let Some(node) = &self.to {
            manifest["metadata"]["annotations"] = json!({names::SELECTED_NODE: node});
        }
        Ok(manifest)
    }

    fn show(&self, from: &Key, key: &Key, manifest: &Value) -> anyhow::Result<()> {
        let spec = &manifest["spec"];
        let text = |palette: Palette| {
            let mut table = Table::new(&["NAMESPACE", "CLAIM", "SIZE", "CLASS", "SOURCE"]);
            let word = |value: &Value| value.as_str().unwrap_or_default().to_owned();
            let cells = [
                &key.namespace,
                &key.name,
                &word(&spec["resources"]["requests"]["storage"]),
                &word(&spec["storageClassName"]),
                &from.to_string(),
            ];
            table.row(cells.into_iter().map(Into::into).collect());
            table.render(palette)
        };
        self.output.print(manifest, text)
    }
}

async fn read_claim(cluster: &Cluster, key: &Key) -> anyhow::Result<Option<Claim>> {
    let json = cluster.get(Kind::Claim, key).await;
    let json = json.with_context(|| format!("reading claim {key}"))?;
    Ok(json.as_deref().map(Claim::parse).transpose()?)
}

async fn read_source(cluster: &Cluster, key: &Key) -> anyhow::Result<Claim> {
    let Some(source) = read_claim(cluster, key).await? else {
        return Err(Exit::BadInput.because(format!("there is no claim {key}; see kubectl get pvc")));
    };
    let pv = source.volume_name.as_deref();
    let Some(pv) = pv.filter(|_| source.bound && !source.meta.deleting) else {
        return Err(Exit::Failed.because(format!("claim {key} is not bound, or is being deleted")));
    };
    // Someone who may not read PVs hears the same from the controller.
    if let Ok(Some(json)) = cluster.get(Kind::Pv, &Key::global(pv)).await
        && Pv::parse(&json)?.volume_id().is_none()
    {
        return Err(Exit::Failed.because(format!("claim {key} is not on a Holdfast volume")));
    }
    Ok(source)
}

/// A command that is run again takes up the claim that it made before.
async fn read_earlier_try(
    cluster: &Cluster,
    key: &Key,
    manifest: &Value,
) -> anyhow::Result<Option<Claim>> {
    let Some(existing) = read_claim(cluster, key).await? else {
        return Ok(None);
    };
    let wanted = Claim::parse(&manifest.to_string())?;
    if existing.source != wanted.source || !existing.is_pending() {
        return Err(Exit::Failed.because(format!("claim {key} exists; choose another name")));
    }
    Ok(Some(existing))
}

/// Asked first, so that a refusal leaves no claim behind that could never be filled.
async fn check_may_grant(cluster: &Cluster, source: &Key) -> anyhow::Result<()> {
    let path = object_path(Kind::Claim, source, "") + "?dryRun=All";
    let answer = cluster
        .request(Method::PATCH, &path, Some(&json!({})))
        .await;
    answer.with_context(|| {
        format!("a clone in another namespace needs the right to patch claim {source}")
    })?;
    Ok(())
}

async fn check_may_create(cluster: &Cluster, key: &Key, manifest: &Value) -> anyhow::Result<()> {
    let path = Kind::Claim.path(&key.namespace) + "?dryRun=All";
    let answer = cluster.request(Method::POST, &path, Some(manifest)).await;
    answer.with_context(|| format!("creating claim {key}"))?;
    Ok(())
}

async fn create(cluster: &Cluster, key: &Key, manifest: &Value) -> anyhow::Result<Claim> {
    let created = cluster.create(Kind::Claim, &key.namespace, manifest).await;
    let created = created.with_context(|| format!("creating claim {key}"))?;
    Ok(Claim::parse(&created)?)
}

async fn grant(cluster: &Cluster, shown: &Claim, clone: &Claim) -> anyhow::Result<()> {
    let key = shown.key();
    let mut tries = 1;
    loop {
        let source = read_claim(cluster, key).await?;
        let source = source.filter(|source| source.meta.uid == shown.meta.uid);
        let source = source.with_context(|| format!("claim {key} has been deleted"))?;
        if clone_grant::is_granted(&source, clone) {
            return Ok(());
        }
        let step = clone_grant::grant(&source, clone).into();
        match cluster.apply(&step, &mut |_, _| {}).await {
            Err(StepError::Stale(_)) if tries < GRANT_TRIES => tries += 1,
            outcome => return outcome.context("allowing the clone; the same command tries again"),
        }
    }
}

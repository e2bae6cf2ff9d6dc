//! `move`, `drain` and `rebalance`. All show what the controller's own preflight says, create VolumeMoves, and follow them.

mod cargo;
pub mod claim;
mod disk;
pub mod drain;
pub mod failover;
pub mod follow;
mod pulling;
pub mod rebalance;
mod snapshots;

use super::confirm::Confirmation;
use super::connection::{Connection, Selection, node_name};
use super::output::Output;
use super::table::Table;
use super::terminal::Palette;
use super::{Exit, decide, terminal};
use crate::cluster::{ApiError, Cluster, Collection, Seen};
use holdfast_plan::api::transfer::VolumeMoveSpec;
use holdfast_plan::base::object::{Key, Kind};
use holdfast_plan::base::{duration, quantity};
use holdfast_plan::engine::Engine;
use holdfast_plan::model::{Meta, Move, View, World};
use holdfast_plan::planners::copies::evacuation::Departure;
use holdfast_plan::planners::moves::MovePlan;
use serde_json::{Value, json};
use std::time::{Duration, Instant};

#[derive(Debug, clap::Args)]
struct Flags {
    /// The target node, instead of the one with the most room on which the pod could run
    #[arg(long, value_name = "NODE", value_parser = node_name)]
    to: Option<String>,
    /// The pool on the target, instead of the one with the present pool's name
    #[arg(long)]
    pool: Option<String>,
    /// The most bytes a second for each volume, such as 50Mi
    #[arg(long, value_name = "RATE", value_parser = quantity::parse)]
    bandwidth: Option<u64>,
    /// How long the old copy stays in the trash [default: 24h]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    keep_old: Option<Duration>,
    /// Undo a move that makes no progress for this long [default: 5m]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    stall_timeout: Option<Duration>,
    /// Evict even a pod that no controller will create again, or whose Job would count that as a failure
    #[arg(long)]
    force: bool,
    /// Delete the pods instead of evicting them, so that no disruption budget holds the move
    #[arg(long)]
    ignore_budgets: bool,
    /// Return once the move has been ordered
    #[arg(long)]
    no_wait: bool,
    /// Stop waiting after this long; the move goes on
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, conflicts_with = "no_wait")]
    timeout: Option<Duration>,
    #[command(flatten)]
    confirmation: Confirmation,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    output: Output,
}

/// What the plan of a disk's drain or of a rebalance shows beside its moves.
struct Aside {
    table: Option<Table>,
    /// An object, whose fields join the plan's.
    data: Value,
}

/// The claims that `-n` and `-l` leave to a command that otherwise takes those of all namespaces.
struct Narrowing {
    namespace: Option<String>,
    labelled: Option<Vec<Key>>,
}

impl Narrowing {
    async fn read(cluster: &Cluster, selection: &Selection, flags: &Flags) -> anyhow::Result<Self> {
        let namespace = flags.connection.namespace.clone();
        let labelled = match &selection.selector {
            Some(selector) => Some(labelled_claims(cluster, selector).await?),
            None => None,
        };
        Ok(Self {
            namespace: namespace.filter(|_| !selection.all_namespaces),
            labelled,
        })
    }

    fn allows(&self, claim: &Key) -> bool {
        let namespace = self.namespace.as_ref();
        namespace.is_none_or(|only| *only == claim.namespace)
            && self.labelled.as_ref().is_none_or(|all| all.contains(claim))
    }
}

impl Flags {
    fn spec(&self, claim: &str) -> anyhow::Result<VolumeMoveSpec> {
        let spec = VolumeMoveSpec {
            claim: claim.into(),
            to: self.to.clone(),
            pool: self.pool.clone(),
            from_pools: Vec::new(),
            bandwidth: self.bandwidth.map(quantity::exact),
            keep_old: self.keep_old.map(duration::format),
            stall_timeout: self.stall_timeout.map(duration::format),
            force: self.force,
            ignore_budgets: self.ignore_budgets,
            cancel: false,
        };
        holdfast_plan::planners::moves::check(&spec).map_err(|why| Exit::BadInput.because(why))?;
        Ok(spec)
    }

    fn deadline(&self) -> Option<Instant> {
        Instant::now().checked_add(self.timeout?)
    }

    fn show(&self, plan: &MovePlan) -> anyhow::Result<()> {
        self.show_beside(std::slice::from_ref(plan), &[], &[], None)
    }

    /// Shows the plan: as data if that is all there will be, and otherwise as text beside the data to come.
    fn show_beside(
        &self,
        plans: &[MovePlan],
        departures: &[Departure],
        left: &[String],
        aside: Option<Aside>,
    ) -> anyhow::Result<()> {
        let text = |palette| {
            let of_claims = (!plans.is_empty()).then(|| table(plans, palette));
            let of_snapshots =
                (!departures.is_empty()).then(|| snapshots::table(departures, palette));
            let other = aside.as_ref().and_then(|aside| aside.table.as_ref());
            let tables = [of_claims, of_snapshots, other.map(|it| it.render(palette))];
            Vec::from_iter(tables.into_iter().flatten()).join("\n")
        };
        if self.output.is_data() && !self.confirmation.dry_run {
            for line in text(Palette::default()).lines() {
                terminal::note(line);
            }
        } else {
            let moves: Vec<Value> = plans.iter().map(as_data).collect();
            let snapshots: Vec<Value> = departures.iter().map(snapshots::as_data).collect();
            let mut data = aside.as_ref().map_or(json!({}), |aside| aside.data.clone());
            data["moves"] = moves.into();
            data["snapshots"] = snapshots.into();
            data["left"] = left.into();
            self.output.print(&data, text)?;
        }
        for plan in plans {
            for warning in &plan.warnings {
                terminal::note(&format!(
                    "Warning for {}/{}: {warning}",
                    plan.namespace, plan.claim
                ));
            }
            for cause in &plan.downtime.causes {
                terminal::note(&format!("Longer downtime in {}: {cause}", plan.namespace));
            }
        }
        for why in left {
            terminal::note(&format!("Not moved: {why}"));
        }
        Ok(())
    }
}

fn table(plans: &[MovePlan], palette: Palette) -> String {
    let headings = [
        "NAMESPACE",
        "CLAIM",
        "SIZE",
        "FROM",
        "TO",
        "WORKLOAD",
        "RESTARTS",
        "DOWNTIME",
        "FROM-DISK",
        "TO-DISK",
    ];
    let is_about_disks = |plan: &MovePlan| plan.from == plan.to || !plan.from_pools.is_empty();
    let hidden = if plans.iter().any(is_about_disks) {
        0
    } else {
        2
    };
    let mut table = Table::new(&headings[..headings.len() - hidden]);
    for plan in plans {
        for ((moved, spec), [from_disk, to_disk]) in plan.volumes.iter().zip(&plan.disks) {
            let size = quantity::human(spec.size_bytes);
            let pods = plan.pods.join(",");
            let downtime = duration::format(Duration::from_secs(plan.downtime.seconds));
            let cells = [
                &plan.namespace,
                &moved.claim,
                &size,
                &plan.from,
                &plan.to,
                &plan.workload,
                &pods,
                &format!("~{downtime}"),
                from_disk,
                to_disk,
            ];
            table.row(cells.into_iter().map(Into::into).collect());
        }
    }
    table.render(palette)
}

fn as_data(plan: &MovePlan) -> Value {
    let claims = plan
        .volumes
        .iter()
        .zip(&plan.disks)
        .map(|((moved, spec), [from, to])| {
            json!({"name": moved.claim, "sizeBytes": spec.size_bytes, "fromDisk": from, "toDisk": to})
        });
    json!({
        "namespace": plan.namespace,
        "claims": claims.collect::<Vec<_>>(),
        "from": plan.from,
        "to": plan.to,
        "workload": plan.workload,
        "pods": plan.pods,
        "warnings": plan.warnings,
        "estimatedDowntime": plan.downtime,
    })
}

fn failed(step: &str, error: ApiError) -> anyhow::Error {
    let remedy = if error.code() == Some(404) {
        " (is Holdfast installed?)"
    } else {
        ""
    };
    anyhow::Error::from(error).context(format!("{step}{remedy}"))
}

fn check_node(world: &World, node: &str) -> anyhow::Result<()> {
    if world.nodes.named(node).is_none() {
        let why = format!("there is no node {node}; see kubectl get nodes");
        return Err(Exit::BadInput.because(why));
    }
    Ok(())
}

/// The cluster as the controller sees it, read once.
async fn observe(cluster: &Cluster) -> anyhow::Result<Engine> {
    use Kind::*;
    let kinds = [
        VolumeMove,
        NodeVolume,
        NodeInventory,
        Node,
        Pod,
        Claim,
        Pv,
        Class,
        StatefulSet,
    ];
    let mut engine = decide::observe(cluster, &kinds, "").await?;
    decide::observe_if_allowed(&mut engine, cluster, &[Budget]).await?;
    Ok(engine)
}

/// Orders the move that was shown, to the node that was shown.
async fn order(cluster: &Cluster, plan: &MovePlan, spec: VolumeMoveSpec) -> anyhow::Result<Key> {
    let stem = spec.claim[..spec.claim.len().min(50)]
        .trim_end_matches(['.', '-'])
        .to_owned();
    let spec = VolumeMoveSpec {
        to: Some(plan.to.clone()),
        from_pools: plan.from_pools.clone(),
        ..spec
    };
    let object = json!({
        "apiVersion": Kind::VolumeMove.api_version(),
        "kind": Move::KIND.as_str(),
        "metadata": {"generateName": format!("{stem}-")},
        "spec": spec,
    });
    let created = cluster
        .create(Kind::VolumeMove, &plan.namespace, &object)
        .await
        .map_err(|error| failed("creating the VolumeMove", error))?;
    Ok(Meta::of_json(&created)?.key)
}

async fn labelled_claims(cluster: &Cluster, selector: &str) -> anyhow::Result<Vec<Key>> {
    let mut keys = Vec::new();
    let claims = Collection {
        label_selector: selector.into(),
        ..Collection::all(Kind::Claim)
    };
    let mut take = |seen: Seen| {
        if let Seen::Present(json) = seen
            && let Ok(meta) = Meta::of_json(json)
        {
            keys.push(meta.key);
        }
    };
    cluster
        .list(&claims, &mut take)
        .await
        .map_err(|error| failed("listing claims", error))?;
    Ok(keys)
}

//! `trash`: lists, restores and purges data that no PV names.

use super::confirm::Confirmation;
use super::connection::{Connection, claim_name};
use super::decide::{carry_out, observe};
use super::output::Output;
use super::table::Table;
use super::{Exit, terminal};
use crate::cluster::Cluster;
use holdfast_plan::api::Health;
use holdfast_plan::base::object::{Key, Kind};
use holdfast_plan::base::quantity::human;
use holdfast_plan::base::refusal::Refusal;
use holdfast_plan::engine::Step;
use holdfast_plan::model::{View, Volume, World};
use holdfast_plan::planners::lifecycle::restore::{self, entries};
use serde_json::{Value, json};

#[derive(Debug, clap::Args)]
pub struct Options {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// List deleted, given-up and unowned volumes, of all namespaces unless -n is given
    List {
        /// Look in every namespace, even with -n
        #[arg(short = 'A', long)]
        all_namespaces: bool,
        #[command(flatten)]
        common: Common,
    },
    /// Bring a volume back as a bound claim, in its former namespace unless -n is given
    Restore {
        /// The volume's id, or the name of its former claim
        volume: String,
        /// The new claim's name, instead of the former one
        #[arg(long, value_parser = claim_name)]
        claim: Option<String>,
        #[command(flatten)]
        confirmation: Confirmation,
        #[command(flatten)]
        common: Common,
    },
    /// Erase volumes for good
    Purge {
        /// The volumes' ids, or the names of their former claims
        #[arg(
            value_name = "VOLUME",
            required_unless_present = "node",
            conflicts_with = "node"
        )]
        volumes: Vec<String>,
        /// All that is in the trash on this node
        #[arg(long)]
        node: Option<String>,
        /// For a node that will never return: drop the entries, and order no erase
        #[arg(long)]
        forget: bool,
        #[command(flatten)]
        confirmation: Confirmation,
        #[command(flatten)]
        common: Common,
    },
}

#[derive(Debug, clap::Args)]
struct Common {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(Options { action }: Options) -> anyhow::Result<Exit> {
    match action {
        Action::List {
            all_namespaces,
            common,
        } => list(all_namespaces, &common).await?,
        Action::Restore {
            volume,
            claim,
            confirmation,
            common,
        } => restore(&volume, claim.as_deref(), confirmation, &common).await?,
        Action::Purge {
            volumes,
            node,
            forget,
            confirmation,
            common,
        } => purge(&volumes, node.as_deref(), forget, confirmation, &common).await?,
    }
    Ok(Exit::Fine)
}

impl Common {
    /// Connects, and reads what makes up the trash together with the `other` kinds.
    async fn observe(&self, other: &[Kind]) -> anyhow::Result<(Cluster, World)> {
        let cluster = Cluster::from(self.connection.connect().await?);
        let mut kinds = vec![Kind::NodeVolume, Kind::Node, Kind::Pv];
        kinds.extend(other);
        let engine = observe(&cluster, &kinds, "").await?;
        Ok((cluster, engine.world))
    }

    fn namespace(&self) -> Option<&str> {
        self.connection.namespace.as_deref()
    }
}

async fn list(all_namespaces: bool, common: &Common) -> anyhow::Result<()> {
    let (_, world) = common.observe(&[]).await?;
    let namespace = if all_namespaces {
        None
    } else {
        common.namespace()
    };
    show(&world, &entries(&world, namespace), common.output)
}

async fn restore(
    name: &str,
    claim: Option<&str>,
    confirmation: Confirmation,
    common: &Common,
) -> anyhow::Result<()> {
    let (cluster, world) = common.observe(&[Kind::Class, Kind::Claim]).await?;
    let volume = find(&world, name, common.namespace())?;
    let former = volume.spec.claim.as_ref();
    let Some(claim) = claim.or(former.map(|former| former.name.as_str())) else {
        return Err(Exit::BadInput.because("the volume had no claim; name one with --claim"));
    };
    let former_namespace = former.map_or("default", |former| &former.namespace);
    let key = Key::new(common.namespace().unwrap_or(former_namespace), claim);
    let step = restore::restore(&world, volume, &key).map_err(|cause| refused(volume, cause))?;
    show(&world, &[volume], common.output)?;

    // Restoring destroys nothing, so there is no question to ask.
    let unasked = Confirmation {
        yes: true,
        ..confirmation
    };
    if unasked.ask("")? {
        carry_out(&cluster, &step).await?;
        terminal::note(&format!("Restored as claim {key}."));
    }
    Ok(())
}

async fn purge(
    names: &[String],
    node: Option<&str>,
    forget: bool,
    confirmation: Confirmation,
    common: &Common,
) -> anyhow::Result<()> {
    let (cluster, world) = common.observe(&[]).await?;
    let mut chosen = Vec::new();
    for name in names {
        chosen.push(find(&world, name, common.namespace())?);
    }
    if let Some(node) = node {
        let all = entries(&world, common.namespace());
        chosen.extend(all.into_iter().filter(|volume| volume.spec.node == node));
    }
    chosen.sort_by_key(|volume| volume.name());
    chosen.dedup_by_key(|volume| volume.name());

    let mut step = Step::idle();
    for volume in &chosen {
        let planned = if forget {
            restore::forget(&world, volume)
        } else {
            restore::purge(&world, volume)
        };
        step = step.and(planned.map_err(|cause| refused(volume, cause))?);
    }
    show(&world, &chosen, common.output)?;

    let verb = if forget { "Forget" } else { "Erase" };
    let question = format!("{verb} {} volume(s) for good?", chosen.len());
    if !chosen.is_empty() && confirmation.ask(&question)? {
        carry_out(&cluster, &step).await?;
    }
    Ok(())
}

fn refused(volume: &Volume, cause: Refusal) -> anyhow::Error {
    Exit::Failed.because(format!("{}: {cause}", volume.name()))
}

fn find<'a>(world: &'a World, name: &str, namespace: Option<&str>) -> anyhow::Result<&'a Volume> {
    if let Some(volume) = world.volumes.named(name) {
        return Ok(volume);
    }
    let mut by_claim = entries(world, namespace);
    by_claim.retain(|volume| {
        volume
            .spec
            .claim
            .as_ref()
            .is_some_and(|claim| claim.name == name)
    });
    match by_claim.as_slice() {
        [volume] => Ok(volume),
        [] => Err(Exit::BadInput.because(format!(
            "the trash has no {name}; see `kubectl holdfast trash list`"
        ))),
        several => {
            let ids: Vec<&str> = several.iter().map(|volume| volume.name()).collect();
            Err(Exit::BadInput.because(format!(
                "several volumes had a claim named {name}; give one of {}",
                ids.join(", ")
            )))
        }
    }
}

fn describe(world: &World, volume: &Volume) -> Value {
    let spec = &volume.spec;
    let entry = spec.fate().trash();
    let state = match world.nodes.named(&spec.node) {
        None => "NodeGone",
        Some(_) if spec.fate().has_erase_order() => "Erasing",
        Some(node) if !node.ready || volume.health() == Health::Offline => "Unreachable",
        Some(_) => "Kept",
    };
    json!({
        "id": volume.name(),
        "node": spec.node,
        "kind": spec.kind,
        "state": state,
        "namespace": spec.claim.as_ref().map(|claim| &claim.namespace),
        "claim": spec.claim.as_ref().map(|claim| &claim.name),
        "sizeBytes": spec.size_bytes,
        "usedBytes": volume.status.as_ref().and_then(|status| status.used_bytes),
        "path": volume.status.as_ref().and_then(|status| status.path.as_ref()),
        "reason": entry.map(|entry| entry.reason),
        "since": entry.map(|entry| &entry.since),
        "until": entry.and_then(|entry| entry.until.as_ref()),
    })
}

/// Each column's heading, and the field that it shows of what [`describe`] gives.
const COLUMNS: [(&str, &str); 11] = [
    ("ID", "id"),
    ("NAMESPACE", "namespace"),
    ("CLAIM", "claim"),
    ("NODE", "node"),
    ("SIZE", "sizeBytes"),
    ("USED", "usedBytes"),
    ("REASON", "reason"),
    ("STATE", "state"),
    ("UNTIL", "until"),
    ("SINCE", "since"),
    ("PATH", "path"),
];
const NARROW_COLUMNS: usize = 9;

fn cell(value: &Value) -> String {
    match value.as_u64() {
        Some(bytes) => human(bytes),
        None => value.as_str().unwrap_or_default().into(),
    }
}

fn show(world: &World, volumes: &[&Volume], output: Output) -> anyhow::Result<()> {
    let items: Vec<Value> = volumes
        .iter()
        .map(|volume| describe(world, volume))
        .collect();
    if items.is_empty() && !output.is_data() {
        terminal::note("Nothing is in the trash there.");
        return Ok(());
    }
    let headings = COLUMNS.map(|(heading, _)| heading);
    let shown = if output.is_wide() {
        COLUMNS.len()
    } else {
        NARROW_COLUMNS
    };
    let mut table = Table::new(&headings[..shown]);
    for item in &items {
        let cells = COLUMNS.map(|(_, field)| cell(&item[field]).into());
        table.row(cells.into());
    }
    output.print(&json!({"items": items}), |palette| table.render(palette))
}

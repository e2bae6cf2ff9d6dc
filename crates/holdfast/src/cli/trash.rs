//! `trash`: lists, restores and purges data that no PV names.

use super::confirm::Confirmation;
use super::connection::{Connection, claim_name};
use super::decide::{carry_out, observe};
use super::output::Output;
use super::table::Table;
use super::{Exit, terminal};
use crate::cluster::Cluster;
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
    let (Action::List { common, .. }
    | Action::Restore { common, .. }
    | Action::Purge { common, .. }) = &action;
    let cluster = Cluster::from(common.connection.connect().await?);
    let restoring: &[Kind] = if matches!(action, Action::Restore { .. }) {
        &[Kind::Class, Kind::Claim]
    } else {
        &[]
    };
    let world = observe(
        &cluster,
        &[&[Kind::NodeVolume, Kind::Node, Kind::Pv], restoring].concat(),
        "",
    )
    .await?
    .world;
    let namespace = common.connection.namespace.as_deref();
    let refused = |volume: &Volume, cause: Refusal| {
        Exit::Failed.because(format!("{}: {cause}", volume.name()))
    };
    match &action {
        Action::List { all_namespaces, .. } => show(
            &world,
            &entries(&world, namespace.filter(|_| !all_namespaces)),
            common.output,
        )?,
        Action::Restore {
            volume,
            claim,
            confirmation,
            ..
        } => {
            let volume = find(&world, volume, namespace)?;
            let former = volume.spec.claim.as_ref();
            let name = claim.as_ref().or(former.map(|former| &former.name));
            let name = name.ok_or_else(|| {
                Exit::BadInput.because("the volume had no claim; name one with --claim")
            })?;
            let key = Key::new(
                namespace
                    .or(former.map(|former| &*former.namespace))
                    .unwrap_or("default"),
                name,
            );
            let step =
                restore::restore(&world, volume, &key).map_err(|cause| refused(volume, cause))?;
            show(&world, &[volume], common.output)?;
            // Restoring destroys nothing, so there is no question to ask.
            if (Confirmation {
                yes: true,
                ..*confirmation
            })
            .ask("")?
            {
                carry_out(&cluster, &step).await?;
                terminal::note(&format!("Restored as claim {key}."));
            }
        }
        Action::Purge {
            volumes,
            node,
            forget,
            confirmation,
            ..
        } => {
            let mut chosen: Vec<&Volume> = volumes
                .iter()
                .map(|name| find(&world, name, namespace))
                .collect::<Result<_, _>>()?;
            chosen.extend(
                entries(&world, namespace)
                    .into_iter()
                    .filter(|volume| Some(&volume.spec.node) == node.as_ref()),
            );
            chosen.sort_by_key(|volume| volume.name());
            chosen.dedup_by_key(|volume| volume.name());
            let (plan, verb): (fn(&World, &Volume) -> _, _) = if *forget {
                (restore::forget, "Forget")
            } else {
                (restore::purge, "Erase")
            };
            let mut step = Step::idle();
            for volume in &chosen {
                step = step.and(plan(&world, volume).map_err(|cause| refused(volume, cause))?);
            }
            show(&world, &chosen, common.output)?;
            if !chosen.is_empty()
                && confirmation.ask(&format!("{verb} {} volume(s) for good?", chosen.len()))?
            {
                carry_out(&cluster, &step).await?;
            }
        }
    }
    Ok(Exit::Fine)
}

fn find<'a>(world: &'a World, name: &str, namespace: Option<&str>) -> anyhow::Result<&'a Volume> {
    let mut by_claim = entries(world, namespace);
    by_claim.retain(|volume| {
        volume
            .spec
            .claim
            .as_ref()
            .is_some_and(|claim| claim.name == name)
    });
    match (world.volumes.named(name), by_claim.as_slice()) {
        (Some(volume), _) | (None, &[volume]) => Ok(volume),
        (None, []) => Err(Exit::BadInput.because(format!(
            "the trash has no {name}; see `kubectl holdfast trash list`"
        ))),
        (None, several) => {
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
    let entry = volume.spec.trash.as_ref();
    let state = match world.nodes.named(&spec.node) {
        None => "NodeGone",
        Some(_) if spec.erase.is_some() => "Erasing",
        Some(node) if !node.ready || volume.health() == holdfast_plan::api::Health::Offline => {
            "Unreachable"
        }
        Some(_) => "Kept",
    };
    json!({
        "id": volume.name(), "node": spec.node, "kind": spec.kind, "state": state,
        "namespace": spec.claim.as_ref().map(|claim| &claim.namespace), "claim": spec.claim.as_ref().map(|claim| &claim.name),
        "sizeBytes": spec.size_bytes, "usedBytes": volume.status.as_ref().and_then(|status| status.used_bytes),
        "path": volume.status.as_ref().and_then(|status| status.path.as_ref()),
        "reason": entry.map(|entry| entry.reason), "since": entry.map(|entry| &entry.since),
        "until": entry.and_then(|entry| entry.until.as_ref()),
    })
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
    let headings = [
        "ID",
        "NAMESPACE",
        "CLAIM",
        "NODE",
        "SIZE",
        "USED",
        "REASON",
        "STATE",
        "UNTIL",
        "SINCE",
        "PATH",
    ];
    let mut table = Table::new(&headings[..if output.is_wide() { headings.len() } else { 9 }]);
    for item in &items {
        let cell = |field: &str| {
            item[field]
                .as_u64()
                .map(human)
                .or(item[field].as_str().map(String::from))
                .unwrap_or_default()
                .into()
        };
        let fields = [
            "id",
            "namespace",
            "claim",
            "node",
            "sizeBytes",
            "usedBytes",
            "reason",
            "state",
            "until",
            "since",
            "path",
        ];
        table.row(fields.map(cell).into());
    }
    output.print(&json!({"items": items}), |palette| table.render(palette))
}

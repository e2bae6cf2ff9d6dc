//! `recover`: gives up volumes that cannot be reached, whatever their policy and the brakes say.

use super::confirm::Confirmation;
use super::connection::{Connection, claim_name};
use super::decide::{carry_out, observe, observe_if_allowed};
use super::output::Output;
use super::table::Table;
use super::{Exit, terminal};
use crate::cluster::Cluster;
use holdfast_plan::base::object::{Key, Kind};
use holdfast_plan::model::{Claim, View, World};
use holdfast_plan::planners::recovery::request::{self, Item};
use holdfast_plan::rules::backup::{catalog, rebuild};
use holdfast_plan::rules::failover;
use serde_json::json;

const KINDS: [Kind; 9] = [
    Kind::Node,
    Kind::NodeInventory,
    Kind::NodeVolume,
    Kind::Pv,
    Kind::Class,
    Kind::Claim,
    Kind::Pod,
    Kind::StatefulSet,
    Kind::VolumeMove,
];

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The claims to replace
    #[arg(value_name = "CLAIM", value_parser = claim_name, required_unless_present = "node", conflicts_with = "node")]
    claims: Vec<String>,
    /// Replace every claim whose volume on this node is lost or out of reach, in all namespaces unless -n is given
    #[arg(long)]
    node: Option<String>,
    #[command(flatten)]
    confirmation: Confirmation,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(options: Options) -> anyhow::Result<Exit> {
    let client = options.connection.connect().await?;
    let everywhere = options.node.is_some() && options.connection.namespace.is_none();
    let namespace = if everywhere {
        String::new()
    } else {
        client.default_namespace().to_string()
    };
    let cluster = Cluster::from(client);
    let mut engine = observe(&cluster, &KINDS, &namespace).await?;
    observe_if_allowed(&mut engine, &cluster, &[Kind::StoredBackup]).await?;
    let world = engine.world;
    let claims = chosen(&world, &options, &namespace)?;
    let (items, step) =
        request::plan(&world, &claims).map_err(|cause| Exit::Failed.because(cause))?;
    let data = json!({"items": items.iter().map(as_data).collect::<Vec<_>>()});
    options
        .output
        .print(&data, |palette| table(&items).render(palette))?;
    if items.is_empty() {
        terminal::note("These claims are already being recovered or moved.");
        return Ok(Exit::Fine);
    }
    terminal::note(
        "Each claim is deleted with its pods and starts again \
         EMPTY. Data that returns is kept, not erased.",
    );
    for item in &items {
        let key = item.claim.key();
        if let Ok(standby) = failover::plan(&world, item.claim) {
            terminal::note(&format!(
                "Claim {key} has a standby on {}, with its data as of {:.0}. To keep that, run `kubectl holdfast failover {} -n {}` instead.",
                standby.node, standby.taken_at, key.name, key.namespace
            ));
        }
        if let Ok(backup) = rebuild::choose(&world, &catalog::of_name(&world, key)) {
            terminal::note(&format!(
                "Claim {key} has a backup, with its data as of {:.0}. To get that, run `kubectl holdfast backup restore {} -n {} --in-place` instead.",
                backup.taken_at(),
                key.name,
                key.namespace
            ));
        }
    }
    terminal::note("If a node is only unreachable, make sure first that it is off.");
    if options
        .confirmation
        .ask(&format!("Give up {} volume(s)?", items.len()))?
    {
        carry_out(&cluster, &step).await?;
        terminal::note("Recovery was requested; `kubectl holdfast wait` follows it.");
    }
    Ok(Exit::Fine)
}

fn chosen<'a>(
    world: &'a World,
    options: &Options,
    namespace: &str,
) -> anyhow::Result<Vec<&'a Claim>> {
    let Some(node) = &options.node else {
        let find = |name: &String| {
            let key = Key::new(namespace, name);
            world
                .claims
                .get(&key)
                .ok_or_else(|| Exit::BadInput.because(format!("there is no claim {key}; check -n")))
        };
        return options.claims.iter().map(find).collect();
    };
    let claims = request::troubled_on(world, node);
    if claims.is_empty() {
        let why = format!("no claim has a volume on {node} that is lost or out of reach");
        return Err(Exit::Failed.because(why));
    }
    Ok(claims)
}

fn maker(item: &Item) -> &'static str {
    if item.left_to_owner {
        "owner"
    } else {
        "holdfast"
    }
}

fn as_data(item: &Item) -> serde_json::Value {
    json!({
        "namespace": item.claim.key().namespace,
        "name": item.claim.name(),
        "persistentVolume": item.pv.name(),
        "pods": item.pods,
        "remadeBy": maker(item),
        "cause": item.trouble,
    })
}

fn table(items: &[Item]) -> Table {
    let mut table = Table::new(&["CLAIM", "GIVES-UP", "DELETES-PODS", "REMADE-BY", "CAUSE"]);
    for item in items {
        let claim = item.claim.key().to_string();
        let pods = item.pods.join(",");
        table.row(vec![
            claim.into(),
            item.pv.name().into(),
            pods.into(),
            maker(item).into(),
            item.trouble.as_str().into(),
        ]);
    }
    table
}

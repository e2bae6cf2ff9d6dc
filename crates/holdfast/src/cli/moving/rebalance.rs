//! `rebalance`: shows the moves that would even out the disks, and orders them as any others.

use super::follow::follow;
use super::{Aside, Flags, Narrowing, check_node, observe, order};
use crate::cli::connection::Selection;
use crate::cli::table::Table;
use crate::cli::{Exit, terminal};
use crate::cluster::Cluster;
use holdfast_plan::api::transfer::{MovePhase, VolumeMoveSpec};
use holdfast_plan::base::object::Key;
use holdfast_plan::model::{Move, View, World};
use holdfast_plan::planners::moves::rebalance::{self, Aims, Disk};
use serde_json::{Value, json};

#[derive(Debug, clap::Args)]
#[command(mut_arg("to", |flag| flag.help("Move volumes only to this node")))]
#[command(mut_arg("pool", |flag| flag.help("Balance only the disks of the pools with this name")))]
pub struct Options {
    /// Relieve the disks that are fuller than this, and fill none beyond it
    #[arg(long, value_name = "PERCENT", default_value = "85", value_parser = percentage)]
    threshold: u8,
    /// Fill the disks that are this many points below their pool's average; 100 fills none
    #[arg(long, value_name = "POINTS", default_value = "15", value_parser = percentage)]
    tolerance: u8,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    flags: Flags,
}

fn percentage(text: &str) -> Result<u8, &'static str> {
    let number = text.strip_suffix('%').unwrap_or(text).parse().ok();
    number
        .filter(|number| (1..=100).contains(number))
        .ok_or("write a whole number from 1 to 100")
}

pub async fn run(options: Options) -> anyhow::Result<Exit> {
    let flags = &options.flags;
    // Here --pool chooses the disks, and each volume keeps its pool's name.
    let template = VolumeMoveSpec {
        pool: None,
        ..flags.spec("")?
    };
    let cluster = Cluster::from(flags.connection.connect().await?);
    let mut engine = observe(&cluster).await?;
    if let Some(node) = &flags.to {
        check_node(&engine.world, node)?;
    }
    let narrowing = Narrowing::read(&cluster, &options.selection, flags).await?;
    let mut moves = under_way(&engine.world, &narrowing);
    let aims = Aims {
        threshold: options.threshold.into(),
        tolerance: options.tolerance.into(),
        pool: flags.pool.as_deref(),
        to: flags.to.as_deref(),
        may_move: &|claim| narrowing.allows(claim),
        template: &template,
    };
    let plan = rebalance::plan(&mut engine, &aims, jiff::Timestamp::now());
    if let Some(pool) = aims.pool.filter(|_| plan.disks.is_empty()) {
        return Err(Exit::BadInput.because(format!(
            "no open disk has a pool named {pool:?}; see `kubectl holdfast nodes`"
        )));
    }
    flags.show_beside(&plan.moves, &[], &plan.left, Some(aside(&plan.disks)))?;
    let outlook = if plan.left.is_empty() {
        Exit::Fine
    } else {
        Exit::Failed
    };

    let goes_on = if plan.moves.is_empty() {
        terminal::note("No new move is proposed.");
        flags.confirmation.allows_changes()
    } else {
        terminal::note(
            "A disk's room is freed when its old copies leave the trash; see --keep-old.",
        );
        let question = format!("Start {} moves?", plan.moves.len());
        flags.confirmation.ask(&question)?
    };
    if !goes_on {
        return Ok(outlook);
    }
    for planned in &plan.moves {
        let spec = VolumeMoveSpec {
            claim: planned.claim.clone(),
            ..template.clone()
        };
        moves.push(order(&cluster, planned, spec).await?);
    }
    match follow(&cluster, &moves, MovePhase::Succeeded, flags).await? {
        Exit::Fine => Ok(outlook),
        failure => Ok(failure),
    }
}

/// A rebalance that is run again joins the moves off a disk that have begun.
fn under_way(world: &World, narrowing: &Narrowing) -> Vec<Key> {
    let is_ours = |order: &&Move| {
        let claim = Key::new(&order.key().namespace, &order.spec.claim);
        let is_running = !order.status.phase.is_finished() && !order.is_cancelled();
        is_running && !order.spec.from_pools.is_empty() && narrowing.allows(&claim)
    };
    let moves = world.moves.all().filter(is_ours);
    moves.map(|order| order.key().clone()).collect()
}

fn aside(disks: &[(Disk, f64)]) -> Aside {
    let mut table = Table::new(&["NODE", "POOL", "DISK", "NOW", "AFTER"]);
    let mut data: Vec<Value> = Vec::new();
    for (disk, after) in disks {
        let now = disk.percent().round() as u64;
        let after = after.round() as u64;
        table.row(vec![
            (&disk.node).into(),
            (&disk.pool).into(),
            (&disk.path).into(),
            format!("{now}%").into(),
            format!("{after}%").into(),
        ]);
        data.push(json!({
            "node": disk.node,
            "pool": disk.pool,
            "path": disk.path,
            "percent": now,
            "percentAfter": after,
        }));
    }
    Aside {
        table: (!disks.is_empty()).then_some(table),
        data: json!({"disks": data}),
    }
}

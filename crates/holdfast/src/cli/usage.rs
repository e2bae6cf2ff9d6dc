//! `volumes` and `nodes`.

use super::Exit;
use super::connection::{Connection, Selection, node_name};
use super::observer::{FOR_CLAIMS, Observer, Subject};
use super::output::Output;
use super::table::{Cell, Table};
use super::terminal::{self, Tone};

use holdfast_plan::api::PoolState;
use holdfast_plan::base::duration;
use holdfast_plan::base::object::Kind;
use holdfast_plan::base::quantity::human;
use holdfast_plan::diagnosis::usage::{self, NodeRow, Place, PoolRow, VolumeRow};
use holdfast_plan::diagnosis::{Facts, Judge};
use serde_json::{Value, json};
use std::time::Duration;

const BAR_CELLS: u128 = 10;
/// The columns of `volumes` after these are shown only with `-o wide`.
const NARROW_COLUMNS: usize = 9;

#[derive(Debug, clap::Args)]
pub struct Options {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Debug, clap::Args)]
pub struct VolumeOptions {
    /// Only those on this node
    #[arg(long, value_parser = node_name)]
    node: Option<String>,
    /// Only those in the pools of this name
    #[arg(long)]
    pool: Option<String>,
    /// Only those on this disk: a pool's path, its mount point or its device
    #[arg(long, value_name = "PATH")]
    disk: Option<String>,
    #[command(flatten)]
    listing: Options,
}

pub async fn volumes(asked: VolumeOptions) -> anyhow::Result<Exit> {
    let options = &asked.listing;
    let place = Place {
        node: asked.node.as_deref(),
        pool: asked.pool.as_deref(),
        disk: asked.disk.as_deref(),
    };
    let asks_for_pools = place.pool.or(place.disk).is_some();
    let is_narrowed = asks_for_pools || place.node.is_some();
    let with_disks = is_narrowed || options.output.is_wide();
    let mut kinds = [FOR_CLAIMS, &[Kind::StoredBackup]].concat();
    if with_disks || options.output.is_data() {
        kinds.push(Kind::NodeInventory);
    }
    let client = options.connection.connect().await?;
    let namespace = options.selection.namespace(&client);
    let selector = options.selection.selector.as_deref();
    let facts = Observer::read(
        client.clone().into(),
        &Subject::claims(namespace, selector),
        &kinds,
    )
    .await?
    .into_facts();
    if asks_for_pools && !(facts.sees(Kind::NodeInventory) && facts.sees(Kind::NodeVolume)) {
        return Err(Exit::NoAccess.because(
            "you may not list nodeinventories and nodevolumes of holdfast.storage, which say where volumes lie",
        ));
    }
    let mut rows = usage::claimed_volumes(&Judge::new(&facts, jiff::Timestamp::now()));
    let selected = |row: &VolumeRow| {
        selector.is_none() && namespace.is_none_or(|namespace| namespace == row.namespace)
    };
    rows.extend(usage::released_volumes(&facts).into_iter().filter(selected));
    rows.retain(|row| place.has_row(&facts, row));
    if is_narrowed {
        for (sort, count) in place.others(&facts, &rows) {
            terminal::note(&format!("Also there, and not listed: {sort} ({count})."));
        }
    }
    let wide = options.output.is_wide();
    let table = volume_table(&rows, namespace.is_none(), wide, with_disks);
    let nothing = namespace.map_or("No volumes found.".into(), |namespace| {
        format!("No volumes found in namespace {namespace}.")
    });
    show(options.output, &facts, json!(rows), &table, &nothing)
}

pub async fn nodes(options: Options) -> anyhow::Result<Exit> {
    let client = options.connection.connect().await?;
    let selector = options.selection.selector.as_deref();
    let subject = Subject {
        kind: Kind::Node,
        ..Subject::claims(None, selector)
    };
    let kinds = [Kind::NodeInventory, Kind::NodeVolume, Kind::CsiNode];
    let facts = Observer::read(client.into(), &subject, &kinds)
        .await?
        .into_facts();
    if !facts.sees(Kind::NodeInventory) {
        return Err(Exit::NoAccess.because(
            "you may not list nodeinventories.holdfast.storage, which hold the nodes' pools",
        ));
    }
    let rows = usage::nodes(&facts, selector.is_none());
    show(
        options.output,
        &facts,
        json!(rows),
        &node_table(&rows, options.output.is_wide()),
        "No nodes found.",
    )
}

fn show(
    output: Output,
    facts: &Facts,
    rows: Value,
    table: &Table,
    nothing: &str,
) -> anyhow::Result<Exit> {
    if let Some(unchecked) = facts.unchecked() {
        terminal::note(&format!("warning: {unchecked}"));
    }
    if rows[0].is_null() && !output.is_data() {
        terminal::note(nothing);
    } else {
        output.print(&json!({"items": rows}), |palette| table.render(palette))?;
    }
    Ok(Exit::Fine)
}

pub fn volume_table(
    rows: &[VolumeRow],
    with_namespace: bool,
    wide: bool,
    with_disks: bool,
) -> Table {
    let headings = [
        "NAMESPACE",
        "CLAIM",
        "NODE",
        "KIND",
        "SIZE",
        "USED",
        "USE",
        "ENFORCED",
        "HEALTH",
        "CLASS",
        "VOLUME",
        "PATH",
    ];
    let first = usize::from(!with_namespace);
    let end = if wide { headings.len() } else { NARROW_COLUMNS };
    // They come last, and only where they say something, as scripts may count on the others' places.
    let standby_columns = if rows.iter().any(|row| row.standby_node.is_some()) {
        &["STANDBY", "STANDBY-AGE"][..]
    } else {
        &[]
    };
    let backup_columns = if rows.iter().any(|row| row.backup.is_some()) {
        &["BACKUP-AGE"][..]
    } else {
        &[]
    };
    let disk_columns = if with_disks {
        &["POOL", "DISK", "DEVICE"][..]
    } else {
        &[]
    };
    let columns = [
        &headings[first..end],
        standby_columns,
        backup_columns,
        disk_columns,
    ];
    let mut table = Table::new(&columns.concat());
    for row in rows {
        let known = |text: &Option<String>| Cell::from(text.as_deref().unwrap_or_default());
        let cells = [
            (&row.namespace).into(),
            (&row.claim).into(),
            known(&row.node),
            row.kind.unwrap_or_default().into(),
            human(row.size_bytes).into(),
            known(&row.used_bytes.map(human)),
            row.used_bytes
                .map_or("".into(), |used| bar(used, row.size_bytes)),
            row.enforced.map_or("", yes_or_no).into(),
            health(&row.health),
            known(&row.class),
            (&row.volume).into(),
            known(&row.path),
        ];
        let standby = [known(&row.standby_node), age(row.standby_age_seconds)];
        table.row(
            cells
                .into_iter()
                .take(end)
                .skip(first)
                .chain(standby.into_iter().take(standby_columns.len()))
                .chain(backup_columns.iter().map(|_| age(row.backup_age_seconds)))
                .chain([&row.pool, &row.disk, &row.device].map(known))
                .collect(),
        );
    }
    table
}

pub fn node_table(rows: &[NodeRow], wide: bool) -> Table {
    let headings = [
        "NODE",
        "POOL",
        "VOLUMES",
        "SIZE",
        "PROMISED",
        "USED",
        "USE",
        "ENFORCED",
        "HEALTH",
        "AGENT",
        "PATH",
        "DEVICE",
        "FILESYSTEM",
        "TRACKING",
    ];
    let is_shown = |heading: &&str| wide || !["AGENT", "PATH"].contains(heading);
    let shown: Vec<&str> = headings.into_iter().filter(is_shown).collect();
    let mut table = Table::new(&shown);
    for node in rows {
        let mut add = |pool: Option<&PoolRow>, volumes: usize| {
            let cell = |heading: &&str| node_cell(heading, node, pool, volumes);
            table.row(shown.iter().map(cell).collect());
        };
        for pool in &node.pools {
            add(Some(pool), pool.volumes);
        }
        // Whole disks, and volumes whose pool is no longer listed.
        let in_pools = node.pools.iter().map(|pool| pool.volumes).sum();
        let elsewhere = node.volumes.saturating_sub(in_pools);
        if node.pools.is_empty() || elsewhere > 0 {
            add(None, elsewhere);
        }
    }
    table
}

fn node_cell(heading: &str, node: &NodeRow, pool: Option<&PoolRow>, volumes: usize) -> Cell {
    match (heading, pool) {
        ("NODE", _) => (&node.name).into(),
        ("VOLUMES", _) => volumes.to_string().into(),
        ("AGENT", _) => node.agent_version.as_deref().unwrap_or_default().into(),
        ("HEALTH", Some(pool)) if node.health == "Ready" => health(&pool_state(pool)),
        ("HEALTH", _) => health(node.health),
        (_, Some(pool)) => pool_cell(heading, pool).unwrap_or_else(|| "".into()),
        (_, None) => "".into(),
    }
}

/// Nothing for what is not known, as the figures of a disk that is away.
fn pool_cell(heading: &str, pool: &PoolRow) -> Option<Cell> {
    Some(match heading {
        "POOL" => (&pool.name).into(),
        "SIZE" if pool.measured => human(pool.size_bytes).into(),
        "PROMISED" => human(pool.promised_bytes).into(),
        "USED" if pool.measured => human(pool.used_bytes).into(),
        "USE" if pool.measured => bar(pool.used_bytes, pool.size_bytes),
        "ENFORCED" => yes_or_no(pool.enforced).into(),
        "PATH" => (&pool.path).into(),
        "DEVICE" => (&pool.device).into(),
        "FILESYSTEM" => (&pool.fs_type).into(),
        "TRACKING" => pool.tracking?.into(),
        _ => return None,
    })
}

fn pool_state(pool: &PoolRow) -> String {
    match pool.state {
        _ if pool.emptied => "Emptied".into(),
        _ if pool.unresponsive => "Unresponsive".into(),
        PoolState::Ready if pool.failing => "Failing".into(),
        PoolState::Ready if pool.closed => "Closed".into(),
        state => format!("{state:?}"),
    }
}

fn age(seconds: Option<u64>) -> Cell {
    let text = seconds.map(Duration::from_secs).map(duration::format);
    text.unwrap_or_default().into()
}

fn yes_or_no(fact: bool) -> &'static str {
    if fact { "yes" } else { "no" }
}

fn health(word: &str) -> Cell {
    let tone = match word {
        "Ready" | "Healthy" | "Bound" => Tone::Good,
        "OverSize" | "Released" | "Moving" | "Resizing" | "ResizeAwaitingPod" | "Deleting" => {
            Tone::Warning
        }
        "Closed" | "Emptied" => Tone::Plain,
        _ => Tone::Bad,
    };
    Cell(tone, word.into())
}

/// One word, so that the columns after it keep their numbers.
fn bar(used: u64, size: u64) -> Cell {
    let Some(percent) = (u128::from(used) * 100).checked_div(size.into()) else {
        return "".into();
    };
    let filled = (percent * BAR_CELLS).div_ceil(100).min(BAR_CELLS) as usize;
    let tone = match percent {
        ..85 => Tone::Plain,
        85..100 => Tone::Warning,
        _ => Tone::Bad,
    };
    let full = "#".repeat(filled);
    let empty = ".".repeat(BAR_CELLS as usize - filled);
    Cell(tone, format!("[{full}{empty}] {percent}%"))
}

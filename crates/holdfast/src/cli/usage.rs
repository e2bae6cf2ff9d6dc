//! `volumes` and `nodes`.

use super::Exit;
use super::connection::{Connection, Selection};
use super::observer::{FOR_CLAIMS, Observer, Subject};
use super::output::Output;
use super::table::{Cell, Table};
use super::terminal::{self, Tone};

use holdfast_plan::base::duration;
use holdfast_plan::base::object::Kind;
use holdfast_plan::base::quantity::human;
use holdfast_plan::diagnosis::usage::{self, NodeRow, VolumeRow};
use holdfast_plan::diagnosis::{Facts, Judge};
use serde_json::{Value, json};
use std::time::Duration;

const BAR_CELLS: u128 = 10;
/// The columns after these are shown only with `-o wide`.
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

pub async fn volumes(options: Options) -> anyhow::Result<Exit> {
    let client = options.connection.connect().await?;
    let namespace = options.selection.namespace(&client);
    let selector = options.selection.selector.as_deref();
    let facts = Observer::read(
        client.clone().into(),
        &Subject::claims(namespace, selector),
        &[FOR_CLAIMS, &[Kind::StoredBackup]].concat(),
    )
    .await?
    .into_facts();
    let mut rows = usage::claimed_volumes(&Judge::new(&facts, jiff::Timestamp::now()));
    let selected = |row: &VolumeRow| {
        selector.is_none() && namespace.is_none_or(|namespace| namespace == row.namespace)
    };
    rows.extend(usage::released_volumes(&facts).into_iter().filter(selected));
    let table = volume_table(&rows, namespace.is_none(), options.output.is_wide());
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

pub fn volume_table(rows: &[VolumeRow], with_namespace: bool, wide: bool) -> Table {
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
    let mut table = Table::new(&[&headings[first..end], standby_columns, backup_columns].concat());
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
                .chain([age(row.backup_age_seconds)])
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
    ];
    let end = if wide { headings.len() } else { NARROW_COLUMNS };
    let mut table = Table::new(&headings[..end]);
    for node in rows {
        let version = node.agent_version.as_deref().unwrap_or_default();
        for pool in &node.pools {
            let state = if node.health == "Ready" {
                format!("{:?}", pool.state)
            } else {
                node.health.into()
            };
            table.row(vec![
                (&node.name).into(),
                (&pool.name).into(),
                pool.volumes.to_string().into(),
                human(pool.size_bytes).into(),
                human(pool.promised_bytes).into(),
                human(pool.used_bytes).into(),
                bar(pool.used_bytes, pool.size_bytes),
                yes_or_no(pool.enforced).into(),
                health(&state),
                version.into(),
                (&pool.path).into(),
                (&pool.device).into(),
                (&pool.fs_type).into(),
            ]);
        }
        // Whole disks, and volumes whose pool is no longer listed.
        let in_pools = node.pools.iter().map(|pool| pool.volumes).sum();
        let elsewhere = node.volumes.saturating_sub(in_pools);
        if node.pools.is_empty() || elsewhere > 0 {
            let blank = || Cell::from("");
            let known = [(&node.name).into(), blank(), elsewhere.to_string().into()];
            let rest = [
                blank(),
                blank(),
                blank(),
                blank(),
                blank(),
                health(node.health),
                version.into(),
                blank(),
                blank(),
                blank(),
            ];
            table.row(known.into_iter().chain(rest).collect());
        }
    }
    table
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

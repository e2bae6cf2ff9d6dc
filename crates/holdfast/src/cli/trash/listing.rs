//! The table of trash entries, and its JSON.

use crate::cli::output::Output;
use crate::cli::table::Table;
use crate::cli::terminal;
use holdfast_plan::api::Health;
use holdfast_plan::base::quantity::human;
use holdfast_plan::model::{View, Volume, World};
use holdfast_plan::rules::lineage::{self, DataCopy, Standing};
use serde_json::{Value, json};

fn describe(world: &World, volume: &Volume) -> Value {
    let spec = &volume.spec;
    let entry = spec.fate().trash();
    let state = match world.nodes.named(&spec.node) {
        None => "NodeGone",
        Some(_) if spec.fate().has_erase_order() => "Erasing",
        Some(node) if !node.ready || volume.health() == Health::Offline => "Unreachable",
        Some(_) => "Kept",
    };
    let standing = lineage::standing(world, volume);
    let mut newer = Vec::new();
    if matches!(
        standing,
        Standing::Superseded | Standing::Unfinished | Standing::Standby
    ) {
        newer.extend(
            lineage::newer_copies(world, volume)
                .iter()
                .map(|copy| copy.id),
        );
    }
    let last_mount = DataCopy::from(volume).last_mount();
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
        "copy": standing,
        "newerCopies": newer,
        "lastMountedAt": last_mount.and_then(|mount| mount.at.as_ref()),
        "unfinished": spec.unfinished(),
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
/// These come after the others, whose places scripts may count on.
const LAST_COLUMNS: [(&str, &str); 2] = [("COPY", "copy"), ("LAST-MOUNTED", "lastMountedAt")];

fn cell(value: &Value) -> String {
    if let Some(words) = value.as_array() {
        return Vec::from_iter(words.iter().map(cell)).join(",");
    }
    match value.as_u64() {
        Some(bytes) => human(bytes),
        None => value.as_str().unwrap_or_default().into(),
    }
}

pub fn show(world: &World, volumes: &[&Volume], output: Output) -> anyhow::Result<()> {
    let items: Vec<Value> = volumes
        .iter()
        .map(|volume| describe(world, volume))
        .collect();
    if items.is_empty() && !output.is_data() {
        terminal::note("Nothing is in the trash there.");
        return Ok(());
    }
    let columns = if output.is_wide() {
        [&COLUMNS[..], &LAST_COLUMNS].concat()
    } else {
        [&COLUMNS[..NARROW_COLUMNS], &LAST_COLUMNS[..1]].concat()
    };
    print(&items, &columns, output)
}

/// `columns` has each heading, and the field of an item that goes under it.
pub fn print(items: &[Value], columns: &[(&str, &str)], output: Output) -> anyhow::Result<()> {
    let headings: Vec<&str> = columns.iter().map(|(heading, _)| *heading).collect();
    let mut table = Table::new(&headings);
    for item in items {
        table.row(
            columns
                .iter()
                .map(|(_, field)| cell(&item[field]).into())
                .collect(),
        );
    }
    output.print(&json!({"items": items}), |palette| table.render(palette))
}

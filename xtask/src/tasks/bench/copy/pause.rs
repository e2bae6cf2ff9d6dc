//! For how long a clone holds up a database under load.

use super::LastPass;
use crate::tasks::bench::pairs::median;
use anyhow::Result;
use serde_json::json;
use xtask::cluster::{Cluster, metric};
use xtask::image::Image;
use xtask::objects::{claim, text};
use xtask::postgres::Database;

pub fn measure(cluster: &Cluster, sizes: &LastPass, rounds: u16) -> Result<()> {
    let scale = sizes.database_size / 15;
    if scale == 0 {
        return Ok(());
    }
    cluster.lab.add_image(&Image::postgres()?)?;
    println!("\n| A clone under pgbench | Its pause | Each round |\n|---|---|---|");
    for pool in &sizes.filesystems {
        let database = Database::new(cluster, pool);
        database.start(pool, scale)?;
        database.fill(scale)?;
        database.load("")?;
        let pauses = (0..rounds)
            .map(|_| pause_for_clone(&database, pool, scale))
            .collect::<Result<Vec<_>>>()?;
        let each: Vec<_> = pauses
            .iter()
            .map(|seconds| format!("{seconds:.2}"))
            .collect();
        println!(
            "| `{pool}`: {} MiB | {:.2} s | {} |",
            sizes.database_size,
            median(pauses),
            each.join(", ")
        );
        database.remove()?;
        cluster.wait_none("nodevolumes")?;
    }
    Ok(())
}

/// The seconds of all the pauses that it took, those that missed too. The clone is made beside its source, as a snapshot is.
fn pause_for_clone(database: &Database, class: &str, scale: u32) -> Result<f64> {
    let cluster = database.cluster;
    let node = text(&cluster.wait_ready(&database.pod())?["spec"]["nodeName"]).to_owned();
    let paused = || -> Result<f64> {
        let page = cluster.fetch(&cluster.agent(&node)?, "/metrics")?;
        Ok(["ok", "missed"]
            .iter()
            .filter_map(|outcome| metric(&page, "holdfast_pause_seconds_sum", &[outcome]))
            .fold(0.0, |sum, part| sum + part))
    };
    let before = paused()?;
    let [data, _] = database.claims();
    let [size, _] = Database::sizes(scale);
    let source = json!({"dataSource": {"kind": "PersistentVolumeClaim", "name": data}});
    cluster.api()?.apply(
        claim("clone")
            .class(class)
            .size(&size)
            .selected_node(&node)
            .claim_spec(source),
    )?;
    let clone = cluster.wait_bound("clone")?;
    let seconds = paused()? - before;
    cluster.remove("pvc/clone")?;
    cluster.wait_none(&format!(
        "nodevolumes?fieldSelector=metadata.name={}",
        text(&clone["spec"]["csi"]["volumeHandle"])
    ))?;
    Ok(seconds)
}

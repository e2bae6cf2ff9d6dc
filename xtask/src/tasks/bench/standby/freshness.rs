//! How old a standby gets while its volume changes steadily, and how much is sent for that.

use super::{Arguments, Effort, FIO_IMAGE, STANDBY, await_whole, standbys};
use anyhow::{Context, Result};
use jiff::Timestamp;
use serde_json::{Value, json};
use std::time::Duration;
use xtask::cluster::Cluster;
use xtask::objects::{claim, pod, text};
use xtask::process::Run;

pub fn measure(cluster: &Cluster, sizes: &Arguments) -> Result<()> {
    let size = sizes.size;
    if size == 0 {
        return Ok(());
    }
    let api = cluster.api()?;
    api.apply(claim("steady").size(&format!("{}Mi", size + 256)))?;
    api.apply(pod("steady").image(FIO_IMAGE).claim("steady"))?;
    cluster.wait_ready("steady")?;
    let fio = |flags: &str| {
        cluster.exec("steady", &format!("fio --name=job --filename=/data/file --size={size}m --output-format=json {flags}"))?.read()
    };
    fio("--rw=write --bs=1m --direct=1 --end_fsync=1")?;
    api.patch(
        "pvc/steady",
        &json!({"metadata": {"annotations": {STANDBY: "5s"}}}),
    )?;
    await_whole(cluster, 1)?;

    let before = Effort::so_far(cluster)?;
    let seconds = 2 * sizes.time;
    let mut ages = Vec::new();
    let report = std::thread::scope(|scope| -> Result<String> {
        let writer = scope.spawn(|| {
            fio(&format!(
                "--rw=randwrite --bs=8k --rate=2m --fdatasync=16 --time_based --runtime={seconds}"
            ))
        });
        while !writer.is_finished() {
            ages.push(age(cluster)?);
            std::thread::sleep(Duration::from_millis(200));
        }
        writer.join().ok().context("fio's thread panicked")?
    })?;
    let ended = Timestamp::now();
    xtask::wait::until("the last update", || {
        anyhow::ensure!(
            age(cluster)? < Timestamp::now().duration_since(ended).as_secs_f64()
                || is_idle(cluster)?,
            "it has not come"
        );
        Ok(())
    })?;
    let effort = before.since(cluster)?;
    let report: Value = serde_json::from_str(&report)?;
    let written = report["jobs"][0]["write"]["io_bytes"]
        .as_f64()
        .context("fio reported no bytes")?
        / f64::from(1 << 20);
    ages.sort_by(f64::total_cmp);
    println!(
        "\n| {size} MiB, 2 MiB a second changed at random for {seconds} s, `standby: 5s` | |\n|---|---|"
    );
    println!(
        "| Its age: the median, and the 99th percentile | {:.1} s, {:.1} s |",
        ages[ages.len() / 2],
        ages[ages.len() * 99 / 100]
    );
    println!(
        "| Sent, as a share of the {written:.0} MiB written | {:.2} |",
        effort.sent_mebibytes / written
    );
    println!(
        "| Both agents' CPU time, and what they read | {:.1} s, {:.0} MiB |",
        effort.cpu_seconds, effort.read_mebibytes
    );
    cluster.remove("pod/steady")?;
    cluster.remove("pvc/steady")?;
    cluster.wait_none("nodevolumes")
}

fn is_idle(cluster: &Cluster) -> Result<bool> {
    Ok(standbys(cluster)?
        .iter()
        .all(|it| it["status"]["transfer"]["receive"]["idle"] == true))
}

/// As `volumes` shows it.
fn age(cluster: &Cluster) -> Result<f64> {
    let standby = standbys(cluster)?.pop().context("the standby has gone")?;
    let taken_at: Timestamp = text(&standby["status"]["instant"]["takenAt"]).parse()?;
    let age = Timestamp::now().duration_since(taken_at).as_secs_f64();
    Ok(
        if standby["status"]["transfer"]["receive"]["idle"] == true {
            age.min(5.0)
        } else {
            age
        },
    )
}

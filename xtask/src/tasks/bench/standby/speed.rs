//! A pod's speed with a standby, beside that of the same volume with none.

use super::{Arguments, Effort, FIO_IMAGE, STANDBY, await_whole};
use crate::tasks::bench::pairs::{compare, heading};
use anyhow::{Context, Result};
use serde_json::{Value, json};
use xtask::cluster::Cluster;
use xtask::objects::{claim, pod};
use xtask::postgres::Database;
use xtask::process::Run;

const SCALE: u32 = 20;

/// Operations a second, and the milliseconds of the slowest.
type Speed = (f64, f64);

pub fn measure(cluster: &Cluster, sizes: &Arguments) -> Result<()> {
    if sizes.pairs == 0 {
        return Ok(());
    }
    println!();
    heading("No standby", "Standby");
    for pool in &sizes.filesystems {
        let trial = Trial {
            cluster,
            sizes,
            pool,
        };
        trial.pgbench()?;
        trial.fio()?;
    }
    Ok(())
}

struct Trial<'a> {
    cluster: &'a Cluster,
    sizes: &'a Arguments,
    pool: &'a str,
}

impl Trial<'_> {
    fn pgbench(&self) -> Result<()> {
        let database = Database::new(self.cluster, self.pool);
        database.start(self.pool, SCALE)?;
        database.fill(SCALE)?;
        let script = format!("cd /tmp; rm -f log.*; pgbench --no-vacuum --client=2 --time={} --log --log-prefix=log | sed -n 's/^tps = \\([0-9.]*\\).*/\\1/p'
            cut -d' ' -f3 log.* | sort -n | tail -n1", self.sizes.time);
        self.row("pgbench", &database.claims(), "30s", || {
            database.sql("checkpoint")?;
            let output = database.exec(&script)?;
            let (rate, slowest) = output.split_once('\n').context("pgbench gave no figures")?;
            Ok((rate.parse()?, slowest.parse::<f64>()? / 1e3))
        })?;
        database.remove()?;
        self.cluster.wait_none("nodevolumes")
    }

    fn fio(&self) -> Result<()> {
        let Self { cluster, .. } = *self;
        cluster
            .api()?
            .apply(claim("fio").class(self.pool).size("1Gi"))?;
        cluster
            .api()?
            .apply(pod("fio").image(FIO_IMAGE).claim("fio"))?;
        cluster.wait_ready("fio")?;
        let fio = |flags: &str, direction: &str| -> Result<Speed> {
            let report = cluster.exec("fio", &format!("fio --name=job --filename=/data/file --size=256m --output-format=json {flags}"))?.read()?;
            let job = &serde_json::from_str::<Value>(&report)?["jobs"][0];
            let slowest = [&job[direction], &job["sync"]]
                .map(|part| part["lat_ns"]["max"].as_f64().unwrap_or(0.0));
            Ok((
                job[direction]["iops"]
                    .as_f64()
                    .context("fio reported no IOPS")?,
                slowest[0].max(slowest[1]) / 1e6,
            ))
        };
        fio("--rw=write --bs=1m --direct=1 --end_fsync=1", "write")?;
        let timed = format!("--time_based --runtime={}", self.sizes.time);
        let claims = ["fio".into()];
        self.row("4 KiB random reads", &claims, "30s", || {
            fio(&format!("--rw=randread --bs=4k --direct=1 {timed}"), "read")
        })?;
        self.row("8 KiB synced overwrites", &claims, "10s", || {
            fio(
                &format!("--rw=randwrite --bs=8k --fdatasync=1 {timed}"),
                "write",
            )
        })?;
        cluster.remove("pod/fio")?;
        cluster.remove("pvc/fio")?;
        cluster.wait_none("nodevolumes")
    }

    fn row(
        &self,
        what: &str,
        claims: &[String],
        interval: &str,
        run: impl Fn() -> Result<Speed>,
    ) -> Result<()> {
        let cluster = self.cluster;
        let mut slowest = [0.0_f64; 2];
        let mut efforts = Vec::new();
        compare(
            &format!("`{}`: {what}, `standby: {interval}`", self.pool),
            "a second",
            self.sizes.pairs,
            |floor| {
                let setting = if floor { "none" } else { interval };
                cluster.api()?.patch(
                    &format!("pvc/{}", claims[0]),
                    &json!({"metadata": {"annotations": {STANDBY: setting}}}),
                )?;
                await_whole(cluster, if floor { 0 } else { claims.len() })?;
                rustix::fs::sync();
                let before = Effort::so_far(cluster)?;
                let (rate, latency) = run()?;
                if !floor {
                    efforts.push(before.since(cluster)?);
                }
                slowest[usize::from(!floor)] = slowest[usize::from(!floor)].max(latency);
                Ok(rate)
            },
        )?;
        let mean =
            |part: fn(&Effort) -> f64| efforts.iter().map(part).sum::<f64>() / efforts.len() as f64;
        println!(
            "| The slowest | {:.0} ms | {:.0} ms | | The agents took {:.1} s of CPU in a run, read {:.0} MiB and sent {:.0} MiB |",
            slowest[0],
            slowest[1],
            mean(|it| it.cpu_seconds),
            mean(|it| it.read_mebibytes),
            mean(|it| it.sent_mebibytes)
        );
        Ok(())
    }
}

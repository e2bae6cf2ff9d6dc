//! The same job on one pod's claims, done by restic, which is the floor, or by Holdfast.

use super::NODE;
use crate::tasks::bench::copy::subject::drop_caches;
use anyhow::{Result, ensure};
use holdfast_plan::base::names::SELECTED_NODE;
use serde_json::json;
use std::time::{Duration, Instant};
use xtask::bucket::{Bucket, PASSWORD};
use xtask::cluster::Cluster;
use xtask::objects::{name, text};
use xtask::process::{Run, search_path};
use xtask::s3::{ACCESS_KEY, BUCKET, SECRET_KEY};
use xtask::{cmd, tools, wait};

const PATIENCE: Duration = Duration::from_secs(1800);
/// restic's folder in the bucket.
const REPOSITORY: &str = "restic";
/// Beside the default pool, so on the same filesystem.
const CACHE: &str = "/var/lib/restic-cache";
const RESTORED: &str = "/var/lib/restic-restored";
/// Where Holdfast's restores go.
const NAMESPACE: &str = "restored";

pub struct Rivals<'a> {
    cluster: &'a Cluster,
    bucket: &'a Bucket,
    claims: Vec<String>,
    /// Of their volumes, on the node.
    paths: Vec<String>,
}

/// The seconds that the work takes, with nothing cached and nothing left to write.
fn time(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    drop_caches()?;
    let started = Instant::now();
    work()?;
    Ok(started.elapsed().as_secs_f64())
}

impl<'a> Rivals<'a> {
    pub fn new(cluster: &'a Cluster, bucket: &'a Bucket, claims: &[String]) -> Result<Self> {
        let api = cluster.api()?;
        api.apply(
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}),
        )?;
        let path_of = |claim: &String| {
            let pv = cluster.wait_bound(claim)?;
            let id = text(&pv["spec"]["csi"]["volumeHandle"]);
            Ok(text(&api.get(&format!("nodevolume/{id}"))?["status"]["path"]).to_owned())
        };
        Ok(Self {
            cluster,
            bucket,
            claims: claims.to_vec(),
            paths: claims.iter().map(path_of).collect::<Result<_>>()?,
        })
    }

    /// With its usual cache, and by the same way to the server as the controller.
    fn restic(&self, words: &str) -> Result<()> {
        let repository = format!("s3:{}/{BUCKET}/{REPOSITORY}", self.bucket.endpoint());
        let mut restic = self.cluster.lab.on(NODE, tools::restic()?)?;
        restic
            .env_clear()
            .env("PATH", search_path())
            .env("RESTIC_REPOSITORY", repository)
            .env("RESTIC_CACHE_DIR", CACHE)
            .env("RESTIC_PASSWORD", PASSWORD)
            .env("AWS_ACCESS_KEY_ID", ACCESS_KEY)
            .env("AWS_SECRET_ACCESS_KEY", SECRET_KEY);
        restic.args(words.split_whitespace()).read().map(drop)
    }

    fn holdfast(&self, words: &str) -> Result<()> {
        let mut plugin = self.cluster.cli();
        plugin.args(words.split_whitespace()).read().map(drop)
    }

    /// Makes that rival's next backup a first one.
    pub fn start_afresh(&self, floor: bool) -> Result<()> {
        if !floor {
            return self.clear_holdfast();
        }
        self.clear_restic()?;
        self.restic("init")
    }

    pub fn clear(&self) -> Result<()> {
        self.clear_restic()?;
        self.clear_holdfast()
    }

    fn clear_restic(&self) -> Result<()> {
        self.cluster.lab.sh(NODE, &format!("rm -rf {CACHE}"))?;
        let folder = self.bucket.on_disk(REPOSITORY);
        cmd!("rm", "-rf", folder).read().map(drop)
    }

    fn clear_holdfast(&self) -> Result<()> {
        let api = self.cluster.api()?;
        let mut left = api.list("storedbackups")?;
        while let Some(backup) = left.first() {
            self.holdfast(&format!("backup delete {} --yes", name(backup)))?;
            let group = &backup["spec"]["record"]["group"];
            left = wait::until("the backup's group to go", || {
                let all = api.list("storedbackups")?;
                let is_gone = all.iter().all(|it| it["spec"]["record"]["group"] != *group);
                ensure!(is_gone, "it is still listed");
                Ok(all)
            })?;
        }
        wait::within(PATIENCE, "the pruning to end", || {
            let pruning = &api.get("backuptarget/default")?["status"]["pruning"];
            let due = pruning.as_object().map_or(0, |due| due.len());
            ensure!(due == 0, "it is due for {pruning}");
            Ok(())
        })
    }

    /// From the command's start to its end.
    pub fn back_up(&self, floor: bool) -> Result<f64> {
        time(|| match floor {
            true => self.restic(&format!("backup {}", self.paths.join(" "))),
            false => self.holdfast(&format!("backup create {}", self.claims[0])),
        })
    }

    /// Until the data is on disk. It is then removed.
    pub fn restore(&self, floor: bool) -> Result<f64> {
        let lab = &self.cluster.lab;
        if floor {
            let seconds = time(|| {
                self.restic(&format!("restore latest --target {RESTORED}"))?;
                lab.sh(NODE, &format!("sync -f {RESTORED}")).map(drop)
            })?;
            lab.sh(NODE, &format!("rm -r {RESTORED}"))?;
            return Ok(seconds);
        }
        let seconds = time(|| self.restore_claims())?;
        for claim in &self.claims {
            let pv = self.cluster.wait_bound(&format!("{NAMESPACE}:{claim}"))?;
            let id = text(&pv["spec"]["csi"]["volumeHandle"]);
            self.cluster.remove(&format!("{NAMESPACE}:pvc/{claim}"))?;
            self.cluster
                .wait_none(&format!("nodevolumes?fieldSelector=metadata.name={id}"))?;
        }
        Ok(seconds)
    }

    /// The claims are placed as the scheduler would place them, so that no pod's start is counted.
    fn restore_claims(&self) -> Result<()> {
        let api = self.cluster.api()?;
        let first = &self.claims[0];
        self.holdfast(&format!(
            "backup restore {first} --to-namespace {NAMESPACE} --yes"
        ))?;
        let placed = json!({"metadata": {"annotations": {SELECTED_NODE: NODE}}});
        for claim in &self.claims {
            api.patch(&format!("{NAMESPACE}:pvc/{claim}"), &placed)?;
        }
        let started = Instant::now();
        // The usual wait slows down as it goes on, which would add to the figure.
        loop {
            let claims = api.list(&format!("{NAMESPACE}:pvc"))?;
            if claims.iter().all(|it| it["status"]["phase"] == "Bound") {
                return Ok(());
            }
            ensure!(started.elapsed() < PATIENCE, "the restore did not end");
            std::thread::sleep(Duration::from_millis(100));
        }
    }
}

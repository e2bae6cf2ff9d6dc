//! PostgreSQL with its WAL on a second claim, under pgbench. It needs [`crate::image::Image::postgres`].

use crate::cluster::Cluster;
use crate::image::{POSTGRES, POSTGRES_UID};
use crate::objects::{Object, claim, stateful_set};
use crate::process::Run;
use crate::wait;
use anyhow::{Context, Result, ensure};
use serde_json::json;

/// The server is process 1, as in the usual images, so that the kubelet's signal reaches it.
const SERVER: &str = "[ -e $PGDATA/PG_VERSION ] || initdb --no-locale --data-checksums --waldir=/wal/pg
    rm -f $PGDATA/postmaster.pid; exec postgres -c listen_addresses= -c max_wal_size=$WAL_SIZE -c min_wal_size=32MB";

/// Each transaction adds one amount to all three, and a row to the history.
const BALANCED: &str = "select (select sum(abalance) from pgbench_accounts) = (select sum(bbalance) from pgbench_branches) \
    and (select sum(bbalance) from pgbench_branches) = (select coalesce(sum(delta), 0) from pgbench_history)";

/// A StatefulSet of one member.
pub struct Database<'a> {
    pub cluster: &'a Cluster,
    pub name: String,
}

impl<'a> Database<'a> {
    pub fn new(cluster: &'a Cluster, name: &str) -> Self {
        Self {
            cluster,
            name: name.into(),
        }
    }

    pub fn pod(&self) -> String {
        format!("{}-0", self.name)
    }

    /// The data's, then the WAL's.
    pub fn claims(&self) -> [String; 2] {
        ["data", "wal"].map(|part| format!("{part}-{}", self.pod()))
    }

    /// Its claims, unless they exist, and its pod. `scale` is pgbench's, of which each unit is 15 MiB.
    pub fn start(&self, class: &str, scale: u32) -> Result<()> {
        let api = self.cluster.api()?;
        for (name, size) in self.claims().iter().zip(Self::sizes(scale)) {
            if api.find(&format!("pvc/{name}"))?.is_none() {
                api.apply(claim(name).class(class).size(&size))?;
            }
        }
        api.apply(self.workload(scale))?;
        self.wait_ready()
    }

    /// Of its claims.
    pub fn sizes(scale: u32) -> [String; 2] {
        [256 + 24 * scale, 256 + 8 * scale].map(|mebibytes| format!("{mebibytes}Mi"))
    }

    fn workload(&self, scale: u32) -> Object {
        let security = json!({"runAsUser": POSTGRES_UID, "runAsGroup": POSTGRES_UID, "fsGroup": POSTGRES_UID, "fsGroupChangePolicy": "OnRootMismatch"});
        let wal_size = format!("{}MB", 64 + 4 * scale);
        let container = json!({
            "command": ["sh", "-ec", SERVER],
            "env": [{"name": "PGDATA", "value": "/data/pg"}, {"name": "WAL_SIZE", "value": wal_size}],
        });
        let [_, wal] = self.claims();
        stateful_set(&self.name, 1)
            .image(POSTGRES)
            .container(container)
            .mount(&wal, "/wal")
            .pod_spec(json!({"securityContext": security}))
    }

    pub fn wait_ready(&self) -> Result<()> {
        wait::until(&format!("{} to take connections", self.name), || {
            self.exec("pg_isready")
        })
        .map(drop)
    }

    pub fn exec(&self, script: &str) -> Result<String> {
        self.cluster.exec(&self.pod(), script)?.read()
    }

    pub fn sql(&self, statement: &str) -> Result<String> {
        self.exec(&format!("psql -Atc \"{statement}\""))
    }

    pub fn fill(&self, scale: u32) -> Result<()> {
        self.exec(&format!(
            "pgbench --initialize --quiet --scale={scale} 2>&1"
        ))
        .map(drop)
    }

    /// Runs pgbench until the pod ends, and waits for its first commit.
    pub fn load(&self, flags: &str) -> Result<()> {
        let before = self.commits()?;
        self.exec(&format!(
            "pgbench --no-vacuum --client=2 --time=86400 {flags} >/dev/null 2>&1 &"
        ))?;
        wait::until("pgbench's first commit", || {
            ensure!(self.commits()? > before, "it has not come");
            Ok(())
        })
    }

    /// A row is visible only once its commit is on disk.
    pub fn commits(&self) -> Result<u64> {
        self.sql("select count(*) from pgbench_history")?
            .parse()
            .context("psql gave no count")
    }

    /// Fails unless it is sound, and has at least so many commits.
    pub fn check(&self, commits: u64) -> Result<()> {
        self.wait_ready()?;
        self.exec("pg_amcheck --install-missing --heapallindexed --database=postgres")?;
        ensure!(
            self.sql(BALANCED)? == "t",
            "the balances of {} do not add up",
            self.name
        );
        let found = self.commits()?;
        ensure!(
            found >= commits,
            "{} has {found} commits of {commits}",
            self.name
        );
        Ok(())
    }

    pub fn remove(&self) -> Result<()> {
        let api = self.cluster.api()?;
        api.delete(&format!("statefulset/{}", self.name))?;
        self.claims()
            .iter()
            .try_for_each(|claim| api.delete(&format!("pvc/{claim}")))?;
        self.cluster
            .wait_none(&format!("pods?fieldSelector=metadata.name={}", self.pod()))
    }
}

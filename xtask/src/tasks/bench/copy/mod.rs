//! How fast a move copies, beside rsync between the same nodes, and how long its pod is down.

use super::pairs::{compare, heading, median};
use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};
use xtask::cluster::Cluster;
use xtask::lab::Options;
use xtask::objects::{is_ready, items, name, stateful_set, text};
use xtask::{tools, wait};

/// Beside the pool, so on the same filesystem.
const RSYNC_TARGET: &str = "/var/lib/rsync";
const PATIENCE: Duration = Duration::from_secs(900);

#[derive(clap::Args)]
#[group(id = "copy")]
pub struct Arguments {
    /// The size of the large file that is copied; 0 leaves the copies out
    #[arg(long, default_value_t = 2048, value_name = "MIB")]
    large_file: u32,
    /// How many small files are copied
    #[arg(long, default_value_t = 100_000, value_name = "COUNT")]
    small_files: u32,
    /// How much of the large file changes before the last pass
    #[arg(long, default_value_t = 50, value_name = "MIB")]
    changed: u32,
}

impl Arguments {
    pub fn run(&self, pairs: u16) -> Result<()> {
        let cluster = Cluster::up(
            "bench",
            &Options {
                realistic: true,
                ..Options::nodes(2)
            },
        )?;
        cluster.reporting(|| {
            cluster
                .install(json!({}))
                .and_then(|()| self.measure(&cluster, pairs))
        })
    }

    pub fn measure(&self, cluster: &Cluster, pairs: u16) -> Result<()> {
        if self.large_file == 0 {
            return Ok(());
        }
        tools::debian(&[("rsync", "rsync")])?;
        println!();
        heading("`rsync -aHAXS` and `sync`", "Move");
        let small = Subject::start(
            cluster,
            "small",
            "true",
            1 + u64::from(self.small_files) * 8 / 1024,
        )?;
        small.fill(|root| write_small_files(root, self.small_files))?;
        small.race(&format!("{} small files", self.small_files), pairs)?;

        // Told to stop, it changes a mebibyte here and there. The two stamps are the machine's uptime.
        let stride = (self.large_file / self.changed.max(1)).max(1);
        let changed = self.changed;
        let script = format!(
            "stamp() {{ cut -d' ' -f1 /proc/uptime >/data/$1; }}; stamp started
             trap 'for n in $(seq 0 $(({changed} - 1))); do
                     dd if=/dev/urandom of=/data/large bs=1M count=1 seek=$((n * {stride})) conv=notrunc
                   done; stamp stopped; exit' TERM"
        );
        let large = Subject::start(
            cluster,
            "large",
            &script,
            u64::from(self.large_file + self.changed) + 16,
        )?;
        large.fill(|root| write_noise(&root.join("large"), u64::from(self.large_file) << 20))?;
        large.race(&format!("One file of {} MiB", self.large_file), pairs)?;
        let downtimes = (0..pairs)
            .map(|_| large.downtime())
            .collect::<Result<Vec<_>>>()?;
        let size = self.large_file;
        let middle = median(downtimes.iter().copied());
        println!(
            "\nDowntime for {size} MiB with {changed} MiB changed: {middle:.1} s (each: {downtimes:.1?})"
        );
        Ok(())
    }
}

fn write_noise(path: &Path, bytes: u64) -> Result<()> {
    let mut noise = File::open("/dev/urandom")?.take(bytes);
    std::io::copy(&mut noise, &mut File::create(path)?)?;
    Ok(())
}

/// From 100 bytes to 4 KiB each, a thousand to a folder.
fn write_small_files(root: &Path, count: u32) -> Result<()> {
    for index in 0..count {
        let folder = root.join(format!("folder-{}", index / 1000));
        fs::create_dir_all(&folder)?;
        let bytes = 100 + u64::from(index) * 997 % 3997;
        write_noise(&folder.join(format!("file-{index}")), bytes)?;
    }
    Ok(())
}

/// A one-member StatefulSet and its volume.
struct Subject<'a> {
    cluster: &'a Cluster,
    set: &'a str,
}

impl<'a> Subject<'a> {
    fn start(cluster: &'a Cluster, set: &'a str, script: &str, mebibytes: u64) -> Result<Self> {
        let workload = stateful_set(set, 1)
            .size(&format!("{mebibytes}Mi"))
            .run(script);
        cluster
            .api()?
            .apply(workload.pod_spec(json!({"terminationGracePeriodSeconds": 60})))?;
        cluster.wait_ready(&format!("{set}-0"))?;
        Ok(Self { cluster, set })
    }

    /// The volume's node and path, and the other node.
    fn place(&self) -> Result<(String, String, &'static str)> {
        let pv = self.cluster.wait_bound(&format!("data-{}-0", self.set))?;
        let volume = self.cluster.api()?.get(&format!(
            "nodevolume/{}",
            text(&pv["spec"]["csi"]["volumeHandle"])
        ))?;
        let node = text(&volume["spec"]["node"]);
        Ok((
            node.into(),
            text(&volume["status"]["path"]).into(),
            if node == "node-1" { "node-2" } else { "node-1" },
        ))
    }

    fn fill(&self, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        let (node, path, _) = self.place()?;
        write(&self.cluster.lab.path_on(&node, &path)?)
    }

    /// A disruption budget holds each move once its copy is on disk, so every round starts from the same source.
    fn race(&self, title: &str, pairs: u16) -> Result<()> {
        let api = self.cluster.api()?;
        api.apply(json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": self.set},
            "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": self.set}}}}))?;
        let (from, path, to) = self.place()?;
        compare(title, "s", pairs, |floor| {
            // Both start with the source in the page cache, and with nothing else left to write.
            self.cluster.lab.sh(
                &from,
                &format!("tar -cf - -C {path} . | wc -c; sync -f {path}"),
            )?;
            if floor {
                self.rsync(&from, &path, to)
            } else {
                self.first_copy()
            }
        })?;
        api.delete(&format!("pdb/{}", self.set))
    }

    /// To its own daemon, with no SSH and so no encryption to pay for.
    fn rsync(&self, from: &str, path: &str, to: &str) -> Result<f64> {
        let lab = &self.cluster.lab;
        let node = self.cluster.api()?.get(&format!("node/{to}"))?;
        let address = items(&node["status"]["addresses"])
            .iter()
            .find(|it| it["type"] == "InternalIP");
        let address = text(&address.context("the node has no address")?["address"]);
        let settings = format!(
            "pid file = /tmp/rsync.pid\nreverse lookup = no\n[copy]\npath = {RSYNC_TARGET}\nread only = no\nuid = 0\ngid = 0\nnumeric ids = yes\n"
        );
        lab.sh(
            to,
            &format!("mkdir -p {RSYNC_TARGET}; echo '{settings}' >/tmp/rsyncd.conf"),
        )?;
        let mut daemon = lab.on(to, "rsync")?;
        daemon.args([
            "--daemon",
            "--no-detach",
            "--config=/tmp/rsyncd.conf",
            "--address",
            address,
        ]);
        let mut daemon = daemon
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        wait::until("rsync's daemon", || {
            lab.sh(from, &format!("rsync rsync://{address}/"))
        })?;
        let started = Instant::now();
        lab.sh(
            from,
            &format!("rsync -aHAXS --numeric-ids {path}/ rsync://{address}/copy/"),
        )?;
        lab.sh(to, &format!("sync -f {RSYNC_TARGET}"))?;
        let seconds = started.elapsed().as_secs_f64();
        lab.sh(
            to,
            &format!("kill $(cat /tmp/rsync.pid); rm -r {RSYNC_TARGET}"),
        )?;
        daemon.wait()?;
        Ok(seconds)
    }

    fn order_move(&self, until: impl Fn(&Value) -> bool) -> Result<Value> {
        let api = self.cluster.api()?;
        let started = Instant::now();
        let order = json!({"apiVersion": "holdfast.storage/v1", "kind": "VolumeMove", "metadata": {"generateName": "bench-"},
            "spec": {"claim": format!("data-{}-0", self.set), "keepOld": "0s"}});
        let target = format!("volumemove/{}", name(&api.post("volumemoves", &order)?));
        loop {
            let order = api.get(&target)?;
            if until(&order["status"]) {
                return Ok(order);
            }
            let has_failed = order["status"]["phase"] == "Failed" || started.elapsed() > PATIENCE;
            ensure!(
                !has_failed,
                "the move did not go through: {}",
                order["status"]
            );
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    fn await_erase(&self, order: &Value, copy: &str) -> Result<()> {
        let id = text(&order["status"]["volumes"][0][copy]);
        self.cluster
            .wait_none(&format!("nodevolumes?fieldSelector=metadata.name={id}"))
    }

    /// From creating the VolumeMove, so with the controller's introductions, to the copy's sync.
    fn first_copy(&self) -> Result<f64> {
        let started = Instant::now();
        let order = self.order_move(|status| status["held"] == true)?;
        let seconds = started.elapsed().as_secs_f64();
        self.cluster
            .remove(&format!("volumemove/{}", name(&order)))?;
        self.await_erase(&order, "target")?;
        Ok(seconds)
    }

    /// From the old pod's last write to the new pod's first.
    fn downtime(&self) -> Result<f64> {
        let order = self.order_move(|status| status["phase"] == "Succeeded")?;
        let is_moved =
            |pod: &Value| is_ready(pod) && pod["spec"]["nodeName"] == order["status"]["to"];
        self.cluster
            .wait_for(&format!("pod/{}-0", self.set), "moved", is_moved)?;
        let (node, path, _) = self.place()?;
        let stamp = |file: &str| -> Result<f64> {
            let file = self.cluster.lab.path_on(&node, &format!("{path}/{file}"))?;
            Ok(fs::read_to_string(file)?.trim().parse()?)
        };
        let seconds = wait::until("the new pod's first write", || {
            let seconds = stamp("started")? - stamp("stopped")?;
            ensure!(seconds > 0.0, "it has not come");
            Ok(seconds)
        })?;
        self.await_erase(&order, "source")?;
        Ok(seconds)
    }
}

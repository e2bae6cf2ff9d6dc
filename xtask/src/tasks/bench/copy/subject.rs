//! A one-member StatefulSet whose volume is moved.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::time::{Duration, Instant};
use xtask::cluster::Cluster;
use xtask::objects::{Object, is_ready, name, stateful_set, text};
use xtask::process::Run;
use xtask::wait;

const PATIENCE: Duration = Duration::from_secs(900);
/// Told to stop, it waits for its last orders. The two stamps are the machine's uptime.
const SCRIPT: &str = r#"stamp() { cut -d' ' -f1 /proc/uptime >/data/$1; }; stamp started
    trap 'touch /stopping; until [ -e /orders ]; do sleep 0.05; done; sh /orders; stamp stopped; exit' TERM"#;

pub struct Subject<'a> {
    pub cluster: &'a Cluster,
    set: String,
}

pub struct Place {
    pub node: String,
    pub path: String,
    pub other_node: &'static str,
}

pub fn drop_caches() -> Result<()> {
    rustix::fs::sync();
    Ok(fs::write("/proc/sys/vm/drop_caches", "3")?)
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

impl<'a> Subject<'a> {
    pub fn start(
        cluster: &'a Cluster,
        set: &str,
        mebibytes: u32,
        adapt: impl FnOnce(Object) -> Object,
    ) -> Result<Self> {
        let workload = stateful_set(set, 1)
            .size(&format!("{mebibytes}Mi"))
            .run(SCRIPT)
            .pod_spec(json!({"terminationGracePeriodSeconds": 120}));
        cluster.api()?.apply(adapt(workload))?;
        cluster.wait_ready(&format!("{set}-0"))?;
        Ok(Self {
            cluster,
            set: set.into(),
        })
    }

    pub fn with_small_files(cluster: &'a Cluster, set: &str, count: u32) -> Result<Self> {
        let subject = Self::start(cluster, set, 1 + count / 128, |it| it)?;
        let Place { node, path, .. } = subject.place()?;
        write_small_files(&cluster.lab.path_on(&node, &path)?, count)?;
        Ok(subject)
    }

    pub fn with_large_file(
        cluster: &'a Cluster,
        set: &str,
        class: &str,
        mebibytes: u32,
    ) -> Result<Self> {
        let subject = Self::start(cluster, set, mebibytes + mebibytes / 16 + 256, |it| {
            it.class(class)
        })?;
        subject.exec(&format!(
            "head -c 16777216 /dev/urandom >/noise
             for n in $(seq {}); do cat /noise; done >/data/large",
            mebibytes / 16
        ))?;
        Ok(subject)
    }

    pub fn exec(&self, script: &str) -> Result<String> {
        self.cluster
            .exec(&format!("{}-0", self.set), script)?
            .read()
    }

    pub fn claim(&self) -> String {
        format!("data-{}-0", self.set)
    }

    fn volume(&self) -> Result<String> {
        let pv = self.cluster.wait_bound(&self.claim())?;
        Ok(text(&pv["spec"]["csi"]["volumeHandle"]).into())
    }

    pub fn place(&self) -> Result<Place> {
        let volume = self
            .cluster
            .api()?
            .get(&format!("nodevolume/{}", self.volume()?))?;
        let node = text(&volume["spec"]["node"]);
        Ok(Place {
            node: node.into(),
            path: text(&volume["status"]["path"]).into(),
            other_node: if node == "node-1" { "node-2" } else { "node-1" },
        })
    }

    pub fn forbid_eviction(&self) -> Result<()> {
        self.cluster.api()?.apply(json!({
            "apiVersion": "policy/v1",
            "kind": "PodDisruptionBudget",
            "metadata": {"name": self.set},
            "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": self.set}}},
        }))?;
        Ok(())
    }

    fn order_move(&self, until: impl Fn(&Value) -> bool) -> Result<Value> {
        let api = self.cluster.api()?;
        let started = Instant::now();
        let order = json!({"apiVersion": "holdfast.storage/v1", "kind": "VolumeMove", "metadata": {"generateName": "bench-"},
            "spec": {"claim": self.claim(), "keepOld": "0s"}});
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

    /// A million files take minutes.
    fn await_erase(&self, id: &str) -> Result<()> {
        let volume = format!("nodevolumes?fieldSelector=metadata.name={id}");
        wait::within(PATIENCE, "the volume to be erased", || {
            ensure!(self.cluster.api()?.list(&volume)?.is_empty(), "it is there");
            Ok(())
        })
    }

    /// Starts a move that `forbid_eviction` holds once its draft is ready.
    pub fn draft(&self) -> Result<Value> {
        self.order_move(|status| status["held"] == true)
    }

    pub fn cancel(&self, order: &Value) -> Result<()> {
        self.cluster
            .remove(&format!("volumemove/{}", name(order)))?;
        self.await_erase(text(&order["status"]["volumes"][0]["target"]))
    }

    /// The seconds from the old pod's last write to the new pod's first. The caches are dropped, and the pod runs
    /// `last_orders`, after the last draft.
    pub fn downtime(&self, last_orders: &str) -> Result<f64> {
        let order = self.order_move(|status| status["phase"] == "Stopping")?;
        wait::until("the pod to be told to stop", || {
            self.exec("test -e /stopping")
        })?;
        drop_caches()?;
        // The pod may be gone before this returns.
        let _ = self.exec(&format!("echo '{last_orders}' >/draft; mv /draft /orders"));
        let is_moved =
            |pod: &Value| is_ready(pod) && pod["spec"]["nodeName"] == order["status"]["to"];
        self.cluster
            .wait_for(&format!("pod/{}-0", self.set), "moved", is_moved)?;
        let stamp =
            |file: &str| -> Result<f64> { Ok(self.exec(&format!("cat /data/{file}"))?.parse()?) };
        let seconds = wait::until("the new pod's first write", || {
            let seconds = stamp("started")? - stamp("stopped")?;
            ensure!(seconds > 0.0, "it has not come");
            Ok(seconds)
        })?;
        self.await_erase(text(&order["status"]["volumes"][0]["source"]))?;
        Ok(seconds)
    }

    pub fn remove(self) -> Result<()> {
        let volume = self.volume()?;
        self.exec("touch /orders")?;
        self.cluster.remove(&format!("statefulset/{}", self.set))?;
        self.cluster.remove(&format!("pvc/{}", self.claim()))?;
        self.await_erase(&volume)
    }
}

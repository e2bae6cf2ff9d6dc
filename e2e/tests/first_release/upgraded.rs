//! A cluster on which the first release made one of everything, and which now runs the present code.

use crate::interface::{self, Names};
use e2e::*;
use std::collections::BTreeMap;

/// Beneath the base that the chart gives local-path by default.
pub const ADOPTED_FOLDER: &str = "/var/lib/rancher/k3s/storage/pvc-1_default_adopted";
const LOCAL_PATH: &str = "rancher.io/local-path";
const DIGEST: &str = "md5sum /data/file";

pub struct Upgraded {
    pub c: Cluster,
    /// The chart values of both the installation and the upgrade.
    pub values: Value,
    /// The target of the VolumeMove that was copying during the upgrade.
    pub half_done: String,
    pub old_metrics: Names,
    /// What each claim held under the first release.
    digests: BTreeMap<&'static str, String>,
}

impl Upgraded {
    #[track_caller]
    pub fn assert_holds(&self, pod: &str, claim: &str) {
        assert_eq!(
            self.c.wait_exec(pod, DIGEST),
            self.digests[claim],
            "{claim} in {pod}"
        );
    }
}

pub fn upgraded() -> Upgraded {
    // Before the cluster, which would otherwise idle through a build.
    xtask::first_release::artifacts().unwrap();
    let values = values();
    let c = Cluster::start(2);

    step("the first release is installed");
    c.disk("node-1", "disks/ssd", "64M", "ext4");
    snapshots::install_kinds(&c);
    make_local_path_volume(&c);
    c.install_first_release(values.clone());

    step("it makes a volume of each kind");
    let digests = make_volumes(&c);
    c.wait_for("pv/adopted", "adopted", |pv| {
        pv["metadata"]["annotations"]["holdfast.storage/volume"].is_string()
    });

    step("it makes a snapshot, a trash entry and half a move");
    snapshots::take(&c, "image");
    c.wait_for("volumesnapshotcontent/image", "ready", |it| {
        it["status"]["readyToUse"] == true
    });
    let trashed = format!("nodevolume/{}", name(&c.volume_of("trashed")));
    c.remove("pod/trashed");
    c.remove("pvc/trashed");
    c.wait_for(&trashed, "in the trash", |it| {
        it["status"]["phase"] == "Trashed"
    });
    let half_done = begin_move(&c);
    let old_metrics = interface::metrics(&c);

    step("the present code replaces it");
    let old_pods = c.list("holdfast:pods");
    c.install(values.clone());
    for old in &old_pods {
        c.wait_gone(&format!("holdfast:pod/{}", name(old)));
    }
    Upgraded {
        c,
        values,
        half_done,
        old_metrics,
        digests,
    }
}

/// Every default of the first release is spelt out, as `helm upgrade --reuse-values` would have it.
fn values() -> Value {
    let defaults = xtask::first_release::chart().join("values.yaml");
    let defaults = std::fs::read_to_string(defaults).unwrap();
    let mut values: Value = serde_saphyr::from_str(&defaults).unwrap();
    // The default pool is on this machine's disk, however full that is.
    values["pools"][0]["reserve"] = json!("0%");
    let classes = json!([
        values["storageClasses"][0],
        {"name": "image", "parameters": {"kind": "image"}},
        {"name": "keeping", "annotations": {"holdfast.storage/keep-deleted": "1h"}},
    ]);
    let settings = json!({
        "storageClasses": classes,
        "discovery": {"storageClassMap": {"disks": {"hostDir": "/mnt/disks"}}},
        "adopt": {"localPath": {"enabled": true, "configMap": "kube-system/local-path-config", "create": {"enabled": true}}},
        "controller": {"replicas": 1, "nodeSelector": {"kubernetes.io/hostname": "node-1"}},
    });
    merge(&mut values, settings);
    values
}

/// A folder, a claim and a PV, as local-path-provisioner makes them.
fn make_local_path_volume(c: &Cluster) {
    c.on("node-1", &format!("mkdir -p -m 0777 {ADOPTED_FOLDER}"));
    let claim = c.apply(claim("adopted").class("local-path"));
    let node = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": ["node-1"]});
    c.apply(json!({
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": "adopted", "annotations": {"pv.kubernetes.io/provisioned-by": LOCAL_PATH}},
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": "64Mi"},
            "claimRef": {"namespace": "default", "name": "adopted", "uid": claim["metadata"]["uid"]},
            "hostPath": {"path": ADOPTED_FOLDER, "type": "DirectoryOrCreate"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [node]}]}},
            "persistentVolumeReclaimPolicy": "Delete",
            "storageClassName": "local-path",
        },
    }));
}

/// Fills each claim through a pod on node-1, and returns their digests.
fn make_volumes(c: &Cluster) -> BTreeMap<&'static str, String> {
    c.apply(claim("directory"));
    c.apply(claim("image").class("image"));
    c.apply(claim("disk").class("disks").size("1Mi"));
    c.apply(claim("trashed").class("keeping"));
    let claims = ["directory", "image", "disk", "adopted", "trashed"];
    for name in claims {
        c.apply(pod(name).claim(name).on("node-1"));
    }
    // These are to move, so their claims are placed and their pods are not.
    for set in ["mover", "idle"] {
        let name = format!("data-{set}-0");
        c.apply(claim(&name).size("128Mi").selected_node("node-1"));
        c.wait_bound(&name);
        c.apply(stateful_set(set, 1));
    }

    let fill = |pod: &str, mebibytes: u32| {
        let write = format!("dd if=/dev/urandom of=/data/file bs=1M count={mebibytes} conv=fsync");
        c.wait_exec(pod, &format!("{write}; {DIGEST}"))
    };
    let mut digests = BTreeMap::from(claims.map(|name| (name, fill(name, 2))));
    digests.insert("data-idle-0", fill("idle-0", 2));
    digests.insert("data-mover-0", fill("mover-0", 64));
    digests
}

/// At this rate the copy would take over ten minutes.
fn begin_move(c: &Cluster) -> String {
    let ordered =
        c.old_holdfast("move data-mover-0 --to node-2 --bandwidth 100Ki --yes --no-wait -o json");
    let target = format!("volumemove/{}", name(&ordered.json()["items"][0]));
    c.wait_for(&target, "copying", |it| {
        let status = &it["status"];
        status["phase"] == "Copying" && status["progress"]["sentBytes"].as_u64() > Some(0)
    });
    target
}

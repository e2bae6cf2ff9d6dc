//! Data belongs to its pool, on whichever node that turns up, and pods belong with their data.

use crate::steps::*;
use e2e::*;

const BASE: &str = "/var/lib/rancher/k3s/storage";

pub fn one_pool_disk() -> Cluster {
    let c = Cluster::start(2);
    c.disk("node-1", "nvme", "256M", "ext4");
    let mut values = controller_on("node-2");
    let adoption = json!({"enabled": true, "configMap": "kube-system/local-path-config", "create": {"enabled": true}});
    merge(
        &mut values,
        json!({
            "pools": [{"name": "default", "path": "/mnt/nvme", "requireMount": true}],
            "adopt": {"localPath": adoption},
        }),
    );
    c.install(values);
    c
}

pub fn an_adopted_pv_that_is_pinned_by_field_is_pinned_properly(c: &Cluster) {
    let folder = format!("{BASE}/pvc-1_default_loose");
    c.on(
        "node-2",
        &format!("mkdir -p -m 0777 {folder}; echo kept >{folder}/file"),
    );
    c.stop_controller();
    let by_name = json!({"key": "metadata.name", "operator": "In", "values": ["node-2"]});
    c.apply(json!({
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": "loose", "annotations": {"pv.kubernetes.io/provisioned-by": "rancher.io/local-path"}},
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": "64Mi"},
            "claimRef": {"namespace": "default", "name": "loose"},
            "hostPath": {"path": folder, "type": "DirectoryOrCreate"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchFields": [by_name]}]}},
            "persistentVolumeReclaimPolicy": "Delete",
            "storageClassName": "local-path",
        },
    }));
    let uid = c.apply(claim("loose").class("local-path"))["metadata"]["uid"].clone();
    c.apply(pod("astray").claim("loose").on("node-1"));
    c.wait_ready("astray");

    step("a pod on the wrong node is reported, and left for a person");
    c.set_controllers(1).unwrap();
    c.wait_event("loose", &["NotAdopted", "a pod has its claim on node-1"]);
    let why = c.holdfast("why loose");
    assert!(why.code == 1 && why.says("PodOnWrongNode"), "{why}");
    assert_eq!(wait_finding(c, "PinnedByField")["subject"], "pv/loose");

    step("once it has gone, the PV is pinned by label");
    c.remove("pod/astray");
    wait_on_node(c, "loose", "node-2");
    assert_eq!(c.get("pvc/loose")["metadata"]["uid"], uid);
    assert_eq!(read(c, "loose"), "kept");
}

pub fn a_cloned_pool_moves_and_erases_nothing(c: &Cluster) {
    let volume = make(c, claim("twin").size("16Mi"), "node-1", "kept");
    c.lab.clone_disk("node-1", "node-2", "nvme").unwrap();
    c.wait_event("node-2", &["PoolCloned"]);
    let finding = wait_finding(c, "PoolCloned");
    assert!(
        text(&finding["message"]).contains("node-1 and node-2"),
        "{finding}"
    );
    assert_eq!(c.volume_of("twin")["spec"]["node"], "node-1");

    c.remove("pvc/twin");
    c.wait_event(name(&volume), &["PoolCloned", "not erased"]);
    assert_eq!(on_disk(c, &volume), "kept");

    step("the erase goes on once the clone is out");
    c.lab.remove_disk("node-2", "nvme").unwrap();
    c.wait_gone(&target_of(&volume));
    c.wait_for("nodeinventory/node-2", "rid of the mark", |it| {
        it["metadata"]["annotations"]["holdfast.storage/cloned-pools"].is_null()
    });
}

pub fn claims_follow_their_disk_to_another_node(c: &Cluster) {
    make(c, claim("data-db-0").size("16Mi"), "node-1", "kept");
    let uid = c.get("pvc/data-db-0")["metadata"]["uid"].clone();
    c.apply(stateful_set("db", 1));
    assert_eq!(c.node_of("db-0"), "node-1");

    c.lab.stop("node-1").unwrap();
    c.delete("node/node-1");
    c.wait_event("data-db-0", &["VolumeLost"]);
    c.lab.carry_disk("node-1", "node-2", "nvme").unwrap();
    c.wait_for("pod/db-0", "Ready on node-2", |pod| {
        is_ready(pod) && pod["spec"]["nodeName"] == "node-2"
    });
    assert_eq!(c.wait_exec("db-0", "cat /data/file"), "kept");
    assert_eq!(c.get("pvc/data-db-0")["metadata"]["uid"], uid);
}

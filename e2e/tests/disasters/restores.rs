//! etcd goes back to an earlier moment, while the agents and the controller run on.

use crate::steps::*;
use e2e::*;

pub fn etcd_to_restore() -> Cluster {
    Cluster::with_holdfast(2, controller_on("node-1"))
}

fn holdfasts_containers(c: &Cluster) -> Vec<Value> {
    let pods = c.list("holdfast:pods");
    pods.iter()
        .map(|pod| pod["status"]["containerStatuses"][0]["containerID"].clone())
        .collect()
}

pub fn to_before_a_move_the_pod_gets_the_newest_data(c: &Cluster) {
    let old = make(c, claim("early"), "node-1", "old");
    let uid = c.get("pvc/early")["metadata"]["uid"].clone();
    let containers = holdfasts_containers(c);
    let backup = c.lab.save_etcd().unwrap();
    c.holdfast("move early --to node-2 --yes").ok();
    write(c, "early", "new");

    c.lab.restore_etcd(&backup, Revision::Rewound).unwrap();
    wait_on_node(c, "early", "node-2");
    assert_eq!(read(c, "early"), "new");
    assert_eq!(c.get("pvc/early")["metadata"]["uid"], uid);
    c.wait_event("early", &["NewerDataFound", "node-2"]);
    assert_eq!(
        holdfasts_containers(c),
        containers,
        "its watches heard without a restart"
    );

    step("the old copy is listed as such, and restoring it asks first");
    let id = name(&old);
    let newer = c.volume_of("early");
    let entry = wait_trash_entry(c, id, |entry| entry["copy"] == "Superseded");
    assert_eq!(entry["newerCopies"], json!([name(&newer)]));
    let words = format!("trash restore {id} --claim past");
    let declined = on_terminal(c, &words, "n\n");
    assert!(
        declined.code == 1 && declined.says(name(&newer)),
        "{declined}"
    );
    assert_eq!(c.find("pvc/past"), None);
    on_terminal(c, &words, "y\n").ok();
    assert_eq!(read(c, "past"), "old");
}

pub fn to_the_middle_of_a_move_the_claim_goes_back_to_the_newer_copy(c: &Cluster) {
    make(c, claim("middle"), "node-1", "old");
    run_with(c, "middle", "head -c 20000000 /dev/urandom >/data/big");
    let ordered = c.holdfast("move middle --to node-2 --bandwidth 100Ki --yes --no-wait -o json");
    let order = format!("volumemove/{}", name(&ordered.json()["items"][0]));
    c.wait_for(&order, "copying", |it| {
        it["status"]["progress"]["sentBytes"].as_u64() > Some(0)
    });
    let backup = c.lab.save_etcd().unwrap();
    c.patch(&order, json!({"spec": {"bandwidth": null}}));
    c.wait_for(&order, "Succeeded", |it| {
        it["status"]["phase"] == "Succeeded"
    });
    write(c, "middle", "new");

    c.lab.restore_etcd(&backup, Revision::Bumped).unwrap();
    c.wait_for(&order, "Failed", |it| it["status"]["phase"] == "Failed");
    wait_on_node(c, "middle", "node-2");
    assert_eq!(read(c, "middle"), "new");
}

pub fn an_order_that_was_called_off_since_is_not_obeyed(c: &Cluster) {
    let volume = make(c, claim("spared"), "node-2", "kept");
    let target = target_of(&volume);
    let pv = format!("pv/{}", name(&c.wait_bound("spared")));
    c.stop_agent("node-2");
    c.remove("pvc/spared");
    c.wait_for(&target, "ordered erased", |it| {
        it["spec"]["erase"].is_object()
    });
    let backup = c.lab.save_etcd().unwrap();
    set_policy(c, &pv, "Retain");
    c.wait_for(&target, "spared", |it| it["spec"]["erase"].is_null());
    c.start_agent("node-2");
    c.wait_for(&target, "told", |it| {
        it["status"]["observedGeneration"] == it["metadata"]["generation"]
    });

    c.lab.restore_etcd(&backup, Revision::Rewound).unwrap();
    c.start_agent("node-2");
    c.wait_for(&pv, "retained again", |it| {
        it["spec"]["persistentVolumeReclaimPolicy"] == "Retain"
    });
    c.wait_for(&target, "spared again", |it| {
        it["spec"]["erase"].is_null() && it["status"]["health"] == "Healthy"
    });
    assert_eq!(on_disk(c, &volume), "kept");
}

pub fn with_the_newer_copy_away_the_pod_waits_and_why_says_where_it_is(c: &Cluster) {
    make(c, claim("away"), "node-1", "old");
    let backup = c.lab.save_etcd().unwrap();
    c.holdfast("move away --to node-2 --yes").ok();
    write(c, "away", "new");
    c.lab.stop("node-2").unwrap();

    c.lab.restore_etcd(&backup, Revision::Rewound).unwrap();
    c.apply(deployment("away").claim("away"));
    c.wait_event("away", &["VolumeSuperseded", "node-2"]);
    let why = c.holdfast("why away");
    assert!(
        why.code == 1 && why.says("VolumeSuperseded") && why.says("node-2"),
        "{why}"
    );
    let pods = || c.list("pods?labelSelector=app=away");
    wait_until("a pod", || !pods().is_empty());
    c.wait_event(name(&pods()[0]), &["FailedMount"]);

    step("its node returns");
    c.lab.start("node-2").unwrap();
    wait_until("the pod to start", || pods().iter().any(is_ready));
    let started = pods().into_iter().find(is_ready).unwrap();
    assert_eq!(c.wait_exec(name(&started), "cat /data/file"), "new");
}

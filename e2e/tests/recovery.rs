//! A three-member StatefulSet recovers from each kind of loss, and from nothing else.

use e2e::*;
use std::collections::BTreeMap;
use std::time::Instant;

fn main() -> ExitCode {
    run(&[
        &Group::sharing(database)
            .scenario(a_replaced_disk_is_recovered)
            .scenario(a_wiped_node_is_recovered)
            .scenario(a_deleted_node_is_recovered_and_its_data_set_aside_if_it_returns)
            .scenario(a_node_that_is_out_of_service_is_recovered),
        &Group::sharing(database_and_a_cautious_claim)
            .scenario(a_node_that_may_still_have_the_data_loses_nothing)
            .scenario(a_node_that_registers_again_within_the_grace_loses_nothing)
            .scenario(too_many_lost_nodes_pause_recovery_until_an_operator_overrides),
    ])
}

const GRACE_SECONDS: u64 = 8;
const HOSTNAME: &str = "kubernetes.io/hostname";
/// The hostname label of `node-1`.
const UNLIKE_THE_NAME: &str = "unlike-the-name";

/// Member N runs on node N+1, with its pool on a disk of its own. The controller is on `node-1`, which is never harmed.
fn database() -> Cluster {
    let c = Cluster::start(3);
    for node in ["node-1", "node-2", "node-3"] {
        c.disk(node, "ssd", "1G", "ext4");
    }
    c.patch(
        "node/node-1",
        json!({"metadata": {"labels": {HOSTNAME: UNLIKE_THE_NAME, "spared": "true"}}}),
    );
    let policy = json!({"holdfast.storage/on-loss": "recreate", "holdfast.storage/loss-grace": format!("{GRACE_SECONDS}s")});
    c.install(json!({
        "pools": [{"name": "default", "path": "/mnt/ssd", "requireMount": true}],
        "storageClasses": [{"name": "holdfast", "annotations": policy}, {"name": "cautious"}],
        "controller": {"replicas": 1, "nodeSelector": {"spared": "true"}},
    }));
    for member in 0..3 {
        let early = format!("data-db-{member}");
        c.apply(claim(&early).selected_node(&format!("node-{}", member + 1)));
        c.wait_bound(&early);
    }
    c.apply(stateful_set("db", 3).spread().run(
        "test -e /data/id || { cat /proc/sys/kernel/random/uuid >/data/id; sync /data/id /data; }",
    ));
    members(&c);
    c
}

/// Each member's claim UID and data.
type Members = BTreeMap<String, (String, String)>;

/// Waits until all three answer.
fn members(c: &Cluster) -> Members {
    let member = |pod: String| {
        let data = c.wait_exec(&pod, "grep . /data/id");
        c.wait_ready(&pod);
        let uid = claim_uid(c, &format!("data-{pod}"));
        (pod, (uid, data))
    };
    (0..3)
        .map(|ordinal| member(format!("db-{ordinal}")))
        .collect()
}

fn claim_uid(c: &Cluster, claim: &str) -> String {
    let claim = c
        .find(&format!("pvc/{claim}"))
        .filter(|claim| claim["metadata"]["deletionTimestamp"].is_null());
    claim
        .map(|claim| text(&claim["metadata"]["uid"]).into())
        .unwrap_or_default()
}

/// Causes the loss, and checks that exactly this member starts again on a new claim.
fn recovers(c: &Cluster, member: &str, cause: &str, loss: impl FnOnce()) {
    let mut before = members(c);
    let claim = format!("data-{member}");
    loss();
    c.wait_event(&claim, &["VolumeLost", cause]);
    let noticed = Instant::now();
    c.wait_event(member, &["VolumeLost", cause]);
    let lost = before.remove(member).unwrap();
    wait_until("a new claim", || {
        !["", lost.0.as_str()].contains(&claim_uid(c, &claim).as_str())
    });
    let mut after = members(c);
    println!(
        "{cause}: running again {:.1?} after the loss was seen, with {GRACE_SECONDS} s of grace",
        noticed.elapsed()
    );
    assert_ne!(after.remove(member).unwrap().1, lost.1);
    assert_eq!(after, before);
    c.wait_for(&format!("pvc/{claim}"), "settled", |claim| {
        claim["metadata"]["annotations"]["holdfast.storage/recovering"].is_null()
    });
}

/// Makes `node` the only one that takes new pods.
fn only_open(c: &Cluster, node: &str) {
    for other in c.list("nodes") {
        c.patch(
            &format!("node/{}", name(&other)),
            json!({"spec": {"unschedulable": name(&other) != node}}),
        );
    }
}

fn a_replaced_disk_is_recovered(c: &Cluster) {
    only_open(c, "node-2");
    recovers(c, "db-1", "agent on node-2", || {
        drop(c.lab.replace_disk("node-2", "ssd", "1G", "ext4").unwrap())
    });
}

fn a_wiped_node_is_recovered(c: &Cluster) {
    only_open(c, "node-2");
    recovers(c, "db-1", "agent on node-2", || {
        c.lab.wipe("node-2").unwrap();
        c.lab
            .start_with("node-2", || {
                c.lab.disk("node-2", "ssd", "1G", "ext4").map(drop)
            })
            .unwrap();
    });
}

fn a_deleted_node_is_recovered_and_its_data_set_aside_if_it_returns(c: &Cluster) {
    let first = members(c);
    only_open(c, "node-2");
    recovers(c, "db-2", "node-3 is gone", || {
        c.lab.stop("node-3").unwrap();
        c.delete("node/node-3");
    });
    let on_node_3 = |object: &Value| object.to_string().contains("node-3");
    wait_until("the dead node's litter to go", || {
        !c.list("pv")
            .iter()
            .chain(&c.list(&format!("{NAMESPACE}:csistoragecapacities")))
            .any(on_node_3)
    });

    // The data that returns is set aside, and can be had back.
    c.lab.start("node-3").unwrap();
    wait_until("the old volume to be in the trash", || {
        c.holdfast("trash list").says("Kept")
    });
    c.holdfast("trash restore data-db-2 --claim rescued").ok();
    c.apply(pod("reader").claim("rescued"));
    assert_eq!(c.wait_exec("reader", "cat /data/id"), first["db-2"].1);
    c.remove("pod/reader");

    only_open(c, "node-3");
    c.kubectl("delete pvc/data-db-2 pod/db-2").ok();
    wait_until("db-2 to run on node-3", || {
        c.find("pod/db-2")
            .is_some_and(|pod| pod["spec"]["nodeName"] == "node-3")
    });
}

fn a_node_that_is_out_of_service_is_recovered(c: &Cluster) {
    only_open(c, "node-1");
    recovers(c, "db-1", "out of service", || {
        c.lab.stop("node-2").unwrap();
        c.kubectl("taint node node-2 node.kubernetes.io/out-of-service=nodeshutdown:NoExecute")
            .ok();
    });
}

struct Cautious {
    c: Cluster,
    /// The UID of a claim on node-2 whose class waits for an operator.
    cautious: String,
}

fn database_and_a_cautious_claim() -> Cautious {
    let c = database();
    c.apply(claim("cautious").class("cautious"));
    c.apply(pod("cautious").claim("cautious").on("node-2"));
    c.wait_ready("cautious");
    let cautious = claim_uid(&c, "cautious");
    Cautious { c, cautious }
}

fn claims_are_untouched(c: &Cluster, before: &Members) -> bool {
    before
        .iter()
        .all(|(pod, (uid, _))| claim_uid(c, &format!("data-{pod}")) == *uid)
}

fn volumes_lost(c: &Cluster) -> usize {
    let page = c.controller_metrics();
    page.lines()
        .filter(|line| line.starts_with("holdfast_volume_lost{"))
        .count()
}

fn a_node_that_may_still_have_the_data_loses_nothing(Cautious { c, .. }: &Cautious) {
    let before = members(c);
    // At once, each on a node of its own: an edited label, a partition and an unmounted disk.
    c.patch(
        "node/node-1",
        json!({"metadata": {"labels": {HOSTNAME: "edited"}}}),
    );
    c.lab.cut("node-2").unwrap();
    c.lab.unmount_disk("node-3", "ssd").unwrap();
    c.wait_for("node/node-2", "NotReady", |node| !is_ready(node));
    wait_until("the pool to be Offline", || {
        c.volume_of("data-db-2")["status"]["health"] == "Offline"
    });
    stays(
        GRACE_SECONDS + 3,
        "the claims of nodes that may still have the data",
        || claims_are_untouched(c, &before),
    );
    assert_eq!(volumes_lost(c), 0);
    c.patch(
        "node/node-1",
        json!({"metadata": {"labels": {HOSTNAME: UNLIKE_THE_NAME}}}),
    );
    c.lab.heal("node-2").unwrap();
    c.lab.reboot("node-3").unwrap();
    c.wait_for("node/node-2", "Ready", is_ready);
    assert_eq!(members(c), before);
}

fn a_node_that_registers_again_within_the_grace_loses_nothing(Cautious { c, .. }: &Cautious) {
    let before = members(c);
    // The grace is lengthened to allow for a slow machine.
    let grace = |value: Value| {
        c.patch(
            "pvc/data-db-1",
            json!({"metadata": {"annotations": {"holdfast.storage/loss-grace": value}}}),
        )
    };
    grace(json!("10m"));
    c.lab.stop_kubelet("node-2").unwrap();
    c.delete("node/node-2");
    c.wait_event("data-db-1", &["VolumeLost"]);
    c.lab.start_kubelet("node-2");
    c.wait_event("data-db-1", &["VolumeFound"]);
    grace(Value::Null);
    assert_eq!(members(c), before);
}

fn too_many_lost_nodes_pause_recovery_until_an_operator_overrides(shared: &Cautious) {
    let Cautious { c, cautious } = shared;
    let before = members(c);
    for node in ["node-2", "node-3"] {
        c.lab.stop(node).unwrap();
    }
    c.kubectl("delete node node-2 node-3").ok();
    c.wait_event("data-db-1", &["RecoveryPaused", "2 of the 3 nodes"]);
    c.wait_event(
        "cautious",
        &["VolumeLost", "kubectl holdfast recover cautious"],
    );
    stays(3, "the claims of two nodes in three", || {
        claims_are_untouched(c, &before)
    });
    assert_eq!(volumes_lost(c), 3);
    assert_eq!(claim_uid(c, "cautious"), *cautious);
    assert!(
        c.controller_metrics()
            .contains("reason=\"TooManyNodesLost\"} 2")
    );

    an_operator_overrides(c, cautious);
    assert_eq!(claim_uid(c, "data-db-0"), before["db-0"].0);
}

fn an_operator_overrides(c: &Cluster, cautious: &str) {
    assert_eq!(
        [
            c.holdfast("recover data-db-0 --yes").code,
            c.holdfast("recover data-db-1").code
        ],
        [1, 2]
    );
    let plan = c.holdfast("recover --node node-2 --dry-run -o json").json();
    let makers: Vec<_> = items(&plan["items"])
        .iter()
        .map(|item| (text(&item["name"]), text(&item["remadeBy"])))
        .collect();
    assert_eq!(makers, [("cautious", "holdfast"), ("data-db-1", "owner")]);
    assert_eq!(claim_uid(c, "cautious"), cautious);
    c.holdfast("recover --node node-2 --yes").ok();
    c.wait_event("data-db-1", &["RecoveryFinished"]);
    c.wait_event("cautious", &["ClaimReplaced"]);
    assert_eq!(
        c.get("pvc/cautious")["spec"]["storageClassName"],
        "cautious"
    );
}

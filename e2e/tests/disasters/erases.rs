//! Only a person's decision erases.

use crate::steps::*;
use e2e::*;

pub fn two_nodes() -> Cluster {
    Cluster::with_holdfast(2, controller_on("node-2"))
}

pub fn retain_calls_off_an_erase_that_has_not_begun(c: &Cluster) {
    let volume = make(c, claim("retained"), "node-1", "kept");
    let pv = format!("pv/{}", name(&c.wait_bound("retained")));
    c.stop_agent("node-1");
    c.remove("pvc/retained");
    c.wait_for(&target_of(&volume), "ordered erased", |it| {
        it["spec"]["erase"].is_object()
    });

    // With the controller away too, only the agent's own question stands between the order and the data.
    c.stop_controller();
    set_policy(c, &pv, "Retain");
    c.start_agent("node-1");
    c.wait_for(&target_of(&volume), "asking", |it| {
        it["status"]["eraseChallenge"].is_string()
    });
    c.set_controllers(1).unwrap();
    c.wait_for(&target_of(&volume), "spared", |it| {
        it["spec"]["erase"].is_null()
            && it["status"]["observedGeneration"] == it["metadata"]["generation"]
    });
    assert_eq!(on_disk(c, &volume), "kept");

    step("Delete erases it after all");
    set_policy(c, &pv, "Delete");
    c.wait_gone(&target_of(&volume));
}

pub fn a_misspelt_annotation_is_named_and_costs_no_data(c: &Cluster) {
    c.apply(class("slip", json!({})).annotate("holdfast.storage/keep-delete", "7d"));
    c.wait_event(
        "slip",
        &[
            "UnknownAnnotation",
            "did you mean holdfast.storage/keep-deleted",
        ],
    );
    let finding = wait_finding(c, "UnknownAnnotation");
    assert_eq!(finding["subject"], "class/slip");
    assert_eq!(
        finding["remedy"],
        "Did you mean holdfast.storage/keep-deleted?"
    );

    let volume = make(c, claim("slip").class("slip"), "node-1", "kept");
    c.remove("pvc/slip");
    wait_trash_entry(c, name(&volume), |entry| entry["reason"] == "Deleted");
    assert_eq!(on_disk(c, &volume), "kept");
}

pub fn a_rebound_clone_is_never_replaced_by_a_blank_volume(c: &Cluster) {
    make(c, claim("original"), "node-1", "kept");
    c.apply(class("now", json!({})).immediate().retain());
    let source = json!({"dataSource": {"kind": "PersistentVolumeClaim", "name": "original"}});
    c.apply(claim("clone").class("now").claim_spec(source));
    let pv = c.wait_bound("clone");
    let volume = c.volume_of("clone");
    c.remove("pvc/clone");
    c.patch(
        &format!("pv/{}", name(&pv)),
        json!({"spec": {"claimRef": null}}),
    );
    c.apply(
        claim("rebound")
            .class("now")
            .claim_spec(json!({"volumeName": name(&pv)})),
    );
    c.wait_bound("rebound");

    // A blank volume beside it is placed again, which shows that the time for that has come and gone.
    let node = text(&volume["spec"]["node"]);
    c.apply(claim("blank").selected_node(node));
    c.wait_bound("blank");
    c.kubectl(&format!("cordon {node}")).ok();
    c.apply(pod("rebound").claim("rebound"));
    c.apply(pod("blank").claim("blank"));
    assert_ne!(c.node_of("blank"), node);
    c.kubectl(&format!("uncordon {node}")).ok();
    assert_eq!(c.wait_exec("rebound", "cat /data/file"), "kept");
    c.remove("pod/rebound");
}

pub fn an_undone_move_leaves_the_last_copy_in_the_trash(c: &Cluster) {
    make(c, claim("last"), "node-1", "kept");
    c.apply(pod("last").claim("last"));
    c.wait_ready("last");
    c.apply(json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "hold"},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "last"}}},
    }));
    c.apply(json!({
        "apiVersion": "holdfast.storage/v1",
        "kind": "VolumeMove",
        "metadata": {"name": "last"},
        "spec": {"claim": "last", "to": "node-2", "force": true, "bandwidth": "100Ki"},
    }));
    c.wait_for("volumemove/last", "held", |it| it["status"]["held"] == true);
    c.exec("last", "head -c 40000000 /dev/urandom >/data/late");
    c.delete("pdb/hold");
    let order = c.wait_for("volumemove/last", "in its last pass", |it| {
        it["status"]["phase"] == "Syncing"
    });
    let id = text(&order["status"]["volumes"][0]["target"]);

    step("the source's node is destroyed");
    c.lab.wipe("node-1").unwrap();
    c.delete("node/node-1");
    c.patch("volumemove/last", json!({"spec": {"stallTimeout": "5s"}}));
    c.wait_for("volumemove/last", "Failed", |it| {
        it["status"]["phase"] == "Failed"
    });
    c.wait_event(id, &["LastCopyKept"]);
    let entry = wait_trash_entry(c, id, |entry| entry["copy"] == "Unfinished");
    assert!(entry["unfinished"]["passedAt"].is_string(), "{entry}");

    step("a person salvages it");
    let restored = c.holdfast(&format!("trash restore {id} --claim salvaged"));
    assert!(
        restored.code == 0 && restored.says("never finished"),
        "{restored}"
    );
    assert_eq!(read(c, "salvaged"), "kept");
}

//! The API server has lost everything, and the disks have not.

use crate::steps::*;
use e2e::*;
use std::collections::BTreeMap;

/// Each claim's action in the plan.
fn plan(c: &Cluster) -> BTreeMap<String, String> {
    let plan = c
        .holdfast("trash restore --all -A --dry-run -o json")
        .json();
    let row = |item: &Value| (text(&item["claim"]).into(), text(&item["action"]).into());
    items(&plan["items"]).iter().map(row).collect()
}

fn shop_database() -> Object {
    stateful_set("db", 1).namespace("shop")
}

fn fill_the_disks(c: &Cluster) {
    c.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}}));
    c.apply(
        claim("data-db-0")
            .namespace("shop")
            .label("tier", "gold")
            .annotate("example.org/role", "primary"),
    );
    c.apply(shop_database());
    c.wait_exec("shop:db-0", "echo orders >/data/file; sync /data/file");
    for name in ["moved", "pending", "raced", "asked"] {
        make(c, claim(name), "node-1", name);
    }
    c.holdfast("move moved --to node-2 --yes").ok();
    write(c, "moved", "newest");
    let kept = claim("deleted").annotate("holdfast.storage/keep-deleted", "1h");
    let deleted = make(c, kept, "node-1", "unwanted");
    c.remove("pvc/deleted");
    c.wait_for(&target_of(&deleted), "in the trash", |it| {
        it["status"]["phase"] == "Trashed"
    });
}

pub fn a_new_cluster_gets_every_claim_back_from_the_disks() {
    let c = &Cluster::start(2);
    let blank = c.lab.save_etcd().unwrap();
    c.install(json!({}));
    fill_the_disks(c);

    step("the cluster is made anew");
    c.lab.stop("node-1").unwrap();
    c.lab.stop("node-2").unwrap();
    c.lab.restore_etcd(&blank, Revision::Rewound).unwrap();
    c.lab.start("node-1").unwrap();
    c.lab.start("node-2").unwrap();
    c.install(json!({}));

    step("GitOps is quicker for some claims");
    c.apply(claim("pending"));
    for name in ["raced", "asked"] {
        make(c, claim(name), "node-2", "afresh");
        c.wait_event(name, &["OtherDataFound", "node-1"]);
    }
    let strict = c.holdfast("wait raced --strict --timeout 0 -o json");
    assert_eq!(strict.json()["items"][0]["reason"], "OtherDataFound");
    let expected = [
        ("asked", "Choose"),
        ("data-db-0", "Create"),
        ("deleted", "LeaveOut"),
        ("moved", "Create"),
        ("pending", "Fill"),
        ("raced", "Choose"),
    ];
    let expected = BTreeMap::from(expected.map(|(claim, action)| (claim.into(), action.into())));
    wait_until("the whole plan", || plan(c) == expected);
    assert_eq!(
        c.holdfast("trash restore --all -A").code,
        2,
        "it asks first"
    );

    step("a script restores all that needs no choice");
    let unattended = c.holdfast("trash restore --all -A --yes");
    assert!(
        unattended.code == 1 && unattended.says("--existing"),
        "{unattended}"
    );
    c.apply(shop_database());
    assert_eq!(c.wait_exec("shop:db-0", "cat /data/file"), "orders");
    let metadata = &c.get("shop:pvc/data-db-0")["metadata"];
    assert_eq!(metadata["labels"]["tier"], "gold");
    assert_eq!(metadata["annotations"]["example.org/role"], "primary");
    assert_eq!(read(c, "moved"), "newest");
    assert_eq!(read(c, "pending"), "pending");
    assert_eq!(c.find("pvc/deleted"), None);

    step("a person chooses for the rest");
    let afresh = c.volume_of("raced");
    on_terminal(c, "trash restore --all -A", "y\nkeep\nreplace\n").ok();
    wait_on_node(c, "raced", "node-1");
    assert_eq!(read(c, "raced"), "raced");
    assert_eq!(read(c, "asked"), "afresh");
    wait_trash_entry(c, name(&afresh), |entry| entry["until"].is_null());
    assert_eq!(on_disk(c, &afresh), "afresh");
    assert_eq!(Vec::from_iter(plan(c).into_keys()), ["deleted"]);
}

//! Emptying one disk, and rebalancing. `node-1` has the disks `a` and `b`, and `node-2` only `a`.

use e2e::*;

fn main() -> ExitCode {
    let group = Group::sharing(three_disks)
        .scenario(a_rebalance_relieves_a_full_disk_with_one_move)
        .scenario(a_disks_drain_is_undone)
        .scenario(a_disk_is_emptied_under_a_writing_pod_and_pulled);
    run(&[&group])
}

/// Counts up in a file, and notes on its other volume each number that was synced.
const WRITER: &str = "n=$(cat /data/count 2>/dev/null | wc -l)
    while :; do n=$((n+1)); echo $n >>/data/count; sync /data/count; echo $n >>/acks/log; sleep 0.02; done";
const NOTHING_LOST: &str = "acked=$(tail -n1 /acks/log); head -n $acked /data/count >/tmp/kept
    seq $acked | cmp - /tmp/kept; test -z \"$(sort /acks/log | uniq -d)\"; echo $acked";

fn three_disks() -> Cluster {
    let c = Cluster::start(2);
    c.disk("node-1", "a", "512M", "ext4");
    c.disk("node-1", "b", "512M", "xfs");
    c.disk("node-2", "a", "512M", "ext4");
    snapshots::install_kinds(&c);
    let on_first = json!({"kubernetes.io/hostname": "node-1"});
    c.install(json!({"pools": [
        {"name": "default", "path": "/mnt/a", "requireMount": true},
        {"name": "default", "path": "/mnt/b", "requireMount": true, "nodeSelector": on_first},
    ]}));
    c
}

fn pool(c: &Cluster, node: &str, path: &str) -> Value {
    let nodes = c.holdfast("nodes -o json").json();
    let row = items(&nodes["items"]).iter().find(|it| it["name"] == node);
    let mut pools = items(&row.unwrap()["pools"]).iter();
    pools.find(|it| it["path"] == path).unwrap().clone()
}

fn claims_on(c: &Cluster, disk: &str) -> Vec<String> {
    let rows = c.holdfast(&format!("volumes --node node-1 --disk {disk} -o json"));
    let rows = rows.json();
    let claims = items(&rows["items"]).iter();
    claims.map(|row| text(&row["claim"]).into()).collect()
}

/// Has new volumes on `node-1` go to its other disk while `make` runs.
fn avoiding(c: &Cluster, path: &str, make: impl FnOnce()) {
    let id = pool(c, "node-1", path)["id"].clone();
    let set = |value: Value| {
        let patch = json!({"spec": {"closedPools": {text(&id): value}}});
        c.patch("nodeinventory/node-1", patch);
        c.wait_for("nodeinventory/node-1", "seen", |it| {
            it["status"]["observedGeneration"] == it["metadata"]["generation"]
        });
    };
    set(path.into());
    make();
    set(Value::Null);
}

fn make_claim(c: &Cluster, name: &str, size: &str) {
    c.apply(claim(name).size(size).selected_node("node-1"));
    c.wait_bound(name);
}

fn clear(c: &Cluster, claims: &[&str]) {
    for claim in claims {
        c.delete(&format!("pvc/{claim}"));
    }
    c.wait_none("nodevolumes");
}

fn a_rebalance_relieves_a_full_disk_with_one_move(c: &Cluster) {
    avoiding(c, "/mnt/b", || {
        make_claim(c, "small", "8Mi");
        make_claim(c, "medium", "100Mi");
        make_claim(c, "large", "270Mi");
    });
    let plan = c
        .holdfast("rebalance --tolerance 100 --dry-run -o json")
        .json();
    let moves = items(&plan["moves"]);
    assert_eq!(moves.len(), 1, "{plan}");
    assert_eq!(moves[0]["claims"][0]["name"], "medium", "{plan}");
    assert_eq!(moves[0]["claims"][0]["toDisk"], "/mnt/b", "{plan}");
    assert_eq!(c.holdfast("rebalance --tolerance 100").code, 2);
    assert_eq!(c.holdfast("rebalance --pool none --dry-run").code, 2);
    assert!(c.list("volumemoves").is_empty());

    let done = c.holdfast("rebalance --tolerance 100 --yes --keep-old 0s --timeout 2m");
    println!("{done}");
    done.ok();
    assert_eq!(claims_on(c, "/mnt/b"), ["medium"]);
    wait_until("the disks to be even enough", || {
        let again = c.holdfast("rebalance --tolerance 100 --dry-run -o json");
        again.code == 0 && items(&again.json()["moves"]).is_empty()
    });
    clear(c, &["small", "medium", "large"]);
}

fn a_disks_drain_is_undone(c: &Cluster) {
    avoiding(c, "/mnt/b", || make_claim(c, "data-held-0", "64Mi"));
    c.apply(stateful_set("held", 1).run("echo precious >>/data/file"));
    c.apply(json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "held"},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "held"}}}}));
    let pod = c.wait_ready("held-0");

    step("mistakes change nothing");
    let same = c.holdfast("drain node-1 --to node-1 --yes");
    assert!(same.code == 2 && same.says("--disk"), "{same}");
    let unknown = c.holdfast("drain node-1 --disk /mnt/c --yes");
    assert!(unknown.code == 2 && unknown.says("/mnt/b"), "{unknown}");
    assert_eq!(
        c.holdfast("drain node-1 --disk /mnt/a --cancel --yes").code,
        1
    );
    c.holdfast("drain node-1 --disk /mnt/a --dry-run").ok();
    assert_eq!(pool(c, "node-1", "/mnt/a")["closed"], false);

    step("a budget holds the move, and the disk is closed meanwhile");
    let ordered = c.holdfast("drain node-1 --disk /mnt/a --yes --no-wait -o json");
    let order = format!("volumemove/{}", name(&ordered.json()["items"][0]));
    c.wait_for(&order, "held", |it| it["status"]["held"] == true);
    assert!(c.holdfast("nodes").says("Closed"));
    assert!(c.get("node/node-1")["spec"]["unschedulable"].is_null());
    make_claim(c, "during", "16Mi");
    assert_eq!(claims_on(c, "/mnt/b"), ["during"]);
    let waited = c.holdfast("drain node-1 --disk /mnt/a --yes --timeout 1s");
    assert!(
        waited.code == 3 && !waited.says("can be pulled"),
        "{waited}"
    );

    step("the undo");
    c.holdfast("drain node-1 --disk /mnt/a --cancel --yes --timeout 2m")
        .ok();
    assert_eq!(c.get(&order)["status"]["phase"], "Cancelled");
    assert_eq!(
        c.wait_ready("held-0")["metadata"]["uid"],
        pod["metadata"]["uid"]
    );
    avoiding(c, "/mnt/b", || make_claim(c, "after", "16Mi"));
    assert_eq!(claims_on(c, "/mnt/a"), ["after", "data-held-0"]);
    c.delete("pdb/held");
    c.delete("sts/held");
    clear(c, &["data-held-0", "during", "after"]);
}

fn a_disk_is_emptied_under_a_writing_pod_and_pulled(c: &Cluster) {
    avoiding(c, "/mnt/a", || make_claim(c, "acks", "32Mi"));
    avoiding(c, "/mnt/b", || fill_first_disk(c));
    let acks = c.volume_of("acks");
    let device = c.lab.disk_device("node-1", "a").unwrap();
    assert_eq!(claims_on(c, &device), ["data-db-0"]);
    let before: u64 = c.exec("db-0", NOTHING_LOST).parse().unwrap();
    let drain = format!("drain node-1 --disk {device} --yes --timeout 3m");

    step("the only copy of a deleted claim keeps the disk in");
    let first = c.holdfast(&drain);
    println!("{first}");
    assert!(first.code == 1 && first.says("Do not pull"), "{first}");
    assert!(first.says("default/deleted is in the trash"), "{first}");
    c.holdfast("trash purge deleted --yes").ok();
    let second = c.holdfast(&drain);
    println!("{second}");
    assert!(second.code == 0 && second.says("can be pulled"), "{second}");
    assert!(second.says("old copies (1, of 64Mi)"), "{second}");

    step("nothing holds the disk, and nothing misses it");
    c.on("node-1", "umount /mnt/a");
    c.lab.remove_disk("node-1", "a").unwrap();
    wait_until("the disk to be gone", || {
        pool(c, "node-1", "/mnt/a")["state"] == "Offline"
    });
    let gone = pool(c, "node-1", "/mnt/a");
    assert!(
        gone["usedBytes"] == 0 && gone["measured"] == false,
        "{gone}"
    );
    let doctor = c.holdfast("doctor");
    assert!(doctor.code == 0 && doctor.says("PoolClosed"), "{doctor}");
    assert!(
        !c.controller_metrics()
            .contains("holdfast_pool_unavailable{")
    );
    println!(
        "{}\n{}",
        c.holdfast("nodes"),
        c.holdfast("volumes --node node-1")
    );

    step("nothing is lost");
    assert_eq!(c.node_of("db-0"), "node-1");
    assert_eq!(name(&c.volume_of("acks")), name(&acks));
    assert_eq!(claims_on(c, "/mnt/b"), ["acks", "data-db-0"]);
    c.wait_exec(
        "db-0",
        &format!("test $(tail -n1 /acks/log) -gt {}", before + 20),
    );
    c.exec("db-0", NOTHING_LOST);
    c.apply(snapshots::restored("data-db-0", "copy"));
    c.apply(pod("reader").claim("copy"));
    assert_eq!(c.wait_exec("reader", "head -n1 /data/count"), "1");
    assert_eq!(whole_standby(c)["spec"]["pool"], acks["spec"]["pool"]);

    step("the old copy is forgotten once it is purged");
    c.holdfast("trash purge data-db-0 --yes").ok();
    wait_until("an empty trash", || {
        items(&c.holdfast("trash list -o json").json()["items"]).is_empty()
    });
}

/// With a writing pod's volume, a snapshot of it, a standby and a deleted claim.
fn fill_first_disk(c: &Cluster) {
    c.apply(stateful_set("db", 1).mount("acks", "/acks").run(WRITER));
    let guarded = claim("guarded").annotate("holdfast.storage/standby", "5s");
    c.apply(guarded.size("16Mi").selected_node("node-2"));
    c.apply(class("kept", json!({})).annotate("holdfast.storage/keep-deleted", "1h"));
    c.apply(
        claim("deleted")
            .class("kept")
            .size("16Mi")
            .selected_node("node-1"),
    );
    let deleted = format!("nodevolume/{}", name(&c.volume_of("deleted")));
    c.delete("pvc/deleted");
    c.wait_exec("db-0", "test -s /acks/log");
    snapshots::take(c, "data-db-0");
    snapshots::wait_ready(c, "data-db-0");
    whole_standby(c);
    c.wait_for(&deleted, "in the trash", |it| {
        it["status"]["phase"] == "Trashed"
    });
}

fn whole_standby(c: &Cluster) -> Value {
    let find = || {
        let mut volumes = c.list("nodevolumes").into_iter();
        volumes.find(|it| it["status"]["instant"].is_object() && it["spec"]["trash"].is_null())
    };
    wait_until("a whole standby", || find().is_some());
    find().unwrap()
}

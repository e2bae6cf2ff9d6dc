//! Clones and snapshots.

use e2e::*;

fn main() -> ExitCode {
    let group = Group::sharing(busy_sources)
        .scenario(clones_run_on_another_node)
        .scenario(snapshots_outlive_their_source);
    run(&[&group])
}

/// Keeps two files in step, `a` first, so that any one instant has `a` equal to `b` or one ahead.
const BUSY: &str =
    "cd /data; head -c 20000000 /dev/urandom >ab; md5sum ab >sum; n=0; touch /tmp/ready
    while :; do n=$((n+1)); echo $n >>a; sync a; echo $n >>b; sync b; sleep 0.01; done";
const WHOLE: &str = "cd /data; md5sum -sc sum";
const ONE_INSTANT: &str =
    "cd /data; md5sum -sc sum; d=$(($(wc -l <a) - $(wc -l <b))); test $d = 0 -o $d = 1";

fn busy_sources() -> Cluster {
    let c = Cluster::start(2);
    for node in ["node-1", "node-2"] {
        c.disk(node, "xfs", "1G", "xfs");
        c.disk(node, "btrfs", "1G", "btrfs");
    }
    let pools = [
        ("default", "/var/lib/holdfast"),
        ("xfs", "/mnt/xfs"),
        ("btrfs", "/mnt/btrfs"),
    ];
    c.install(json!({"pools": pools.map(|(name, path)| json!({"name": name, "path": path}))}));
    let classes = [
        ("plain", json!({})),
        ("live", json!({"allowLiveCopy": "true"})),
        ("frozen", json!({"kind": "image"})),
        ("reflinked", json!({"kind": "image", "pool": "xfs"})),
        ("subvolume", json!({"pool": "btrfs"})),
    ];
    for (kind, parameters) in &classes {
        c.apply(class(kind, parameters.clone()));
        let max_pause = if *kind == "live" { "0s" } else { "1m" };
        c.apply(
            claim(kind)
                .class(kind)
                .annotate("holdfast.storage/max-pause", max_pause),
        );
        c.apply(pod(kind).claim(kind).on("node-1").run(BUSY));
    }
    for (kind, _) in &classes {
        c.wait_exec(kind, "test -s /data/b");
    }

    c
}

fn copy_of(c: &Cluster, copy: &str, class: &str, source: Value, node: &str) {
    c.apply(
        claim(copy)
            .class(class)
            .size("96Mi")
            .claim_spec(json!({"dataSource": source})),
    );
    c.apply(pod(copy).claim(copy).on(node));
}

fn remove(c: &Cluster, both: &str) {
    c.delete(&format!("pod/{both}"));
    c.delete(&format!("pvc/{both}"));
}

/// The snapshot kinds are not installed yet.
fn clones_run_on_another_node(c: &Cluster) {
    let kinds = ["plain", "live", "frozen", "reflinked", "subvolume"];
    for kind in kinds {
        copy_of(
            c,
            &format!("{kind}-clone"),
            kind,
            json!({"kind": "PersistentVolumeClaim", "name": kind}),
            "node-2",
        );
    }
    for kind in &kinds {
        let clone = format!("{kind}-clone");
        assert_eq!(c.node_of(&clone), "node-2");
        c.exec(&clone, if *kind == "live" { WHOLE } else { ONE_INSTANT });
        // The source is neither frozen nor stopped.
        c.exec(
            kind,
            "echo >/data/still-writable; sync /data/still-writable",
        );
    }
    let size: u64 = c
        .exec("frozen-clone", "df -m /data | awk 'END {print $(NF-4)}'")
        .parse()
        .unwrap();
    assert!(
        size > 70,
        "the filesystem was not grown to the larger claim: {size} MiB"
    );

    for kind in kinds {
        remove(c, &format!("{kind}-clone"));
    }
    remove(c, "live");
}

fn snapshots_outlive_their_source(c: &Cluster) {
    remove(c, "live");
    snapshots::install_kinds(c);
    let kinds = ["plain", "frozen", "reflinked", "subvolume"];
    for kind in kinds {
        snapshots::take(c, kind);
    }
    for kind in kinds {
        let content = c.wait_for(&format!("volumesnapshotcontent/{kind}"), "ready", |it| {
            it["status"]["readyToUse"] == true
        });
        assert_eq!(content["status"]["restoreSize"], 64 << 20);
        remove(c, kind);
    }
    wait_until("only the snapshots to be left", || {
        c.list("nodevolumes").len() == kinds.len()
    });

    let restores = || {
        kinds.into_iter().flat_map(|kind| {
            ["node-1", "node-2"].map(|node| (kind, node, format!("{kind}-{node}")))
        })
    };
    for (kind, node, copy) in restores() {
        let source =
            json!({"apiGroup": "snapshot.storage.k8s.io", "kind": "VolumeSnapshot", "name": kind});
        copy_of(c, &copy, kind, source, node);
    }
    for (_, node, copy) in restores() {
        assert_eq!(c.node_of(&copy), node);
        c.exec(&copy, ONE_INSTANT);
        remove(c, &copy);
    }
    for kind in kinds {
        let content = format!("volumesnapshotcontent/{kind}");
        c.patch(&content, json!({"metadata": {"annotations": {"snapshot.storage.kubernetes.io/volumesnapshot-being-deleted": "yes"}}}));
        c.remove(&content);
    }
    c.wait_none("nodevolumes");
    assert_eq!(
        c.on(
            "node-1",
            "find /mnt/xfs/ /mnt/btrfs/ /var/lib/holdfast -name '*pvc-*' -o -name '*snapshot-*'"
        ),
        ""
    );
}

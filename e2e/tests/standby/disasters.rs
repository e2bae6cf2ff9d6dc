//! Each of these must end with one writable copy, and with nothing erased.

use crate::steps::*;
use e2e::*;

const GRACE: &str = "holdfast.storage/unreachable-grace";

/// The controller has a node to itself, which has no pool.
pub fn three_nodes() -> Cluster {
    let c = Cluster::start(3);
    for node in ["node-1", "node-2"] {
        c.disk(node, "ssd", "2G", "xfs");
    }
    c.patch(
        "node/node-3",
        json!({"spec": {"taints": [{"key": "aside", "effect": "NoSchedule"}]}}),
    );
    c.install(json!({
        "pools": [{"name": "default", "path": "/mnt/ssd", "requireMount": true}],
        "controller": {"replicas": 1, "nodeSelector": {"kubernetes.io/hostname": "node-3"}, "tolerations": [{"key": "aside"}]},
    }));
    c.apply(restoring(class("guarded", json!({})), "1s"));
    c
}

fn other(node: &str) -> &'static str {
    if node == "node-1" { "node-2" } else { "node-1" }
}

fn last_count(c: &Cluster, volume: &Value) -> u64 {
    in_folder(c, volume, "tail -n1 count").ok().parse().unwrap()
}

fn has_stopped(c: &Cluster, node: &str) -> bool {
    c.try_on(
        node,
        "ls /var/lib/kubelet/plugins/holdfast.storage/leases/*.stopped",
    )
    .stdout
    .contains("stopped")
}

pub fn a_power_cut_on_the_standby_leaves_one_whole_instant(c: &Cluster) {
    let node = start_counter(c, "cut", ["guarded"; 2]);
    let spare = other(&node);
    c.exec("cut-0", "(while :; do head -c 20000000 /dev/urandom >/data/next; md5sum </data/next >>/data/sums; mv /data/next /data/large; sleep 0.2; done) >/dev/null 2>&1 &");
    c.wait_exec("cut-0", "test -e /data/large");
    wait_caught_up(c, "data-cut-0");
    // The node's own shell is quick enough to catch an update that has begun to change the volume.
    c.on(spare, "timeout 120 sh -c 'until grep -qs decided /mnt/ssd/.holdfast/records/*.json; do :; done'; xfs_io -x -c shutdown /mnt/ssd");
    c.lab.stop(spare).unwrap();

    step("the primary dies before the standby is back");
    c.lab.stop(&node).unwrap();
    c.delete(&format!("node/{node}"));
    c.lab.start(spare).unwrap();
    wait_pod_on(c, "cut-0", spare);
    assert!(count_at_start(c, "cut-0") > 0);
    c.exec("cut-0", "grep -qF \"$(md5sum </data/large)\" /data/sums");
    c.wait_event("data-cut-0", &["FailedOver", "old"]);
    c.lab.start(&node).unwrap();
    c.wait_agent(&node).unwrap();
    remove_counter(c, "cut");
}

/// Gives its node.
fn start_with_grace(c: &Cluster, name: &str) -> String {
    let node = start_counter(c, name, ["guarded"; 2]);
    annotate(c, &format!("more-{name}"), GRACE, json!("10s"));
    for claim in [format!("data-{name}-0"), format!("more-{name}")] {
        wait_until("the watchdog", || {
            c.volume_of(&claim)["status"]["transfer"]["leaseMilliseconds"] == 10_000
        });
        wait_caught_up(c, &claim);
    }
    node
}

pub fn stopped_writers_run_again_if_no_failover_took_place(c: &Cluster) {
    let node = start_with_grace(c, "patient");
    annotate(
        c,
        "more-patient",
        "holdfast.storage/loss-grace",
        json!("1h"),
    );
    let volume = c.volume_of("more-patient");
    c.lab.cut(&node).unwrap();
    wait_until("the writers to be stopped", || has_stopped(c, &node));
    c.wait_event("more-patient", &["VolumeLost", "unreachable-grace"]);
    let stopped_at = last_count(c, &volume);
    stays(1, "the pod writes nothing", || {
        last_count(c, &volume) == stopped_at
    });

    c.lab.heal(&node).unwrap();
    wait_until("the pod to write again", || {
        last_count(c, &volume) > stopped_at
    });
    c.wait_event("more-patient", &["VolumeFound"]);
    assert_eq!(name(&c.volume_of("more-patient")), name(&volume));
    remove_counter(c, "patient");
}

pub fn a_partition_that_heals_after_a_failover_leaves_one_writer(c: &Cluster) {
    let node = start_with_grace(c, "split");
    let old = c.volume_of("more-split");
    c.lab.cut(&node).unwrap();
    wait_pod_on(c, "split-0", other(&node));
    assert!(has_stopped(c, &node));
    let last_written = last_count(c, &old);
    assert!(count_at_start(c, "split-0") < last_written);

    c.lab.heal(&node).unwrap();
    c.wait_for(
        &format!("nodevolume/{}", name(&old)),
        "in the trash",
        |it| it["status"]["phase"] == "Trashed",
    );
    wait_until("the old pod to be gone", || {
        !c.on(&node, "cat /proc/mounts").contains(name(&old))
    });
    assert_eq!(node_of(&wait_caught_up(c, "more-split")), node);
    assert_eq!(last_count(c, &old), last_written);
    remove_counter(c, "split");
}

pub fn a_restore_of_etcd_does_not_bring_the_old_primary_back(c: &Cluster) {
    let node = start_counter(c, "rewound", ["guarded"; 2]);
    let old = c.volume_of("more-rewound");
    let standby = wait_caught_up(c, "more-rewound");
    let backup = c.lab.save_etcd().unwrap();
    c.lab.stop(&node).unwrap();
    c.wait_for(&format!("node/{node}"), "not ready", |it| !is_ready(it));
    assert!(
        c.holdfast("why more-rewound")
            .stdout
            .contains("kubectl holdfast failover more-rewound")
    );
    c.holdfast("failover more-rewound --yes").ok();
    wait_pod_on(c, "rewound-0", other(&node));
    c.exec("rewound-0", "echo after >/more/news; sync /more/news");

    c.lab.restore_etcd(&backup, Revision::Bumped).unwrap();
    c.lab.start(&node).unwrap();
    c.wait_event("more-rewound", &["NewerDataFound"]);
    wait_pod_on(c, "rewound-0", other(&node));
    assert_eq!(c.wait_exec("rewound-0", "cat /more/news"), "after");
    assert_eq!(name(&c.volume_of("more-rewound")), name(&standby));
    c.wait_for(
        &format!("nodevolume/{}", name(&old)),
        "in the trash",
        |it| it["status"]["phase"] == "Trashed",
    );
    assert!(last_count(c, &old) > 0);
}

//! A move's last pass reads only what changed, on each filesystem, and leaves nothing of the tracker behind.

use e2e::*;

fn main() -> ExitCode {
    let group = Group::sharing(three_pools)
        .scenario(on_ext4)
        .scenario(on_xfs)
        .scenario(on_btrfs)
        .scenario(to_another_pool_of_the_same_node);
    run(&[&group])
}

const POOLS: [&str; 3] = ["ext4", "xfs", "btrfs"];
const SIZE: u64 = 48 << 20;

fn three_pools() -> Cluster {
    let c = Cluster::start(2);
    for node in ["node-1", "node-2"] {
        for pool in POOLS {
            c.disk(node, pool, "1G", pool);
        }
    }
    let pools = POOLS.map(|name| json!({"name": name, "path": format!("/mnt/{name}")}));
    c.install(json!({"pools": pools}));
    for pool in POOLS {
        c.apply(class(pool, json!({"pool": pool})));
        let images = json!({"pool": pool, "kind": "image"});
        c.apply(class(&format!("{pool}-image"), images));
    }
    c
}

/// Starts a pod with a directory and an image, which changes a little of each as it stops. Returns its node.
fn start(c: &Cluster, set: &str, pool: &str) -> String {
    let script = format!(
        "[ -e /data/large ] || {{ head -c {SIZE} /dev/urandom | tee /image/large >/data/large; sync /data/large /image/large; }}
         trap 'for file in /data/large /image/large; do
                 head -c 4096 /dev/urandom | dd of=$file bs=4096 seek=5000 conv=notrunc
               done; md5sum /data/large /image/large >/data/sums; exit' TERM
         touch /tmp/ready"
    );
    let image = format!("image-{set}");
    c.apply(claim(&image).size("128Mi").class(&format!("{pool}-image")));
    let workload = stateful_set(set, 1).size("128Mi").class(pool).run(&script);
    let patience = json!({"terminationGracePeriodSeconds": 60});
    c.apply(workload.mount(&image, "/image").pod_spec(patience));
    c.wait_exec(&format!("{set}-0"), "test -e /tmp/ready");
    c.node_of(&format!("{set}-0"))
}

fn move_and_check(c: &Cluster, set: &str, flags: &str) {
    let pod = format!("{set}-0");
    let old_pod = c.get(&format!("pod/{pod}"));
    let plan = c
        .holdfast(&format!("move data-{pod} {flags} --dry-run -o json"))
        .json();
    let expected = json!({"seconds": 2, "causes": []});
    assert_eq!(plan["moves"][0]["estimatedDowntime"], expected);

    let words = format!("move data-{pod} {flags} --yes --keep-old 0s --timeout 3m -o json");
    let moved = c.holdfast(&words).json();
    let status = &moved["items"][0]["status"];
    assert_eq!(status["phase"], "Succeeded", "{status}");
    assert!(status["estimatedDowntime"]["seconds"].as_u64() >= Some(2));
    let compared = status["progress"]["doneBytes"].as_u64().unwrap();
    assert!((1..SIZE / 2).contains(&compared), "{status}");
    c.wait_for(&format!("pod/{pod}"), "replaced", |pod| {
        is_ready(pod) && pod["metadata"]["uid"] != old_pod["metadata"]["uid"]
    });
    c.exec(&pod, "md5sum -c /data/sums");

    step("the tracker lets go of its snapshots and programs");
    for node in ["node-1", "node-2"] {
        let script = "find /mnt -name '.reading-*'; find /proc/[0-9]*/fd -lname 'anon_inode:bpf*link' || true";
        wait_until("nothing to be left", || c.on(node, script).is_empty());
    }
    c.delete(&format!("sts/{set}"));
    c.delete(&format!("pvc/data-{pod}"));
    c.delete(&format!("pvc/image-{set}"));
}

fn to_the_other_node(c: &Cluster, pool: &str) {
    start(c, pool, pool);
    move_and_check(c, pool, "");
}

fn on_ext4(c: &Cluster) {
    to_the_other_node(c, "ext4");
}

fn on_xfs(c: &Cluster) {
    to_the_other_node(c, "xfs");
}

fn on_btrfs(c: &Cluster) {
    to_the_other_node(c, "btrfs");
}

fn to_another_pool_of_the_same_node(c: &Cluster) {
    let node = start(c, "local", "ext4");
    move_and_check(c, "local", &format!("--to {node} --pool xfs"));
}

//! `doctor`, `volumes` and `nodes` with Holdfast installed.

use e2e::*;

/// Runs `doctor` until it has this finding, and gives its exit status.
#[track_caller]
fn finds(c: &Cluster, code: &str, subject: &str) -> i32 {
    let found = xtask::wait::until(&format!("doctor to find {code}"), || {
        let outcome = c.holdfast("doctor -o json");
        let answer = outcome.json();
        let wanted = |finding: &Value| {
            finding["code"] == code && finding["subject"] == subject && finding["remedy"] != ""
        };
        ensure!(items(&answer["items"]).iter().any(wanted), "{outcome}");
        Ok(outcome.code)
    });
    found.unwrap_or_else(|error| panic!("{error:#}"))
}

#[test]
fn doctor_and_the_tables_follow_an_installation() {
    let c = Cluster::start(1);

    step("before the installation");
    assert_eq!(finds(&c, "NotInstalled", "cluster"), 0);

    step("a healthy volume");
    c.disk("node-1", "fast", "64M", "ext4");
    let pools = json!([{"name": "default", "path": "/mnt/fast", "reserve": "0"}]);
    c.install(json!({"pools": pools}));
    c.apply(claim("data").size("32Mi"));
    c.apply(
        pod("app")
            .claim("data")
            .run("dd if=/dev/zero of=/data/file bs=1M count=16"),
    );
    assert_eq!(
        c.holdfast("wait data --settle 2m -o json").json()["items"][0]["state"],
        "Ready"
    );
    c.wait_ready("app");

    assert_eq!(finds(&c, "SizeNotEnforced", "node/node-1"), 0);
    assert_eq!(c.holdfast("doctor --strict").code, 1);
    let volume = c.holdfast("volumes -o json").json()["items"][0].take();
    let fields =
        ["claim", "node", "kind", "sizeBytes", "enforced", "health"].map(|field| &volume[field]);
    assert_eq!(
        json!(fields),
        json!(["data", "node-1", "directory", 32 << 20, false, "Healthy"])
    );
    let node = c.holdfast("nodes -o json").json()["items"][0].take();
    assert_eq!(
        json!([
            node["health"],
            node["volumes"],
            node["pools"][0]["promisedBytes"]
        ]),
        json!(["Ready", 1, 32 << 20])
    );
    let why = c.holdfast("why pod/app").ok();
    assert!(
        why.contains("/mnt/fast/") && why.contains("Healthy directory"),
        "{why}"
    );

    step("the pool goes offline");
    c.remove("pod/app");
    c.lab.unmount_disk("node-1", "fast").unwrap();
    assert_eq!(finds(&c, "PoolOffline", "node/node-1"), 1);
    assert_eq!(finds(&c, "VolumeUnhealthy", "claim/default/data"), 1);

    step("the controller and the agent stop");
    c.stop_controller();
    assert_eq!(finds(&c, "ControllerDown", "cluster"), 1);
    c.stop_agent("node-1");
    assert_eq!(finds(&c, "AgentMissing", "node/node-1"), 1);
}

#[test]
fn doctor_names_a_wrong_kubelet_folder() {
    let c = Cluster::start(1);
    c.on("node-1", "mkdir -p /var/lib/elsewhere/plugins_registry");
    c.try_install(json!({"kubeletDir": "/var/lib/elsewhere"}))
        .ok();
    assert_eq!(finds(&c, "AgentUnregistered", "node/node-1"), 1);
    assert!(c.holdfast("doctor").says("Set the chart's kubeletDir"));
    assert_eq!(
        c.holdfast("nodes -o json").json()["items"][0]["name"],
        "node-1"
    );
}

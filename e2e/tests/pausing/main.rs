//! A volume in use is copied at one instant, by a pause that always ends.

mod cgroup_v2;

use e2e::*;

fn main() -> ExitCode {
    if let Some(exit) = cgroup_v2::act_as_watchdog() {
        return exit;
    }
    run(&[
        &Group::sharing(three_pools)
            .scenario(a_directory_on_ext4_is_cloned_while_it_is_written)
            .scenario(a_directory_on_xfs_is_cloned_while_it_is_written)
            .scenario(so_is_one_on_a_filesystem_that_cannot_be_tracked)
            .scenario(so_are_a_discovered_filesystem_and_an_adopted_folder)
            .scenario(a_raw_image_is_cloned_while_it_is_written)
            .scenario(a_pause_that_is_forbidden_or_too_short_says_so_and_is_tried_again)
            .scenario(an_image_that_a_hook_has_frozen_is_cloned_and_stays_frozen)
            .scenario(a_pause_ends_with_its_agent)
            .scenario(a_pause_ends_in_time_though_its_agent_hangs)
            .scenario(a_pause_ends_though_its_watchdog_is_killed)
            .scenario(a_pause_never_outlasts_a_liveness_probe),
        &Group::sharing(cgroup_v2::debians_kernel)
            .in_guest()
            .scenario(cgroup_v2::a_pod_stands_still_until_the_pause_is_ended)
            .scenario(cgroup_v2::a_pause_that_nobody_ends_runs_out),
    ])
}

const MAX_PAUSE: &str = "holdfast.storage/max-pause";
/// A pause that is meant to succeed must do so on a busy machine too.
const AMPLE: &str = "1m";

/// It rewrites a page in each of two large files without rest, `a` first, and syncs nothing.
const IN_STEP: &str = "cd /data; head -c 8000000 /dev/urandom | tee a >z; n=0; touch /tmp/ready
    while :; do n=$((n+1)); for file in a z; do printf '%09d' $n | dd of=$file bs=4096 seek=1000 conv=notrunc 2>/dev/null; done; echo $n >/tmp/rounds; done";
const ONE_INSTANT: &str =
    "cd /data; count() { dd if=$1 bs=1 skip=4096000 count=9 2>/dev/null | sed 's/^0*//'; }
    d=$(($(count a) - $(count z))); test $d = 0 -o $d = 1; cmp -n 4096000 a z";

fn three_pools() -> Cluster {
    let c = Cluster::start(2);
    for node in ["node-1", "node-2"] {
        c.disk(node, "ext4", "1G", "ext4");
        c.disk(node, "xfs", "1G", "xfs");
        c.on(
            node,
            "mkdir -p /mnt/tmpfs; mount -t tmpfs -o size=1G tmpfs /mnt/tmpfs",
        );
    }
    let names = ["ext4", "xfs", "tmpfs"];
    let pools = names
        .map(|name| json!({"name": name, "path": format!("/mnt/{name}"), "allowEphemeral": true}));
    c.disk("node-1", "found/one", "100M", "ext4");
    c.install(json!({
        "pools": pools,
        "discovery": {"storageClassMap": {"found": {"hostDir": "/mnt/found"}}},
        "adopt": {"localPath": {"enabled": true, "configMap": "default/local-path-config", "create": {"enabled": true, "default": false}}},
    }));

    for name in names {
        c.apply(class(name, json!({"pool": name})));
    }
    c.apply(class("image", json!({"pool": "ext4", "kind": "image"})));
    c
}

fn start_writer(c: &Cluster, name: &str, class: &str, max_pause: &str, container: Value) {
    c.apply(claim(name).class(class).annotate(MAX_PAUSE, max_pause));
    c.apply(
        pod(name)
            .claim(name)
            .on("node-1")
            .run(IN_STEP)
            .container(container),
    );
    c.wait_exec(name, "test -s /tmp/rounds");
}

fn clone_claim(source: &str, class: &str) -> Object {
    let from = json!({"dataSource": {"kind": "PersistentVolumeClaim", "name": source}});
    claim(&format!("{source}-clone"))
        .class(class)
        .claim_spec(from)
}

fn order_clone(c: &Cluster, source: &str, class: &str, node: &str) -> String {
    let clone = format!("{source}-clone");
    c.apply(clone_claim(source, class));
    c.apply(pod(&clone).claim(&clone).on(node));
    clone
}

fn set_max_pause(c: &Cluster, claim: &str, max_pause: &str) {
    c.patch(
        &format!("pvc/{claim}"),
        json!({"metadata": {"annotations": {MAX_PAUSE: max_pause}}}),
    );
}

/// The source runs on, in the container that it began with. Both then go.
fn finish(c: &Cluster, source: &str) {
    c.wait_exec(source, "rm /tmp/rounds");
    c.wait_exec(source, "test -s /tmp/rounds");
    let status = &c.get(&format!("pod/{source}"))["status"]["containerStatuses"][0];
    assert_eq!(status["restartCount"], 0, "{status}");
    for both in [source, &format!("{source}-clone")] {
        c.delete(&format!("pod/{both}"));
        c.delete(&format!("pvc/{both}"));
    }
}

fn pauses(c: &Cluster, outcome: &str) -> f64 {
    let label = format!("outcome=\"{outcome}\"");
    metric(
        &c.agent_metrics("node-1"),
        "holdfast_pause_seconds_count",
        &[&label],
    )
    .unwrap_or(0.0)
}

fn clone_while_written(c: &Cluster, class: &str, node: &str) {
    clone_into(c, class, class, node);
}

fn clone_into(c: &Cluster, class: &str, other_class: &str, node: &str) {
    start_writer(c, class, class, AMPLE, json!({}));
    let earlier = pauses(c, "ok");
    let clone = order_clone(c, class, other_class, node);
    c.wait_ready(&clone);
    c.exec(&clone, ONE_INSTANT);
    c.wait_event(class, &["Paused", "were paused for"]);
    assert_eq!(pauses(c, "ok"), earlier + 1.0);
    finish(c, class);
}

fn a_directory_on_ext4_is_cloned_while_it_is_written(c: &Cluster) {
    clone_while_written(c, "ext4", "node-2");
}

/// On its own node, so that the first draft shares its blocks.
fn a_directory_on_xfs_is_cloned_while_it_is_written(c: &Cluster) {
    clone_while_written(c, "xfs", "node-1");
}

fn so_is_one_on_a_filesystem_that_cannot_be_tracked(c: &Cluster) {
    clone_while_written(c, "tmpfs", "node-2");
}

/// The kubelet mounts these without asking us, so their pods have to be found.
fn so_are_a_discovered_filesystem_and_an_adopted_folder(c: &Cluster) {
    for class in ["found", "local-path"] {
        step(class);
        clone_into(c, class, "ext4", "node-2");
    }
}

fn a_raw_image_is_cloned_while_it_is_written(c: &Cluster) {
    // The writes stay in the device's cache for as long as the shell has it open.
    let script = "exec 3</dev/raw; n=0; while :; do n=$((n+1)); for page in 1 9000; do
        printf '%09d' $n | dd of=/dev/raw bs=4096 seek=$page conv=notrunc 2>/dev/null; done; echo $n >/tmp/rounds; done";
    c.apply(
        claim("raw")
            .class("image")
            .block()
            .annotate(MAX_PAUSE, AMPLE),
    );
    c.apply(
        pod("raw")
            .device("raw", "/dev/raw")
            .on("node-1")
            .run(script),
    );
    let before: u64 = c.wait_exec("raw", "grep . /tmp/rounds").parse().unwrap();
    c.apply(clone_claim("raw", "image").block());
    c.apply(
        pod("raw-clone")
            .device("raw-clone", "/dev/raw")
            .on("node-2"),
    );
    c.wait_ready("raw-clone");
    let count = |page: u32| -> u64 {
        let read = format!("dd if=/dev/raw bs=4096 skip={page} count=1 2>/dev/null | head -c 9");
        c.exec("raw-clone", &read).parse().unwrap()
    };
    let last = count(9000);
    assert!(
        last >= before && (last..=last + 1).contains(&count(1)),
        "{before}, then {} and {last}",
        count(1)
    );
    c.wait_event("raw", &["Paused"]);
    finish(c, "raw");
}

fn a_pause_that_is_forbidden_or_too_short_says_so_and_is_tried_again(c: &Cluster) {
    start_writer(c, "shy", "ext4", "0s", json!({}));
    let clone = order_clone(c, "shy", "ext4", "node-2");
    c.wait_event(&clone, &["may not be paused", "allowLiveCopy"]);

    let earlier = pauses(c, "missed");
    set_max_pause(c, "shy", "1ms");
    c.wait_event("shy", &["PauseMissed", "max-pause allows 1ms"]);
    c.wait_event(&clone, &["max-pause allows 1ms"]);
    wait_until("another try", || pauses(c, "missed") >= earlier + 2.0);

    set_max_pause(c, "shy", AMPLE);
    c.wait_ready(&clone);
    c.exec(&clone, ONE_INSTANT);
    finish(c, "shy");
}

fn an_image_that_a_hook_has_frozen_is_cloned_and_stays_frozen(c: &Cluster) {
    start_writer(c, "hooked", "image", AMPLE, json!({}));
    let uid = c.get("pod/hooked")["metadata"]["uid"].clone();
    let mount = format!(
        "/var/lib/kubelet/pods/{}/volumes/kubernetes.io~csi/*/mount",
        text(&uid)
    );
    c.on("node-1", &format!("fsfreeze --freeze {mount}"));
    let clone = order_clone(c, "hooked", "image", "node-2");
    let started = c.0.wait_ready(&clone);
    // It fails if the filesystem is not frozen. It comes first, as a node with a frozen one cannot be taken down.
    c.on("node-1", &format!("fsfreeze --unfreeze {mount}"));
    started.unwrap();
    c.exec(&clone, ONE_INSTANT);
    finish(c, "hooked");
}

fn is_paused(c: &Cluster, pod: &str) -> bool {
    let uid = c.get(&format!("pod/{pod}"))["metadata"]["uid"].clone();
    let states = format!(
        "find /sys/fs/cgroup -path '*/pod{}/*' '(' -name freezer.state -o -name cgroup.events ')' -exec cat {{}} + || true",
        text(&uid)
    );
    c.on("node-1", &states)
        .lines()
        .any(|line| line == "FROZEN" || line == "frozen 1")
}

/// A pause that lasts until it is cut short: the whole pass must fit in it, and the pass has a narrow pipe.
struct LongPause<'a> {
    c: &'a Cluster,
    source: &'a str,
    copy: String,
}

impl<'a> LongPause<'a> {
    fn begin(c: &'a Cluster, source: &'a str, max_pause: &str, container: Value) -> Self {
        start_writer(c, source, "tmpfs", "0s", container);
        let clone = order_clone(c, source, "tmpfs", "node-2");
        c.wait_event(&clone, &["may not be paused"]);
        let volumes = c.list("nodevolumes");
        let copy = volumes
            .iter()
            .find(|it| it["spec"]["claim"]["name"] == clone)
            .unwrap();
        let pause = Self {
            c,
            source,
            copy: format!("nodevolume/{}", name(copy)),
        };
        // All of it has changed by the time of the pause, since the draft takes longer than a round.
        c.exec(source, "(until test -e /tmp/calm; do dd if=/dev/urandom of=/data/churn bs=1M count=40 conv=notrunc; sleep 0.5; done) >/dev/null 2>&1 &");
        c.wait_exec(source, "test $(wc -c </data/churn) = 41943040");
        pause.limit(json!(8_000_000));
        set_max_pause(c, source, max_pause);
        pause
    }

    fn limit(&self, rate: Value) {
        self.c.patch(
            &self.copy,
            json!({"spec": {"transfer": {"receive": {"bytesPerSecond": rate}}}}),
        );
    }

    fn enter(&self) {
        wait_until("the pause", || is_paused(self.c, self.source));
        self.limit(json!(1000));
    }

    fn await_thaw(&self) {
        wait_until("the thaw", || !is_paused(self.c, self.source));
    }

    fn finish(self) {
        self.limit(Value::Null);
        let clone = format!("{}-clone", self.source);
        self.c.wait_ready(&clone);
        self.c.exec(&clone, ONE_INSTANT);
        finish(self.c, self.source);
    }
}

fn a_pause_ends_with_its_agent(c: &Cluster) {
    let pause = LongPause::begin(c, "orphan", "1h", json!({}));
    pause.enter();
    // So that no new agent can do the thawing.
    let agent = c.agent("node-1").unwrap();
    c.lab.stop_kubelet("node-1").unwrap();
    c.signal(&agent, "KILL").unwrap();
    pause.await_thaw();
    c.lab.start_kubelet("node-1");
    pause.finish();
}

fn a_pause_ends_in_time_though_its_agent_hangs(c: &Cluster) {
    let pause = LongPause::begin(c, "hung", "6s", json!({}));
    let agent = c.agent("node-1").unwrap();
    pause.enter();
    c.lab.stop_kubelet("node-1").unwrap();
    c.signal(&agent, "STOP").unwrap();
    pause.await_thaw();
    c.signal(&agent, "CONT").unwrap();
    c.lab.start_kubelet("node-1");
    c.wait_event("hung", &["PauseMissed", "max-pause allows 6s"]);
    set_max_pause(c, "hung", AMPLE);
    pause.finish();
}

fn a_pause_ends_though_its_watchdog_is_killed(c: &Cluster) {
    let pause = LongPause::begin(c, "unwatched", "1h", json!({}));
    pause.enter();
    let watchdog = c.on(
        "node-1",
        "grep -l 'pause-watchdo[g]' /proc/[0-9]*/cmdline 2>/dev/null | cut -d/ -f3",
    );
    c.on("node-1", &format!("kill -KILL {watchdog}"));
    pause.await_thaw();
    pause.finish();
}

fn a_pause_never_outlasts_a_liveness_probe(c: &Cluster) {
    let probe = json!({"exec": {"command": ["true"]}, "periodSeconds": 1, "timeoutSeconds": 1, "failureThreshold": 3});
    let earlier = pauses(c, "missed");
    let pause = LongPause::begin(c, "probed", "1h", json!({"livenessProbe": probe}));
    c.wait_event("probed", &["PauseMissed", "liveness probe allows 2.5s"]);
    wait_until("another try", || pauses(c, "missed") >= earlier + 2.0);
    c.wait_exec("probed", "touch /tmp/calm");
    pause.finish();
}

//! What these scenarios all do.

use e2e::*;

pub const STANDBY: &str = "holdfast.storage/standby";

/// It counts in two volumes without rest, `/data` first, and syncs each count.
pub const COUNTER: &str = "touch /data/count /more/count; tail -n1 /data/count >/tmp/found; tail -n1 /more/count >>/tmp/found
    n=$(tail -n1 /more/count); while :; do n=$((n+1)); for file in /data/count /more/count; do echo $n >>$file; sync $file; done; sleep 0.02; done";

pub fn restoring(class: Object, interval: &str) -> Object {
    class
        .annotate(STANDBY, interval)
        .annotate("holdfast.storage/on-loss", "restore")
        .annotate("holdfast.storage/loss-grace", "1s")
        .annotate("holdfast.storage/max-pause", "1m")
}

pub fn annotate(c: &Cluster, claim: &str, key: &str, value: Value) {
    c.patch(
        &format!("pvc/{claim}"),
        json!({"metadata": {"annotations": {key: value}}}),
    );
}

/// Starts `NAME-0`, with the claims `data-NAME-0` and `more-NAME`. Gives its node.
pub fn start_counter(c: &Cluster, name: &str, classes: [&str; 2]) -> String {
    let more = format!("more-{name}");
    c.apply(claim(&more).class(classes[1]));
    c.apply(
        stateful_set(name, 1)
            .class(classes[0])
            .mount(&more, "/more")
            .run(COUNTER),
    );
    c.wait_exec(&format!("{name}-0"), "test -s /more/count");
    c.node_of(&format!("{name}-0"))
}

pub fn remove_counter(c: &Cluster, name: &str) {
    c.delete(&format!("sts/{name}"));
    c.delete(&format!("pvc/data-{name}-0"));
    c.delete(&format!("pvc/more-{name}"));
}

pub fn count(c: &Cluster, pod: &str) -> u64 {
    c.wait_exec(pod, "tail -n1 /more/count").parse().unwrap()
}

/// The count that the pod found as it started, which must be that of one instant.
pub fn count_at_start(c: &Cluster, pod: &str) -> u64 {
    let found = c.wait_exec(pod, "test $(wc -l </tmp/found) = 2; cat /tmp/found");
    let counts: Vec<u64> = found.lines().map(|line| line.parse().unwrap()).collect();
    assert!(
        (counts[1]..=counts[1] + 1).contains(&counts[0]),
        "the two volumes are of different instants: {counts:?}"
    );
    counts[1]
}

pub fn copies_of(c: &Cluster, claim: &str) -> Vec<Value> {
    c.list("nodevolumes")
        .into_iter()
        .filter(|volume| volume["spec"]["claim"]["name"] == claim)
        .collect()
}

pub fn standby_of(c: &Cluster, claim: &str) -> Option<Value> {
    let is_standby = |volume: &Value| volume["spec"]["transfer"]["receive"]["standby"].is_object();
    copies_of(c, claim)
        .into_iter()
        .filter(is_standby)
        .max_by_key(taken_at)
}

/// In seconds since 1970, or 0 if it is not whole.
pub fn taken_at(standby: &Value) -> i64 {
    text(&standby["status"]["instant"]["takenAt"])
        .parse()
        .map_or(0, jiff::Timestamp::as_second)
}

/// Waits until the claim's standby holds all that has been written so far, and gives it.
pub fn wait_caught_up(c: &Cluster, claim: &str) -> Value {
    let now = jiff::Timestamp::now().as_second();
    let mut found = None;
    wait_until(&format!("the standby of {claim} to catch up"), || {
        found = standby_of(c, claim).filter(|standby| taken_at(standby) > now);
        found.is_some()
    });
    found.unwrap()
}

pub fn wait_idle(c: &Cluster, claim: &str) -> Value {
    let is_idle = |standby: Value| standby["status"]["transfer"]["receive"]["idle"] == true;
    wait_until(&format!("the standby of {claim} to be idle"), || {
        standby_of(c, claim).is_some_and(is_idle)
    });
    standby_of(c, claim).unwrap()
}

pub fn node_of(volume: &Value) -> &str {
    text(&volume["spec"]["node"])
}

/// Runs a script in the volume's folder on its node.
pub fn in_folder(c: &Cluster, volume: &Value, script: &str) -> Outcome {
    c.try_on(
        node_of(volume),
        &format!("cd {}; {script}", text(&volume["status"]["path"])),
    )
}

pub fn wait_pod_on(c: &Cluster, pod: &str, node: &str) {
    c.wait_for(&format!("pod/{pod}"), &format!("Ready on {node}"), |pod| {
        is_ready(pod) && pod["spec"]["nodeName"] == node
    });
}

//! Plain `kubectl drain` with `on-drain: move`. The scenarios share one cluster, and the last removes Holdfast from it.

use e2e::*;
use holdfast_plan::base::names::ON_DRAIN;
use std::process::{Child, Stdio};

const GUARDS: &str = "holdfast:pods?labelSelector=app.kubernetes.io/component=drain-guard";

fn main() -> ExitCode {
    let group = Group::sharing(two_nodes)
        .scenario(the_controller_can_make_no_pod_but_a_guard)
        .scenario(a_drain_waits_until_the_data_has_left)
        .scenario(uncordoning_calls_a_drain_off)
        .scenario(an_uninstall_leaves_no_guard);
    run(&[&group])
}

fn two_nodes() -> Cluster {
    let c = Cluster::with_holdfast(2, json!({}));
    c.apply(class("movable", json!({})).annotate(ON_DRAIN, "move"));
    c
}

/// The node's guard, once it is Ready.
fn guard_on(c: &Cluster, node: &str) -> Value {
    let mut found = None;
    wait_until(&format!("a guard on {node}"), || {
        found = c
            .list(GUARDS)
            .into_iter()
            .find(|guard| is_ready(guard) && guard["spec"]["nodeName"] == node);
        found.is_some()
    });
    found.unwrap()
}

fn target_of(guard: &Value) -> String {
    format!("holdfast:pod/{}", name(guard))
}

fn start_drain(c: &Cluster, node: &str, flags: &[&str]) -> Child {
    let mut kubectl = c.lab.kubectl().unwrap();
    kubectl
        .args(["drain", node, "--ignore-daemonsets", "--timeout=170s"])
        .args(flags);
    kubectl.stdout(Stdio::null()).spawn().unwrap()
}

fn wait_stopped(c: &Cluster, guard: &Value) {
    c.wait_for(&target_of(guard), "stopped", |guard| {
        guard["status"]["phase"] == "Failed"
    });
}

/// Whether the guard's process exists, which its pod cannot tell once that is gone.
fn has_process(c: &Cluster, guard: &Value) -> bool {
    let uid = text(&guard["metadata"]["uid"]);
    let script = format!("grep -qsa POD_UID={uid} /proc/[0-9]*/environ");
    c.try_on(text(&guard["spec"]["nodeName"]), &script).code == 0
}

/// Karpenter waits only for a pod that runs and is within its grace period.
fn assert_runs_on(c: &Cluster, guard: &Value) {
    let evicted = c.wait_for(&target_of(guard), "evicted", |guard| {
        !guard["metadata"]["deletionTimestamp"].is_null()
    });
    assert_eq!(
        evicted["metadata"]["deletionGracePeriodSeconds"],
        30 * 24 * 60 * 60
    );
    c.wait_event(name(guard), &["Killing"]);
    stays(3, "the guard runs", || has_process(c, guard));
}

/// Runs `NAME-0` on node-1, the only node with the label that it asks for. Gives that node's guard.
fn start_pinned(c: &Cluster, name: &str) -> Value {
    c.kubectl(&format!("label node node-1 {name}=yes")).ok();
    let app = stateful_set(name, 1).class("movable");
    c.apply(app.pod_spec(json!({"nodeSelector": {name: "yes"}})));
    c.wait_exec(&format!("{name}-0"), "echo precious >/data/file");
    guard_on(c, "node-1")
}

fn remove_app(c: &Cluster, name: &str) {
    c.delete(&format!("statefulset/{name}"));
    c.delete(&format!("pvc/data-{name}-0"));
    c.wait_none(GUARDS);
}

fn the_controller_can_make_no_pod_but_a_guard(c: &Cluster) {
    assert_eq!(c.list(GUARDS), [] as [Value; 0]);
    c.apply(claim("idle").class("movable").selected_node("node-1"));
    let guard = guard_on(c, "node-1");
    let token = c
        .api()
        .post(
            "holdfast:serviceaccount/holdfast-controller/token",
            &json!({"spec": {}}),
        )
        .unwrap();
    let controller = c.lab.api_as(text(&token["status"]["token"])).unwrap();
    let metadata = &guard["metadata"];
    let like_a_guard = || {
        let metadata = json!({"name": "other", "labels": metadata["labels"], "ownerReferences": metadata["ownerReferences"]});
        Object(
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": guard["spec"]}),
        )
    };
    let create = |pod: Object| controller.post("holdfast:pods?dryRun=All", &pod.0);
    let assert_refused = |answer: Result<Value>, why: &str| {
        let error = format!("{:#}", answer.expect_err(why));
        assert!(error.contains(why), "{error} lacks {why}");
    };
    create(like_a_guard()).unwrap();

    let secret = json!({"secretKeyRef": {"name": "keys", "key": "password"}});
    for (change, why) in [
        (json!({"image": "busybox"}), "only Holdfast's image"),
        (json!({"command": ["sh"]}), "only Holdfast's image"),
        (json!({"args": ["agent"]}), "only Holdfast's image"),
        (
            json!({"env": [{"name": "KEY", "valueFrom": secret}]}),
            "no volume, Secret or token",
        ),
        (
            json!({"envFrom": [{"secretRef": {"name": "keys"}}]}),
            "no volume, Secret or token",
        ),
        (
            json!({"ports": [{"containerPort": 80, "hostPort": 80}]}),
            "nothing of the host",
        ),
        (
            json!({"lifecycle": {"postStart": {"exec": {"command": ["true"]}}}}),
            "nothing of the host",
        ),
        (
            json!({"securityContext": {"privileged": true, "allowPrivilegeEscalation": true}}),
            "no privilege",
        ),
        (
            json!({"securityContext": {"runAsUser": 0, "runAsNonRoot": false}}),
            "no privilege",
        ),
        (
            json!({"securityContext": {"capabilities": {"add": ["NET_ADMIN"]}}}),
            "no privilege",
        ),
        (json!({"securityContext": null}), "no privilege"),
    ] {
        assert_refused(create(like_a_guard().container(change)), why);
    }
    let token_volume = &guard["spec"]["volumes"][0];
    for (change, why) in [
        (
            json!({"initContainers": [{"name": "first", "image": "busybox"}]}),
            "only Holdfast's image",
        ),
        (
            json!({"volumes": [token_volume, {"name": "v", "hostPath": {"path": "/mnt"}}]}),
            "no volume, Secret or token",
        ),
        (
            json!({"volumes": [token_volume, {"name": "v", "secret": {"secretName": "keys"}}]}),
            "no volume, Secret or token",
        ),
        (
            json!({"volumes": [token_volume, {"name": "v", "projected": {"sources": [{"secret": {"name": "keys"}}]}}]}),
            "no volume, Secret or token",
        ),
        (
            json!({"serviceAccountName": "holdfast-agent", "serviceAccount": null}),
            "no volume, Secret or token",
        ),
        (json!({"hostPID": true}), "nothing of the host"),
        (json!({"hostNetwork": true}), "nothing of the host"),
        (
            json!({"securityContext": {"supplementalGroups": [0]}}),
            "no privilege",
        ),
    ] {
        assert_refused(create(like_a_guard().pod_spec(change)), why);
    }
    let unowned = like_a_guard().with(json!({"metadata": {"ownerReferences": null}}));
    assert_refused(create(unowned), "that its account owns");
    assert_refused(
        controller.post("pods?dryRun=All", &like_a_guard().0),
        "cannot create",
    );

    let patch =
        |patch: Value| controller.patch(&format!("{}?dryRun=All", target_of(&guard)), &patch);
    patch(json!({"metadata": {"annotations": {"note": "allowed"}}})).unwrap();
    let other_image =
        json!([{"op": "replace", "path": "/spec/containers/0/image", "value": "busybox"}]);
    assert_refused(patch(other_image), "may not change a pod's spec");
    c.delete("pvc/idle");
    c.wait_none(GUARDS);
}

fn a_drain_waits_until_the_data_has_left(c: &Cluster) {
    let guard = start_pinned(c, "db");
    step("a drain with no grace period is refused");
    let hasty = c.kubectl("drain node-1 --ignore-daemonsets --grace-period=0 --pod-selector=app.kubernetes.io/component=drain-guard");
    assert!(
        hasty.code != 0 && hasty.says("at least 1 second"),
        "{hasty}"
    );

    step(
        "with no node to go to, it waits and says why, though its grace period has killed the guard",
    );
    let mut drain = start_drain(c, "node-1", &["--grace-period=1"]);
    c.wait_event("node-1", &["DrainBlocked", "data-db-0", "node selector"]);
    wait_stopped(c, &guard);
    assert!(drain.try_wait().unwrap().is_none());

    step("a second drain waits for the same guard");
    let again = c.kubectl("drain node-1 --ignore-daemonsets --timeout=3s");
    assert!(again.code != 0 && again.says(name(&guard)), "{again}");

    step("once a node fits, it returns with the data gone");
    c.kubectl("label node node-2 db=yes").ok();
    assert!(drain.wait().unwrap().success());
    assert_eq!(c.volume_of("data-db-0")["spec"]["node"], "node-2");
    let on_node =
        |volume: &Value| volume["spec"]["node"] == "node-1" && volume["spec"]["trash"].is_null();
    let is_of_db = |volume: &Value| volume["spec"]["claim"]["name"] == "data-db-0";
    assert!(
        !c.list("nodevolumes")
            .iter()
            .any(|volume| on_node(volume) && is_of_db(volume))
    );
    assert_eq!(c.wait_exec("db-0", "cat /data/file"), "precious");
    assert_eq!(c.node_of("db-0"), "node-2");
    guard_on(c, "node-2");
    c.kubectl("uncordon node-1").ok();
    remove_app(c, "db");
}

fn uncordoning_calls_a_drain_off(c: &Cluster) {
    let guard = start_pinned(c, "held");
    c.kubectl("label node node-2 held=yes").ok();
    c.kubectl("create poddisruptionbudget held --selector=app=held --min-available=1")
        .ok();
    // A budget does not protect a pod that has yet to be reported as running.
    c.wait_for("poddisruptionbudget/held", "in force", |it| {
        it["status"]["currentHealthy"] == 1
    });
    let pod = c.get("pod/held-0");
    let mut drain = start_drain(c, "node-1", &[]);
    c.wait_event("node-1", &["DrainWaiting", "disruption budget held"]);
    drain.kill().unwrap();
    drain.wait().unwrap();
    assert_runs_on(c, &guard);

    c.kubectl("uncordon node-1").ok();
    wait_until("the move to be cancelled", || {
        let is_cancelled = |order: &Value| {
            order["spec"]["claim"] == "data-held-0" && order["status"]["phase"] == "Cancelled"
        };
        c.list("volumemoves").iter().any(is_cancelled)
    });
    assert_ne!(
        guard_on(c, "node-1")["metadata"]["uid"],
        guard["metadata"]["uid"]
    );
    assert_eq!(
        c.get("pod/held-0")["metadata"]["uid"],
        pod["metadata"]["uid"]
    );
    assert_eq!(c.volume_of("data-held-0")["spec"]["node"], "node-1");
    wait_until("the old guard's process to end", || !has_process(c, &guard));

    step("without the budget, the next drain goes through");
    c.delete("poddisruptionbudget/held");
    assert!(start_drain(c, "node-1", &[]).wait().unwrap().success());
    assert_eq!(c.volume_of("data-held-0")["spec"]["node"], "node-2");
    assert_eq!(c.wait_exec("held-0", "cat /data/file"), "precious");
    c.kubectl("uncordon node-1").ok();
    remove_app(c, "held");
}

fn an_uninstall_leaves_no_guard(c: &Cluster) {
    let holding = start_pinned(c, "stuck");
    c.apply(claim("quiet").class("movable").selected_node("node-2"));
    guard_on(c, "node-2");
    let mut drain = start_drain(c, "node-1", &["--disable-eviction"]);
    assert_runs_on(c, &holding);
    c.wait_event("node-1", &["DrainBlocked", "data-stuck-0"]);
    // Without the agent its volume could not be unmounted.
    c.wait_for("pod/stuck-0", "replaced", |pod| {
        pod["spec"]["nodeName"].is_null()
    });
    c.uninstall();
    assert_eq!(c.list(GUARDS), [] as [Value; 0]);
    assert!(drain.wait().unwrap().success());
}

//! `wait` and `why` on a cluster without Holdfast. The test plays the part of other vendors' provisioners.

use e2e::*;
use holdfast_plan::base::names;
use holdfast_plan::diagnosis::Reason;
use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

fn main() -> ExitCode {
    let group = Group::sharing(staged)
        .scenario(every_reason_has_its_state_and_exit_status)
        .scenario(why_marks_the_broken_link)
        .scenario(control_characters_are_printed_as_escapes)
        .scenario(wait_follows_changes)
        .scenario(manifests_stand_for_claims)
        .scenario(a_tenant_gets_what_its_rights_show)
        .scenario(several_defaults_warn)
        .scenario(a_stopped_control_plane_shows);
    run(&[&group])
}

/// Each claim of `staged`, and the reason that it must get, with a word of its message.
const CASES: &[(&str, Reason, &str)] = &[
    ("bound", Reason::Bound, "on node-1"),
    ("idle", Reason::WaitForFirstConsumer, "first uses"),
    ("beta", Reason::WaitForFirstConsumer, "first uses"),
    ("gated", Reason::AwaitingScheduler, "pod gated"),
    ("scaling", Reason::AwaitingAutoscaler, "pod scaling"),
    (
        "used",
        Reason::Provisioning,
        "example.com/other to make its volume on node-1",
    ),
    ("growing", Reason::Resizing, "from 64Mi to 1Gi"),
    ("grown", Reason::ResizeAwaitingPod, "when a pod mounts"),
    ("moving", Reason::Moving, "changing node"),
    ("restoring", Reason::Restoring, "0123abcd"),
    ("typo", Reason::ClassNotFound, "did you mean later?"),
    ("classless", Reason::NoDefaultClass, "no default"),
    ("no-class", Reason::NoMatchingVolume, "asks for no class"),
    (
        "too-big",
        Reason::NoMatchingVolume,
        "spare, is too small (64Mi, and the claim asks for 1Gi)",
    ),
    ("raw", Reason::NoMatchingVolume, "wrong volume mode"),
    ("shared", Reason::NoMatchingVolume, "wrong access mode"),
    (
        "far",
        Reason::NoMatchingVolume,
        "wrong node (node-9, where pod far cannot run)",
    ),
    (
        "driverless",
        Reason::DriverNotRegistered,
        "absent.example.com",
    ),
    ("huge", Reason::NoRoom, "the most is 1Gi, on node-1"),
    (
        "failing",
        Reason::ProvisioningFailed,
        "quota \u{1b}[2Jexceeded",
    ),
    (
        "misspelt",
        Reason::InvalidClass,
        "did you mean enforceSize?",
    ),
    ("stunted", Reason::ResizeFailed, "disk is full"),
    ("pinned", Reason::PodCannotUseClaim, "sets nodeName"),
    (
        "apart",
        Reason::PodCannotUseClaim,
        "nodeSelector does not match",
    ),
    ("greedy", Reason::PodUnschedulable, "Insufficient cpu"),
    ("unmountable", Reason::MountFailed, "does not exist"),
    ("lost", Reason::ClaimLost, "was deleted"),
    ("orphan", Reason::NodeGone, "node-7"),
    ("asleep", Reason::NodeNotReady, "node-9"),
    ("wiped", Reason::VolumeLost, "PoolReplaced"),
    ("offline", Reason::VolumeUnhealthy, "not mounted"),
    ("held", Reason::StuckTerminating, "pod held"),
];

/// Produced by the later scenarios, the last by those in `import`, and the three before it by those in `disasters`.
const LATER: [Reason; 10] = [
    Reason::ClaimNotFound,
    Reason::SeveralDefaultClasses,
    Reason::AwaitingStatefulSet,
    Reason::Binding,
    Reason::Deleting,
    Reason::Undetermined,
    Reason::VolumeSuperseded,
    Reason::OtherDataFound,
    Reason::PodOnWrongNode,
    Reason::Importing,
];

fn other_class(name: &str, provisioner: &str) -> Object {
    class(name, json!({})).with(json!({"provisioner": provisioner}))
}

fn local_pv(name: &str, class: &str, node: &str) -> Object {
    let affinity = holdfast_plan::base::selector::pin(names::HOSTNAME_LABEL, node);
    Object(
        json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": {
            "storageClassName": class, "capacity": {"storage": "64Mi"}, "accessModes": ["ReadWriteOnce"],
            "local": {"path": "/opt"}, "nodeAffinity": {"required": affinity},
        }}),
    )
}

/// Applies a claim and a PV of the same name that is reserved for it.
fn pair(c: &Cluster, name: &str, node: &str, pv_patch: Value) {
    let reserved = json!({"spec": {"claimRef": {"namespace": "default", "name": name}}});
    c.apply(local_pv(name, "later", node).with(reserved).with(pv_patch));
    c.apply(claim(name).class("later"));
}

fn post_event(c: &Cluster, about: &Value, reason: &str, message: &str) {
    let object = json!({"kind": about["kind"], "namespace": "default", "name": name(about), "uid": about["metadata"]["uid"]});
    c.apply(json!({
        "apiVersion": "v1", "kind": "Event", "metadata": {"name": format!("{}.test", name(about))},
        "involvedObject": object, "reason": reason, "message": message,
    }));
}

fn stage_pending(c: &Cluster) {
    c.apply(other_class("later", "example.com/other"));
    c.apply(other_class("now", "example.com/other").immediate());
    c.apply(other_class("static", names::NO_PROVISIONER));
    c.apply(other_class("absent", "absent.example.com"));
    c.apply(class("tracked", json!({})));
    c.apply(class("misspelt", json!({"enforcesize": "true"})));
    c.apply(
        "{apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: absent.example.com}, spec: {}}
---
{apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: holdfast.storage}, spec: {storageCapacity: true}}
---
{apiVersion: storage.k8s.io/v1, kind: CSIStorageCapacity, metadata: {name: room}, storageClassName: tracked,
 capacity: 1Gi, nodeTopology: {}}
---
{apiVersion: v1, kind: Node, metadata: {name: node-9, labels: {kubernetes.io/hostname: node-9}}}",
    );
    c.patch(
        "node/node-9/status",
        json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}}),
    );
    c.wait_for("csinode/node-1", "there", |_| true);
    c.patch(
        "csinode/node-1",
        json!({"spec": {"drivers": [{"name": names::DRIVER, "nodeID": "node-1"}]}}),
    );
    c.apply(local_pv("spare", "static", "node-9"));
    let unnamed = |name| claim(name).claim_spec(json!({"storageClassName": null}));
    c.apply(unnamed("classless"));
    c.apply(unnamed("beta").annotate(names::BETA_CLASS, "later"));
    for (name, class) in [
        ("idle", "later"),
        ("typo", "latre"),
        ("no-class", ""),
        ("driverless", "absent"),
    ] {
        c.apply(claim(name).class(class));
    }
    c.apply(claim("too-big").class("static").size("1Gi"));
    c.apply(claim("raw").class("static").block());
    c.apply(claim("shared").class("static").access("ReadWriteMany"));
    post_event(
        c,
        &c.apply(claim("failing").class("now")),
        "ProvisioningFailed",
        "quota \x1b[2Jexceeded",
    );
    for (name, class, size, spec) in [
        ("used", "later", "64Mi", json!({})),
        (
            "gated",
            "later",
            "64Mi",
            json!({"schedulingGates": [{"name": "example.com/gate"}]}),
        ),
        ("pinned", "later", "64Mi", json!({"nodeName": "node-1"})),
        ("far", "static", "64Mi", json!({})),
        ("huge", "tracked", "1Ti", json!({})),
        ("scaling", "tracked", "1Ti", json!({})),
        ("misspelt", "misspelt", "64Mi", json!({})),
    ] {
        c.apply(claim(name).class(class).size(size));
        c.apply(pod(name).claim(name).pod_spec(spec));
    }
    post_event(
        c,
        &c.get("pod/scaling"),
        "TriggeredScaleUp",
        "pod triggered scale-up",
    );
    c.apply(claim("greedy").class("later"));
    c.apply(
        pod("greedy")
            .claim("greedy")
            .container(json!({"resources": {"requests": {"cpu": "9999"}}})),
    );
}

fn stage_bound(c: &Cluster) {
    let annotated = |annotations: Value| json!({"metadata": {"annotations": annotations}});
    for name in [
        "bound",
        "growing",
        "grown",
        "stunted",
        "moving",
        "lost",
        "apart",
        "held",
        "restoring",
    ] {
        pair(c, name, "node-1", json!({}));
    }
    pair(c, "orphan", "node-7", json!({}));
    pair(c, "asleep", "node-9", json!({}));
    pair(
        c,
        "unmountable",
        "node-1",
        json!({"spec": {"local": {"path": "/opt/nothing"}}}),
    );
    pair(
        c,
        "wiped",
        "node-1",
        annotated(
            json!({names::LOST_SINCE: "2026-01-01T00:00:00Z", names::LOST_REASON: "PoolReplaced"}),
        ),
    );
    pair(
        c,
        "offline",
        "node-1",
        annotated(json!({names::VOLUME: "offline"})),
    );
    c.apply(pod("apart").claim("apart").on("node-9"));
    for name in ["held", "unmountable"] {
        c.apply(pod(name).claim(name));
    }
    c.apply(holdfast_plan::api::definitions());
    let ours = |kind: &str, name: &str, spec: Value| {
        let object = json!({"apiVersion": "holdfast.storage/v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
        wait_until("the definition to be served", || {
            c.api().apply(object.clone()).is_ok()
        });
    };
    ours("VolumeMove", "move", json!({"claim": "moving"}));
    ours(
        "NodeVolume",
        "offline",
        json!({"node": "node-1", "kind": "directory", "pool": "p", "sizeBytes": 1}),
    );
    c.patch(
        "nodevolume/offline/status",
        json!({"status": {"health": "Offline", "message": "the disk is not mounted"}}),
    );
    let uid = c.get("pvc/restoring")["metadata"]["uid"].take();
    let backup = json!({"stored": "0123abcd", "takeover": {"from": "old"}});
    ours(
        "NodeVolume",
        "restoring",
        json!({
            "node": "node-1", "kind": "directory", "pool": "p", "sizeBytes": 1,
            "claim": {"namespace": "default", "name": "restoring", "uid": uid},
            "transfer": {"receive": {"backup": backup}},
        }),
    );
    for name in ["moving", "lost"] {
        c.wait_bound(name);
        c.delete(&format!("pv/{name}"));
        c.patch(
            &format!("pv/{name}"),
            json!({"metadata": {"finalizers": null}}),
        );
    }
    for (name, condition) in [
        ("growing", "Resizing"),
        ("grown", "FileSystemResizePending"),
        ("stunted", "ControllerResizeError"),
    ] {
        c.wait_bound(name);
        c.patch(
            &format!("pvc/{name}"),
            json!({"spec": {"resources": {"requests": {"storage": "1Gi"}}}}),
        );
        let conditions =
            json!([{"type": condition, "status": "True", "message": "the disk is full"}]);
        c.patch(
            &format!("pvc/{name}/status"),
            json!({"status": {"conditions": conditions}}),
        );
    }
    c.wait_ready("held");
    c.delete("pvc/held");
}

/// Runs the command until its first item has this reason, and checks the exit status that goes with it.
#[track_caller]
fn expect(c: &Cluster, words: &str, reason: Reason, code: i32) -> Outcome {
    let outcome = xtask::wait::until(&format!("`{words}` to say {reason:?}"), || {
        let outcome = c.holdfast(&format!("{words} -o json"));
        let item =
            serde_json::from_str::<Value>(&outcome.stdout).unwrap_or_default()["items"][0].clone();
        ensure!(
            item["reason"] == json!(reason) && item["state"] == json!(reason.state()),
            "{outcome}"
        );
        Ok(outcome)
    });
    let outcome = outcome.unwrap_or_else(|error| panic!("{error:#}"));
    assert_eq!(outcome.code, code, "{words}: {outcome}");
    outcome
}

fn staged() -> Cluster {
    let c = Cluster::start(1);
    stage_pending(&c);
    stage_bound(&c);
    c.wait_bound("bound");
    c
}

fn every_reason_has_its_state_and_exit_status(c: &Cluster) {
    for (name, reason, word) in CASES {
        let code = [0, 0, 3, 1][reason.state() as usize];
        let item =
            expect(c, &format!("wait {name} --timeout 0"), *reason, code).json()["items"][0].take();
        assert!(text(&item["message"]).contains(word), "{item}");
        assert_eq!(
            (&item["namespace"], &item["name"]),
            (&json!("default"), &json!(name))
        );
    }
    let produced: BTreeSet<Reason> = CASES.iter().map(|case| case.1).chain(LATER).collect();
    assert_eq!(produced, Reason::ALL.iter().copied().collect());
}

fn why_marks_the_broken_link(c: &Cluster) {
    for (target, reason, part) in [
        ("typo", Reason::ClassNotFound, "class"),
        ("pvc/orphan", Reason::NodeGone, "node"),
        ("offline", Reason::VolumeUnhealthy, "disk"),
        ("pod/apart", Reason::PodCannotUseClaim, "pod"),
        ("nothing", Reason::ClaimNotFound, "claim"),
    ] {
        let answer = expect(c, &format!("why {target}"), reason, 1).json();
        let broken = items(&answer["items"][0]["chain"])
            .iter()
            .filter(|link| link["status"] == "broken");
        assert_eq!(
            broken.map(|link| text(&link["part"])).collect::<Vec<_>>(),
            [part]
        );
    }
    expect(c, "why pod/huge", Reason::NoRoom, 1);
    let huge = c.holdfast("why pod/huge");
    assert!(
        huge.says("node-1   it has room for 1Gi, not 1Ti") && huge.says("node-9   it is not ready"),
        "{huge}"
    );
    expect(c, "why idle", Reason::WaitForFirstConsumer, 0);
}

fn control_characters_are_printed_as_escapes(c: &Cluster) {
    for words in [
        "why failing",
        "why failing -o yaml",
        "wait failing --settle 1s",
        "doctor",
    ] {
        let outcome = c.holdfast(words);
        assert!(
            outcome.code == 1 && outcome.says("[2Jexceeded") && !outcome.says("\x1b"),
            "{outcome}"
        );
    }
}

/// Starts a wait, calls `change` once it has reported `first`, and gives its exit status.
fn wait_while(c: &Cluster, words: &str, first: &str, change: impl FnOnce()) -> Option<i32> {
    let mut child = c
        .cli()
        .args(words.split(' '))
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
    let reported = lines.any(|line| line.unwrap().contains(first));
    change();
    let code = child.wait().unwrap().code();
    assert!(reported, "`{words}` never said {first}");
    code
}

fn wait_follows_changes(c: &Cluster) {
    assert_eq!(c.holdfast("wait bound idle").code, 0);
    expect(
        c,
        "wait idle --for bound --timeout 1s",
        Reason::WaitForFirstConsumer,
        3,
    );
    // Without an early failure this would outlast any test.
    expect(
        c,
        "wait typo used --settle 1s --timeout 9h",
        Reason::ClassNotFound,
        1,
    );
    c.patch(
        "pvc/used",
        json!({"metadata": {"annotations": {"krane.shopify.io/timeout-override": "PT1S"}}}),
    );
    expect(c, "wait used --timeout 9h", Reason::Provisioning, 3);
    let mend = || drop(c.apply(other_class("latre", "example.com/other")));
    assert_eq!(
        wait_while(c, "wait typo --settle 3m", "ClassNotFound", mend),
        Some(0)
    );
    let provide = || pair(c, "idle", "node-1", json!({}));
    assert_eq!(
        wait_while(c, "wait idle --for bound", "waiting for 1 of 1", provide),
        Some(0)
    );
    c.patch(
        "pvc/bound",
        json!({"metadata": {"labels": {"app": "fine"}}}),
    );
    assert_eq!(
        items(&expect(c, "-l app=fine wait -A", Reason::Bound, 0).json()["items"]).len(),
        1
    );
    assert_eq!(c.holdfast("wait -l app=none --settle 0").code, 1);
    assert_eq!(c.holdfast("wait -l a=(").code, 2);
}

fn manifests_stand_for_claims(c: &Cluster) {
    let set = stateful_set("db", 2)
        .class("later")
        .with(json!({"spec": {"podManagementPolicy": "OrderedReady"}}));
    let input = format!("---\n# Source: a.yaml\nkind: Service\n---\n{}\n", set.0);
    let wait = |input: &str| {
        c.cli()
            .args(["wait", "-f", "-", "--timeout", "0", "-o", "json"])
            .feed(input)
            .unwrap()
    };
    assert_eq!(wait(&input).code, 1);
    c.apply(set);
    c.wait_for("pvc/data-db-0", "placed", |claim| {
        claim["metadata"]["annotations"][names::SELECTED_NODE].is_string()
    });
    let outcome = wait(&input);
    let reasons: Vec<Value> = items(&outcome.json()["items"])
        .iter()
        .map(|item| json!([item["name"], item["reason"]]))
        .collect();
    assert_eq!(
        json!(reasons),
        json!([
            ["data-db-0", Reason::Provisioning],
            ["data-db-1", Reason::AwaitingStatefulSet]
        ])
    );
    assert_eq!(outcome.code, 3);
    let bad = wait("kind: Service\nspec:\n  a: 1\n b: 2\n");
    assert!(bad.code == 2 && bad.says("standard input:4:"), "{bad}");
    assert_eq!([wait("").code, wait("kind: Service").code], [2, 0]);
}

fn a_tenant_gets_what_its_rights_show(c: &Cluster) {
    c.kubectl("create rolebinding tenant --clusterrole view --user tenant")
        .ok();
    let outcome = expect(
        c,
        "wait beta --as tenant --timeout 0",
        Reason::WaitForFirstConsumer,
        0,
    );
    assert!(
        outcome.stderr.contains("Could not check") && outcome.stderr.contains("StorageClass"),
        "{outcome}"
    );
    c.apply(claim("unknown").class("nowhere"));
    expect(
        c,
        "wait unknown --as tenant --timeout 0",
        Reason::ClassNotFound,
        1,
    );
    expect(c, "why failing --as tenant", Reason::ProvisioningFailed, 1);
    expect(c, "why classless --as tenant", Reason::NoDefaultClass, 1);
    expect(c, "why orphan --as tenant", Reason::Bound, 0);
    assert!(
        c.holdfast("doctor --as tenant")
            .says("outside namespace default")
    );
    assert!(c.holdfast("volumes --as tenant").ok().contains("bound"));
    for words in [
        "wait -A --as tenant",
        "wait -n kube-system --as tenant",
        "nodes --as tenant",
    ] {
        assert_eq!(c.holdfast(words).code, 4, "{words}");
    }
    c.kubectl("create role lister --verb list --resource persistentvolumeclaims")
        .ok();
    c.kubectl("create rolebinding lister --role lister --user lister")
        .ok();
    expect(
        c,
        "wait beta --as lister --timeout 0",
        Reason::Undetermined,
        3,
    );
    let provide = || pair(c, "beta", "node-1", json!({}));
    assert_eq!(
        wait_while(c, "wait beta --as lister", "Undetermined", provide),
        Some(0),
        "it polls what it may not watch"
    );
}

fn several_defaults_warn(c: &Cluster) {
    c.apply(other_class("a", "example.com/other").annotate(names::BETA_DEFAULT_CLASS, "true"));
    expect(
        c,
        "wait classless --strict --timeout 0",
        Reason::WaitForFirstConsumer,
        0,
    );
    c.apply(other_class("b", "example.com/other").annotate(names::DEFAULT_CLASS, "true"));
    let warning = expect(c, "wait classless", Reason::WaitForFirstConsumer, 0).stderr;
    assert!(
        warning.contains("(a, b)") || warning.contains("(b, a)"),
        "{warning}"
    );
    expect(
        c,
        "wait classless --strict --settle 0",
        Reason::SeveralDefaultClasses,
        1,
    );
    expect(c, "wait bound --strict", Reason::Bound, 0);
}

fn a_stopped_control_plane_shows(c: &Cluster) {
    c.lab.stop_service(Service::ControllerManager).unwrap();
    pair(c, "fresh", "node-1", json!({}));
    expect(c, "wait fresh --timeout 0", Reason::Binding, 3);
    c.delete("pvc/bound");
    expect(c, "wait bound --timeout 0", Reason::Deleting, 3);
    let restart = || {
        c.lab.restart_api_server().unwrap();
        c.lab.start_service(Service::ControllerManager).unwrap();
    };
    assert_eq!(wait_while(c, "wait fresh", "Binding", restart), Some(0));
    let stop = || c.lab.stop_service(Service::ApiServer).unwrap();
    assert_eq!(
        wait_while(c, "wait growing --timeout 10s", "Resizing", stop),
        Some(4),
        "old facts give no verdict"
    );
    let outcome = c.holdfast("wait fresh");
    assert!(
        outcome.code == 4 && outcome.says("unreachable"),
        "{outcome}"
    );
}

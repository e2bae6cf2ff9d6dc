//! Each fault strikes four moves at once, one held in each phase.

use e2e::*;

const PHASES: [&str; 4] = ["Switching", "Syncing", "Stopping", "Copying"];
const SLOW: &str = "100Ki";

/// Told to stop, it waits while there is a `hold` file, and then writes its last words.
const WRITER: &str = r#"cd /data
    write() { head -c 8000000 /dev/urandom >$1; md5sum $1 >$1.md5; }
    [ -e first.md5 ] || write first
    trap 'while [ -e hold ]; do sleep 0.1; done; write last; echo stop >>log; exit' TERM
    echo start >>log; touch /tmp/ready; while sleep 0.2; do :; done"#;

#[test]
fn move_faults() {
    let c = Cluster::with_holdfast(2, json!({}));
    c.kubectl("cordon node-2").ok();
    for phase in PHASES {
        c.apply(
            stateful_set(&phase.to_lowercase(), 1)
                .run(WRITER)
                .pod_spec(json!({"terminationGracePeriodSeconds": 300})),
        );
    }
    PHASES
        .iter()
        .for_each(|phase| drop(c.wait_exec(&pod_in(phase), "test -e /tmp/ready")));
    c.kubectl("uncordon node-2").ok();
    c.wait_for("node/node-2", "open", |node| {
        node["spec"]["taints"].is_null()
    });
    c.apply(json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingAdmissionPolicy", "metadata": {"name": "hold"},
        "spec": {
            "matchConstraints": {"resourceRules": [
                {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["persistentvolumes"]},
            ]},
            "validations": [{"expression": "object.spec.claimRef.name != 'data-switching-0'"}],
        },
    }));

    round(&c, "source", "node-2", || c.kill_agent("node-1"));
    round(&c, "target", "node-1", || c.kill_agent("node-1"));
    round(&c, "controller", "node-2", || c.kill_controller());
    round(&c, "network", "node-1", || {
        c.lab.cut("node-2").unwrap();
        stays(5, "the moves wait", || {
            c.get("volumemove/network-syncing")["status"]["phase"] == "Syncing"
        });
        c.lab.heal("node-2").unwrap();
    });

    // A target that stays away undoes every move that has not switched.
    hold_moves(&c, "outage", "node-2");
    c.stop_agent("node-2");
    for phase in PHASES {
        c.patch(
            &move_in("outage", phase),
            json!({"spec": {"stallTimeout": "3s"}}),
        );
    }
    release_pod_and_pv(&c);
    for phase in &PHASES[1..] {
        let failed = c.wait_for(&move_in("outage", phase), "Failed", |it| {
            it["status"]["phase"] == "Failed"
        });
        assert!(
            text(&failed["status"]["message"]).contains("no progress"),
            "{failed}"
        );
        check_data(&c, phase, "node-1");
    }
    c.start_agent("node-2");
    check_data(&c, "Switching", "node-2");
    wait_until("only the four volumes to be left", || {
        c.list("nodevolumes").len() == PHASES.len()
    });
}

fn pod_in(phase: &str) -> String {
    format!("{}-0", phase.to_lowercase())
}

fn move_in(round: &str, phase: &str) -> String {
    format!("volumemove/{round}-{}", phase.to_lowercase())
}

const BINDING: &str =
    "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings/hold";

fn hold_moves(c: &Cluster, round: &str, to: &str) {
    c.apply(json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingAdmissionPolicyBinding",
        "metadata": {"name": "hold"}, "spec": {"policyName": "hold", "validationActions": ["Deny"]},
    }));
    let mut probe = c.wait_bound("data-switching-0");
    probe["metadata"] = json!({"name": "probe"});
    wait_until("PVs to be refused", || {
        c.api().post("pv?dryRun=All", &probe).is_err()
    });
    c.exec("stopping-0", "touch /data/hold");
    c.exec("syncing-0", "touch /data/hold");
    for phase in PHASES {
        let bandwidth = if phase == "Copying" { SLOW } else { "1Gi" };
        c.apply(json!({
            "apiVersion": "holdfast.storage/v1", "kind": "VolumeMove",
            "metadata": {"name": format!("{round}-{}", phase.to_lowercase())},
            "spec": {"claim": format!("data-{}", pod_in(phase)), "to": to, "keepOld": "0s", "bandwidth": bandwidth},
        }));
    }
    c.wait_for(&move_in(round, "Syncing"), "Stopping", |it| {
        it["status"]["phase"] == "Stopping"
    });
    c.patch(
        &move_in(round, "Syncing"),
        json!({"spec": {"bandwidth": SLOW}}),
    );
    unhold(c, "syncing-0");
    for phase in PHASES {
        let is_under_way = |it: &Value| {
            phase == "Stopping" || it["status"]["progress"]["sentBytes"].as_u64() > Some(0)
        };
        c.wait_for(&move_in(round, phase), phase, |it| {
            it["status"]["phase"] == phase && is_under_way(it)
        });
    }
}

/// The pod may end before the command has.
fn unhold(c: &Cluster, pod: &str) {
    c.wait_exec(pod, "(sleep 1; rm /data/hold) >/dev/null 2>&1 &");
}

fn release_pod_and_pv(c: &Cluster) {
    c.delete(BINDING);
    unhold(c, "stopping-0");
}

fn round(c: &Cluster, round: &str, to: &str, fault: impl FnOnce()) {
    hold_moves(c, round, to);
    fault();
    release_pod_and_pv(c);
    for phase in PHASES {
        c.patch(&move_in(round, phase), json!({"spec": {"bandwidth": null}}));
    }
    for phase in PHASES {
        let ended = c.wait_for(&move_in(round, phase), "finished", |it| {
            it["status"]["finishedAt"].is_string()
        });
        assert_eq!(ended["status"]["phase"], "Succeeded", "{ended}");
        check_data(c, phase, to);
    }
}

/// The files are whole, and the log shows that no pod started before the last one had written all it had.
fn check_data(c: &Cluster, phase: &str, node: &str) {
    let pod = pod_in(phase);
    c.wait_for(&format!("pod/{pod}"), &format!("on {node}"), |pod| {
        is_ready(pod) && pod["spec"]["nodeName"] == node
    });
    c.wait_exec(&pod, "test -e /tmp/ready");
    let log = c.exec(&pod, "cd /data; md5sum -sc first.md5 last.md5; cat log");
    assert_eq!(log.trim_start_matches("start\nstop\n"), "start", "{pod}");
}

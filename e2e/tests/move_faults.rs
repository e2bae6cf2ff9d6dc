//! Each fault strikes four moves at once, one held in each phase.

use e2e::*;

fn main() -> ExitCode {
    let group = Group::sharing(four_writers)
        .scenario(moves_outlast_the_sources_agent)
        .scenario(moves_outlast_the_targets_agent)
        .scenario(moves_outlast_the_controller)
        .scenario(moves_wait_out_a_partition)
        .scenario(a_target_that_stays_away_undoes_every_move_that_has_not_switched);
    run(&[&group])
}

const PHASES: [&str; 4] = ["Switching", "Syncing", "Stopping", "Copying"];
const SLOW: &str = "100Ki";

/// Told to stop, it waits while there is a `hold` file, and then writes its last words.
const WRITER: &str = r#"cd /data
    write() { head -c 8000000 /dev/urandom >$1; md5sum $1 >$1.md5; }
    [ -e first.md5 ] || write first
    trap 'while [ -e hold ]; do sleep 0.1; done; write last; echo stop >>log; exit' TERM
    echo start >>log; touch /tmp/ready; while sleep 0.2; do :; done"#;

fn four_writers() -> Cluster {
    let c = Cluster::with_holdfast(2, json!({}));
    c.kubectl("cordon node-2").ok();
    for phase in PHASES {
        c.apply(
            stateful_set(&phase.to_lowercase(), 1)
                .run(WRITER)
                .pod_spec(json!({"terminationGracePeriodSeconds": 300})),
        );
    }
    for phase in PHASES {
        c.wait_exec(&pod_in(phase), "test -e /tmp/ready");
    }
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

    c
}

/// The node that all four writers are on, and the other one.
fn from_and_to(c: &Cluster) -> (&'static str, &'static str) {
    match c.node_of("copying-0").as_str() {
        "node-1" => ("node-1", "node-2"),
        _ => ("node-2", "node-1"),
    }
}

fn moves_outlast_the_sources_agent(c: &Cluster) {
    let (from, to) = from_and_to(c);
    round(c, "source", to, || c.kill_agent(from));
}

fn moves_outlast_the_targets_agent(c: &Cluster) {
    let (_, to) = from_and_to(c);
    round(c, "target", to, || c.kill_agent(to));
}

fn moves_outlast_the_controller(c: &Cluster) {
    let (_, to) = from_and_to(c);
    round(c, "controller", to, || c.kill_controller());
}

fn moves_wait_out_a_partition(c: &Cluster) {
    let (from, to) = from_and_to(c);
    round(c, "network", to, || {
        c.lab.cut(from).unwrap();
        stays(5, "the moves wait", || {
            c.get("volumemove/network-syncing")["status"]["phase"] == "Syncing"
        });
        c.lab.heal(from).unwrap();
    });
}

fn a_target_that_stays_away_undoes_every_move_that_has_not_switched(c: &Cluster) {
    let (from, to) = from_and_to(c);
    hold_moves(c, "outage", to);
    c.stop_agent(to);
    for phase in PHASES {
        c.patch(
            &move_in("outage", phase),
            json!({"spec": {"stallTimeout": "3s"}}),
        );
    }
    release_pod_and_pv(c);
    for phase in &PHASES[1..] {
        let failed = c.wait_for(&move_in("outage", phase), "Failed", |it| {
            it["status"]["phase"] == "Failed"
        });
        assert!(
            text(&failed["status"]["message"]).contains("no progress"),
            "{failed}"
        );
        check_data(c, phase, from);
    }
    c.start_agent(to);
    check_data(c, "Switching", to);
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
        c.exec(&pod_in(phase), "cd /data; md5sum -sc last.md5");
    }
}

/// The files are whole, and the log shows that no pod started before the last one had written all it had.
fn check_data(c: &Cluster, phase: &str, node: &str) {
    let pod = pod_in(phase);
    c.wait_for(&format!("pod/{pod}"), &format!("on {node}"), |pod| {
        is_ready(pod) && pod["spec"]["nodeName"] == node
    });
    c.wait_exec(&pod, "test -e /tmp/ready");
    // A pod that has never been stopped has no last words yet.
    let check = "cd /data; md5sum -sc first.md5; if grep -q stop log; then md5sum -sc last.md5; fi; cat log";
    let log = c.exec(&pod, check);
    assert_eq!(log.trim_start_matches("start\nstop\n"), "start", "{pod}");
}

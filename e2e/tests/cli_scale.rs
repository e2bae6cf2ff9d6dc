//! `wait -A` costs the API server the same few watches for 5,000 claims as for one.

use e2e::*;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

const CLAIMS: usize = 5000;
const NAMESPACES: usize = 10;
const USER: &str = "system:serviceaccount:default:pipeline";

#[test]
fn waiting_for_5000_claims_makes_no_request_for_each() {
    let c = Cluster::start(0);
    c.kubectl("create serviceaccount pipeline").ok();
    let mut examples = include_str!("../../docs/cli.md")
        .split("```")
        .filter_map(|block| block.strip_prefix("yaml"));
    c.apply(
        examples
            .find(|example| example.contains("kind: ClusterRole"))
            .unwrap(),
    );
    c.kubectl(&format!(
        "create clusterrolebinding pipeline --clusterrole claim-waiter --user {USER}"
    ))
    .ok();
    // It would post an Event for each claim, which costs only time.
    c.lab.stop_service(Service::ControllerManager).unwrap();
    let later = |name| class(name, json!({})).with(json!({"provisioner": "example.com/other"}));
    c.apply(later("later"));
    std::thread::scope(|scope| {
        for namespace in (0..NAMESPACES).map(|number| format!("team-{number}")) {
            let api = c.api();
            scope.spawn(move || {
                api.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})).unwrap();
                for number in 0..CLAIMS / NAMESPACES {
                    api.post(&format!("{namespace}:pvc"), &claim(&format!("data-{number}")).class("later").0).unwrap();
                }
            });
        }
    });
    c.apply(claim("last").class("missing"));

    let folder = tempfile::tempdir().unwrap();
    let kubeconfig = folder.path().join("kubeconfig");
    std::fs::write(
        &kubeconfig,
        c.lab
            .kubeconfig_for(&c.kubectl("create token pipeline").ok())
            .unwrap(),
    )
    .unwrap();
    let mut command = c.cli();
    command
        .args(["wait", "-A", "--settle", "5m", "-o", "json", "--kubeconfig"])
        .arg(&kubeconfig);
    let mut child = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut progress = BufReader::new(child.stderr.take().unwrap()).lines();
    let first = progress.next().unwrap().unwrap();
    assert!(
        first.contains("default/last: Blocked"),
        "the manual's role must leave nothing unchecked: {first}"
    );
    let requests = |verb: &str| -> Vec<String> {
        let mut log = c.lab.audit_log().unwrap();
        let stage = if verb == "watch" {
            "ResponseStarted"
        } else {
            "ResponseComplete"
        };
        log.retain(|entry| {
            entry["user"]["username"] == USER && entry["verb"] == verb && entry["stage"] == stage
        });
        log.iter()
            .map(|entry| text(&entry["objectRef"]["resource"]).into())
            .collect()
    };
    wait_until("the watches to start", || requests("watch").len() >= 9);
    c.apply(later("missing"));
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success());
    assert_eq!(
        items(&serde_json::from_slice::<Value>(&output.stdout).unwrap()["items"]).len(),
        CLAIMS + 1
    );

    let watches = requests("watch");
    let lists = requests("list");
    let gets = requests("get");
    println!(
        "{} watches, {} lists and {} gets",
        watches.len(),
        lists.len(),
        gets.len()
    );
    let kinds: std::collections::BTreeSet<&String> = watches.iter().collect();
    assert_eq!(
        (watches.len(), kinds.len()),
        (9, 9),
        "one for each kind that the cluster serves: {watches:?}"
    );
    assert!(
        lists.len() <= 13 + CLAIMS / 200,
        "a request for each kind and each page: {lists:?}"
    );
    assert_eq!(gets, [""], "only /version");
}

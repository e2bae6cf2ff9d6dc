//! What these scenarios all do.

use e2e::*;

/// A claim of this name on the node, whose file holds the content. No pod has it afterwards.
pub fn make(c: &Cluster, claim: Object, node: &str, content: &str) -> Value {
    let claim = c.apply(claim.selected_node(node));
    c.wait_bound(name(&claim));
    write(c, name(&claim), content);
    c.volume_of(name(&claim))
}

pub fn write(c: &Cluster, claim: &str, content: &str) {
    run_with(
        c,
        claim,
        &format!("echo {content} >/data/file; sync /data/file"),
    );
}

pub fn read(c: &Cluster, claim: &str) -> String {
    run_with(c, claim, "cat /data/file")
}

pub fn run_with(c: &Cluster, claim: &str, script: &str) -> String {
    c.apply(pod(claim).claim(claim));
    c.wait_ready(claim);
    let output = c.wait_exec(claim, script);
    c.remove(&format!("pod/{claim}"));
    output
}

/// What the volume's file holds, by a look at its node.
pub fn on_disk(c: &Cluster, volume: &Value) -> String {
    let path = text(&volume["status"]["path"]);
    c.on(text(&volume["spec"]["node"]), &format!("cat {path}/file"))
}

pub fn target_of(volume: &Value) -> String {
    format!("nodevolume/{}", name(volume))
}

/// Waits until the claim is Bound to a PV that names a volume on this node.
pub fn wait_on_node(c: &Cluster, claim: &str, node: &str) {
    wait_until(&format!("claim {claim} to be on {node}"), || {
        let pvs = c.list("pv");
        pvs.iter().any(|pv| {
            let term = &pv["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"][0];
            pv["spec"]["claimRef"]["name"] == claim
                && term["matchExpressions"][0]["values"][0] == node
        })
    });
    c.wait_bound(claim);
}

pub fn wait_trash_entry(c: &Cluster, id: &str, test: impl Fn(&Value) -> bool) -> Value {
    let find = || {
        let listing = c.holdfast("trash list -o json").json();
        items(&listing["items"])
            .iter()
            .find(|entry| entry["id"] == id && test(entry))
            .cloned()
    };
    wait_until(&format!("the trash to list {id} as expected"), || {
        find().is_some()
    });
    find().unwrap()
}

pub fn wait_finding(c: &Cluster, code: &str) -> Value {
    let find = || {
        let report = c.holdfast("doctor -A -o json").json();
        items(&report["items"])
            .iter()
            .find(|finding| finding["code"] == code)
            .cloned()
    };
    wait_until(&format!("doctor to report {code}"), || find().is_some());
    find().unwrap()
}

/// Runs the plugin on a terminal, on which these lines are typed.
pub fn on_terminal(c: &Cluster, words: &str, typed: &str) -> Outcome {
    let plugin = format!("{} {words}", c.artifacts.binary.display());
    let script = r#"printf %s "$2" | script --quiet --return --command "$1" /dev/null"#;
    let mut shell = c.lab.command("sh");
    shell
        .args(["-c", script, "sh", &plugin, typed])
        .outcome()
        .unwrap()
}

/// One controller, on the node that outlives the scenarios.
pub fn controller_on(node: &str) -> Value {
    json!({"controller": {"replicas": 1, "nodeSelector": {"kubernetes.io/hostname": node}}})
}

pub fn set_policy(c: &Cluster, pv: &str, policy: &str) {
    c.patch(
        pv,
        json!({"spec": {"persistentVolumeReclaimPolicy": policy}}),
    );
}

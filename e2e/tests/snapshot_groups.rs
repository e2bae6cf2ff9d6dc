//! Groups of snapshots, snapshots in a drain, and clones in another namespace.

use e2e::*;

fn main() -> ExitCode {
    let group = Group::sharing(two_nodes)
        .scenario(a_clone_in_another_namespace_needs_rights_in_both)
        .scenario(a_group_is_restored_member_by_member)
        .scenario(claims_are_served_without_the_right_to_list_groups)
        .scenario(snapshots_go_along_in_a_drain_and_are_lost_with_their_node);
    run(&[&group])
}

fn two_nodes() -> Cluster {
    Cluster::with_holdfast(2, json!({}))
}

/// Leaves a claim on the node that holds its own name in a file, and that no pod has.
fn written_claim(c: &Cluster, name: &str, class: &str, node: &str) {
    c.apply(claim(name).class(class));
    c.apply(pod(name).claim(name).on(node));
    c.wait_exec(name, &format!("echo {name} >/data/file; sync /data/file"));
    c.remove(&format!("pod/{name}"));
}

/// What the claim's file holds, as a pod on the node sees it. The claim is deleted afterwards.
fn read_once(c: &Cluster, name: &str, node: &str) -> String {
    c.apply(pod(name).claim(name).on(node));
    let content = c.wait_exec(name, "cat /data/file");
    c.remove(&format!("pod/{name}"));
    c.remove(&format!("pvc/{name}"));
    content
}

fn allow_claims(c: &Cluster, user: &str, namespace: &str, verbs: &[&str]) {
    const RBAC: &str = "rbac.authorization.k8s.io";
    let metadata = json!({"namespace": namespace, "name": user});
    let rule = json!({"apiGroups": [""], "resources": ["persistentvolumeclaims"], "verbs": verbs});
    c.apply(json!({"apiVersion": format!("{RBAC}/v1"), "kind": "Role", "metadata": metadata, "rules": [rule]}));
    c.apply(json!({
        "apiVersion": format!("{RBAC}/v1"), "kind": "RoleBinding", "metadata": metadata,
        "roleRef": {"apiGroup": RBAC, "kind": "Role", "name": user},
        "subjects": [{"apiGroup": RBAC, "kind": "User", "name": user}],
    }));
    let question = format!("auth can-i {} pvc -n {namespace} --as {user}", verbs[0]);
    wait_until("the role to count", || c.kubectl(&question).code == 0);
}

fn a_clone_in_another_namespace_needs_rights_in_both(c: &Cluster) {
    written_claim(c, "live", "holdfast", "node-1");
    c.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "staging"}}));
    allow_claims(c, "tester", "staging", &["create", "get", "list"]);
    allow_claims(c, "tester", "default", &["get"]);
    let command = "clone live copy --to-namespace staging --to node-2 --as tester";

    step("the right to read the source is not enough");
    let refused = c.holdfast(command);
    assert!(
        refused.code == 4 && refused.says("right to patch"),
        "{refused}"
    );
    assert!(c.list("staging:pvc").is_empty());

    step("nor is a claim that only names it");
    let unasked = c
        .holdfast("clone live unasked --to-namespace staging --to node-2 --dry-run -o json")
        .json();
    assert!(c.list("staging:pvc").is_empty());
    c.apply(unasked);
    c.wait_event("unasked", &["no claim default/live allows"]);
    assert_eq!(c.list("nodevolumes").len(), 1);
    c.remove("staging:pvc/unasked");

    step("with rights in both, the data arrives");
    allow_claims(c, "tester", "default", &["patch", "get"]);
    c.holdfast(command).ok();
    assert_eq!(c.get("staging:pvc/copy")["status"]["phase"], "Bound");
    c.wait_for("staging:sa/default", "made", |_| true);
    c.apply(pod("copy").namespace("staging").claim("copy"));
    assert_eq!(c.wait_exec("staging:copy", "cat /data/file"), "live");
    assert_eq!(c.node_of("staging:copy"), "node-2");
    c.wait_for("pvc/live", "rid of its grant", |it| {
        it["metadata"]["annotations"]["holdfast.storage/clone-to"].is_null()
    });
    let again = c.holdfast(command);
    assert!(again.code == 1 && again.says("exists"), "{again}");

    step("in the same namespace, it waits for its first pod");
    c.holdfast("clone live twin").ok();
    assert_eq!(read_once(c, "twin", "node-1"), "live");
    for target in ["staging:pod/copy", "staging:pvc/copy", "pvc/live"] {
        c.remove(target);
    }
    c.wait_none("nodevolumes");
}

fn a_group_is_restored_member_by_member(c: &Cluster) {
    snapshots::install_group_kinds(c);
    c.apply(class("images", json!({"kind": "image"})));
    let members = [("data", "holdfast"), ("wal", "images")];
    for (name, class) in members {
        written_claim(c, name, class, "node-1");
    }
    written_claim(c, "far", "holdfast", "node-2");

    step("claims on two nodes are refused");
    let apart = snapshots::take_group(c, "apart", &["data", "far"]);
    c.wait_for(&apart.content(), "refused", |it| {
        text(&it["status"]["error"]["message"]).contains("far is on node-2")
    });
    apart.delete(c);
    c.remove("pvc/far");

    step("the members outlive their claims");
    let group = snapshots::take_group(c, "monday", &["data", "wal"]);
    group.wait_ready(c);
    for (name, class) in members {
        c.remove(&format!("pvc/{name}"));
        let copy = format!("{name}-again");
        c.apply(group.restored(name, &copy).class(class));
        assert_eq!(read_once(c, &copy, "node-2"), name);
    }
    wait_until("only the members to be left", || {
        c.list("nodevolumes").len() == 2
    });
    group.delete(c);
    c.wait_none("nodevolumes");
}

fn claims_are_served_without_the_right_to_list_groups(c: &Cluster) {
    snapshots::install_group_kinds(c);
    let role = "clusterrole/holdfast-controller";
    let rules = c.get(role)["rules"].clone();
    let mut fewer = items(&rules).to_vec();
    fewer.retain(|rule| rule["apiGroups"][0] != "groupsnapshot.storage.k8s.io");
    assert!(fewer.len() < items(&rules).len());
    c.stop_controller();
    c.patch(role, json!({"rules": fewer}));
    c.start_controller();
    written_claim(c, "plain", "holdfast", "node-1");
    c.patch(role, json!({"rules": rules}));
    c.remove("pvc/plain");
    c.wait_none("nodevolumes");
}

/// It deletes node-2.
fn snapshots_go_along_in_a_drain_and_are_lost_with_their_node(c: &Cluster) {
    snapshots::install_kinds(c);
    c.apply(class("images", json!({"kind": "image"})));
    let sources = [("folder", "holdfast"), ("image", "images")];
    let taken = sources.map(|(name, class)| {
        written_claim(c, name, class, "node-1");
        snapshots::take(c, name);
        snapshots::wait_ready(c, name)
    });
    c.remove("pvc/image");

    step("the plan lists them");
    let plan = c.holdfast("drain node-1 --dry-run -o json").json();
    let handle = |it: &Value| text(&it["handle"]).to_owned();
    let mut listed: Vec<String> = items(&plan["snapshots"]).iter().map(handle).collect();
    let mut handles = taken.each_ref().map(|it| text(&it["snapshotHandle"]));
    listed.sort();
    handles.sort();
    assert_eq!(listed, handles);

    step("the drain waits for them");
    let drained = c.holdfast("drain node-1 --yes --keep-old 0");
    assert!(
        drained.code == 0 && drained.says("snapshot default/image: moved to node-2"),
        "{drained}"
    );
    wait_until("node-1 to be empty", || {
        c.list("nodevolumes")
            .iter()
            .all(|it| it["spec"]["node"] == "node-2")
    });
    assert_eq!(
        c.on("node-1", "find /var/lib/holdfast -name '*snapshot-*'"),
        ""
    );
    for ((name, class), status) in sources.into_iter().zip(&taken) {
        assert_eq!(
            c.get(&format!("volumesnapshotcontent/{name}"))["status"],
            *status
        );
        let copy = format!("{name}-again");
        c.apply(snapshots::restored(name, &copy).class(class));
        assert_eq!(read_once(c, &copy, "node-2"), name);
    }

    step("a moved snapshot is erased when it is deleted");
    snapshots::delete(c, "image");
    wait_until("its erase", || c.list("nodevolumes").len() == 2);

    step("one whose node is gone is not ready");
    c.lab.stop("node-2").unwrap();
    c.delete("node/node-2");
    for kind in ["volumesnapshotcontent", "volumesnapshot"] {
        c.wait_for(&format!("{kind}/folder"), "lost", |it| {
            let status = &it["status"];
            status["readyToUse"] == false && text(&status["error"]["message"]).contains("is gone")
        });
    }
}

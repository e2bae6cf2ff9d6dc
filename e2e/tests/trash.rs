//! Deleted volumes wait in the trash, and a rebuilt cluster gets its volumes back.

use e2e::*;

fn main() -> ExitCode {
    let group = Group::sharing(one_node)
        .scenario(the_trash_keeps_restores_and_purges)
        .scenario(an_entry_is_erased_when_its_time_is_up);
    run(&[&group])
}

fn write_and_stop(c: &Cluster, claim: Object, content: &str) -> String {
    let claim = c.apply(claim);
    c.apply(pod("writer").claim(name(&claim)));
    c.wait_exec("writer", &format!("echo {content} >/data/file"));
    c.remove("pod/writer");
    text(&c.volume_of(name(&claim))["status"]["path"]).into()
}

fn read(c: &Cluster, claim: &str) -> String {
    c.apply(pod("reader").claim(claim));
    let content = c.wait_exec("reader", "cat /data/file");
    c.remove("pod/reader");
    content
}

fn wait_listed(c: &Cluster, count: usize) -> Vec<Value> {
    let listed = || items(&c.holdfast("trash list -o json").json()["items"]).to_vec();
    c.wait_none("pv");
    wait_until("the trash to be listed", || listed().len() == count);
    listed()
}

fn one_node() -> Cluster {
    let keeping =
        json!({"name": "holdfast", "annotations": {"holdfast.storage/keep-deleted": "1h"}});
    Cluster::with_holdfast(1, json!({"storageClasses": [keeping, {"name": "plain"}]}))
}

fn the_trash_keeps_restores_and_purges(c: &Cluster) {
    step("a deleted claim is kept");

    let folder = write_and_stop(
        c,
        claim("data").annotate("holdfast.storage/keep-deleted", "0s"),
        "precious",
    );
    c.remove("pvc/data");
    let entry = &wait_listed(c, 1)[0];
    assert_eq!(
        [&entry["claim"], &entry["reason"], &entry["sizeBytes"]],
        [&json!("data"), &json!("Deleted"), &json!(64 << 20)]
    );
    assert_eq!(
        metric(&c.controller_metrics(), "holdfast_trash_bytes", &[]),
        Some(f64::from(64 << 20))
    );

    step("it is restored");
    c.holdfast("trash restore data").ok();
    assert_eq!(read(c, "data"), "precious");
    assert_eq!(
        c.holdfast(&format!("trash purge {} --yes", text(&entry["id"])))
            .code,
        1
    );

    step("the API forgets it, and the disk does not");
    c.stop_controller();
    let pv = format!("pv/{}", name(&c.wait_bound("data")));
    c.patch(&pv, json!({"metadata": {"finalizers": null}}));
    c.kubectl(&format!("delete pvc/data {pv}")).ok();
    c.kubectl("delete nodevolumes,nodeinventories --all").ok();
    c.start_controller();
    let entry = &wait_listed(c, 1)[0];
    assert_eq!(
        [&entry["claim"], &entry["reason"], &entry["until"]],
        [&json!("data"), &json!("Unowned"), &Value::Null]
    );
    c.holdfast("trash restore data --claim again").ok();
    assert_eq!(read(c, "again"), "precious");

    step("it is purged");
    c.remove("pvc/again");
    wait_listed(c, 1);
    assert_eq!(
        [
            c.holdfast("trash purge again").code,
            c.holdfast("trash purge again --dry-run").code
        ],
        [2, 0]
    );
    c.on("node-1", &format!("test -e {folder}/file"));
    c.holdfast("trash purge again --yes").ok();
    c.wait_none("nodevolumes");
    c.on("node-1", &format!("test ! -e {folder}"));
}

fn an_entry_is_erased_when_its_time_is_up(c: &Cluster) {
    let folder = write_and_stop(
        c,
        claim("brief")
            .class("plain")
            .annotate("holdfast.storage/keep-deleted", "2s"),
        "brief",
    );
    let id = name(&c.volume_of("brief")).to_string();
    c.remove("pvc/brief");
    c.wait_event(&id, &["TrashExpired"]);
    c.wait_none("nodevolumes");
    c.on("node-1", &format!("test ! -e {folder}"));
}

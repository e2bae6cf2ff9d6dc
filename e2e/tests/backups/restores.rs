//! Who gets a backup's data, when, and what is left of it after the cluster has let go.

use crate::site::{SHARED, Site};
use crate::steps::*;
use e2e::*;
use std::fs;
use std::path::{Path, PathBuf};
use xtask::api::{Api, status_of};

/// The API, as someone who may edit that namespace and nothing else.
fn user_of(c: &Cluster, namespace: &str) -> Api {
    add_namespace(c, namespace);
    let binding = format!("--clusterrole edit --serviceaccount {namespace}:default");
    c.kubectl(&format!("-n {namespace} create rolebinding user {binding}"))
        .ok();
    let token = c.kubectl(&format!("-n {namespace} create token default"));
    let user = c.lab.api_as(&token.ok()).unwrap();
    wait_until("the user to be let at VolumeBackups", || {
        user.list(&format!("{namespace}:volumebackups")).is_ok()
    });
    user
}

pub fn a_user_restores_their_own_backup_and_no_other(c: &Site) {
    let owner = user_of(c, "shop");
    make(c, claim("till").namespace("shop"), "echo sales >/data/file");
    let request = volume_backup("shop", "monday", json!({"claim": "till"}));
    owner.apply(request).unwrap();
    let stored = wait_succeeded(c, "shop:monday");
    let own = claim_from("till-again", "VolumeBackup", "monday");
    owner.apply(own.namespace("shop")).unwrap();
    assert_eq!(
        run_on(c, "shop:till-again", "node-2", "cat /data/file"),
        "sales"
    );

    step("a user of another namespace knows the backup's name");
    let neighbour = user_of(c, "cafe");
    let grant = json!({"spec": {"grants": ["cafe/by-reference"]}});
    let refusal = neighbour.patch(&format!("storedbackup/{stored}"), &grant);
    assert_eq!(status_of(&refusal.unwrap_err()), Some(403));
    let request = volume_backup("cafe", "theirs", json!({"claim": "till", "stored": stored}));
    neighbour.apply(request).unwrap();
    c.wait_for("cafe:volumebackup/theirs", "refused", |it| {
        text(&it["status"]["message"]).contains("no target holds")
    });
    let tries = [
        ("by-request", "VolumeBackup", "theirs"),
        ("by-reference", "StoredBackup", &stored),
    ];
    for (name, kind, source) in tries {
        let claim = claim_from(name, kind, source).namespace("cafe");
        neighbour.apply(claim.selected_node("node-2")).unwrap();
        c.wait_event(name, &[source]);
    }
    let volumes = c.list("nodevolumes");
    let is_theirs = |volume: &Value| volume["spec"]["claim"]["namespace"] == "cafe";
    assert!(!volumes.iter().any(is_theirs));
    c.delete("ns/shop");
    c.delete("ns/cafe");
}

/// Starts `NAME-0`, whose claim `data-NAME-0` is on the node and has a backup that says "saved". It then says "later".
fn start_with_backup(c: &Cluster, name: &str, class: &str, node: &str) -> Backup {
    let pod = format!("{name}-0");
    let data = format!("data-{pod}");
    let placed = claim(&data).class(class).selected_node(node);
    c.apply(placed.annotate(MAX_PAUSE, "1m"));
    c.wait_bound(&data);
    c.apply(stateful_set(name, 1).class(class));
    c.wait_exec(&pod, "echo saved >/data/file; sync /data/file");
    let backup = back_up(c, &data);
    c.exec(&pod, "echo later >/data/file; sync /data/file");
    backup
}

pub fn a_restore_in_place_leaves_the_old_data_in_the_trash(c: &Site) {
    let backup = start_with_backup(c, "undo", "holdfast", "node-1");
    let uid = || c.get("pvc/data-undo-0")["metadata"]["uid"].clone();
    let first_uid = uid();
    let old = c.volume_of("data-undo-0");

    let unasked = holdfast_in_time(c, "backup restore data-undo-0 --yes");
    assert!(unasked.code != 0 && unasked.says("--in-place"), "{unasked}");
    holdfast_in_time(c, "backup restore data-undo-0 --in-place --yes").ok();
    c.wait_exec("undo-0", "grep saved /data/file");
    c.wait_event("data-undo-0", &["RestoredFromBackup", backup.name()]);
    assert_eq!(uid(), first_uid);
    c.wait_for(
        &format!("nodevolume/{}", name(&old)),
        "in the trash",
        |it| it["status"]["phase"] == "Trashed",
    );
    assert!(c.holdfast("trash list -o json").says(name(&old)));
    let kept = fs::read_to_string(folder_of(c, &old).join("file"));
    assert_eq!(kept.unwrap(), "later\n");
    c.delete("sts/undo");
    c.delete("pvc/data-undo-0");
}

fn largest_pack(repository: &str) -> PathBuf {
    let entries = |folder: &Path| fs::read_dir(folder).unwrap().map(|it| it.unwrap().path());
    let packs = entries(&Path::new(repository).join("data")).flat_map(|folder| entries(&folder));
    packs
        .max_by_key(|pack| pack.metadata().unwrap().len())
        .unwrap()
}

pub fn a_damaged_pack_is_named_and_no_volume_is_handed_out(c: &Site) {
    make(c, claim("rotting"), &noise("/data/file", 4));
    let backup = back_up_to(c, "rotting", SHARED);
    let verify = format!("backup verify {}", backup.name());
    holdfast_in_time(c, &verify).ok();
    let pack = largest_pack(backup.repository());
    crate::kinds::write_at(&pack, 1000, b"not what was written");
    let pack = pack.file_name().unwrap().to_str().unwrap();

    step("a restore meets the damage");
    holdfast_in_time(c, "backup restore rotting --claim rotten --yes").ok();
    c.apply(pod("rotten").claim("rotten").on("node-2"));
    c.wait_event("rotten", &[pack]);
    let verdict = holdfast_in_time(c, &verify);
    assert!(verdict.code == 1 && verdict.says(pack), "{verdict}");
    assert_eq!(c.get("pvc/rotten")["status"]["phase"], "Pending");
    let is_for_it = |pv: &Value| pv["spec"]["claimRef"]["name"] == "rotten";
    assert!(!c.list("pv").iter().any(is_for_it));
    discard(c, &["rotten"]);

    step("the next backup does not build on the damage");
    let next = back_up_to(c, "rotting", SHARED);
    holdfast_in_time(c, &format!("backup verify {}", next.name())).ok();
    discard(c, &["rotting"]);
}

pub fn a_destroyed_nodes_claim_gets_its_backup(c: &Site) {
    let restoring = class("restoring", json!({}))
        .annotate("holdfast.storage/on-loss", "restore")
        .annotate("holdfast.storage/loss-grace", "1s");
    c.apply(restoring);
    let backup = start_with_backup(c, "lost", "restoring", "node-2");
    let uid = || c.get("pvc/data-lost-0")["metadata"]["uid"].clone();
    let first_uid = uid();

    c.lab.wipe("node-2").unwrap();
    c.delete("node/node-2");
    c.wait_event("data-lost-0", &["RestoredFromBackup", backup.name(), "old"]);
    c.wait_for("pod/lost-0", "Ready on node-1", |pod| {
        is_ready(pod) && pod["spec"]["nodeName"] == "node-1"
    });
    assert_eq!(c.wait_exec("lost-0", "cat /data/file"), "saved");
    assert_eq!(uid(), first_uid);
    c.delete("sts/lost");
    c.delete("pvc/data-lost-0");
}

pub fn no_deletion_in_the_cluster_removes_a_backup(c: &Site) {
    add_namespace(c, "closing");
    let books = claim("books").namespace("closing");
    make(c, books, "echo balanced >/data/file");
    let backup = back_up(c, "closing:books");
    let stored = format!("storedbackup/{}", backup.name());

    c.remove("ns/closing");
    c.remove(&stored);
    for kind in ["volumebackups", "storedbackups", "backuptargets"] {
        c.remove(&format!("crd/{kind}.holdfast.storage"));
    }
    c.uninstall();
    backup.check(&c.bucket);
    assert_eq!(backup.file(&c.bucket), "balanced");

    step("a new installation finds it");
    c.install(c.values());
    c.wait_for(&stored, "listed again", |it| {
        it["spec"]["snapshot"] == backup.snapshot()
    });
}

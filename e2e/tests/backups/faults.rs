//! A process is killed in the middle of a backup, and again in the middle of a prune.
//!
//! The relay holds each job at a pack, so the kill always finds it half done.

use crate::site::Site;
use crate::steps::*;
use e2e::*;
use std::collections::BTreeSet;

/// In MiB: enough for more packs than are let through.
const SIZE: u64 = 64;
/// As many as a backup sends before its first index file.
const PACKS_BEFORE_THE_KILL: usize = 2;

pub fn a_backup_and_a_prune_outlive_a_killed_agent(c: &Site) {
    outlive(c, "agent-dies", || c.kill_agent("node-1"));
}

pub fn a_backup_and_a_prune_outlive_a_killed_controller(c: &Site) {
    outlive(c, "controller-dies", || c.kill_controller());
}

pub fn a_backup_and_a_prune_outlive_a_killed_server(c: &Site) {
    outlive(c, "server-dies", || {
        c.bucket.kill();
        c.exec(
            "server-dies",
            "touch /data/unhindered; sync /data/unhindered",
        );
        c.bucket.restart().unwrap();
    });
}

fn outlive(c: &Site, name: &str, kill: impl Fn()) {
    make(c, claim(name).size("128Mi"), "echo first >/data/file");
    let first = back_up(c, name);
    let repository = repository_of(c, name);
    let packs = format!("default/{repository}/data");
    let packs_at_first = list(c, &first, "packs");
    let index_at_first = list(c, &first, "index");

    step("in a backup");
    c.exec(name, &noise("/data/large", SIZE));
    c.relay.hold_changes(&packs, PACKS_BEFORE_THE_KILL);
    c.apply(volume_backup("default", name, json!({"claim": name})));
    wait_until("the backup to be held, with some of it indexed", || {
        c.relay.is_holding() && list(c, &first, "index") != index_at_first
    });
    let early = &list(c, &first, "packs") - &packs_at_first;
    kill();
    first.check(&c.bucket);
    assert_eq!(backups_of(c, name).len(), 1, "half a backup is listed");
    c.relay.release();
    let large = wait_succeeded(c, name);
    first.check(&c.bucket);
    assert_not_sent_again(c, &first, &early);

    step("in a prune");
    c.exec(name, "rm /data/large; echo last >/data/file; sync");
    let last = back_up(c, name);
    assert!(c.bucket.bytes_in(&packs).unwrap() > SIZE * MIB);
    c.relay.hold_changes(&packs, 1);
    holdfast_in_time(c, &format!("backup delete {large} --yes")).ok();
    wait_until("the prune to be held", || c.relay.is_holding());
    kill();
    last.check(&c.bucket);
    c.relay.release();
    wait_until("the room to be freed", || {
        c.bucket.bytes_in(&packs).unwrap() < MIB
    });
    wait_pruned(c, &repository);
    last.check(&c.bucket);
    assert_eq!(first.file(&c.bucket), "first");
    assert_eq!(last.file(&c.bucket), "last");
    discard(c, &[name]);
}

/// The ids of the repository's `packs`, or of its `index` files.
fn list(c: &Site, backup: &Backup, kind: &str) -> BTreeSet<String> {
    let ids = backup.restic(&c.bucket, &format!("list {kind}")).ok();
    ids.lines().map(String::from).collect()
}

/// Some of the packs from before the kill are in the index, and no other pack has their contents.
fn assert_not_sent_again(c: &Site, backup: &Backup, early: &BTreeSet<String>) {
    let mut kept = BTreeSet::new();
    let mut others = BTreeSet::new();
    for id in list(c, backup, "index") {
        let index = backup.restic(&c.bucket, &format!("cat index {id}")).json();
        for pack in items(&index["packs"]) {
            let is_early = early.contains(text(&pack["id"]));
            let blobs = if is_early { &mut kept } else { &mut others };
            blobs.extend(items(&pack["blobs"]).iter().map(|it| it["id"].to_string()));
        }
    }
    assert!(
        !kept.is_subset(&others),
        "all that was stored before the kill was sent again"
    );
}

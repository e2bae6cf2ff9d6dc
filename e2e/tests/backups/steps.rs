//! What these scenarios all do. A claim or a pod is `name` or `namespace:name`.

use e2e::*;
use std::path::PathBuf;
use xtask::bucket::{Bucket, PASSWORD};

pub const MIB: u64 = 1 << 20;
/// A busy machine may miss the usual limit again and again.
pub const MAX_PAUSE: &str = "holdfast.storage/max-pause";

/// A row of `backup list`.
#[derive(Clone, Debug)]
pub struct Backup(pub Value);

impl Backup {
    pub fn name(&self) -> &str {
        text(&self.0["name"])
    }

    pub fn repository(&self) -> &str {
        text(&self.0["repository"])
    }

    pub fn snapshot(&self) -> &str {
        text(&self.0["snapshot"])
    }

    /// The words are split at spaces.
    pub fn restic_with(&self, bucket: &Bucket, password: &str, words: &str) -> Outcome {
        let mut restic = bucket.restic(self.repository(), password).unwrap();
        restic.args(words.split_whitespace()).outcome().unwrap()
    }

    pub fn restic(&self, bucket: &Bucket, words: &str) -> Outcome {
        self.restic_with(bucket, PASSWORD, words)
    }

    /// Has restic read all of its repository.
    #[track_caller]
    pub fn check(&self, bucket: &Bucket) {
        self.restic(bucket, "check --read-data").ok();
    }

    /// What restic finds in its `file`.
    #[track_caller]
    pub fn file(&self, bucket: &Bucket) -> String {
        self.restic(bucket, &format!("dump {} /data/file", self.snapshot()))
            .ok()
    }
}

fn split(name: &str) -> (&str, &str) {
    name.split_once(':').unwrap_or(("default", name))
}

pub fn add_namespace(c: &Cluster, name: &str) {
    c.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
    c.wait_for(&format!("{name}:sa/default"), "there", |_| true);
}

pub fn wait_target_ready(c: &Cluster, target: &str) {
    c.wait_for(&format!("backuptarget/{target}"), "ready", |it| {
        it["status"]["ready"] == true
    });
}

/// The claim on `node-1`, and a pod of its name that has run the script on it and goes on running.
pub fn make(c: &Cluster, claim: Object, script: &str) {
    let claim = c.apply(claim.annotate(MAX_PAUSE, "1m"));
    let namespace = text(&claim["metadata"]["namespace"]);
    let claim = format!("{namespace}:{}", name(&claim));
    run_on(c, &claim, "node-1", &format!("{script}; sync"));
}

/// Starts a pod of the claim's name, and gives the script's output in it.
pub fn run_on(c: &Cluster, claim: &str, node: &str, script: &str) -> String {
    let (namespace, name) = split(claim);
    c.apply(pod(name).namespace(namespace).claim(name).on(node));
    c.wait_ready(claim);
    c.exec(claim, script)
}

/// Deletes the claims and the pods of these names, and does not wait.
pub fn discard(c: &Cluster, claims: &[&str]) {
    for claim in claims {
        let (namespace, name) = split(claim);
        c.delete(&format!("{namespace}:pod/{name}"));
        c.delete(&format!("{namespace}:pvc/{name}"));
    }
}

/// A command that fills the file with so many MiB that neither compress nor repeat.
pub fn noise(file: &str, mebibytes: u64) -> String {
    format!("head -c {} /dev/urandom >{file}", mebibytes * MIB)
}

pub fn folder_of(c: &Cluster, volume: &Value) -> PathBuf {
    let volume = c.wait_for(&format!("nodevolume/{}", name(volume)), "located", |it| {
        it["status"]["path"].is_string()
    });
    let node = text(&volume["spec"]["node"]);
    let path = text(&volume["status"]["path"]);
    c.lab.path_on(node, path).unwrap()
}

/// The oldest first.
pub fn backups_of(c: &Cluster, claim: &str) -> Vec<Backup> {
    let (namespace, name) = split(claim);
    let listing = c.holdfast(&format!("backup list {name} -n {namespace} -o json"));
    let mut rows = items(&listing.json()["items"]).to_vec();
    rows.sort_by_key(|row| text(&row["takenAt"]).to_owned());
    rows.into_iter().map(Backup).collect()
}

#[track_caller]
pub fn back_up(c: &Cluster, claim: &str) -> Backup {
    back_up_to(c, claim, "default")
}

#[track_caller]
pub fn back_up_to(c: &Cluster, claim: &str, target: &str) -> Backup {
    let (namespace, name) = split(claim);
    let before = backups_of(c, claim);
    let words = format!("backup create {name} -n {namespace} --target {target}");
    holdfast_in_time(c, &words).ok();
    let is_new = |backup: &Backup| before.iter().all(|old| old.name() != backup.name());
    let new = backups_of(c, claim).into_iter().find(is_new);
    new.expect("the new backup is listed")
}

/// For the commands that wait, which a store in trouble could keep waiting for good.
pub fn holdfast_in_time(c: &Cluster, words: &str) -> Outcome {
    let mut timeout = c.lab.command("timeout");
    timeout.arg(xtask::wait::patience().as_secs().to_string());
    timeout.arg(&c.artifacts.binary);
    timeout.args(words.split_whitespace()).outcome().unwrap()
}

pub fn volume_backup(namespace: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "holdfast.storage/v1", "kind": "VolumeBackup", "metadata": {"namespace": namespace, "name": name}, "spec": spec})
}

/// Gives the name of its StoredBackup.
#[track_caller]
pub fn wait_succeeded(c: &Cluster, request: &str) -> String {
    let (namespace, name) = split(request);
    let target = format!("{namespace}:volumebackup/{name}");
    let ended = c.wait_for(&target, "finished", |it| {
        matches!(text(&it["status"]["phase"]), "Succeeded" | "Failed")
    });
    let status = &ended["status"];
    assert_eq!(status["phase"], "Succeeded", "{status}");
    text(&status["stored"]).into()
}

/// A claim whose data source is a `VolumeBackup` or a `StoredBackup`.
pub fn claim_from(name: &str, kind: &str, source: &str) -> Object {
    let reference = json!({"apiGroup": "holdfast.storage", "kind": kind, "name": source});
    claim(name).claim_spec(json!({"dataSourceRef": reference}))
}

/// The folder of the claim's repository in a target.
pub fn repository_of(c: &Cluster, claim: &str) -> String {
    let (namespace, name) = split(claim);
    let claim = c.get(&format!("{namespace}:pvc/{name}"));
    format!("{namespace}_{name}_{}", text(&claim["metadata"]["uid"]))
}

/// Waits until the default target has no pruning left to do for the repository.
pub fn wait_pruned(c: &Cluster, repository: &str) {
    c.wait_for("backuptarget/default", "done with pruning", |it| {
        it["status"]["pruning"][repository].is_null()
    });
}

//! Plays the part of the cluster's snapshot-controller.

use crate::cluster::{Cluster, wait_until};
use serde_json::{Value, json};
use xtask::objects::{Object, claim, condition, items, name, text};

const API: &str = "snapshot.storage.k8s.io/v1";
const GROUP_API: &str = "groupsnapshot.storage.k8s.io/v1beta2";

/// Each kind is given with its plural and its scope.
fn define_kinds(c: &Cluster, api: &str, kinds: [(&str, &str, &str); 3]) {
    let (group, version) = api.split_once('/').expect("the API has a group");
    for (kind, plural, scope) in kinds {
        let name = format!("{plural}.{group}");
        c.apply(json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": name, "annotations": {"api-approved.kubernetes.io": "unapproved, for tests"}},
            "spec": {
                "group": group, "scope": scope, "names": {"kind": kind, "plural": plural},
                "versions": [{
                    "name": version, "served": true, "storage": true, "subresources": {"status": {}},
                    "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
                }],
            },
        }));
        c.wait_for(&format!("crd/{name}"), "established", |it| {
            condition(it, "Established")["status"] == "True"
        });
    }
}

/// Adds the snapshot CRDs, and a VolumeSnapshotClass named `holdfast`.
pub fn install_kinds(c: &Cluster) {
    let kinds = [
        ("VolumeSnapshot", "volumesnapshots", "Namespaced"),
        ("VolumeSnapshotContent", "volumesnapshotcontents", "Cluster"),
        ("VolumeSnapshotClass", "volumesnapshotclasses", "Cluster"),
    ];
    define_kinds(c, API, kinds);
    let class = json!({"apiVersion": API, "kind": "VolumeSnapshotClass", "metadata": {"name": "holdfast"},
        "driver": "holdfast.storage", "deletionPolicy": "Delete"});
    wait_until("the snapshot kinds to be served", || {
        c.api().apply(class.clone()).is_ok()
    });
}

/// Orders a snapshot of a claim. The VolumeSnapshot and its content get the claim's name.
pub fn take(c: &Cluster, of: &str) {
    let snapshot = c.apply(json!({"apiVersion": API, "kind": "VolumeSnapshot", "metadata": {"name": of},
        "spec": {"source": {"persistentVolumeClaimName": of}, "volumeSnapshotClassName": "holdfast"}}));
    c.apply(json!({"apiVersion": API, "kind": "VolumeSnapshotContent", "metadata": {"name": of}, "spec": {
        "driver": "holdfast.storage", "deletionPolicy": "Delete", "volumeSnapshotClassName": "holdfast",
        "source": {"volumeHandle": name(&c.volume_of(of))},
        "volumeSnapshotRef": {"namespace": "default", "name": of, "uid": snapshot["metadata"]["uid"]},
    }}));
    c.patch(
        &format!("volumesnapshot/{of}/status"),
        json!({"status": {"boundVolumeSnapshotContentName": of}}),
    );
}

/// Waits until the snapshot's content is ready, marks the VolumeSnapshot so too, and returns the content's status.
pub fn wait_ready(c: &Cluster, snapshot: &str) -> Value {
    let content = c.wait_for(
        &format!("volumesnapshotcontent/{snapshot}"),
        "ready",
        |it| it["status"]["readyToUse"] == true,
    );
    c.patch(
        &format!("volumesnapshot/{snapshot}/status"),
        json!({"status": {"readyToUse": true}}),
    );
    content["status"].clone()
}

/// A claim that is filled from the snapshot. Give it its class and size, and apply it.
pub fn restored(snapshot: &str, new_claim: &str) -> Object {
    let source =
        json!({"apiGroup": "snapshot.storage.k8s.io", "kind": "VolumeSnapshot", "name": snapshot});
    claim(new_claim).claim_spec(json!({"dataSource": source}))
}

/// Deletes a snapshot, and waits until its content has gone.
pub fn delete(c: &Cluster, snapshot: &str) {
    let content = format!("volumesnapshotcontent/{snapshot}");
    let mark = json!({"snapshot.storage.kubernetes.io/volumesnapshot-being-deleted": "yes"});
    c.patch(&content, json!({"metadata": {"annotations": mark}}));
    c.remove(&content);
    c.remove(&format!("volumesnapshot/{snapshot}"));
}

/// Adds the CRDs of snapshots and of their groups, and for each a class named `holdfast`.
pub fn install_group_kinds(c: &Cluster) {
    install_kinds(c);
    let kinds = [
        ("VolumeGroupSnapshot", "volumegroupsnapshots", "Namespaced"),
        (
            "VolumeGroupSnapshotContent",
            "volumegroupsnapshotcontents",
            "Cluster",
        ),
        (
            "VolumeGroupSnapshotClass",
            "volumegroupsnapshotclasses",
            "Cluster",
        ),
    ];
    define_kinds(c, GROUP_API, kinds);
    let class = json!({"apiVersion": GROUP_API, "kind": "VolumeGroupSnapshotClass", "metadata": {"name": "holdfast"},
        "driver": "holdfast.storage", "deletionPolicy": "Delete"});
    wait_until("the group kinds to be served", || {
        c.api().apply(class.clone()).is_ok()
    });
}

/// A VolumeGroupSnapshot and its content, which share a name.
pub struct SnapshotGroup {
    name: String,
    claims: Vec<String>,
}

/// Orders a snapshot of the claims at one instant, and returns at once.
pub fn take_group(c: &Cluster, group: &str, claims: &[&str]) -> SnapshotGroup {
    let volumes: Vec<Value> = claims.iter().map(|claim| c.volume_of(claim)).collect();
    let handles: Vec<&str> = volumes.iter().map(name).collect();
    let asked = c.apply(json!({"apiVersion": GROUP_API, "kind": "VolumeGroupSnapshot",
        "metadata": {"namespace": "default", "name": group}, "spec": {"volumeGroupSnapshotClassName": "holdfast"}}));
    c.apply(json!({"apiVersion": GROUP_API, "kind": "VolumeGroupSnapshotContent", "metadata": {"name": group}, "spec": {
        "driver": "holdfast.storage", "deletionPolicy": "Delete", "volumeGroupSnapshotClassName": "holdfast",
        "source": {"volumeHandles": handles},
        "volumeGroupSnapshotRef": {"namespace": "default", "name": group, "uid": asked["metadata"]["uid"]},
    }}));
    SnapshotGroup {
        name: group.into(),
        claims: claims.iter().map(|claim| claim.to_string()).collect(),
    }
}

impl SnapshotGroup {
    /// The target of its VolumeGroupSnapshotContent.
    pub fn content(&self) -> String {
        format!(
            "/apis/{GROUP_API}/volumegroupsnapshotcontents/{}",
            self.name
        )
    }

    /// The name of the VolumeSnapshot of one of its claims.
    pub fn member(&self, claim: &str) -> String {
        format!("{}-{claim}", self.name)
    }

    /// Waits until the group is ready, makes a VolumeSnapshot for each claim, and returns the content's status.
    pub fn wait_ready(&self, c: &Cluster) -> Value {
        let content = c.wait_for(&self.content(), "ready", |it| {
            it["status"]["readyToUse"] == true
        });
        let status = &content["status"];
        let handles = items(&content["spec"]["source"]["volumeHandles"]);
        for (claim, handle) in self.claims.iter().zip(handles) {
            let mut infos = items(&status["volumeSnapshotInfoList"]).iter();
            let info = infos.find(|info| info["volumeHandle"] == *handle);
            let group_handle = text(&status["volumeGroupSnapshotHandle"]);
            self.add_member(
                c,
                claim,
                group_handle,
                info.expect("each claim has a snapshot"),
            );
        }
        status.clone()
    }

    fn add_member(&self, c: &Cluster, claim: &str, group_handle: &str, info: &Value) {
        let member = self.member(claim);
        let snapshot = c.apply(
            json!({"apiVersion": API, "kind": "VolumeSnapshot", "metadata": {"name": member},
            "spec": {"source": {"persistentVolumeClaimName": claim}}}),
        );
        let mark = json!({"groupsnapshot.storage.k8s.io/volumeGroupSnapshotHandle": group_handle});
        c.apply(json!({
            "apiVersion": API, "kind": "VolumeSnapshotContent", "metadata": {"name": member, "annotations": mark},
            "spec": {
                "driver": "holdfast.storage", "deletionPolicy": "Delete", "source": {"volumeHandle": info["volumeHandle"]},
                "volumeSnapshotRef": {"namespace": "default", "name": member, "uid": snapshot["metadata"]["uid"]},
            },
        }));
        c.patch(
            &format!("volumesnapshotcontent/{member}/status"),
            json!({"status": {
                "snapshotHandle": info["snapshotHandle"], "volumeGroupSnapshotHandle": group_handle,
                "creationTime": info["creationTime"], "restoreSize": info["restoreSize"], "readyToUse": info["readyToUse"],
            }}),
        );
        c.patch(
            &format!("volumesnapshot/{member}/status"),
            json!({"status": {"boundVolumeSnapshotContentName": member, "readyToUse": true}}),
        );
    }

    /// A claim that is filled from the member that was taken of `claim`. Give it its class and size, and apply it.
    pub fn restored(&self, claim: &str, new_claim: &str) -> Object {
        restored(&self.member(claim), new_claim)
    }

    /// Deletes the group and its members, and waits until their contents have gone.
    pub fn delete(&self, c: &Cluster) {
        let mark =
            json!({"groupsnapshot.storage.kubernetes.io/volumegroupsnapshot-being-deleted": "yes"});
        c.patch(&self.content(), json!({"metadata": {"annotations": mark}}));
        c.remove(&self.content());
        for member in self.claims.iter().map(|claim| self.member(claim)) {
            if c.find(&format!("volumesnapshotcontent/{member}")).is_some() {
                delete(c, &member);
            }
        }
        c.remove(&format!(
            "/apis/{GROUP_API}/namespaces/default/volumegroupsnapshots/{}",
            self.name
        ));
    }
}

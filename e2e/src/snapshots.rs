//! Plays the part of the cluster's snapshot-controller.

use crate::cluster::{Cluster, wait_until};
use serde_json::json;
use xtask::objects::{condition, name};

const API: &str = "snapshot.storage.k8s.io/v1";

/// Adds the snapshot CRDs, and a VolumeSnapshotClass named `holdfast`.
pub fn install_kinds(c: &Cluster) {
    let kinds = [
        ("VolumeSnapshot", "volumesnapshots", "Namespaced"),
        ("VolumeSnapshotContent", "volumesnapshotcontents", "Cluster"),
        ("VolumeSnapshotClass", "volumesnapshotclasses", "Cluster"),
    ];
    for (kind, plural, scope) in kinds {
        let name = format!("{plural}.snapshot.storage.k8s.io");
        c.apply(json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": name, "annotations": {"api-approved.kubernetes.io": "unapproved, for tests"}},
            "spec": {
                "group": "snapshot.storage.k8s.io", "scope": scope, "names": {"kind": kind, "plural": plural},
                "versions": [{
                    "name": "v1", "served": true, "storage": true, "subresources": {"status": {}},
                    "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
                }],
            },
        }));
        c.wait_for(&format!("crd/{name}"), "established", |it| {
            condition(it, "Established")["status"] == "True"
        });
    }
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

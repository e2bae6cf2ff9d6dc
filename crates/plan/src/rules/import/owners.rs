//! Whose manifests still name the old class after an import.

use crate::model::Meta;
use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Owner {
    pub kind: String,
    pub name: String,
    /// What to do there.
    pub change: String,
}

/// The kind of each tool's owner, and the label or annotation that names it.
const TOOLS: [(&str, &str); 6] = [
    ("Helm release", "meta.helm.sh/release-name"),
    ("Flux HelmRelease", "helm.toolkit.fluxcd.io/name"),
    ("Flux Kustomization", "kustomize.toolkit.fluxcd.io/name"),
    ("Argo CD Application", "argocd.argoproj.io/tracking-id"),
    ("Argo CD Application", "argocd.argoproj.io/instance"),
    ("Fleet bundle", "objectset.rio.cattle.io/id"),
];

/// `set` is the StatefulSet whose template the claim was made from.
pub fn of(claim: &Meta, set: Option<&Meta>, class: &str) -> Vec<Owner> {
    let mut owners = Vec::new();
    let mut add = |kind: &str, name: &str, change: String| {
        let is_known = |known: &Owner| known.kind == kind && known.name == name;
        if !owners.iter().any(is_known) {
            owners.push(Owner {
                kind: kind.into(),
                name: name.into(),
                change,
            });
        }
    };
    if let Some(set) = set {
        let name = &set.key.name;
        let change = format!(
            "set storageClassName: {class} in its volumeClaimTemplates. They cannot be edited, so run \
             `kubectl delete statefulset {name} -n {} --cascade=orphan`, and apply it again",
            set.key.namespace
        );
        add("StatefulSet", name, change);
    }
    for meta in set.into_iter().chain([claim]) {
        for owner in meta.owners.iter().filter(|owner| owner.controller) {
            let change = format!("set its storage class to {class}");
            add(&owner.kind, &owner.name, change);
        }
        for (kind, key) in TOOLS {
            let Some(value) = meta.annotations.get(key).or(meta.labels.get(key)) else {
                continue;
            };
            // Argo CD's id goes on to name the object.
            let name = value.split(':').next().unwrap_or(value);
            let change = format!(
                "set the class to {class} in its source. Until then, never let it replace objects by force: \
                 that deletes the claim"
            );
            add(kind, name, change);
        }
    }
    owners
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn each_owner_of_the_set_and_of_the_claim_is_named_once() {
        let meta = |metadata| Meta::of_json(&json!({"metadata": metadata}).to_string()).unwrap();
        let set = meta(json!({
            "name": "db",
            "labels": {"argocd.argoproj.io/instance": "shop"},
            "annotations": {"argocd.argoproj.io/tracking-id": "shop:apps/StatefulSet:x/db", "meta.helm.sh/release-name": "pg"},
            "ownerReferences": [{"kind": "Postgres", "name": "main", "controller": true}],
        }));
        let claim = meta(json!({
            "labels": {"kustomize.toolkit.fluxcd.io/name": "apps"},
            "ownerReferences": [{"kind": "StatefulSet", "name": "db", "controller": true}],
        }));
        let owners = of(&claim, Some(&set), "fast");
        let named = owners.iter().map(|it| format!("{} {}", it.kind, it.name));
        assert_eq!(
            Vec::from_iter(named),
            [
                "StatefulSet db",
                "Postgres main",
                "Helm release pg",
                "Argo CD Application shop",
                "Flux Kustomization apps"
            ]
        );
    }
}

//! A clone in another namespace than its source.
//!
//! Kubernetes drops the namespace of a data source unless an alpha feature is on, so the new claim names its source
//! with a kind of our own. That alone gives no right: the source must carry a grant for the very claim, by UID, which
//! only someone who may change claims in the source's namespace can write.

use crate::base::names;
use crate::base::object::Key;
use crate::engine::Write;
use crate::model::{Claim, DataSource, View};
use serde_json::{Value, json};

const KIND: &str = "ForeignClaim";

/// The `dataSourceRef` by which a claim in `namespace` asks for a clone of `source`.
pub fn reference(source: &Key, namespace: &str) -> Value {
    if source.namespace == namespace {
        return json!({"kind": "PersistentVolumeClaim", "name": source.name});
    }
    // A namespace's name has no dot.
    let name = format!("{}.{}", source.namespace, source.name);
    json!({"apiGroup": names::DRIVER, "kind": KIND, "name": name})
}

/// The claim that the data source names, if it is of our kind.
pub fn foreign_source(wanted: &DataSource) -> Option<Key> {
    let is_ours = wanted.api_group.as_deref() == Some(names::DRIVER) && wanted.kind == KIND;
    let (namespace, name) = wanted.name.split_once('.').filter(|_| is_ours)?;
    Some(Key::new(namespace, name))
}

/// Leave for one claim to be filled from another, written `namespace/name/uid`.
#[derive(Clone, Debug, PartialEq)]
pub struct CloneGrant {
    pub claim: Key,
    pub uid: String,
}

impl CloneGrant {
    pub fn for_claim(clone: &Claim) -> Self {
        Self {
            claim: clone.key().clone(),
            uid: clone.meta.uid.clone(),
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let (namespace, rest) = text.trim().split_once('/')?;
        let (name, uid) = rest.split_once('/')?;
        Some(Self {
            claim: Key::new(namespace, name),
            uid: uid.into(),
        })
    }
}

pub fn grants(source: &Claim) -> Vec<CloneGrant> {
    let text = source.annotation(names::CLONE_TO).unwrap_or_default();
    text.split(',').filter_map(CloneGrant::parse).collect()
}

pub fn is_granted(source: &Claim, clone: &Claim) -> bool {
    grants(source).contains(&CloneGrant::for_claim(clone))
}

pub fn grant(source: &Claim, clone: &Claim) -> Write {
    let mut all = grants(source);
    all.push(CloneGrant::for_claim(clone));
    set_grants(source, &all)
}

pub fn set_grants(source: &Claim, grants: &[CloneGrant]) -> Write {
    let entry = |grant: &CloneGrant| format!("{}/{}", grant.claim, grant.uid);
    let entries: Vec<String> = grants.iter().map(entry).collect();
    let value = (!entries.is_empty()).then(|| entries.join(","));
    Write::annotate(source, json!({names::CLONE_TO: value}))
}

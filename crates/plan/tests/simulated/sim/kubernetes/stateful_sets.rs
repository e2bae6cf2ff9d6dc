//! Like the real controller, it makes a claim only along with its pod, and no pod while the old claim is terminating.

use crate::sim::api::Api;
use crate::sim::manifests::{is_deleting, items, key, local, name, pod};
use holdfast_plan::base::object::Kind;
use serde_json::{Value, json};

pub fn run(api: &mut Api) {
    for set in api.list(Kind::StatefulSet) {
        for ordinal in 0..set["spec"]["replicas"].as_u64().unwrap() {
            let member = format!("{}-{ordinal}", name(&set));
            if api.get(Kind::Pod, &local(&member)).is_none() {
                create_member(&set, &member, api);
            }
        }
    }
}

fn create_member(set: &Value, member: &str, api: &mut Api) {
    let mut claims = items(&set["spec"]["volumeClaimTemplates"]).to_vec();
    for claim in &mut claims {
        claim["metadata"]["name"] = format!("{}-{member}", name(claim)).into();
    }
    let is_terminating = |claim: &Value| {
        api.get(Kind::Claim, &key(claim))
            .is_some_and(|old| is_deleting(old))
    };
    if claims.iter().any(is_terminating) {
        return;
    }
    for claim in &claims {
        api.create(Kind::Claim, claim);
    }
    let claim_names: Vec<&str> = claims.iter().map(name).collect();
    let mut object = pod(member, &claim_names);
    object["metadata"]["ownerReferences"] = json!([{"kind": "StatefulSet", "name": name(set)}]);
    api.create(Kind::Pod, &object);
}

//! What Kubernetes itself does: binding, protection, StatefulSets, scheduling and kubelets.

use super::Sim;
use super::api::{Api, is_deleting, items, key, merge, name, text};
use holdfast_plan::base::names;
use holdfast_plan::base::object::{Key, Kind};
use holdfast_plan::base::selector::{has_labels, node_matches};
use holdfast_plan::engine::stamp;
use holdfast_plan::model::{Node, Pod, Pv, View};
use serde_json::{Value, json};

fn view<T: View>(object: &Value) -> T {
    T::parse(&object.to_string()).unwrap()
}

fn release(api: &mut Api, kind: Kind, object: &Value) {
    let ours = items(&object["metadata"]["finalizers"])
        .iter()
        .filter(|held| !text(held).starts_with("kubernetes.io/"));
    api.patch(
        kind,
        &key(object),
        &json!({"metadata": {"finalizers": ours.collect::<Vec<_>>()}}),
    );
}

impl Sim {
    pub(super) fn run_kubernetes(&mut self) {
        super::whole::match_claims(&mut self.api);
        self.bind();
        self.run_stateful_sets();
        for pod in self.api.list(Kind::Pod).iter().map(view::<Pod>) {
            match &pod.node {
                None => self.schedule(&pod),
                Some(node) if self.machines.get(node).is_some_and(|machine| machine.on) => {
                    self.run_pod(&pod, node)
                }
                Some(_) => {}
            }
        }
    }

    fn bind(&mut self) {
        let api = &mut self.api;
        for object in api.list(Kind::Pv) {
            let pv: Pv = view(&object);
            let claim = pv.claim.as_ref().and_then(|(key, uid)| {
                let claim = api
                    .get(Kind::Claim, key)
                    .filter(|claim| uid.is_empty() || claim["metadata"]["uid"] == **uid)?;
                claim["spec"]
                    .get("volumeName")
                    .is_none_or(|bound| bound == pv.name())
                    .then(|| claim.clone())
            });
            let phase = match (&claim, &pv.claim) {
                (Some(_), _) => "Bound",
                (None, Some((_, uid))) if !uid.is_empty() => "Released",
                (None, _) => "Available",
            };
            api.patch(Kind::Pv, pv.key(), &json!({"status": {"phase": phase}}));
            match claim {
                Some(claim) => {
                    api.patch(
                        Kind::Pv,
                        pv.key(),
                        &json!({"spec": {"claimRef": {"uid": claim["metadata"]["uid"]}}}),
                    );
                    let capacity = claim["status"]
                        .get("capacity")
                        .unwrap_or(&object["spec"]["capacity"]);
                    let bound = json!({"spec": {"volumeName": pv.name()}, "status": {"phase": "Bound", "capacity": capacity}});
                    api.patch(Kind::Claim, &key(&claim), &bound);
                }
                None if pv.meta.deleting => release(api, Kind::Pv, &object),
                None => {}
            }
        }
        let scheduled: Vec<Pod> = api
            .list(Kind::Pod)
            .iter()
            .map(view::<Pod>)
            .filter(|pod| pod.node.is_some())
            .collect();
        for claim in api.list(Kind::Claim) {
            let pv = Key::global(text(&claim["spec"]["volumeName"]));
            if claim["status"]["phase"] == "Bound" && api.get(Kind::Pv, &pv).is_none() {
                api.patch(
                    Kind::Claim,
                    &key(&claim),
                    &json!({"status": {"phase": "Lost"}}),
                );
            }
            if is_deleting(&claim)
                && !scheduled
                    .iter()
                    .flat_map(Pod::claim_keys)
                    .any(|used| used == key(&claim))
            {
                release(api, Kind::Claim, &claim);
            }
        }
    }

    /// Like the real one, it makes a claim only along with its pod, and no pod while the old claim is terminating.
    fn run_stateful_sets(&mut self) {
        for set in self.api.list(Kind::StatefulSet) {
            for ordinal in 0..set["spec"]["replicas"].as_u64().unwrap() {
                let pod = format!("{}-{ordinal}", name(&set));
                let mut claims = items(&set["spec"]["volumeClaimTemplates"]).to_vec();
                for claim in &mut claims {
                    claim["metadata"]["name"] = format!("{}-{pod}", name(claim)).into();
                }
                let terminating = claims.iter().any(|claim| {
                    self.api
                        .get(Kind::Claim, &key(claim))
                        .is_some_and(is_deleting)
                });
                if self.api.get(Kind::Pod, &super::local(&pod)).is_none() && !terminating {
                    claims
                        .iter()
                        .for_each(|claim| drop(self.api.create(Kind::Claim, claim)));
                    let mut object = super::pod(&pod, &claims.iter().map(name).collect::<Vec<_>>());
                    merge(
                        &mut object,
                        &json!({"metadata": {"ownerReferences": [{"kind": "StatefulSet", "name": name(&set)}]}}),
                    );
                    self.api.create(Kind::Pod, &object);
                }
            }
        }
    }

    /// It prefers the node with the fewest pods, knows nothing of room, and writes to one claim at a time.
    fn schedule(&mut self, pod: &Pod) {
        let claims: Option<Vec<Value>> = pod
            .claim_keys()
            .map(|key| self.api.get(Kind::Claim, &key).cloned())
            .collect();
        let selected = |claim: &Value| {
            claim["metadata"]["annotations"][names::SELECTED_NODE]
                .as_str()
                .map(String::from)
        };
        let allows = |claim: &Value, node: &Node| match claim["spec"]["volumeName"].as_str() {
            _ if is_deleting(claim) => false,
            Some(pv) => self.api.get(Kind::Pv, &Key::global(pv)).is_some_and(|pv| {
                view::<Pv>(pv)
                    .affinity()
                    .is_none_or(|affinity| node_matches(&affinity, node.name(), &node.labels))
            }),
            None => selected(claim).is_none_or(|chosen| chosen == node.name()),
        };
        let pods = self.api.list(Kind::Pod);
        let nodes = self
            .api
            .list(Kind::Node)
            .into_iter()
            .map(|node| view::<Node>(&node));
        let node = nodes
            .filter(|node| node.ready && !node.cordoned && !self.shunned.contains(node.name()))
            .filter(|node| has_labels(&node.labels, &pod.constraints().node_selector))
            .filter(|node| {
                claims
                    .as_ref()
                    .is_some_and(|claims| claims.iter().all(|claim| allows(claim, node)))
            })
            .min_by_key(|node| {
                pods.iter()
                    .filter(|other| other["spec"]["nodeName"] == node.name())
                    .count()
            });
        let (Some(node), Some(claims)) = (node, claims) else {
            return self.fail_to_schedule(pod, "Unschedulable");
        };
        let waits = |claim: &&Value| {
            let class = self.api.get(
                Kind::Class,
                &Key::global(text(&claim["spec"]["storageClassName"])),
            );
            claim["status"]["phase"] != "Bound"
                && class.is_some_and(|class| class["volumeBindingMode"] != "Immediate")
        };
        if let Some(claim) = claims
            .iter()
            .filter(waits)
            .find(|claim| selected(claim).is_none())
        {
            let choice = json!({"metadata": {"annotations": {names::SELECTED_NODE: node.name()}}});
            self.api.patch(Kind::Claim, &key(claim), &choice);
            if self.api.now.duration_since(pod.meta.created).as_secs() > 2 {
                self.fail_to_schedule(pod, "SchedulerError");
            }
        } else if claims
            .iter()
            .all(|claim| claim["status"]["phase"] == "Bound")
        {
            self.api.patch(
                Kind::Pod,
                pod.key(),
                &json!({"spec": {"nodeName": node.name()}, "status": {"conditions": []}}),
            );
        }
    }

    fn fail_to_schedule(&mut self, pod: &Pod, reason: &str) {
        let since = stamp(pod.unschedulable_since.unwrap_or(self.api.now));
        let refusal = json!({"type": "PodScheduled", "status": "False", "reason": reason, "lastTransitionTime": since});
        self.api.patch(
            Kind::Pod,
            pod.key(),
            &json!({"status": {"conditions": [refusal]}}),
        );
    }

    /// A pod writes its claim's name into each volume, and must find that there ever after.
    fn run_pod(&mut self, pod: &Pod, node: &str) {
        if pod.meta.deleting {
            return self.api.delete(Kind::Pod, pod.key(), Some(0));
        }
        if pod.ready {
            return;
        }
        for claim in pod.claim_keys() {
            let Some(claim) = self
                .api
                .get(Kind::Claim, &claim)
                .filter(|claim| !is_deleting(claim))
            else {
                return;
            };
            let Some(pv) = self
                .api
                .get(Kind::Pv, &Key::global(text(&claim["spec"]["volumeName"])))
            else {
                return;
            };
            let whole = &mut self.machines.get_mut(node).unwrap().whole;
            if let Some(disk) = whole.mounted.get_mut(text(&pv["spec"]["local"]["path"])) {
                let found = disk.content.get_or_insert_with(|| name(claim).into());
                assert_eq!(
                    found,
                    name(claim),
                    "pod {} found another tenant's data",
                    pod.name()
                );
            }
            let machine = self.machines.get_mut(node).unwrap();
            let content = match (
                pv["spec"]["csi"]["volumeHandle"].as_str(),
                pv["spec"]["hostPath"]["path"].as_str(),
            ) {
                (Some(id), _) => machine.mount(id).map(|data| &mut data.content),
                (_, Some(path)) => Some(machine.folders.entry(path.into()).or_default()),
                _ => continue,
            };
            let Some(content) = content else { return };
            let first_use = self.written.insert(text(&claim["metadata"]["uid"]).into());
            assert!(
                first_use || content.is_some(),
                "pod {} started on an empty volume",
                pod.name()
            );
            content.get_or_insert_with(|| name(claim).into());
        }
        if !self.sick.contains(pod.name()) {
            self.api.patch(
                Kind::Pod,
                pod.key(),
                &json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}}),
            );
        }
    }
}

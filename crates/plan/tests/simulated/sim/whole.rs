//! A node's discovered disks, judged by the agent's own planners, and the binding of claims to their PVs.

use super::api::{Api, is_deleting, key, name, text};
use holdfast_plan::agent::disks::eligibility::{
    Disk, Eligibility, Found, Holder, Probe, Reserved, Tenancy,
};
use holdfast_plan::agent::disks::health;
use holdfast_plan::agent::volume::{self as plan, Action, Facts, Outcome};
use holdfast_plan::api::discovery::{DiscoverySpec, DiskEntry, EntryReason, PublishAs};
use holdfast_plan::api::{Health, NodeVolume, NodeVolumeSpec, NodeVolumeStatus, UnownedVolume};
use holdfast_plan::base::names;
use holdfast_plan::base::object::{Key, Kind};
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// The class, whose folder is `/CLASS`.
pub const CLASS: &str = "ssd";

#[derive(Clone)]
pub struct Mounted {
    pub identity: String,
    pub content: Option<String>,
}

#[derive(Default)]
pub struct WholeDisks {
    /// By path.
    pub mounted: BTreeMap<String, Mounted>,
    /// What each wipe removed.
    pub wipes: Vec<Option<String>>,
    /// Each tenancy, until it is wiped.
    ledger: BTreeMap<String, NodeVolumeSpec>,
    wiped: Vec<String>,
    offers: BTreeMap<String, String>,
    offers_made: usize,
}

impl WholeDisks {
    fn look(&self, path: &str) -> Found {
        let describe = |mounted: &Mounted| Disk {
            identity: mounted.identity.clone(),
            extent: mounted.identity.clone().into(),
            mount_point: Some(path.into()),
            is_mount_point: true,
            total_bytes: 20 * super::GIB,
            ..Disk::default()
        };
        let disk = self
            .mounted
            .get(path)
            .map(describe)
            .ok_or(EntryReason::NotADisk.because("nothing is there"));
        Found {
            class: CLASS.into(),
            path: path.into(),
            disk,
        }
    }

    pub fn converge(&mut self, object: &Value) -> NodeVolumeStatus {
        let (id, volume): (_, NodeVolume) = (name(object), typed(object));
        let spec = &volume.spec;
        let disk = volume.spec.disk.as_ref().unwrap();
        if self.wiped.iter().any(|wiped| wiped == id) {
            return plan::report(
                &volume,
                &plan::Found::Unrecorded { has_data: false },
                &Outcome::Erased,
            );
        }
        let (health, why) =
            health::judge(&spec.pool, disk, &self.look(&disk.path).disk, || Ok(None));
        if health != Health::Healthy {
            return plan::report(
                &volume,
                &plan::Found::Unreachable(health, why.unwrap()),
                &Outcome::Done,
            );
        }
        let content = &mut self.mounted.get_mut(&disk.path).unwrap().content;
        let only_if_unused = spec
            .erase
            .as_ref()
            .is_some_and(|order| order.only_if_unused);
        let handed_out =
            spec.claim.is_some() || spec.trash.is_some() || only_if_unused && content.is_some();
        let found = plan::Found::Recorded(Facts {
            handed_out,
            trashed: spec.trash.is_some(),
            ..Facts::default()
        });
        let erase = plan::decide(&volume, &found) == Action::Erase;
        if erase && !only_if_unused {
            self.wipes.push(content.take());
            self.ledger.remove(id);
            self.wiped.push(id.into());
        } else if handed_out {
            self.ledger.insert(id.into(), plan::description(spec));
        }
        plan::report(
            &volume,
            &found,
            if erase {
                &Outcome::Erased
            } else {
                &Outcome::Done
            },
        )
    }

    pub fn scan(
        &mut self,
        spec: &DiscoverySpec,
        objects: &[Value],
    ) -> (Vec<DiskEntry>, Vec<UnownedVolume>) {
        let found: Vec<Found> = self.mounted.keys().map(|path| self.look(path)).collect();
        let is_here =
            |spec: &NodeVolumeSpec| self.mounted.values().any(|disk| disk.identity == spec.pool);
        let orphans = self
            .ledger
            .iter()
            .filter(|(id, spec)| is_here(spec) && objects.iter().all(|it| name(it) != *id));
        let unowned: Vec<_> = orphans
            .map(|(id, spec)| UnownedVolume {
                id: id.clone(),
                spec: spec.clone(),
            })
            .collect();
        let ordered = objects.iter().map(|object| {
            let spec = typed(object).spec;
            holder(
                name(object),
                &spec,
                Tenancy::of(&spec, self.ledger.contains_key(name(object))),
            )
        });
        let set_aside = unowned
            .iter()
            .map(|volume| holder(&volume.id, &volume.spec, Tenancy::SetAside));
        let holders: Vec<Holder> = ordered.chain(set_aside).collect();
        let reserve = |(pv, path): (&String, &String)| {
            let extent = self.look(path).disk.map_or(path.into(), |disk| disk.extent);
            Reserved {
                path: path.clone(),
                extent,
                pv: Some(pv.clone()),
            }
        };
        let reserved: Vec<Reserved> = spec.foreign.iter().map(reserve).collect();
        self.offers
            .retain(|_, id| holders.iter().all(|holder| holder.id != *id));
        (
            Eligibility {
                config: &spec.config,
                found: &found,
                holders: &holders,
                reserved: &reserved,
            }
            .entries(self),
            unowned,
        )
    }
}

fn typed(object: &Value) -> NodeVolume {
    serde_json::from_value(super::with(
        object.clone(),
        json!({"apiVersion": "holdfast.storage/v1", "kind": "NodeVolume"}),
    ))
    .unwrap()
}

fn holder(id: &str, spec: &NodeVolumeSpec, tenancy: Tenancy) -> Holder {
    let identity = spec.pool.clone();
    let path = spec.disk.as_ref().unwrap().path.clone();
    Holder {
        id: id.into(),
        identity,
        path,
        publish_as: PublishAs::Local,
        tenancy,
        extents: Vec::new(),
    }
}

impl Probe for WholeDisks {
    fn user(&mut self, _: &str) -> Result<Option<String>, String> {
        Ok(None)
    }

    fn data(&mut self, path: &str) -> Result<Option<String>, String> {
        Ok(self.mounted[path].content.clone())
    }

    fn next_id(&mut self, identity: &str) -> String {
        self.offers_made += 1;
        self.offers
            .entry(identity.into())
            .or_insert(format!("disk-{identity}-{}", self.offers_made))
            .clone()
    }
}

/// Promises each waiting claim of the class the first Available PV on a node that exists.
pub fn match_claims(api: &mut Api) {
    for claim in api
        .list(Kind::Claim)
        .iter()
        .filter(|claim| claim["spec"]["storageClassName"] == CLASS)
    {
        let pvs = api.list(Kind::Pv);
        let is_promised = |pv: &Value| {
            let promise = &pv["spec"]["claimRef"];
            promise["name"] == name(claim) && promise["uid"] == claim["metadata"]["uid"]
        };
        let is_free = |pv: &&Value| {
            let node = Key::global(text(&pv["metadata"]["annotations"][names::NODE]));
            pv["spec"]["claimRef"].is_null()
                && !is_deleting(pv)
                && api.get(Kind::Node, &node).is_some()
        };
        let waits = claim["spec"]["volumeName"].is_null()
            && !is_deleting(claim)
            && !pvs.iter().any(is_promised);
        if let Some(pv) = pvs.iter().find(is_free).filter(|_| waits) {
            let promise = json!({"namespace": "default", "name": name(claim), "uid": claim["metadata"]["uid"]});
            api.patch(Kind::Pv, &key(pv), &json!({"spec": {"claimRef": promise}}));
        }
    }
}

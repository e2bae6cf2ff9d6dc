//! The agents' part in copies, and pods that never stop writing, so that any write which a copy misses is noticed.

use super::api::{is_deleting, items, name, text};
use super::{Key, Kind, Sim, Value, json};
use holdfast_plan::api::VolumePhase;
use holdfast_plan::api::transfer::{Goal, Offer, ReceiveState, ReceiveStatus, TransferStatus};
use holdfast_plan::model::{Pod, Pv, View, Volume};
use std::collections::BTreeMap;

#[derive(Default)]
pub struct Transfers {
    /// Raise it to give every agent new keys, as a restart does.
    pub restarts: u32,
    /// No pass with this goal advances.
    pub stalled: Option<Goal>,
    /// Each pass with this goal fails for good.
    pub failing: Option<Goal>,
    /// For each pod's UID: the claims that it has mounted, by UID, each with its volume.
    mounts: BTreeMap<String, Vec<(String, String)>>,
    /// How many writes each volume holds, and how many each claim has had.
    held: BTreeMap<String, u64>,
    acknowledged: BTreeMap<String, u64>,
    whole: BTreeMap<String, ReceiveStatus>,
}

impl Transfers {
    fn write(&mut self, mounts: &[(String, String)]) {
        for (claim, volume) in mounts {
            let held = self.held.entry(volume.clone()).or_default();
            let acknowledged = self.acknowledged.entry(claim.clone()).or_insert(*held);
            assert_eq!(
                held, acknowledged,
                "volume {volume} lacks writes that its claim has had"
            );
            *held += 1;
            *acknowledged += 1;
        }
    }

    fn is_mounted(&self, id: &str) -> bool {
        self.mounts
            .values()
            .flatten()
            .any(|(_, volume)| volume == id)
    }
}

impl Sim {
    pub(super) fn run_transfers(&mut self) {
        let volumes = self.api.list(Kind::NodeVolume);
        // Scenarios without copies lose data on purpose, and run faster without this.
        if self.count(Kind::VolumeMove) > 0
            || volumes
                .iter()
                .any(|volume| volume["spec"].get("transfer").is_some())
        {
            self.run_writers();
        }
        for object in volumes.iter().filter(|it| {
            it["spec"]
                .get("transfer")
                .or(it["status"].get("transfer"))
                .is_some()
        }) {
            let volume = Volume::parse(&object.to_string()).unwrap();
            if self.is_served(&volume) {
                let status = self.transfer_status(&volume);
                if volume.transfer_status().cloned().unwrap_or_default() != status {
                    let mut fields = json!({"fenced": null, "offers": null, "receive": null});
                    json!(status)
                        .as_object()
                        .unwrap()
                        .iter()
                        .for_each(|(key, value)| fields[key] = value.clone());
                    self.patch_global(
                        Kind::NodeVolume,
                        volume.name(),
                        json!({"status": {"transfer": fields}}),
                    );
                }
            }
        }
    }

    fn is_served(&self, volume: &Volume) -> bool {
        let machine = &self.machines[&volume.spec.node];
        machine.on
            && !machine.agent_down
            && matches!(volume.phase(), VolumePhase::Ready | VolumePhase::Trashed)
    }

    /// A pod that has gone wrote once more as it stopped.
    fn run_writers(&mut self) {
        let pods: Vec<Pod> = self
            .api
            .list(Kind::Pod)
            .iter()
            .map(|pod| Pod::parse(&pod.to_string()).unwrap())
            .collect();
        let before = std::mem::take(&mut self.transfers.mounts);
        before
            .values()
            .for_each(|mounts| self.transfers.write(mounts));
        for pod in pods
            .iter()
            .filter(|pod| pod.ready || before.contains_key(&pod.meta.uid))
        {
            let mounts = before.get(&pod.meta.uid).cloned().unwrap_or_else(|| {
                let id =
                    |pv: Value| Some(Pv::parse(&pv.to_string()).ok()?.volume_id()?.to_string());
                let mount =
                    |claim: &String| (self.uid(claim), id(self.pv_of(claim)).unwrap_or_default());
                pod.claims.iter().map(mount).collect()
            });
            self.transfers.mounts.insert(pod.meta.uid.clone(), mounts);
        }
    }

    fn fingerprint(&self, volume: &str, target: &str) -> String {
        format!("{volume} {target} {}", self.transfers.restarts)
    }

    fn transfer_status(&mut self, volume: &Volume) -> TransferStatus {
        let offer = |target: &String| Offer {
            target: target.clone(),
            address: volume.spec.node.clone(),
            fingerprint: self.fingerprint(volume.name(), target),
        };
        let remote = volume
            .spec
            .grants()
            .iter()
            .filter(|grant| grant.fingerprint.is_some());
        TransferStatus {
            fenced: volume.spec.is_fenced() && !self.transfers.is_mounted(volume.name()),
            offers: remote.map(|grant| offer(&grant.target)).collect(),
            receive: self.receive(volume),
        }
    }

    /// It takes the controller's word that the source is fenced, so a last pass that is ordered too early loses a write.
    fn receive(&mut self, target: &Volume) -> Option<ReceiveStatus> {
        let id = target.name();
        let order = target.spec.filling()?;
        if let Some(whole) = self.transfers.whole.get(id) {
            return Some(whole.clone());
        }
        let ours = self.fingerprint(id, id);
        let mut status = ReceiveStatus {
            fingerprint: Some(ours.clone()),
            round: order.round,
            ..Default::default()
        };
        let last = target
            .reception()
            .filter(|last| last.fingerprint == status.fingerprint && last.round == order.round);
        if order.goal == Goal::Draft && last.is_some_and(|last| last.state == ReceiveState::Drafted)
        {
            return last.cloned();
        }
        let source = self.api.get(Kind::NodeVolume, &Key::global(&order.source));
        let source = source
            .map(|source| Volume::parse(&source.to_string()).unwrap())
            .filter(|source| self.is_served(source));
        let is_introduced = |source: &Volume| {
            source
                .spec
                .grants()
                .iter()
                .any(|grant| grant.target == id && grant.fingerprint.as_ref() == Some(&ours))
                && order
                    .peer
                    .as_ref()
                    .is_some_and(|peer| peer.fingerprint == self.fingerprint(source.name(), id))
        };
        let Some(source) = source
            .filter(is_introduced)
            .filter(|_| self.transfers.stalled != Some(order.goal))
        else {
            return Some(status);
        };
        if self.transfers.failing == Some(order.goal) {
            return Some(ReceiveStatus {
                state: ReceiveState::Failed,
                message: Some("the disk is full".into()),
                ..status
            });
        }
        let content = self.data(&source)?.content.clone();
        self.data(target)?.content = content.filter(|_| order.goal != Goal::Draft);
        let held = self.transfers.held.get(source.name()).copied().unwrap_or(0);
        self.transfers.held.insert(id.into(), held);
        status.progress.done_bytes = 1;
        status.state = if order.goal == Goal::Draft {
            ReceiveState::Drafted
        } else {
            ReceiveState::Complete
        };
        if status.state == ReceiveState::Complete {
            self.transfers.whole.insert(id.into(), status.clone());
        }
        Some(status)
    }

    fn data(&mut self, volume: &Volume) -> Option<&mut super::machine::Data> {
        self.machine(&volume.spec.node)
            .disks
            .iter_mut()
            .find_map(|disk| disk.volumes.get_mut(volume.name()))
    }

    pub fn order_move(&mut self, name: &str, spec: Value) {
        self.create(
            Kind::VolumeMove,
            json!({"metadata": {"namespace": "default", "name": name}, "spec": spec}),
        );
    }

    pub fn phase_of(&self, order: &str) -> String {
        text(&self.get(Kind::VolumeMove, order)["status"]["phase"]).into()
    }

    /// Runs until the test holds, for two simulated minutes at most.
    pub fn run_until(&mut self, what: &str, test: impl Fn(&Self) -> bool) {
        for _ in 0..1200 {
            if test(self) {
                return;
            }
            self.run_rounds(1);
        }
        let moves = self.api.list(Kind::VolumeMove);
        panic!(
            "{what} did not happen; moves: {:?}",
            moves
                .iter()
                .map(|it| (name(it), it["status"].to_string()))
                .collect::<Vec<_>>()
        );
    }

    /// How many of the pods are Ready and not stopping.
    pub fn ready_pods(&self) -> usize {
        let is_ready = |pod: &&Value| {
            !is_deleting(pod)
                && items(&pod["status"]["conditions"])
                    .iter()
                    .any(|it| it["type"] == "Ready")
        };
        self.api.list(Kind::Pod).iter().filter(is_ready).count()
    }
}

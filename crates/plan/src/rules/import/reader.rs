//! The pods that read the old volume. The command makes them and introduces them, and the controller deletes them.

use super::order::{Import, Phase, Sharing};
use super::parking::stand_in_name;
use crate::api::transfer::Offer;
use crate::base::names;
use crate::base::object::Kind;
use crate::engine::Step;
use crate::model::{Claim, Pod, View, Volume};
use crate::rules::transitions;
use serde_json::{Value, json};

pub const PORT: u16 = 8443;
pub const CONTAINER: &str = "reader";
/// Begins the line of a reader's log that has the fingerprint of its key.
pub const ANNOUNCEMENT: &str = "Listening with key ";
/// What an import says while it has no reader, or one that the agent has not been told of.
pub const NO_COMMAND: &str =
    "waiting for `kubectl holdfast import` to run a pod that reads the old volume";
const COMPONENT: &str = "import-reader";
/// The label that stands for the one key that a reader lets in.
const PEER_LABEL: &str = "holdfast.storage/import-peer";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It mounts the old claim beside the pods. It serves the last pass too if it can, as it knows what has changed.
    Draft,
    /// It mounts the parked PV, once the pods have stopped.
    Last,
}

impl Role {
    pub const ALL: [Self; 2] = [Self::Draft, Self::Last];

    pub fn pod_name(self, volume: &str) -> String {
        match self {
            Self::Draft => format!("{volume}-draft"),
            Self::Last => format!("{volume}-last"),
        }
    }
}

/// How a reader's container is made.
#[derive(Clone, Debug)]
pub struct Container {
    pub image: String,
}

/// An import's readers as they are now.
pub struct Readers<'a> {
    volume: &'a Volume,
    import: &'a Import,
    pods: Vec<(Role, &'a Pod)>,
}

impl<'a> Readers<'a> {
    /// `find` gives the pod of a name in the claim's namespace.
    pub fn of(
        volume: &'a Volume,
        import: &'a Import,
        find: impl Fn(&str) -> Option<&'a Pod>,
    ) -> Self {
        let with_pod = |role: Role| Some((role, find(&role.pod_name(volume.name()))?));
        Self {
            volume,
            import,
            pods: Role::ALL.into_iter().filter_map(with_pod).collect(),
        }
    }

    pub fn includes(&self, pod: &Pod) -> bool {
        self.pods.iter().any(|(_, own)| own.key() == pod.key())
    }

    pub fn is_empty(&self) -> bool {
        self.pods.is_empty()
    }

    /// The agent makes a new key when it starts again.
    fn agents_key(&self) -> Option<&'a str> {
        self.volume.reception()?.fingerprint.as_deref()
    }

    fn can_serve(&self, role: Role, pod: &Pod) -> bool {
        let import = self.import;
        let knows_agent = self
            .agents_key()
            .is_none_or(|key| pod.meta.labels.get(PEER_LABEL) == Some(&names::digest(&[key])));
        let fits_phase = match (role, import.phase) {
            // On another node it would keep the volume from being attached for the pods.
            (Role::Draft, Phase::Copying) => import.from.is_none() || pod.node == import.from,
            // A client of a network filesystem may have cached what another has changed since.
            (Role::Draft, Phase::Stopping | Phase::Syncing) => {
                import.sharing == Sharing::OneNode && self.is_introduced(pod)
            }
            (Role::Last, Phase::Syncing) => true,
            _ => false,
        };
        fits_phase && knows_agent && !pod.finished && !self.volume.is_filled()
    }

    /// The one that serves the passes, or is starting in order to.
    pub fn current(&self) -> Option<&'a Pod> {
        let mut pods = self.pods.iter();
        let found = pods.find(|(role, pod)| !pod.meta.deleting && self.can_serve(*role, pod));
        found.map(|(_, pod)| *pod)
    }

    /// One that is to be deleted.
    pub fn spent(&self) -> Option<&'a Pod> {
        let mut pods = self.pods.iter();
        let found = pods.find(|(role, pod)| !pod.meta.deleting && !self.can_serve(*role, pod));
        found.map(|(_, pod)| *pod)
    }

    /// The one that is to be made now, and the fingerprint of the key that it is to let in.
    pub fn missing(&self) -> Option<(Role, &'a str)> {
        let role = match self.import.phase {
            Phase::Copying if self.import.sharing != Sharing::OnePod => Role::Draft,
            Phase::Syncing => Role::Last,
            _ => return None,
        };
        let is_name_taken = self.pods.iter().any(|(taken, _)| *taken == role);
        let is_wanted = !self.import.cancel && !self.volume.is_filled();
        let key = self.agents_key()?;
        (is_wanted && !is_name_taken && self.current().is_none()).then_some((role, key))
    }

    pub fn is_introduced(&self, pod: &Pod) -> bool {
        let peer = self.volume.spec.receive().and_then(|it| it.peer.as_ref());
        peer.is_some_and(|peer| peer.target == pod.meta.uid)
    }

    /// Tells the agent where the reader listens. The agent ignores the offer's target, so that names the pod.
    pub fn introduce(&self, pod: &Pod, address: String, fingerprint: String) -> Step {
        let offer = Offer {
            target: pod.meta.uid.clone(),
            address,
            fingerprint,
        };
        transitions::amend_filling(self.volume, |order| {
            order.peer = Some(offer);
            // A new reader knows of no earlier draft, and would read everything in the last pass.
            order.round = order.round.wrapping_add(1);
        })
    }

    /// Whether the controller can now finish with no command running, unless something fails.
    pub fn need_no_command(&self) -> bool {
        let serves_last_pass =
            self.import.sharing == Sharing::OneNode || self.import.phase == Phase::Syncing;
        let is_serving = self.current().is_some_and(|pod| self.is_introduced(pod));
        serves_last_pass && is_serving
            || self.volume.is_filled()
            || self.import.phase == Phase::Switching
    }
}

/// Kubernetes deletes what a NodeVolume owns along with it. A dry run has no UID, and so no owner.
fn metadata(import: &Import, name: &str, volume: &str, uid: Option<&str>) -> Value {
    let owner = |uid| json!({"apiVersion": Kind::NodeVolume.api_version(), "kind": Kind::NodeVolume.as_str(), "name": volume, "uid": uid, "controller": true});
    json!({
        "namespace": import.claim.namespace,
        "name": name,
        "labels": {names::COMPONENT_LABEL: COMPONENT},
        "ownerReferences": Vec::from_iter(uid.map(owner)),
    })
}

/// It mounts read-only and has no `fsGroup`, so the kubelet changes nothing on the volume for it.
pub fn pod(
    import: &Import,
    volume: &str,
    volume_uid: Option<&str>,
    role: Role,
    agents_key: &str,
    container: &Container,
) -> Value {
    let mut metadata = metadata(import, &role.pod_name(volume), volume, volume_uid);
    metadata["labels"][PEER_LABEL] = names::digest(&[agents_key]).into();
    // A service mesh's proxy would turn the agent away.
    metadata["labels"]["sidecar.istio.io/inject"] = "false".into();
    metadata["annotations"] = json!({"linkerd.io/inject": "disabled"});
    let claim = match role {
        Role::Draft => import.claim.name.clone(),
        Role::Last => stand_in_name(volume),
    };
    // To read every file, and to do so without moving its access time.
    let mut capabilities = vec!["DAC_OVERRIDE", "FOWNER"];
    // To see `trusted.*` attributes, and have the kernel track changed blocks.
    capabilities.extend(import.sys_admin.then_some("SYS_ADMIN"));
    let tolerations = import.from.iter().map(|_| json!({"operator": "Exists"}));
    json!({
        "metadata": metadata,
        "spec": {
            "nodeName": import.from,
            "nodeSelector": {"kubernetes.io/os": "linux"},
            "tolerations": Vec::from_iter(tolerations),
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "containers": [{
                "name": CONTAINER,
                "image": container.image,
                "args": ["import-reader", format!("--volume={volume}"), format!("--peer={agents_key}"), "/source", "/scratch"],
                "env": [{"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}],
                "terminationMessagePolicy": "FallbackToLogsOnError",
                "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}},
                "securityContext": {
                    "runAsUser": 0,
                    "readOnlyRootFilesystem": true,
                    "capabilities": {"drop": ["ALL"], "add": capabilities},
                },
                "volumeMounts": [
                    {"name": "source", "mountPath": "/source", "readOnly": true},
                    {"name": "scratch", "mountPath": "/scratch"},
                ],
            }],
            "volumes": [
                {"name": "source", "persistentVolumeClaim": {"claimName": claim, "readOnly": true}},
                {"name": "scratch", "emptyDir": {}},
            ],
        },
    })
}

/// The claim through which the last reader mounts the parked PV.
pub fn stand_in(import: &Import, volume: &str, volume_uid: Option<&str>, old: &Claim) -> Value {
    let spec = &old.manifest()["spec"];
    json!({
        "metadata": metadata(import, &stand_in_name(volume), volume, volume_uid),
        "spec": {
            "accessModes": old.access_modes,
            "storageClassName": old.class.as_deref().unwrap_or_default(),
            "volumeAttributesClassName": old.attributes_class,
            "volumeName": import.old_pv,
            "resources": spec["resources"],
        },
    })
}

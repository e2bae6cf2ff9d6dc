//! An import's order and state, which its new NodeVolume carries in an annotation until the import ends.

use crate::api::ClaimRef;
use crate::base::names;
use crate::base::object::Key;
use crate::engine::Step;
use crate::model::{By, Claim, View, Volume, World};
use crate::rules::transitions;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// How the names of an import's NodeVolume and PV begin. All else that it makes is named after them.
pub const VOLUME_PREFIX: &str = "imported-";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// The pods run.
    #[default]
    Copying,
    /// The old PV is parked, and the pods are evicted.
    Stopping,
    /// The last pass.
    Syncing,
    /// The claim is replaced, and there is no way back.
    Switching,
    Undoing,
}

/// Who may mount the old volume at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Sharing {
    OnePod,
    #[default]
    OneNode,
    ManyNodes,
}

impl Sharing {
    pub fn of(claim: &Claim) -> Self {
        let modes = &claim.access_modes;
        if modes.iter().any(|mode| mode == "ReadWriteOncePod") {
            Self::OnePod
        } else if modes.iter().any(|mode| mode.ends_with("Many")) {
            Self::ManyNodes
        } else {
            Self::OneNode
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Import {
    /// The old claim.
    pub claim: ClaimRef,
    pub old_pv: String,
    pub workload: String,
    pub sharing: Sharing,
    /// What the new claim asks for.
    pub request_bytes: u64,
    pub stall_seconds: u64,
    pub force: bool,
    pub ignore_budgets: bool,
    /// Whether its readers get `SYS_ADMIN`.
    pub sys_admin: bool,
    pub cancel: bool,

    pub phase: Phase,
    /// What it waits for, or why it is undone.
    pub message: String,
    /// The node on which the old volume is read. Without one, the scheduler chooses.
    pub from: Option<String>,
    pub progressed_at: Option<Timestamp>,
    /// The sum of the pass's figures at that time.
    pub progress_mark: u64,
    /// Since when a disruption budget has held it.
    pub held_since: Option<Timestamp>,
    /// Since when the stopped pods have waited for a command to run a reader.
    pub unattended_since: Option<Timestamp>,
    /// The new claim's manifest, saved before the old claim is deleted.
    pub next_claim: Option<Value>,
}

impl Import {
    pub fn parse(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok()
    }

    pub fn on(volume: &Volume) -> Option<Self> {
        Self::parse(volume.annotation(names::IMPORT)?)
    }

    pub fn text(&self) -> String {
        json!(self).to_string()
    }

    /// Makes saving it part of `change`, which is one write to the volume or none.
    pub fn save(&self, volume: &Volume, change: Step) -> Step {
        transitions::annotated(volume, change, json!({names::IMPORT: self.text()}))
    }

    pub fn claim_key(&self) -> Key {
        self.key_of(&self.claim.name)
    }

    /// For an object in the claim's namespace.
    pub fn key_of(&self, name: &str) -> Key {
        Key::new(&self.claim.namespace, name)
    }

    pub fn old_claim<'a>(&self, world: &'a World) -> Option<&'a Claim> {
        let claim = world.claims.get(&self.claim_key());
        claim.filter(|claim| claim.meta.uid == self.claim.uid)
    }
}

/// Whether an import has the volume in its care.
pub fn is_target(volume: &Volume) -> bool {
    volume.annotation(names::IMPORT).is_some()
}

/// The import of the claim of this name, and its new volume.
pub fn of_claim<'a>(world: &'a World, claim: &Key) -> Option<(&'a Volume, Import)> {
    let mut volumes = world.volumes.find(By::Claim, &claim.to_string());
    volumes.find_map(|volume| Some((volume, Import::on(volume)?)))
}

/// How a volume in the trash gets the name of a claim whose PV is not Holdfast's, which `--replace` refuses.
pub fn how_to_displace(pv: &str, volume: &str) -> String {
    format!(
        "scale the workload to zero, see that PV {pv} has the policy Retain, delete the claim, and run \
         `kubectl holdfast trash restore {volume}`"
    )
}

/// What a person can do about an import that is held, as pods have used its new volume.
pub fn choices(import: &Import, volume: &str) -> String {
    format!(
        "To keep the newer data, {}. To go back to the old data, run `kubectl holdfast import {} -n {} --cancel`.",
        how_to_displace(&import.old_pv, volume),
        import.claim.name,
        import.claim.namespace
    )
}

//! Whether a node that nobody has declared dead has been silent for its claim's `unreachable-grace`.
//!
//! There are three witnesses: the Node, the agent's heartbeat, and the standby's link to the agent. The PV notes since
//! when they have all been as they are, by the controller's own clock. Any change in one makes that note void.

use super::{agents, standby};
use crate::base::names;
use crate::engine::Guard;
use crate::model::{Pv, View, Volume, World};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::time::Duration;

pub struct Witnesses<'a> {
    pub node: &'a str,
    pub standbys: Vec<&'a Volume>,
    /// After this long a silence, the node's watchdog has stopped the writers.
    pub lease: Duration,
    pub digest: String,
    pub guards: Vec<Guard>,
}

/// The value of the `silence` annotation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Note {
    pub since: Timestamp,
    pub witnesses: String,
    /// It has lasted for long enough.
    pub lost: bool,
}

impl Note {
    pub fn on(pv: &Pv) -> Option<Self> {
        serde_json::from_str(pv.annotation(names::SILENCE)?).ok()
    }
}

/// Nothing unless all three are silent, and a watchdog was guarding the volume.
pub fn witnesses<'a>(world: &'a World, pv: &'a Pv) -> Option<Witnesses<'a>> {
    let volume = world.volume_of(pv)?;
    let node = world
        .nodes
        .named(&volume.spec.node)
        .filter(|node| !node.ready)?;
    let mut lease = Duration::from_millis(volume.transfer_status()?.lease_milliseconds?);
    let inventory = world.inventories.named(node.name())?;
    // An agent that has signed off has released its watchdog.
    inventory
        .status
        .as_ref()
        .filter(|status| status.agent.registered)?;
    let standbys: Vec<&Volume> = standby::of_claim(world, world.claim_of(pv)?).collect();
    let mut words = vec![node.meta.uid.clone(), inventory.meta.version.0.to_string()];
    for standby in &standbys {
        // The agent may have taken up a longer one without saying so.
        lease = lease.max(Duration::from_millis(
            standby.spec.standby()?.grace_milliseconds?,
        ));
        let since = standby
            .reception()?
            .silent_since
            .as_ref()
            .filter(|_| agents::is_live(world, &standby.spec.node))?;
        words.push(since.0.to_string());
    }
    standbys.first()?;
    let mut guards = vec![Guard::unchanged(node), Guard::unchanged(inventory)];
    guards.extend(standbys.iter().map(|standby| Guard::unchanged(*standby)));
    let digest = names::digest(&words.iter().map(String::as_str).collect::<Vec<_>>());
    Some(Witnesses {
        node: node.name(),
        standbys,
        lease,
        digest,
        guards,
    })
}

/// The witnesses, if their silence has been found to have lasted.
pub fn proven<'a>(world: &'a World, pv: &'a Pv) -> Option<Witnesses<'a>> {
    let note = Note::on(pv).filter(|note| note.lost)?;
    witnesses(world, pv).filter(|witnesses| witnesses.digest == note.witnesses)
}

//! What each claim's pods must find. Only after a restore of the API may a Warning on the claim excuse less.

use super::clock::Clock;
use super::consent::Consents;
use super::violation::Violation;
use crate::sim::agent::Release;
use crate::sim::api::Api;
use crate::sim::disk::Place;
use crate::sim::disk::{Content, Mount, StoredVolume};
use crate::sim::machine::{Machine, Machines};
use crate::sim::manifests::uid;
use holdfast_plan::api::TrashReason;
use holdfast_plan::base::names;
use holdfast_plan::base::object::{Kind, Notice};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};

/// The reasons of the Warnings that say where other data of a claim is.
const NAME_OTHER_DATA: [&str; 3] = ["OtherDataFound", "NewerDataFound", "VolumeSuperseded"];

struct StaleRead {
    mount: Mount,
    expected: Content,
    found: Content,
    at: Clock,
    /// It was written through an earlier claim of that name.
    is_inherited: bool,
}

/// Where a claim was last written.
struct Home {
    /// Where the place was at the last look.
    node: Option<String>,
    place: Place,
    /// It has been out of reach on that node since the claim got there.
    was_away: bool,
}

#[derive(Default)]
pub struct Reads {
    /// By the claim's UID: what was last written through it, or else what its volume held when it was bound.
    expected: BTreeMap<String, Content>,
    /// For each name, the UID of the claim that was last written through.
    uids: BTreeMap<String, String>,
    /// By name, the data of the claims that a restore made vanish. A new claim of that name stands for it.
    forgotten: BTreeMap<String, Content>,
    /// The UIDs of the claims with a Warning since the last restore. Nothing if there has been no restore.
    warned: Option<BTreeSet<String>>,
    unexcused: Vec<StaleRead>,
    /// The UIDs of the claims for which a person has chosen other data.
    chosen: BTreeSet<String>,
    /// By the claim's UID.
    homes: BTreeMap<String, Home>,
    /// The UIDs of the claims whose owners have asked for a standby.
    protected: BTreeSet<String>,
}

impl Reads {
    pub fn expect(&mut self, claim_uid: Option<String>, content: Content) {
        if let Some(claim_uid) = claim_uid {
            self.expected.entry(claim_uid).or_insert(content);
        }
    }

    /// A person has taken this data out of the trash, or purged it.
    pub fn note_found(&mut self, content: &Content) {
        self.uids
            .retain(|_, claim_uid| self.expected[claim_uid].dataset != content.dataset);
        self.forgotten
            .retain(|_, forgotten| forgotten.dataset != content.dataset);
        self.unexcused
            .retain(|read| !read.is_inherited || read.expected.dataset != content.dataset);
    }

    pub fn allow_one_change(&mut self, claim_uid: &str) {
        self.chosen.insert(claim_uid.into());
    }

    pub fn give_up_last_writes(&mut self, claim_uids: &[String]) {
        for (claim_uid, home) in &mut self.homes {
            home.was_away |= claim_uids.contains(claim_uid);
        }
    }

    pub fn check(&mut self, mount: &Mount, found: &Content, now: Clock) {
        let is_successor = self.uids.get(&mount.claim_name) != Some(&mount.claim_uid);
        let inherited = is_successor
            .then(|| self.forgotten.remove(&mount.claim_name))
            .flatten();
        let expected = inherited.as_ref().or(self.expected.get(&mount.claim_uid));
        if let Some(expected) = expected.filter(|expected| !found.includes(expected))
            && !self.has_failed_over(mount, expected, found)
            && !self.chosen.remove(&mount.claim_uid)
        {
            self.unexcused.push(StaleRead {
                mount: mount.clone(),
                expected: expected.clone(),
                found: found.clone(),
                at: now,
                is_inherited: inherited.is_some(),
            });
        }
    }

    /// A standby may lack the last writes, but only those, and only once the volume has been out of reach.
    fn has_failed_over(&self, mount: &Mount, expected: &Content, found: &Content) -> bool {
        let has_left = self
            .homes
            .get(&mount.claim_uid)
            .is_some_and(|home| home.was_away && Some(&home.place) != mount.place.as_ref());
        has_left
            && self.protected.contains(&mount.claim_uid)
            && expected.includes(found)
            && found.dataset == expected.dataset
    }

    pub fn watch(&mut self, api: &Api, machines: &Machines) {
        let asks = |object: &Value| object["metadata"]["annotations"][names::STANDBY].is_string();
        if api
            .iter(Kind::Class)
            .chain(api.iter(Kind::Claim))
            .any(|object| asks(object))
        {
            self.protected
                .extend(api.iter(Kind::Claim).map(|claim| uid(claim).into()));
        }
        for home in self.homes.values_mut() {
            let mut machines = machines.iter();
            let node = machines
                .find(|(_, it)| it.on && it.storage.content(&home.place).is_some())
                .map(|(node, _)| node.clone());
            home.was_away |= node.is_none() || home.node.is_some() && home.node != node;
            home.node = node;
        }
    }

    pub fn acknowledge(&mut self, mount: &Mount, content: &Content) {
        if let Some(place) = &mount.place
            && self
                .homes
                .get(&mount.claim_uid)
                .is_none_or(|home| home.place != *place)
        {
            let home = Home {
                node: None,
                place: place.clone(),
                was_away: false,
            };
            self.homes.insert(mount.claim_uid.clone(), home);
        }
        self.expected
            .insert(mount.claim_uid.clone(), content.clone());
        self.uids
            .insert(mount.claim_name.clone(), mount.claim_uid.clone());
    }

    pub fn note_restore(&mut self, api: &Api, consents: &Consents) {
        self.warned = Some(BTreeSet::new());
        for (name, claim_uid) in &self.uids {
            let exists = api.iter(Kind::Claim).any(|claim| uid(claim) == claim_uid);
            let was_given_up =
                consents.was_deleted(claim_uid) || api.deleted_by_holdfast.contains(claim_uid);
            if !exists && !was_given_up {
                self.forgotten
                    .insert(name.clone(), self.expected[claim_uid].clone());
            }
        }
    }

    pub fn hear(&mut self, events: &[Notice]) {
        let Some(warned) = &mut self.warned else {
            return;
        };
        let on_claims = events.iter().filter(|event| {
            event.warning
                && event.about.kind == Kind::Claim
                && NAME_OTHER_DATA.contains(&event.reason)
        });
        warned.extend(on_claims.map(|event| event.about.uid.clone()));
    }

    /// A Warning may come a moment after the read.
    pub fn verdict(
        &mut self,
        api: &Api,
        consents: &Consents,
        machines: &Machines,
        now: Clock,
    ) -> Result<(), Violation> {
        if let Some(warned) = &self.warned {
            self.unexcused.retain(|read| {
                let claim_uid = &read.mount.claim_uid;
                let can_be_warned = api.iter(Kind::Claim).any(|claim| uid(claim) == claim_uid);
                let was_given_up = consents.was_deleted(claim_uid);
                !warned.contains(claim_uid)
                    && can_be_warned
                    && is_knowable(read, was_given_up, machines)
            });
        }
        let is_overdue = |read: &&StaleRead| self.warned.is_none() || now.has_noticed(read.at);
        match self.unexcused.iter().find(is_overdue) {
            None => Ok(()),
            Some(read) => Err(Violation::stale_read(
                &read.mount.claim_name,
                &read.expected,
                &read.found,
            )),
        }
    }
}

/// When the API has forgotten a claim's data and no agent can see any copy of it, nobody can warn. What is left of
/// data that a person has had erased needs no warning either.
fn is_knowable(read: &StaleRead, was_given_up: bool, machines: &Machines) -> bool {
    // The first release cannot tell that its copy is old, so the news must come from a later agent.
    if read.mount.by_first_release {
        let mut later = machines
            .values()
            .filter(|machine| machine.release == Release::Present);
        return !was_given_up
            && later.any(|machine| copies_on(machine, read).any(|copy| is_intact(copy, read)));
    }
    let mut copies = machines
        .values()
        .flat_map(|machine| copies_on(machine, read));
    copies.any(|copy| !was_given_up || is_intact(copy, read))
}

/// The copies of the expected data that the machine's agent can see.
fn copies_on<'a>(
    machine: &'a Machine,
    read: &'a StaleRead,
) -> impl Iterator<Item = &'a StoredVolume> {
    let disks = machine
        .storage
        .disks
        .iter()
        .filter(|disk| disk.mounted && machine.runs_agent());
    disks
        .flat_map(|disk| disk.volumes.values())
        .filter(|volume| volume.content.dataset == read.expected.dataset && !was_recovered(volume))
}

/// Its disk knows that its owner chose to start empty.
fn was_recovered(copy: &StoredVolume) -> bool {
    copy.record.noted.as_ref().is_some_and(|record| {
        let is_given_up = record
            .trash
            .as_ref()
            .is_some_and(|trash| trash.reason == TrashReason::GivenUp);
        is_given_up && record.lineage.successor.is_none()
    })
}

fn is_intact(copy: &StoredVolume, read: &StaleRead) -> bool {
    !copy.record.is_partial() && copy.content.includes(&read.expected)
}

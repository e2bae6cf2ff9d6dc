//! One agent's ends of its copies: keys, offers, receptions and fences. The passes themselves are in `network`.

use super::objects::Objects;
use super::pooled;
use crate::sim::api::Api;
use crate::sim::disk::Content;
use crate::sim::disk::Storage;
use crate::sim::manifests::key;
use holdfast_plan::agent::copy::{self as rules, Duty};
use holdfast_plan::agent::standby::Doubt;
use holdfast_plan::agent::volume::Found;
use holdfast_plan::api::standby::HeldInstant;
use holdfast_plan::api::transfer::Receive;
use holdfast_plan::api::transfer::{Grant, Offer, ReceiveStatus, TransferStatus};
use holdfast_plan::api::{Health, NodeVolume};
use holdfast_plan::base::object::Kind;
use jiff::Timestamp;
use std::cell::RefCell;
use std::collections::BTreeMap;

#[derive(Default)]
pub struct Reception {
    pub status: ReceiveStatus,
    /// How many passes in a row have ended well.
    pub passes: u32,
    /// For a standby: the order that its last update obeyed, and when the next is due.
    pub rest: Option<(Receive, Timestamp)>,
    /// A standby's update that has arrived, and is not on record yet.
    pub fetched: Option<(Content, HeldInstant)>,
}

pub struct Offered {
    pub source: String,
    pub peer_fingerprint: String,
    pub fingerprint: String,
}

/// None of it survives a restart.
#[derive(Default)]
pub struct Transfers {
    /// By the target's id, as are the offers.
    pub receptions: BTreeMap<String, Reception>,
    pub offers: BTreeMap<String, Offered>,
    /// By the primary's id.
    pub doubts: RefCell<BTreeMap<String, Doubt>>,
    /// Unique to this run of this agent.
    key_prefix: String,
    keys_made: u32,
}

impl Transfers {
    pub fn new(key_prefix: String, api: &Api) -> Self {
        let primaries = api
            .iter(Kind::NodeVolume)
            .filter(|volume| volume["spec"]["lineage"]["standbys"].is_array());
        let doubts = primaries.map(|volume| (key(volume).name, Doubt::Open));
        Self {
            doubts: RefCell::new(doubts.collect()),
            key_prefix,
            ..Self::default()
        }
    }

    fn new_key(&mut self) -> String {
        self.keys_made += 1;
        format!("{}-{}", self.key_prefix, self.keys_made)
    }

    /// Ends the copies whose objects no longer order them.
    pub fn settle(&mut self, objects: &Objects) {
        let is_ordered = |id: &str| {
            objects
                .volume(id)
                .is_some_and(|it| it.spec.filling().is_some())
        };
        self.receptions.retain(|id, _| is_ordered(id));
        self.offers
            .retain(|_, offered| objects.volume(&offered.source).is_some());
    }

    /// Starts what the spec orders, and says how that stands.
    pub fn attend(
        &mut self,
        id: &str,
        object: &NodeVolume,
        found: &mut Found,
        objects: &Objects,
        storage: &Storage,
    ) -> Option<Box<TransferStatus>> {
        let spec = &object.spec;
        let is_obeyed = found.ahead_of(object).is_none();
        let doubts = self.doubts.get_mut();
        match found.ahead_of(object) {
            Some(record) if !record.lineage.standbys.is_empty() => {
                doubts.entry(id.into()).or_default().raise()
            }
            None if spec.lineage().standbys.is_empty() => drop(doubts.remove(id)),
            _ => {}
        }
        let grants = if is_obeyed { spec.grants() } else { &[] };
        let mut status = TransferStatus {
            offers: self.align_offers(id, grants, &spec.node),
            lease_milliseconds: spec
                .wanted_lease()
                .filter(|_| is_obeyed)
                .map(|lease| lease.as_millis() as u64),
            ..TransferStatus::default()
        };
        match rules::duty(object, found) {
            Duty::None => drop(self.receptions.remove(id)),
            Duty::Receive => {
                let is_local = spec
                    .filling()
                    .is_some_and(|order| objects.volume(&order.source).is_some());
                status.receive = Some(self.follow_order(id, is_local));
            }
            Duty::ReportComplete => {
                let latest = self
                    .receptions
                    .get(id)
                    .map(|reception| reception.status.clone());
                status.receive = Some(rules::completed(object, latest));
            }
            Duty::ReportUnfinished => {
                if let Found::Recorded(facts) = found {
                    facts.trouble = Some((Health::Damaged, rules::UNFINISHED.into()));
                }
            }
        }
        status.fenced = is_obeyed
            && spec.is_fenced()
            && storage
                .record(&spec.pool, id)
                .is_some_and(|record| record.fenced)
            && !storage.is_in_use(&pooled::place(id, spec));
        (status != TransferStatus::default()).then(|| status.into())
    }

    fn follow_order(&mut self, id: &str, is_local: bool) -> ReceiveStatus {
        let mut reception = self.receptions.remove(id).unwrap_or_default();
        if !is_local && reception.status.fingerprint.is_none() {
            reception.status.fingerprint = Some(self.new_key());
        }
        let status = reception.status.clone();
        self.receptions.insert(id.into(), reception);
        status
    }

    /// Makes the volume's offers match its grants. A target with a new key gets a new key from us too.
    fn align_offers(&mut self, source: &str, grants: &[Grant], node: &str) -> Vec<Offer> {
        self.offers.retain(|target, offered| {
            let is_granted = |grant: &Grant| {
                grant.target == *target
                    && grant.fingerprint.as_ref() == Some(&offered.peer_fingerprint)
            };
            offered.source != source || grants.iter().any(is_granted)
        });
        let mut offers = Vec::new();
        for grant in grants {
            let Some(peer_fingerprint) = &grant.fingerprint else {
                continue;
            };
            if !self.offers.contains_key(&grant.target) {
                let offered = Offered {
                    source: source.into(),
                    peer_fingerprint: peer_fingerprint.clone(),
                    fingerprint: self.new_key(),
                };
                self.offers.insert(grant.target.clone(), offered);
            }
            offers.push(Offer {
                target: grant.target.clone(),
                address: node.into(),
                fingerprint: self.offers[&grant.target].fingerprint.clone(),
            });
        }
        offers
    }
}

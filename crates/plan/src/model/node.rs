//! A Node.

use super::wire::{Condition, is_true};
use super::{By, Envelope, Meta, View};
use crate::base::object::Kind;
use crate::base::selector::Labels;
use crate::base::{names, quantity};
use k8s_openapi::api::core::v1::Taint;
use serde::Deserialize;

/// Amounts of CPU, memory and other resources, in thousandths.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Labels")]
pub struct Resources(pub Vec<(Box<str>, u64)>);

impl From<Labels> for Resources {
    fn from(amounts: Labels) -> Self {
        let parse = |text: &str| quantity::parse_milli(text).unwrap_or(u64::MAX);
        let parsed = amounts
            .into_iter()
            .map(|(name, text)| (name.into(), parse(&text)));
        Self(parsed.collect())
    }
}

impl Resources {
    pub fn get(&self, name: &str) -> u64 {
        self.0
            .iter()
            .find(|(other, _)| &**other == name)
            .map_or(0, |(_, amount)| *amount)
    }

    pub fn merge(&mut self, other: &Self, combine: fn(u64, u64) -> u64) {
        for (name, amount) in &other.0 {
            match self.0.iter_mut().find(|(known, _)| known == name) {
                Some((_, total)) => *total = combine(*total, *amount),
                None => self.0.push((name.clone(), *amount)),
            }
        }
    }
}

#[derive(Debug, PartialEq)]
pub struct Node {
    pub meta: Meta,
    pub labels: Labels,
    pub ready: bool,
    /// Since when it has not been Ready.
    pub down_since: Option<jiff::Timestamp>,
    pub cordoned: bool,
    pub taints: Vec<Taint>,
    pub allocatable: Resources,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    unschedulable: bool,
    taints: Vec<Taint>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Vec<Condition>,
    allocatable: Resources,
}

impl View for Node {
    const KIND: Kind = Kind::Node;

    fn parse(json: &str) -> serde_json::Result<Self> {
        let Envelope::<Option<Spec>, Status> {
            metadata: mut meta,
            spec,
            status,
        } = serde_json::from_str(json)?;
        let spec = spec.unwrap_or_default();
        let status = status.unwrap_or_default();
        let readiness = status.conditions.iter().find(|it| it.r#type == "Ready");
        Ok(Self {
            down_since: readiness
                .filter(|it| it.status != "True")
                .and_then(|it| it.last_transition_time),
            labels: std::mem::take(&mut meta.labels).into(),
            ready: is_true(&status.conditions, "Ready"),
            cordoned: spec.unschedulable,
            taints: spec.taints,
            allocatable: status.allocatable,
            meta,
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn index_keys(&self) -> Vec<(By, String)> {
        match self.hostname() {
            Some(host) => vec![(By::Host, host.into())],
            None => Vec::new(),
        }
    }
}

impl Node {
    pub fn hostname(&self) -> Option<&str> {
        self.labels.get(names::HOSTNAME_LABEL).map(String::as_str)
    }

    /// It is cordoned, or an autoscaler is retiring it.
    pub fn is_closed(&self) -> bool {
        let is_retirement = |taint: &Taint| names::RETIREMENT_TAINTS.contains(&taint.key.as_str());
        self.cordoned || self.taints.iter().any(is_retirement)
    }

    /// An operator has asserted that the machine is off.
    pub fn is_out_of_service(&self) -> bool {
        !self.ready
            && self
                .taints
                .iter()
                .any(|taint| taint.key == names::OUT_OF_SERVICE_TAINT)
    }
}

//! The annotations that ask for a standby.

use crate::base::refusal::Refusal;
use crate::base::{duration, names};
use crate::model::{Claim, Pv, View, World};
use crate::refusal;
use std::time::Duration;

const SHORTEST: Duration = Duration::from_secs(1);
const LONGEST: Duration = Duration::from_secs(7 * 24 * 3600);
const SHORTEST_GRACE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Setting {
    pub interval: Duration,
}

/// As it was written. What the PV notes stands in for a class that is gone, as people delete one to change it.
pub fn interval_asked_of<'a>(world: &'a World, claim: &'a Claim, pv: &'a Pv) -> Option<&'a str> {
    let of_class = world
        .class_of(claim)
        .map_or(pv.annotation(names::STANDBY_INTERVAL), |class| {
            class.annotation(names::STANDBY)
        });
    claim
        .annotation(names::STANDBY)
        .or(of_class)
        .filter(|text| !text.trim().eq_ignore_ascii_case("none"))
}

impl Setting {
    pub fn of(world: &World, claim: &Claim, pv: &Pv) -> Result<Option<Self>, Refusal> {
        interval_asked_of(world, claim, pv)
            .map(Self::parse)
            .transpose()
    }

    fn parse(text: &str) -> Result<Self, Refusal> {
        let interval = duration::parse(text)
            .ok()
            .filter(|interval| (SHORTEST..=LONGEST).contains(interval));
        let interval = interval.ok_or_else(|| {
            refusal!(
                "{} is {text:?}; write an interval from 1s to 7d, such as 30s, or none",
                names::STANDBY
            )
        })?;
        Ok(Self { interval })
    }

    /// The claim's `unreachable-grace`, given that it is to have this standby.
    pub fn grace(self, world: &World, claim: &Claim) -> Result<Option<Duration>, Refusal> {
        let key = names::UNREACHABLE_GRACE;
        let Some(text) = world
            .annotation_for(claim, key)
            .filter(|text| !text.trim().eq_ignore_ascii_case("never"))
        else {
            return Ok(None);
        };
        let least = SHORTEST_GRACE.max(self.interval * 2);
        let grace = duration::parse(text)
            .ok()
            .filter(|grace| (least..=LONGEST).contains(grace));
        let grace = grace.ok_or_else(|| {
            refusal!(
                "{key} is {text:?}; write a duration from {} to 7d, or never",
                duration::format(least)
            )
        })?;
        if !world
            .annotation_for(claim, names::ON_LOSS)
            .is_some_and(|policy| policy.trim().eq_ignore_ascii_case("restore"))
        {
            return Err(refusal!(
                "{key} has no effect unless {} is restore; set that, or remove it",
                names::ON_LOSS
            ));
        }
        Ok(Some(grace))
    }
}

//! A claim's standby, as the commands show it.

use super::judge::Judge;
use super::views::Claim;
use crate::api::transfer::ReceiveStatus;
use crate::base::duration;
use crate::rules::lineage::DataCopy;
use crate::rules::standby;
use std::time::Duration;

pub struct StandbyView<'a> {
    pub node: &'a str,
    pub interval: Duration,
    /// Nothing until it is whole.
    pub age: Option<Duration>,
    pub reception: Option<&'a ReceiveStatus>,
}

impl<'a> Judge<'a> {
    /// The newest, if it has several.
    pub(super) fn standby(&self, claim: &'a Claim) -> Option<StandbyView<'a>> {
        let view = |copy: DataCopy<'a>| {
            let node = self.facts.node(&copy.spec.node);
            let is_gone = node.is_none() && self.facts.sees(crate::base::object::Kind::Node);
            let age = standby::age(copy, node.is_none_or(|node| !node.down), self.now);
            Some(StandbyView {
                node: &copy.spec.node,
                interval: copy.spec.standby()?.interval(),
                age: age.filter(|_| standby::is_whole(copy) && !is_gone),
                reception: copy
                    .status
                    .and_then(|status| status.transfer.as_ref()?.receive.as_ref()),
            })
        };
        let standbys = self
            .copies(claim)
            .filter(|copy| standby::is_standby_of(*copy, &claim.meta.uid));
        standbys
            .filter_map(view)
            .min_by_key(|view| view.age.unwrap_or(Duration::MAX))
    }

    /// A clause that offers the standby, if the claim has a whole one.
    pub(super) fn offer_failover(&self, claim: &'a Claim) -> Option<String> {
        let standby = self.standby(claim)?;
        let key = &claim.meta.key;
        Some(format!(
            "run `kubectl holdfast failover {} -n {}` to go to its standby on {}, which is {} old",
            key.name,
            key.namespace,
            standby.node,
            duration::format(standby.age?)
        ))
    }
}

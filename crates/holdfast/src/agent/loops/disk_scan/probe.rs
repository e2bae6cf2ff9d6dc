//! The looks at a disk that cost I/O, which the planner asks for only when they decide something.

use crate::agent::backends::whole_disk::ID_PREFIX;
use crate::agent::backends::whole_disk::inspector::DiskInspector;
use crate::agent::backends::whole_disk::ledger::Ledger;
use holdfast_disk::Result;
use holdfast_plan::agent::disks::eligibility::Probe;
use holdfast_plan::base::names;
use holdfast_plan::base::refusal::Refusal;
use std::collections::BTreeMap;

pub struct Prober<'a> {
    pub node: &'a str,
    pub inspector: &'a DiskInspector<'a>,
    pub ledger: &'a Ledger<'a>,
    pub offers: &'a mut BTreeMap<String, String>,
}

impl Prober<'_> {
    fn find_user(&self, path: &str) -> Result<Option<String>> {
        self.inspector.user(&self.inspector.open(path)?)
    }

    fn find_data(&self, path: &str) -> Result<Option<String>> {
        let disk = self.inspector.open(path)?;
        let identity = disk.identity()?.unwrap_or_default();
        let wiped = self.ledger.fingerprint(&identity)?;
        disk.sign_of_data(wiped.as_deref())
    }
}

impl Probe for Prober<'_> {
    fn user(&mut self, path: &str) -> Result<Option<String>, Refusal> {
        self.find_user(path)
            .map_err(|error| Refusal::from(error.to_string()))
    }

    fn data(&mut self, path: &str) -> Result<Option<String>, Refusal> {
        self.find_data(path)
            .map_err(|error| Refusal::from(error.to_string()))
    }

    fn next_id(&mut self, identity: &str) -> String {
        let fresh = || {
            let now = jiff::Timestamp::now().to_string();
            let digest = names::digest(&[self.node, identity, &now]);
            format!("{ID_PREFIX}{digest}")
        };
        self.offers
            .entry(identity.into())
            .or_insert_with(fresh)
            .clone()
    }
}

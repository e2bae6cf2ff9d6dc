//! Stands in for local-path-provisioner and the hostpath provisioners: serves their classes, and adopts their PVs.

pub mod bases;
pub mod class;
pub mod config;
pub mod neighbours;
pub mod provisioner_pods;
mod scripts;
mod template;

use crate::api::adoption::AdoptionSpec;
use crate::model::World;
use config::Config;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use std::collections::BTreeMap;

/// What `doctor` needs to know of the settings. `before` is what the node's inventory says now.
pub fn spec_for(
    world: &World,
    before: Option<&AdoptionSpec>,
    now: Timestamp,
) -> Option<AdoptionSpec> {
    let mut names = world.settings.adopt.provisioners().peekable();
    names.peek()?;
    let now = Time(Timestamp::from_second(now.as_second()).unwrap_or(now));
    let mut provisioners = BTreeMap::new();
    for name in names {
        let since = before.and_then(|before| before.provisioners.get(name));
        provisioners.insert(name.into(), since.unwrap_or(&now).clone());
    }
    let config = Config::current(world);
    let problem = config
        .as_ref()
        .and_then(config::first_fault)
        .map(|fault| fault.describe(world));
    Some(AdoptionSpec {
        provisioners,
        problem,
    })
}

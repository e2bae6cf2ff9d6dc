//! Holdfast and its workloads on a lab.

mod holdfast;
mod report;
mod workloads;

pub use holdfast::{NAMESPACE, NO_AGENT, metric};

use crate::api::Api;
use crate::artifacts::Artifacts;
use crate::lab::{Lab, Options};
use anyhow::Result;

pub struct Cluster {
    pub lab: Lab,
    pub artifacts: Artifacts,
}

impl Cluster {
    /// Starts a lab whose nodes have Holdfast's image. Nothing is installed yet.
    pub fn up(label: &str, options: &Options) -> Result<Self> {
        let artifacts = Artifacts::current()?;
        let lab = Lab::up(label, options)?;
        lab.load(&artifacts.image)?;
        Ok(Self { lab, artifacts })
    }

    pub fn api(&self) -> Result<&Api> {
        self.lab.api()
    }
}

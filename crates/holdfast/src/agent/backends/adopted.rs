//! Another provisioner's folders. Between being taken over and being let go, one is a directory in a pool.

use super::backend::{Backend, Figures, Publication, Source};
use super::pooled::{Pooled, copy_of, describe};
use crate::agent::state::{Machine, Operations, Pools};
use holdfast_disk::{Error, Result, Stage, Volume};
use holdfast_plan::agent::erasure::standing_order;
use holdfast_plan::agent::folder::{self as plan, Action, ObservedFolder};
use holdfast_plan::agent::lineage;
use holdfast_plan::agent::volume::{Found, Outcome};
use holdfast_plan::api::{NodeVolume, NodeVolumeSpec};
use std::path::Path;
use std::sync::Arc;

pub fn serves(spec: &NodeVolumeSpec) -> bool {
    spec.folder.is_some()
}

pub struct Adopted {
    machine: Arc<Machine>,
    pools: Arc<Pools>,
    operations: Operations,
    pooled: Arc<Pooled>,
}

/// How things stand once the folder itself has been seen to.
enum Prepared {
    Ready,
    WaitingForController,
    WaitingForPods,
    LetGo,
}

impl Backend for Adopted {
    fn step(&self, id: &str, object: &NodeVolume) -> (Found, Outcome) {
        let spec = &object.spec;
        match self.prepare(id, object) {
            Ok(Prepared::Ready) => {
                // No mount will announce its pods, so it is measured as if it always had one.
                if spec.folder.as_ref().is_some_and(|folder| folder.direct) {
                    self.pools
                        .update(id, |it| it.set_published(!spec.fate().is_in_trash()));
                }
                self.pooled.step(id, object)
            }
            Ok(Prepared::WaitingForController) => (self.pooled.look(id, spec), Outcome::Done),
            Ok(Prepared::WaitingForPods) => {
                let why = "a pod still has its folder mounted; the erase goes on once that pod has stopped";
                (self.pooled.look(id, spec), Outcome::Failed(why.into()))
            }
            Ok(Prepared::LetGo) => (Found::Unrecorded { has_data: false }, Outcome::Erased),
            Err(error) => (self.pooled.unreachable(spec, &error), Outcome::Done),
        }
    }

    fn finish_erase(&self, id: &str) -> Result<()> {
        self.pooled.finish_erase(id)
    }

    fn publish(&self, id: &str, publication: &Publication) -> Result<()> {
        self.pooled.publish(id, publication)
    }

    fn unpublish(&self, id: &str, target: &Path) -> Result<()> {
        self.pooled.unpublish(id, target)
    }

    fn figures(&self, id: &str, path: &Path) -> Result<Figures> {
        self.pooled.figures(id, path)
    }

    fn open_source(&self, id: &str) -> Result<Box<dyn Source + '_>> {
        self.pooled.open_source(id)
    }

    fn pods(&self, id: &str) -> Result<holdfast_disk::Pods> {
        self.pooled.pods(id)
    }

    fn has_slow_steps(&self, spec: &NodeVolumeSpec) -> bool {
        self.pooled.has_slow_steps(spec)
    }

    fn shares_its_disk(&self) -> bool {
        self.pooled.shares_its_disk()
    }
}

impl Adopted {
    pub fn new(pooled: Arc<Pooled>) -> Self {
        Self {
            machine: pooled.machine.clone(),
            pools: pooled.pools.clone(),
            operations: pooled.operations.clone(),
            pooled,
        }
    }

    fn prepare(&self, id: &str, object: &NodeVolume) -> Result<Prepared> {
        let opened = self.pooled.open(id, &object.spec)?;
        let mut volume = opened.volume;
        let path = volume.record.folder.as_deref();
        let is_ahead = opened.is_recorded && lineage::is_ahead(&copy_of(&volume.record)?, object);
        let mut observed = ObservedFolder {
            is_ahead,
            recorded: opened.is_recorded,
            handed_out: volume.record.handed_out,
            exists: path.is_some_and(|path| volume.pool.has_entry(path)),
            // What cannot be examined counts as data.
            has_data: volume.has_data().unwrap_or(true),
        };
        loop {
            match plan::decide(object, observed) {
                Action::Proceed if self.must_wait_for_pods(object, &volume)? => {
                    return Ok(Prepared::WaitingForPods);
                }
                Action::Proceed => return Ok(Prepared::Ready),
                Action::Wait => return Ok(Prepared::WaitingForController),
                Action::MarkHandedOut => volume.update(|record| record.handed_out = true)?,
                Action::TakeOver { handed_out } => {
                    self.take_over(&mut volume, object, handed_out)?
                }
                Action::Forget => {
                    volume.disown()?;
                    return Ok(self.let_go(&volume));
                }
                Action::Discard => {
                    if !observed.has_data && !self.is_mounted(&volume)? {
                        volume.discard_if_empty()?;
                    }
                    return Ok(self.let_go(&volume));
                }
            }
            observed.recorded = true;
            observed.handed_out = volume.record.handed_out;
        }
    }

    fn take_over(&self, volume: &mut Volume, object: &NodeVolume, handed_out: bool) -> Result<()> {
        describe(&mut volume.record, None, object);
        let taken = volume.take_over(handed_out);
        self.operations.count("adopt", &taken);
        taken?;
        tracing::info!(volume = volume.record.id, path = ?volume.path(), "took the folder over");
        self.pools.count(volume);
        Ok(())
    }

    fn let_go(&self, volume: &Volume) -> Prepared {
        let id = &volume.record.id;
        tracing::info!(volume = id, path = ?volume.path(), "let the folder go, and erased no data");
        self.pools.release(id);
        Prepared::LetGo
    }

    fn must_wait_for_pods(&self, object: &NodeVolume, volume: &Volume) -> Result<bool> {
        let record = &volume.record;
        let is_about_to_begin = plan::will_erase(&object.spec, record.handed_out)
            && standing_order(object).is_some()
            && record.stage != Stage::Erasing;
        Ok(is_about_to_begin && self.is_mounted(volume)?)
    }

    fn is_mounted(&self, volume: &Volume) -> Result<bool> {
        match volume.is_mounted_by_a_process(&self.machine.host) {
            Err(Error::Missing(_)) => Ok(false),
            other => other,
        }
    }
}

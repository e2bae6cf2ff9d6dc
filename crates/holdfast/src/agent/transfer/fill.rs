//! The receiving end of one pass. All of it blocks.

use super::engine::{refusal, root_of, was_put_off};
use super::point_in_time::reflink_image;
use super::send;
use super::source::Sources;
use crate::agent::state::{Allocation, Locks, Operations, Pools};
use holdfast_copy::tls::{self, Key};
use holdfast_copy::{
    Control, Demand, Error, Replica, Request, Result, Root, copy_locally, receive,
};
use holdfast_disk::Filling;
use holdfast_plan::agent::copy as plan;
use holdfast_plan::api::transfer::{Goal, Offer, Receive};
use parking_lot::Mutex;
use std::sync::Arc;

pub struct Filler {
    pools: Arc<Pools>,
    locks: Arc<Locks>,
    operations: Operations,
    sources: Arc<Sources>,
}

pub enum Route {
    Local,
    Remote(Offer, Arc<Key>),
}

pub struct Job {
    pub target: String,
    pub order: Receive,
    pub route: Route,
    /// The target has just had a whole pass.
    pub drafted: bool,
    pub replica: Arc<Mutex<Replica>>,
    pub control: Arc<Control>,
}

impl Filler {
    pub fn new(pools: Arc<Pools>, sources: Arc<Sources>) -> Self {
        Self {
            pools,
            locks: sources.locks.clone(),
            operations: sources.operations.clone(),
            sources,
        }
    }

    pub fn new_replica(&self) -> Replica {
        Replica::new(self.sources.trackers.scratch.clone())
    }

    /// True if the pass completed the volume, and that is on record.
    pub fn fill(&self, job: &Job) -> Result<bool> {
        let id = &job.target;
        let volume = self.pools.open_volume(id).map_err(refusal)?;
        // Whatever an order says, a volume that may hold someone's data is never written over.
        if volume.record.filling != Some(Filling::Partial) || volume.record.handed_out {
            return Err(Error::Refused {
                message: format!("volume {id} was not made to be filled"),
                lasting: true,
            });
        }
        let data = volume.open_for_filling().map_err(refusal)?;
        let target = root_of(&data);
        let exact = if self.reflink(job, target)? {
            sync_reflink(id, target).map(|()| true)
        } else {
            self.copy(job, target)
        };
        if !was_put_off(&exact) {
            self.operations.count("receive", &exact);
            self.pools.update(id, Allocation::note_filled);
        }
        let is_complete = exact? && job.order.goal != Goal::Draft;
        if is_complete {
            self.finish(job).map_err(refusal)?;
        }
        Ok(is_complete)
    }

    /// False unless the target is an image that now shares its source's blocks.
    fn reflink(&self, job: &Job, target: Root) -> Result<bool> {
        match (&job.route, target) {
            (Route::Local, Root::Image(file)) if plan::is_of_one_instant(job.order.goal) => {
                reflink_image(&self.sources, &job.order.source, file)
            }
            _ => Ok(false),
        }
    }

    fn copy(&self, job: &Job, target: Root) -> Result<bool> {
        let request = Request {
            demand: demand_of(job.order.goal),
            drafted: job.drafted,
        };
        let mut replica = job.replica.lock();
        // Only a move is tracked.
        let replica = (!plan::is_of_one_instant(job.order.goal)).then_some(&mut *replica);
        match &job.route {
            Route::Local => {
                copy_locally(target, request, replica, &job.control, |sender, request| {
                    let control = Control::default();
                    send::serve(&self.sources, &job.order.source, sender, request, &control);
                })
            }
            Route::Remote(peer, key) => {
                let address = peer
                    .address
                    .parse()
                    .map_err(|_| Error::Protocol("an address that is none"))?;
                let link = tls::connect(address, &job.target, key, &peer.fingerprint)?;
                receive(link, target, request, replica, &job.control)
            }
        }
    }

    fn finish(&self, job: &Job) -> holdfast_disk::Result<()> {
        let id = &job.target;
        let _lock = self.locks.blocking_lock(id);
        // A moved volume holds what a pod wrote, so it must never pass for unused. A clone has its source behind it.
        let is_used = job.order.goal == Goal::Final;
        self.pools.open_volume(id)?.finish_filling(is_used)?;
        tracing::info!(volume = id, source = job.order.source, "filled");
        Ok(())
    }
}

fn sync_reflink(id: &str, target: Root) -> Result<()> {
    let (Root::Image(file) | Root::Tree(file)) = target;
    rustix::fs::fsync(file).map_err(|cause| Error::Disk {
        step: "sync",
        path: id.into(),
        cause: cause.into(),
    })
}

fn demand_of(goal: Goal) -> Demand {
    match goal {
        Goal::Draft => Demand::Draft,
        Goal::Final => Demand::Final,
        Goal::Consistent => Demand::Consistent,
        Goal::BestEffort => Demand::BestEffort,
    }
}

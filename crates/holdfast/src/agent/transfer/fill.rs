//! The receiving end of one pass into each volume of a group. All of it blocks.

use super::engine::{not_now, refusal, root_of, was_put_off};
use super::point_in_time::reflink_image;
use super::send;
use super::source::Sources;
use super::staging::Staging;
use crate::agent::state::{Allocation, Locks, Operations, Pools};
use holdfast_copy::tls::{self, Key};
use holdfast_copy::{
    Control, Demand, Error, Form, Link, Replica, Request, Result, Root, copy_locally, receive,
    stage,
};
use holdfast_disk::{Data, Filling};
use holdfast_plan::agent::copy as plan;
use holdfast_plan::api::transfer::{Goal, Offer, Receive};
use holdfast_plan::base::names::IMPORT_SOURCE;
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

/// How often a pass that waits for its connection looks for a cancel.
const WHILE_CONNECTING: Duration = Duration::from_millis(50);

pub struct Filler {
    pools: Arc<Pools>,
    locks: Arc<Locks>,
    operations: Operations,
    pub sources: Arc<Sources>,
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
    pub form: Form,
    /// Where the pass goes, if it must leave the target as it is.
    pub staging: Option<Arc<Staging>>,
    /// The source's agent has been reached.
    pub has_connected: AtomicBool,
    pub replica: Arc<Mutex<Replica>>,
    /// What an import writes to. It stays open, as a pass builds on the last only within one mount.
    pub files: Arc<Mutex<Option<Data>>>,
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

    /// True if all the volumes now hold exact copies, on stable storage. It is for `finish` to put that on record.
    pub fn fill_group(&self, jobs: &[Job]) -> Result<bool> {
        together(self.fill_each(jobs))
    }

    /// The same for each volume. One that fails cancels the others.
    pub fn fill_each(&self, jobs: &[Job]) -> Vec<Result<bool>> {
        let fill = |job: &Job| {
            self.fill(job)
                .inspect_err(|_| jobs.iter().for_each(|job| job.control.cancel()))
        };
        std::thread::scope(|scope| {
            let threads: Vec<_> = jobs
                .iter()
                .map(|job| scope.spawn(move || fill(job)))
                .collect();
            threads
                .into_iter()
                .map(|thread| thread.join().unwrap_or(Err(Error::Cancelled)))
                .collect()
        })
    }

    /// No member is finished before all are on record as exact, and none is written to after one is.
    pub fn has_begun_to_finish(&self, group: &[String]) -> Result<bool> {
        let mut records = Vec::new();
        for id in group {
            let volume = self
                .pools
                .open_volume(id)
                .map_err(|error| not_now(format!("a volume of its group is not ready: {error}")))?;
            records.push(volume.record);
        }
        if !records
            .iter()
            .any(|record| record.filling == Some(Filling::Whole))
        {
            return Ok(false);
        }
        if !records.iter().all(|record| record.has_group_instant) {
            return Err(Error::Refused {
                message: "the rest of its group was taken without it, as after a restore of etcd; take the group again".into(),
                lasting: true,
            });
        }
        Ok(true)
    }

    pub fn note_group_instant(&self, id: &str) -> Result<()> {
        let _lock = self.locks.blocking_lock(id);
        let mut volume = self.pools.open_volume(id).map_err(refusal)?;
        volume
            .update(|record| record.has_group_instant = true)
            .map_err(refusal)
    }

    fn fill(&self, job: &Job) -> Result<bool> {
        let id = &job.target;
        let volume = self.pools.open_volume(id).map_err(refusal)?;
        // Whatever an order says, a volume that may hold someone's data is never written over.
        let is_blank = volume.record.filling == Some(Filling::Partial) && !volume.record.handed_out;
        if !is_blank && job.staging.is_none() {
            return Err(Error::Refused {
                message: format!("volume {id} was not made to be filled"),
                lasting: true,
            });
        }
        let mut files = job.files.lock();
        let opened;
        let data = match &mut *files {
            Some(files) => &*files,
            none if job.order.source.starts_with(IMPORT_SOURCE) => {
                &*none.insert(self.open_files(id)?)
            }
            None => {
                opened = volume.open_for_filling().map_err(refusal)?;
                &opened
            }
        };
        let target = root_of(data);
        let exact = if self.reflink(job, target)? {
            sync_reflink(id, target).map(|()| true)
        } else {
            self.copy(job, target)
        };
        if !was_put_off(&exact) {
            self.operations.count("receive", &exact);
        }
        if job.staging.is_none() {
            self.pools.update(id, Allocation::note_filled);
        }
        Ok(exact? && demand_of(job) != Demand::Draft)
    }

    fn open_files(&self, id: &str) -> Result<Data> {
        // Until it is mounted, a reconcile would detach an image's device as unused.
        let _lock = self.locks.blocking_lock(id);
        let mut volume = self.pools.open_volume(id).map_err(refusal)?;
        volume.open_files_for_filling().map_err(refusal)
    }

    /// False unless the target is an image that now shares its source's blocks.
    fn reflink(&self, job: &Job, target: Root) -> Result<bool> {
        match (&job.route, target) {
            (Route::Local, Root::Image(file))
                if plan::is_of_one_instant(job.order.goal) && job.order.group.len() < 2 =>
            {
                reflink_image(&self.sources, &job.order.source, file)
            }
            _ => Ok(false),
        }
    }

    fn copy(&self, job: &Job, target: Root) -> Result<bool> {
        let request = Request {
            demand: demand_of(job),
            drafted: job.drafted,
            form: job.form,
        };
        let mut replica = job.replica.lock();
        let replica = &mut *replica;
        match &job.route {
            Route::Local if job.order.standby.is_some() => {
                Err(not_now("it is on the same node as its volume"))
            }
            Route::Local => copy_locally(
                target,
                request,
                Some(replica),
                &job.control,
                |sender, request| {
                    let control = Control::default();
                    send::serve(
                        &self.sources,
                        &job.order.source,
                        &job.target,
                        sender,
                        request,
                        &control,
                    );
                },
            ),
            Route::Remote(peer, key) => {
                let link = connect(job, peer, key)?;
                job.has_connected.store(true, Relaxed);
                match &job.staging {
                    Some(file) => stage(link, target, request, replica, &job.control, file),
                    None => receive(link, target, request, Some(replica), &job.control),
                }
            }
        }
    }

    pub fn finish(&self, id: &str, order: &Receive) -> Result<()> {
        let _lock = self.locks.blocking_lock(id);
        let mut volume = self.pools.open_volume(id).map_err(refusal)?;
        if volume.record.filling == Some(Filling::Partial) {
            // A moved volume holds what a pod wrote, so it must never pass for unused. A clone has its source behind it.
            volume
                .finish_filling(order.goal == Goal::Final)
                .map_err(refusal)?;
            tracing::info!(volume = id, source = order.source, "filled");
        }
        Ok(())
    }
}

/// It ends with a cancel. A dead node leaves the call waiting for seconds, which a failover must not.
fn connect(job: &Job, peer: &Offer, key: &Arc<Key>) -> Result<Link> {
    let address = peer
        .address
        .parse()
        .map_err(|_| Error::Protocol("an address that is none"))?;
    let target = job.target.clone();
    let key = key.clone();
    let fingerprint = peer.fingerprint.clone();
    let (answer, answered) = channel();
    std::thread::Builder::new()
        .spawn(move || {
            answer
                .send(tls::connect(address, &target, &key, &fingerprint))
                .is_ok()
        })
        .map_err(Error::Link)?;
    loop {
        match answered.recv_timeout(WHILE_CONNECTING) {
            Ok(link) => return link,
            Err(RecvTimeoutError::Timeout) if !job.control.is_cancelled() => {}
            Err(_) => return Err(Error::Cancelled),
        }
    }
}

fn sync_reflink(id: &str, target: Root) -> Result<()> {
    rustix::fs::fsync(target.fd()).map_err(|cause| Error::Disk {
        step: "sync",
        path: id.into(),
        cause: cause.into(),
    })
}

fn demand_of(job: &Job) -> Demand {
    let is_member = job.order.group.len() > 1;
    match job.order.goal {
        Goal::Draft if matches!(job.form, Form::Instant(_)) => Demand::Consistent,
        Goal::Final => Demand::Final,
        // Asked for more, its source could answer with an instant of its own.
        _ if is_member && job.form == Form::Compared => Demand::Draft,
        Goal::Draft => Demand::Draft,
        Goal::Consistent => Demand::Consistent,
        Goal::BestEffort => Demand::BestEffort,
    }
}

/// Whether all were exact, or else the failure that cancelled the others.
pub fn together(outcomes: Vec<Result<bool>>) -> Result<bool> {
    outcomes
        .into_iter()
        .try_fold(Ok(true), |so_far: Result<bool>, outcome| match outcome {
            Ok(is_exact) => Ok(so_far.map(|so_far| so_far && is_exact)),
            Err(Error::Cancelled) => Ok(Err(Error::Cancelled)),
            Err(error) => Err(error),
        })?
}

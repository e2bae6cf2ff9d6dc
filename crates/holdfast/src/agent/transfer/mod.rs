//! Copies between volumes. The target's agent runs the passes, and the source's serves them.

mod backup;
mod engine;
mod fill;
mod freezer;
mod incoming;
mod instant;
mod meeting;
mod orders;
mod point_in_time;
mod progress;
mod receive;
mod respite;
mod room;
mod send;
mod server;
mod source;
mod staging;
mod standby;
mod stillness;
mod tasks;
mod trackers;

pub use freezer::Freezer;
pub use source::Sources;
pub use trackers::Trackers;

use self::backup::Backups;
use self::fill::Filler;
use self::incoming::IncomingCopies;
use self::server::Server;
use crate::agent::backends::pooled::Pooled;
use crate::agent::state::{NodeReport, Objects};
use holdfast_plan::agent::copy::{self as plan, Duty};
use holdfast_plan::agent::volume::Found;
use holdfast_plan::api::transfer::TransferStatus;
use holdfast_plan::api::{Health, NodeVolume};
use holdfast_plan::base::object::{Kind, Notice, ObjectRef};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

/// The kubelet unmounts some volumes without telling us.
const FENCE_CHECK: Duration = Duration::from_millis(250);

#[derive(Debug, clap::Args)]
#[group(id = "transfer")]
pub struct Options {
    /// The address at which other agents reach this one
    #[arg(long, env = "POD_IP", default_value = "127.0.0.1")]
    transfer_address: IpAddr,
    /// The port on which it sends them volumes
    #[arg(long, default_value_t = 8443)]
    transfer_port: u16,
}

pub struct Transfers {
    objects: Arc<Objects>,
    sources: Arc<Sources>,
    server: Arc<Server>,
    incoming: Arc<IncomingCopies>,
}

impl Transfers {
    /// Call once the pools are known.
    pub fn start(
        options: &Options,
        pooled: Arc<Pooled>,
        report: Arc<NodeReport>,
        sources: Sources,
    ) -> Self {
        let objects = sources.objects.clone();
        for (id, volume) in objects.volumes() {
            if !volume.spec.lineage().standbys.is_empty() {
                sources.standby_links.doubt(&id);
            }
        }
        let pools = pooled.pools.clone();
        let sources = Arc::new(sources);
        let signals = pooled.signals.clone();
        let filler = Filler::new(pools, sources.clone());
        let incoming = Arc::new(IncomingCopies::new(objects.clone(), filler, pooled));
        let address = SocketAddr::new(options.transfer_address, options.transfer_port);
        let backups = Backups::new(incoming.clone());
        let server = Arc::new(Server::new(address, sources.clone(), backups));
        tokio::spawn(server.clone().listen());
        tokio::spawn(server.clone().follow_backup_access(signals, report));
        Self {
            objects,
            sources,
            server,
            incoming,
        }
    }

    /// Ends any copy into the volume that the spec no longer orders, so that an erase cannot meet it.
    pub async fn settle(&self, id: &str, object: &NodeVolume) {
        if object.spec.filling().is_none() {
            self.incoming.stop(id).await;
        }
    }

    /// Breaks off the passes that read a volume whose pool hangs, so that their receivers get their turns back.
    pub fn interrupt(&self, id: &str) {
        self.server.interrupt(id);
    }

    /// Starts and stops what the spec orders, and says how that stands.
    pub async fn attend(
        &self,
        id: &str,
        object: &NodeVolume,
        found: &mut Found,
    ) -> Option<Box<TransferStatus>> {
        let spec = &object.spec;
        if let Some(record) = found.ahead_of(object) {
            if !record.lineage.standbys.is_empty() {
                self.sources.standby_links.doubt(id);
            }
            self.incoming.stop(id).await;
            self.server.align(id, &[]);
            return None;
        }
        let mut status = TransferStatus {
            offers: self.server.align(id, spec.grants()),
            lease_milliseconds: self
                .attend_to_standbys(id, object)
                .map(|lease| lease.as_millis() as u64),
            ..TransferStatus::default()
        };
        match plan::duty(object, found) {
            Duty::None => {}
            Duty::Receive => {
                status.receive = spec
                    .filling()
                    .map(|order| tasks::follow_order(&self.incoming, id, order))
            }
            Duty::ReportComplete => {
                status.receive = Some(plan::completed(object, self.incoming.status(id)))
            }
            Duty::ReportUnfinished => {
                if let Found::Recorded(facts) = found {
                    facts.trouble = Some((Health::Damaged, plan::UNFINISHED.into()));
                }
            }
        }
        if spec.is_fenced() {
            status.fenced = self.check_fence(id).await;
        }
        (status != TransferStatus::default()).then(|| status.into())
    }

    /// Gives the lease that a watchdog holds the volume to.
    fn attend_to_standbys(&self, id: &str, object: &NodeVolume) -> Option<Duration> {
        let links = &self.sources.standby_links;
        let lease = links.lease(id);
        if lease.is_some() || object.spec.wanted_lease().is_some() {
            links.lease_news.raise();
        }
        if let Some(claim) = &object.spec.claim
            && links.take_unanswered(id)
        {
            let about = ObjectRef::new(Kind::Claim, &claim.namespace, &claim.name, &claim.uid);
            let message = "it was mounted although its standby did not answer. If etcd was restored, the standby may have taken over since, and have newer data";
            self.sources
                .events
                .post(Notice::warning(about, "StandbyUnanswered", message));
        }
        if lease.is_none() && object.spec.lineage().standbys.is_empty() {
            links.forget(id);
        }
        lease
    }

    /// Whether the volume is quiesced. If not, it is looked at again soon.
    async fn check_fence(&self, id: &str) -> bool {
        let quiesced = self
            .sources
            .locks
            .run(&self.sources, id, |sources, id| sources.is_quiesced(id))
            .await;
        let is_quiesced = quiesced.unwrap_or(false);
        if !is_quiesced {
            self.objects.wake_after(id, FENCE_CHECK);
        }
        is_quiesced
    }
}

//! Makes a volume as still as a receiver demands, sends it, and vouches for the result only if it held.

use crate::agent::backends::whole_disk::{self, HeldDisk};
use crate::agent::state::agent::Agent;
use crate::agent::state::locks::VolumeLock;
use crate::agent::transfer::{freeze_notes, refusal};
use holdfast_copy::{Control, Demand, Error, Request, Result, Root, Sender, reflink};
use holdfast_disk::kinds::{directory, image};
use holdfast_disk::point_in_time::{self, Frozen, TreeSnapshot};
use holdfast_disk::{Filling, Kind, Stage, Volume};
use holdfast_plan::agent::copy::{self as plan, Reading};
use rustix::fs::OFlags;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

const LONGEST_FREEZE: Duration = Duration::from_secs(120);

/// An open folder or image.
pub struct Data {
    fd: OwnedFd,
    is_image: bool,
}

impl Data {
    pub fn of(volume: &Volume, flags: OFlags) -> Result<Self> {
        match volume.record.kind {
            Kind::Image => Ok(Self {
                fd: image::open(volume, flags).map_err(refusal)?.into(),
                is_image: true,
            }),
            _ => {
                let fd = directory::open(volume)
                    .map_err(refusal)?
                    .as_fd()
                    .try_clone_to_owned()
                    .map_err(Error::Link)?;
                Ok(Self {
                    fd,
                    is_image: false,
                })
            }
        }
    }

    pub fn root(&self) -> Root<'_> {
        if self.is_image {
            Root::Image(self.fd.as_fd())
        } else {
            Root::Tree(self.fd.as_fd())
        }
    }
}

fn not_now(message: impl Into<String>) -> Error {
    Error::Refused {
        message: message.into(),
        lasting: false,
    }
}

/// Passes run on threads of their own, inside the runtime's context.
pub fn lock(node: &Agent, id: &str) -> VolumeLock {
    tokio::runtime::Handle::current().block_on(node.locks.lock(id))
}

/// Opening it again after a pass shows that no erase began meanwhile, and that the pool is still the same.
fn open(node: &Agent, id: &str) -> Result<Source> {
    match whole_disk::is_disk(node, id) {
        true => HeldDisk::open(node, id)
            .map(|disk| Source::Disk(disk.into()))
            .map_err(refusal),
        false => open_pooled(node, id).map(|volume| Source::Pooled(volume.into())),
    }
}

fn open_pooled(node: &Agent, id: &str) -> Result<Volume> {
    let volume = node.open_volume(id).map_err(refusal)?;
    if volume.record.stage != Stage::Made || volume.record.filling == Some(Filling::Partial) {
        return Err(Error::Refused {
            message: format!("volume {id} is unfinished or being erased"),
            lasting: true,
        });
    }
    volume.check().map_err(refusal)?;
    Ok(volume)
}

enum Source {
    Pooled(Box<Volume>),
    Disk(Box<HeldDisk>),
}

impl Source {
    fn pooled(&self) -> Option<&Volume> {
        match self {
            Self::Pooled(volume) => Some(volume),
            Self::Disk(_) => None,
        }
    }

    fn data(&self) -> Result<Data> {
        match self {
            Self::Pooled(volume) => Data::of(volume, OFlags::RDONLY),
            Self::Disk(held) => Ok(Data {
                fd: held.disk.files().map_err(refusal)?,
                is_image: false,
            }),
        }
    }

    /// The kubelet mounts such a volume without asking us.
    fn is_unguarded(&self) -> bool {
        match self {
            Self::Pooled(volume) => volume.record.folder.is_some(),
            Self::Disk(held) => held.unguarded,
        }
    }

    fn is_fenced(&self) -> bool {
        match self {
            Self::Pooled(volume) => volume.record.fence.is_some(),
            Self::Disk(held) => held.fenced,
        }
    }

    fn is_in_use(&self, node: &Agent) -> Result<bool> {
        let volume = match self {
            Self::Pooled(volume) => volume,
            Self::Disk(held) => return held.is_in_use(node).map_err(refusal),
        };
        let in_containers = || node.host.is_mounted_by_a_process(&directory::open(volume)?);
        Ok(volume.is_in_use().map_err(refusal)?
            || self.is_unguarded() && in_containers().map_err(refusal)?)
    }
}

/// The fence is on record and nothing has the volume mounted. Hold its lock.
pub fn is_quiesced(node: &Agent, id: &str) -> Result<bool> {
    let source = open(node, id)?;
    Ok(source.is_fenced() && !source.is_in_use(node)?)
}

pub fn forbids_mount(node: &Agent, id: &str) -> Option<&'static str> {
    node.transfers
        .state()
        .held
        .iter()
        .any(|held| held == id)
        .then_some("it is being copied, and must hold still")
}

/// Keeps pods off an idle volume.
struct Hold<'a>(&'a Agent, &'a str);

impl<'a> Hold<'a> {
    fn new(node: &'a Agent, id: &'a str, _lock: VolumeLock) -> Self {
        node.transfers.state().held.push(id.into());
        Self(node, id)
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        let held = &mut self.0.transfers.state().held;
        held.iter()
            .position(|id| id == self.1)
            .map(|index| held.swap_remove(index));
    }
}

pub fn serve(node: &Agent, id: &str, mut sender: Sender, request: Request, control: &Control) {
    let mut pass = Pass {
        node,
        id,
        sender: &mut sender,
        control,
    };
    let outcome = match request.demand {
        Demand::Draft => pass.live().map(|()| false),
        Demand::Final => pass.last(),
        Demand::Consistent | Demand::BestEffort => pass.at_one_instant(request),
    };
    let outcome = outcome.and_then(|exact| open(node, id).map(|_| exact));
    if !matches!(outcome, Err(Error::Refused { lasting: false, .. })) {
        node.operations.count("send", &outcome);
    }
    sender.finish(outcome);
}

/// Makes `target` a reflink of the image. False if the two cannot share blocks.
pub fn reflink_image(node: &Agent, id: &str, target: BorrowedFd) -> Result<bool> {
    let _lock = lock(node, id);
    let volume = open_pooled(node, id)?;
    point_in_time::flush_image(&volume).map_err(refusal)?;
    reflink(Data::of(&volume, OFlags::RDONLY)?.fd.as_fd(), target)
}

struct Pass<'a> {
    node: &'a Agent,
    id: &'a str,
    sender: &'a mut Sender,
    control: &'a Control,
}

impl Pass<'_> {
    fn send(&mut self, source: &Source) -> Result<()> {
        self.sender.send(source.data()?.root(), self.control)
    }

    fn live(&mut self) -> Result<()> {
        let lock = lock(self.node, self.id);
        let source = open(self.node, self.id)?;
        if let Some(image) = source
            .pooled()
            .filter(|volume| volume.record.kind == Kind::Image)
        {
            point_in_time::flush_image(image).map_err(refusal)?;
        }
        drop(lock);
        self.send(&source)
    }

    /// The controller asks for this only of a quiesced volume, but the data's safety does not rest on that.
    fn last(&mut self) -> Result<bool> {
        let node = self.node;
        let id = self.id;
        let quiesced = || {
            let lock = lock(node, id);
            is_quiesced(node, id)?
                .then_some(lock)
                .ok_or_else(|| not_now("the old copy is mounted, or not fenced"))
        };
        let _hold = Hold::new(node, id, quiesced()?);
        self.send(&open(node, id)?)?;
        quiesced().map(|_| true)
    }

    fn at_one_instant(&mut self, request: Request) -> Result<bool> {
        let node = self.node;
        let id = self.id;
        let source = open(node, id)?;
        if let Some(image) = source
            .pooled()
            .filter(|volume| volume.record.kind == Kind::Image)
        {
            if let Some(twin) = point_in_time::nameless_file(image)
                && reflink_image(node, id, twin.as_fd())?
            {
                return self
                    .sender
                    .send(Root::Image(twin.as_fd()), self.control)
                    .map(|()| true);
            }
        } else if let Some(volume) = source.pooled()
            && let Some(snapshot) = TreeSnapshot::take(volume).map_err(refusal)?
        {
            return self
                .sender
                .send(Root::Tree(snapshot.root.as_fd()), self.control)
                .map(|()| true);
        }
        let lock = lock(node, id);
        let in_use = source.is_in_use(node)?;
        let reading = plan::reading(plan::Source {
            in_use,
            freezable: source
                .pooled()
                .is_some_and(|volume| volume.record.filesystem.is_some()),
            since_overlong_freeze: node
                .transfers
                .state()
                .overlong_freezes
                .get(id)
                .map(Instant::elapsed),
            drafted: request.drafted,
            allows_live_copy: request.demand == Demand::BestEffort,
        });
        match reading {
            Reading::Idle => {
                let _hold = Hold::new(node, id, lock);
                self.send(&source)?;
                // With no way to keep pods off, only a pass that finds nothing to do shows that none came and went.
                Ok(!source.is_unguarded()
                    || self.sender.changed_files() == 0 && !source.is_in_use(node)?)
            }
            Reading::Frozen => self.frozen(&open_pooled(node, id)?, lock),
            Reading::Draft | Reading::Live => {
                drop(lock);
                self.live().map(|()| reading == Reading::Live)
            }
            Reading::NotNow(why) => Err(not_now(why)),
        }
    }

    /// The lock keeps a mount or an unmount from running into the frozen filesystem.
    fn frozen(&mut self, volume: &Volume, _lock: VolumeLock) -> Result<bool> {
        let node = self.node;
        let id = self.id;
        let control = self.control;
        let frozen = match node.transfers.leaving.read().as_deref() {
            Ok(false) => Frozen::freeze(volume, &freeze_notes(node)).map_err(refusal)?,
            _ => return Err(not_now("the source's agent is stopping")),
        };
        let frozen = frozen.ok_or_else(|| not_now("the source is being mounted or unmounted"))?;
        let (running, ended) = channel::<()>();
        std::thread::scope(|scope| {
            // The thaw does not wait for the pass, which may be stuck on a disk or the network.
            let thawing = scope.spawn(move || {
                if ended.recv_timeout(LONGEST_FREEZE) == Err(RecvTimeoutError::Timeout) {
                    node.transfers
                        .state()
                        .overlong_freezes
                        .insert(id.into(), Instant::now());
                    control.cancel();
                    return Err(Error::Cancelled);
                }
                frozen.thaw().map_err(refusal)
            });
            let sent = Data::of(volume, OFlags::RDONLY)
                .and_then(|data| self.sender.send(data.root(), control));
            drop(running);
            sent.and(thawing.join().unwrap_or(Err(Error::Cancelled)))
                .map(|()| true)
        })
    }
}

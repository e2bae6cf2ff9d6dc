//! Which pool is where, and whether one that is not there is Offline or Replaced.

use crate::api::{PoolSpec, PoolState, PoolStatus, is_served};
use std::collections::BTreeSet;

/// How many pools that are neither configured nor named by a volume are remembered.
const SPARE_MEMORY: usize = 32;

/// What is at one path now.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ObservedPool {
    /// The path, the id found there if any, and the facts of the filesystem that holds or would hold it.
    pub found: PoolStatus,
    pub is_mount_point: bool,
    pub read_only: bool,
    /// Why nothing can be said about the path.
    pub error: Option<String>,
}

/// The questions that judging may ask about the node. None changes anything.
pub trait Disks {
    fn look(&self, path: &str) -> ObservedPool;
    fn is_mounted(&self, mount_point: &str) -> bool;
    /// Where the pool is, if its disk is mounted at some other place.
    fn search(&self, pool: &PoolStatus) -> Option<String>;
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PoolScan {
    /// One for each configured path, in order.
    pub configured: Vec<PoolStatus>,
    /// The other pools that were once here.
    pub earlier: Vec<PoolStatus>,
    /// The configured paths that should get a new pool.
    pub blank: Vec<String>,
}

impl PoolScan {
    /// All that is known from a NodeInventory's status and, for pools that it lacks, the node's own copy.
    pub fn remembered(mut status: Vec<PoolStatus>, mut copy: Vec<PoolStatus>) -> Self {
        copy.retain(|pool| {
            !status.iter().any(|known| {
                known.id == pool.id && (known.path == pool.path || !pool.id.is_empty())
            })
        });
        status.append(&mut copy);
        Self {
            configured: status,
            ..Self::default()
        }
    }

    /// What the NodeInventory lists. `named` are the pool ids that volumes name.
    pub fn listed<'a>(
        &'a self,
        named: &'a BTreeSet<String>,
    ) -> impl Iterator<Item = &'a PoolStatus> {
        self.configured
            .iter()
            .chain(self.earlier.iter().filter(|pool| named.contains(&pool.id)))
    }

    /// The next survey after this one.
    pub fn next(&self, specs: &[PoolSpec], named: &BTreeSet<String>, disks: &dyn Disks) -> Self {
        let mut next = Self::default();
        let sights: Vec<_> = specs.iter().map(|spec| disks.look(&spec.path)).collect();
        let seen_at = |id: &str| {
            sights
                .iter()
                .find(|sight| sight.found.id == id)
                .map(|sight| &*sight.found.path)
        };
        for (spec, sight) in specs.iter().zip(&sights) {
            let mut held = self
                .listed(named)
                .filter(|pool| pool.path == spec.path && pool.state != PoolState::Replaced);
            let last = held.next().filter(|pool| !pool.mount_point.is_empty());
            let pool = match judge_path(spec, sight, last, &next.configured, disks) {
                Ok(pool) => pool,
                Err(Unserved {
                    state,
                    message,
                    blank,
                }) => {
                    next.blank.extend(blank.then(|| spec.path.clone()));
                    let mut pool = last.map(without_figures).unwrap_or_default();
                    // A pool that has turned up at another path is listed there.
                    if seen_at(&pool.id).is_some_and(|path| path != spec.path) || next.has(&pool.id)
                    {
                        pool.id.clear();
                    }
                    PoolStatus {
                        state,
                        message: Some(message),
                        ..pool
                    }
                }
            };
            next.configured.push(PoolStatus {
                name: spec.name.clone(),
                path: spec.path.clone(),
                ..pool
            });
        }
        let all_readable = sights.iter().all(|sight| sight.error.is_none());
        let mut spare = 0;
        for old in self
            .configured
            .iter()
            .chain(&self.earlier)
            .filter(|old| !old.id.is_empty())
        {
            let wanted = named.contains(&old.id);
            if !next.has(&old.id) && (wanted || spare < SPARE_MEMORY) {
                spare += usize::from(!wanted);
                let pool = judge_earlier(old, wanted, &next.configured, all_readable, disks);
                next.earlier.push(pool);
            }
        }
        next
    }

    fn has(&self, id: &str) -> bool {
        self.configured
            .iter()
            .chain(&self.earlier)
            .any(|pool| pool.id == id)
    }
}

/// The pools' states in a few words.
pub fn summary(pools: &[PoolStatus]) -> String {
    use PoolState::*;
    let count = |state| {
        (
            pools.iter().filter(|pool| pool.state == state).count(),
            state,
        )
    };
    let present = [Ready, ReadOnly, Offline, Replaced, Refused]
        .map(count)
        .into_iter()
        .filter(|(count, _)| *count > 0);
    present
        .map(|(count, state)| format!("{count} {state:?}"))
        .collect::<Vec<_>>()
        .join(", ")
}

struct Unserved {
    state: PoolState,
    message: String,
    blank: bool,
}

fn judge_path(
    spec: &PoolSpec,
    sight: &ObservedPool,
    last: Option<&PoolStatus>,
    before: &[PoolStatus],
    disks: &dyn Disks,
) -> Result<PoolStatus, Unserved> {
    let path = &spec.path;
    let found = &sight.found;
    let offline = |message| {
        Err(Unserved {
            state: PoolState::Offline,
            message,
            blank: false,
        })
    };
    let refused = |message| {
        Err(Unserved {
            state: PoolState::Refused,
            message,
            blank: false,
        })
    };
    if let Some(error) = &sight.error {
        return offline(error.clone());
    }
    if let Some(last) =
        last.filter(|last| found.id.is_empty() && !disks.is_mounted(&last.mount_point))
    {
        return offline(not_mounted(last));
    }
    if spec.require_mount && !sight.is_mount_point {
        return offline(format!(
            "{path} is not a mount point, and the pool has requireMount; mount its disk there"
        ));
    }
    if ["tmpfs", "ramfs", "overlay", "rootfs"].contains(&&*found.fs_type) && !spec.allow_ephemeral {
        let kind = &found.fs_type;
        return refused(format!(
            "{path} is on {kind}, which loses its data; use a disk, or set the pool's allowEphemeral"
        ));
    }
    if spec.reserve_bytes(0).is_none() {
        return refused(format!(
            "the reserve of {path} is {:?}; write a percentage or a quantity",
            spec.reserve
        ));
    }
    if let Some(first) = before
        .iter()
        .find(|pool| pool.path == *path || is_served(pool) && pool.id == found.id)
    {
        return refused(format!(
            "{path} is the same pool as {}, or a copy of it; configure only one",
            first.path
        ));
    }
    match (found.id.is_empty(), sight.read_only) {
        (true, true) => offline(format!(
            "{path} is on a read-only filesystem; make it writable, or choose another path"
        )),
        (true, false) => Err(Unserved {
            state: PoolState::Offline,
            message: format!("{path} is being set up"),
            blank: true,
        }),
        _ => Ok(served(sight)),
    }
}

fn judge_earlier(
    old: &PoolStatus,
    wanted: bool,
    configured: &[PoolStatus],
    all_readable: bool,
    disks: &dyn Disks,
) -> PoolStatus {
    let with = |state, message| PoolStatus {
        state,
        message: Some(message),
        ..without_figures(old)
    };
    let path = &old.path;
    let successor = configured.iter().find(|pool| pool.path == *path);
    if successor.is_none() && wanted {
        let sight = disks.look(path);
        if sight.found.id == old.id {
            // Without a name, no class can choose it.
            let message = format!(
                "{path} is no longer configured; its volumes are served, and no new one is made"
            );
            return PoolStatus {
                name: String::new(),
                message: Some(message),
                ..served(&sight)
            };
        }
    }
    if let Some(place) = Some(old)
        .filter(|_| wanted)
        .and_then(|old| disks.search(old))
    {
        return with(
            PoolState::Offline,
            format!(
                "the pool of {path} is at {place}; mount its disk at {}",
                old.mount_point
            ),
        );
    }
    if old.state == PoolState::Replaced {
        return old.clone();
    }
    if !disks.is_mounted(&old.mount_point) {
        return with(PoolState::Offline, not_mounted(old));
    }
    // A pool that no volume names has not been searched for.
    if !successor.is_some_and(is_served) || !all_readable || !wanted {
        return with(
            PoolState::Offline,
            format!("the pool is not at {path} now; mount its disk there and configure it"),
        );
    }
    let remedy = "mount the old disk again, or see `kubectl holdfast recover`";
    let disk = &old.mount_point;
    with(
        PoolState::Replaced,
        format!(
            "the disk at {disk} no longer holds the pool that was at {path}, so its volumes are gone; {remedy}"
        ),
    )
}

fn served(sight: &ObservedPool) -> PoolStatus {
    let mut pool = PoolStatus {
        state: PoolState::Ready,
        ..sight.found.clone()
    };
    if sight.read_only {
        pool.state = PoolState::ReadOnly;
        pool.message = Some(format!(
            "{} at {} is read-only; check the disk and remount it",
            pool.device, pool.mount_point
        ));
    }
    pool
}

fn not_mounted(pool: &PoolStatus) -> String {
    let PoolStatus {
        path,
        mount_point,
        device,
        ..
    } = pool;
    format!(
        "the disk of the pool at {path} (last seen as {device}) is not mounted at {mount_point}; mount it there"
    )
}

/// What stays true of a pool while it is away.
pub fn without_figures(pool: &PoolStatus) -> PoolStatus {
    let (filesystem, found_folders) = Default::default();
    PoolStatus {
        filesystem,
        found_folders,
        total_bytes: 0,
        available_bytes: 0,
        foreign_bytes: 0,
        ..pool.clone()
    }
}

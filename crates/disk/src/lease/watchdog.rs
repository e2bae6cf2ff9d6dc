//! The process that enforces the leases. It outlives the agent, and ends when there are none.

use super::{LEASE, Lease, Leases, STOPPED, WATCHDOG, now};
use crate::os::cgroup::{self, Freezer};
use crate::os::{Host, Result};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

const LOOK_EVERY: Duration = Duration::from_millis(250);
/// On cgroup v1, a killed process ends only while it is thawed. No container starts this fast.
const TIME_TO_DIE: Duration = Duration::from_millis(5);

/// Call it before any thread is started.
pub fn run(host_root: &Path, leases: &Leases) -> Result<()> {
    let host = Host::open(host_root)?;
    cgroup::leave_container(&host)?;
    let own_id = std::process::id();
    leases.write(WATCHDOG, &own_id)?;
    // Kept here too, since a full disk must not keep a pod running.
    let mut stopped = BTreeMap::<String, BTreeSet<PathBuf>>::new();
    for id in leases.ids_with(STOPPED) {
        stopped.insert(
            id.clone(),
            leases.read(&format!("{id}{STOPPED}")).unwrap_or_default(),
        );
    }
    while leases
        .read(WATCHDOG)
        .is_none_or(|in_charge: u32| in_charge == own_id)
    {
        let ids: BTreeSet<String> = leases
            .ids()
            .into_iter()
            .chain(stopped.keys().cloned())
            .collect();
        if ids.is_empty() {
            break;
        }
        for id in ids {
            let frozen = stopped.remove(&id).unwrap_or_default();
            let frozen = enforce(&host, leases, &id, frozen);
            if !frozen.is_empty() {
                stopped.insert(id, frozen);
            }
        }
        std::thread::sleep(LOOK_EVERY);
    }
    Ok(())
}

/// Gives the cgroups that are frozen for the volume afterwards.
fn enforce(
    host: &Host,
    leases: &Leases,
    id: &str,
    mut frozen: BTreeSet<PathBuf>,
) -> BTreeSet<PathBuf> {
    let note = format!("{id}{STOPPED}");
    let lease: Option<Lease> = leases.read(&format!("{id}{LEASE}"));
    let ended = lease.filter(|lease| lease.is_revoked || lease.until <= now());
    if let Some(lease) = &ended {
        let known = frozen.len();
        frozen.extend(cgroup::search(host, &lease.pods).0);
        if frozen.len() > known {
            let _ = leases.write(&note, &frozen);
        }
        // Again and again, as the end of a pause thaws them.
        frozen
            .iter()
            .for_each(|cgroup| drop(Freezer::of(cgroup).switch(true)));
        if lease.is_revoked {
            kill_and_keep_frozen(&frozen);
        }
        return frozen;
    }
    frozen.retain(|cgroup| Freezer::of(cgroup).switch(false).is_err());
    if frozen.is_empty() {
        let _ = std::fs::remove_file(leases.0.join(note));
    }
    frozen
}

/// Until it hears that the pod is deleted, the kubelet starts its containers again, and they must not get to run.
fn kill_and_keep_frozen(cgroups: &BTreeSet<PathBuf>) {
    let switch = |to_frozen| {
        for cgroup in cgroups {
            let _ = Freezer::of(cgroup).switch(to_frozen);
        }
    };
    cgroups.iter().for_each(|cgroup| cgroup::kill_all(cgroup));
    switch(false);
    std::thread::sleep(TIME_TO_DIE);
    switch(true);
}

//! Holds the volumes of one meeting still: keeps new pods off them, pauses their writers, and tells of the pause.

use super::meeting::{NoInstant, Verdict};
use super::source::{Member, Sources};
use holdfast_disk::Writers;
use holdfast_disk::point_in_time::pause::{Ending, Miss};
use holdfast_plan::agent::pause::{self, Limit};
use holdfast_plan::base::object::{Kind, Notice, ObjectRef};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

/// A member that something writes to.
struct Busy {
    limit: Limit,
    is_for_standby: bool,
    writers: Writers,
}

pub fn missed(cause: impl Display) -> NoInstant {
    NoInstant::Missed(format!("the source cannot be read at one instant: {cause}"))
}

pub fn hold(
    sources: &Sources,
    members: &[Member],
    read_all: impl FnOnce(bool) -> Verdict,
) -> Verdict {
    if !members.iter().all(|member| member.is_ready) {
        return Err(NoInstant::NotYet);
    }
    // In one order, for two meetings may share a volume.
    let ids: BTreeSet<&str> = members.iter().map(|member| member.id.as_str()).collect();
    let _locks: Vec<_> = ids
        .iter()
        .map(|id| sources.locks.blocking_lock(id))
        .collect();
    let busy = find_busy(sources, members)?;
    match busy
        .values()
        .map(|busy| busy.limit)
        .min_by_key(|limit| limit.longest)
    {
        Some(limit) => while_paused(sources, &busy, limit, read_all)?,
        None => read_all(false)?,
    }
    // The kubelet mounts some volumes without asking us.
    let held = names_of(&busy);
    let has_newcomer = names_of(&find_busy(sources, members)?)
        .iter()
        .any(|name| !held.contains(name));
    if has_newcomer {
        Err(NoInstant::NotYet)
    } else {
        Ok(())
    }
}

fn find_busy<'a>(
    sources: &Sources,
    members: &'a [Member],
) -> Result<BTreeMap<&'a str, Busy>, NoInstant> {
    let mut busy = BTreeMap::new();
    for Member {
        id,
        limit,
        is_for_standby,
        ..
    } in members
    {
        let writers = sources
            .open(id)
            .map_err(missed)?
            .writers()
            .map_err(missed)?;
        if !matches!(&writers, Writers::Pods(pods) if pods.0.is_empty()) {
            busy.insert(
                id.as_str(),
                Busy {
                    limit: *limit,
                    is_for_standby: *is_for_standby,
                    writers,
                },
            );
        }
    }
    Ok(busy)
}

/// Of the pods, and of the images that are frozen in their place.
fn names_of(busy: &BTreeMap<&str, Busy>) -> Vec<String> {
    let names = |(id, busy): (&&str, &Busy)| match &busy.writers {
        Writers::Pods(pods) => pods.0.clone(),
        Writers::Filesystem(_) => BTreeSet::from([id.to_string()]),
    };
    busy.iter().flat_map(names).collect()
}

fn while_paused(
    sources: &Sources,
    busy: &BTreeMap<&str, Busy>,
    limit: Limit,
    read_all: impl FnOnce(bool) -> Verdict,
) -> Verdict {
    if !limit.allows_a_pause() {
        return Err(NoInstant::Missed(pause::forbidden()));
    }
    let names = names_of(busy);
    sources.respites.reserve(&names)?;
    let writers: Vec<&Writers> = busy.values().map(|busy| &busy.writers).collect();
    let (read, ending) = match sources.freezer.pause(&writers, limit.longest) {
        Ok(pause) => (read_all(true), pause.end()),
        Err(ending) => (Err(NoInstant::NotYet), ending),
    };
    let verdict = match &ending.miss {
        Some(miss @ (Miss::RanOut | Miss::NotStopped)) => {
            Err(missed(format_args!("{miss}, and {}", limit.remedy())))
        }
        Some(miss) => Err(missed(miss)),
        None => read,
    };
    let respite = limit.respite(ending.length, verdict.is_err());
    // A short wait for the next pause must not count as another miss.
    let answer = verdict.clone().err().filter(|_| pause::is_long(respite));
    sources
        .respites
        .grant(&names, respite, answer.unwrap_or(NoInstant::NotYet));
    if !ending.length.is_zero() {
        sources.freezer.count(ending.length, verdict.is_ok());
        busy.iter()
            .for_each(|(id, busy)| tell(sources, id, busy.is_for_standby, &ending, &verdict));
    }
    verdict
}

fn tell(sources: &Sources, id: &str, is_for_standby: bool, ending: &Ending, verdict: &Verdict) {
    let Some(claim) = sources
        .objects
        .volume(id)
        .and_then(|volume| volume.spec.claim.clone())
    else {
        return;
    };
    let about = ObjectRef::new(Kind::Claim, &claim.namespace, &claim.name, &claim.uid);
    let seconds = ending.length.as_secs_f64();
    // A notice that repeats an earlier one is not posted again. A standby's pauses are many, so they are meant to.
    let paused = match [0.1, 0.5, 2.5].into_iter().find(|bound| seconds < *bound) {
        Some(bound) if is_for_standby => {
            format!("its writers were paused for under {bound} s for its standby")
        }
        None if is_for_standby => {
            format!("its writers were paused for {seconds:.0} s for its standby")
        }
        _ => format!(
            "its writers were paused for {seconds:.3} s, until {:.0}",
            jiff::Timestamp::now()
        ),
    };
    sources.events.post(match verdict {
        Err(NoInstant::Missed(why)) => {
            Notice::warning(about, "PauseMissed", format!("{paused}, but {why}"))
        }
        _ => Notice::normal(about, "Paused", format!("{paused}, to copy one instant")),
    });
}

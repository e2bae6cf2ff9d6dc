//! New claims from backups: one group on request, or every claim that a target knows of.

use super::catalog::{self, Standing};
use super::source;
use crate::base::object::{Key, Kind};
use crate::base::refusal::Refusal;
use crate::base::{names, quantity};
use crate::engine::{Guard, Step, Write};
use crate::model::{Backup, By, Claim, View, World};
use crate::refusal;
use crate::rules::claim_details::access_modes;
use crate::rules::lineage::DataCopy;
pub use crate::rules::rebuild::Action;
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};

const RIVALS: &str =
    "two clusters have backed up a claim of this name; restore a backup by its name";

pub struct Item<'a> {
    pub claim: Key,
    /// The backup that it is to get, or else its newest.
    pub backup: &'a Backup,
    pub action: Action,
    pub note: String,
}

/// The newest whole one of `all`, which are of claims of one name. Of two clusters' claims, only this one's counts.
pub fn choose<'a>(world: &World, all: &[&'a Backup]) -> Result<&'a Backup, Refusal> {
    let newest_of = |backups: &[&'a Backup]| backups.iter().copied().max_by_key(|it| it.taken_at());
    let newest =
        newest_of(all).ok_or("it has no such backup; see `kubectl holdfast backup list`")?;
    let mut candidates = all.to_vec();
    if has_rival(newest, all) {
        candidates.retain(|backup| !backup.spec.foreign);
    }
    let newest = newest_of(&candidates).ok_or(RIVALS)?;
    candidates.retain(|backup| catalog::is_whole(world, backup));
    let chosen = newest_of(&candidates).unwrap_or(newest);
    catalog::check_whole(world, chosen).map(|()| chosen)
}

/// The names for a group's claims, if the first is to be called `wanted`.
pub fn new_names(former: &[&str], wanted: Option<&str>) -> Result<Vec<String>, Refusal> {
    const LONGEST_NAME: usize = 253;
    let (Some(wanted), [first, others @ ..]) = (wanted, former) else {
        return Ok(former.iter().copied().map(String::from).collect());
    };
    let mut names = vec![wanted.to_string()];
    for other in others {
        let name = renamed_like(first, wanted, other);
        if name.len() > LONGEST_NAME || names.contains(&name) {
            return Err(refusal!(
                "claim {other} of its group cannot be called {name}; choose another name with --claim"
            ));
        }
        names.push(name);
    }
    Ok(names)
}

/// Changes `other` as `from` was changed to `to`.
fn renamed_like(from: &str, to: &str, other: &str) -> String {
    if let Some((before, after)) = to.split_once(from) {
        return format!("{before}{other}{after}");
    }
    // A StatefulSet's claims are a template's name and then the pod's.
    let for_another_pod = from.match_indices('-').find_map(|(at, _)| {
        let (template, pod) = from.split_at(at);
        let new_pod = to.strip_prefix(template).filter(|it| it.starts_with('-'))?;
        Some(format!("{}{new_pod}", other.strip_suffix(pod)?))
    });
    for_another_pod.unwrap_or_else(|| format!("{to}-{other}"))
}

/// Has the claim of this name filled from the backup: a new one, or one that still waits for its pod.
pub fn restore(
    world: &World,
    backup: &Backup,
    key: &Key,
    class: Option<&str>,
) -> Result<Step, Refusal> {
    catalog::check_whole(world, backup)?;
    let record = backup.record();
    if let Some(claim) = world.claims.get(key) {
        check_fillable(world, backup, claim)?;
        let step = Step::from(source::grant(backup, key)).guard(Guard::unchanged(claim));
        if claim.source.is_some() {
            return Ok(step);
        }
        // A data source cannot be added. With this mark, the claim still waits if its backup goes.
        return Ok(step.write(Write::annotate(
            claim,
            json!({names::FILL_FROM: backup.name()}),
        )));
    }
    let class = class
        .or(record.storage_class.as_deref())
        .unwrap_or_default();
    check_class(world, class)?;
    let size = record.size_bytes.max(source::least_size(record));
    let mut claim = json!({
        "metadata": {"namespace": key.namespace, "name": key.name},
        "spec": {
            "accessModes": access_modes(&record.claim_details),
            "storageClassName": class,
            "volumeMode": if record.block { "Block" } else { "Filesystem" },
            "resources": {"requests": {"storage": quantity::exact(size)}},
            "dataSourceRef": source::reference(backup),
        },
    });
    // Under another name, its labels could make an operator take it for one of its own.
    if key.name == record.claim.name {
        claim["metadata"]["labels"] = json!(record.claim_details.labels);
        claim["metadata"]["annotations"] = json!(record.claim_details.annotations);
    }
    let step = Step::from(source::grant(backup, key));
    Ok(step.write(Write::create(Kind::Claim, claim)))
}

/// Kubernetes binds a claim to a free PV of its class whatever its data source, and the pod would start empty.
fn check_class(world: &World, name: &str) -> Result<(), Refusal> {
    let class = world.classes.named(name);
    let class = class.ok_or_else(|| {
        refusal!("there is no StorageClass {name:?}; create it, or name another with --class")
    })?;
    let has_free_pvs = world.pvs.find(By::AvailableClass, name).next().is_some();
    if has_free_pvs || class.provisioner != names::DRIVER {
        return Err(refusal!(
            "StorageClass {name} would not fill the claim; name one of Holdfast's pools' with --class"
        ));
    }
    Ok(())
}

fn has_asked_for(claim: &Claim, backup: &Backup) -> bool {
    source::stored_named_by(claim) == Some(backup.name())
}

fn check_fillable(world: &World, backup: &Backup, claim: &Claim) -> Result<(), Refusal> {
    let is_unbound = claim.is_pending() && world.pv_of(claim).is_none();
    let is_waiting = claim.source.is_none()
        && claim.selected_node().is_none()
        && world.pods_using(claim.key()).next().is_none()
        && world
            .class_of(claim)
            .is_some_and(|class| class.waits_for_consumer());
    if !is_unbound || !is_waiting && !has_asked_for(claim, backup) {
        return Err(refusal!(
            "claim {} exists; choose another name with --claim, or use --in-place",
            claim.key()
        ));
    }
    if claim.block != backup.record().block {
        return Err(refusal!(
            "claim {} has another volumeMode; delete the claim, or choose another name",
            claim.key()
        ));
    }
    check_class(world, claim.class.as_deref().unwrap_or_default())
}

/// One item for each claim's name among `backups`. A claim that has its own data still is left out without a word.
pub fn plan<'a>(world: &'a World, backups: &[&'a Backup], class: Option<&str>) -> Vec<Item<'a>> {
    let mut by_claim: BTreeMap<Key, Vec<&Backup>> = BTreeMap::new();
    for &backup in backups {
        if catalog::standing(world, backup) != Standing::Deleting {
            by_claim.entry(backup.claim_key()).or_default().push(backup);
        }
    }
    let mut items: Vec<Item> = by_claim
        .into_iter()
        .filter_map(|(claim, all)| judge(world, claim, &all, class))
        .collect();
    let is_going = |item: &Item| matches!(item.action, Action::Create | Action::Fill);
    let going: BTreeSet<&str> = items
        .iter()
        .filter(|item| is_going(item))
        .map(|item| item.backup.name())
        .collect();
    for item in items.iter_mut().filter(|item| is_going(item)) {
        let is_left = |other: &&Backup| {
            let has_it = world
                .claims
                .get(&other.claim_key())
                .is_some_and(|claim| has_asked_for(claim, other));
            !going.contains(other.name()) && !has_it && !other.spec.claim_deleted
        };
        if let Some(other) = catalog::group(world, item.backup).into_iter().find(is_left) {
            item.action = Action::Blocked;
            item.note = format!(
                "it was backed up with claim {}, which would not get the same instant; restore a backup by its name",
                other.record().claim.name
            );
        }
    }
    items
}

fn judge<'a>(
    world: &'a World,
    key: Key,
    all: &[&'a Backup],
    class: Option<&str>,
) -> Option<Item<'a>> {
    let rank = |backup: &&Backup| {
        (
            catalog::standing(world, backup) != Standing::Partial,
            backup.taken_at(),
        )
    };
    let newest = all.iter().copied().max_by_key(rank)?;
    let claim = world.claims.get(&key);
    let has_its_data = |claim: &Claim| {
        let is_its_own = newest.record().claim.uid == claim.meta.uid;
        is_its_own || has_asked_for(claim, newest) && !claim.is_pending()
    };
    if claim.is_some_and(has_its_data) {
        return None;
    }
    let in_trash = world
        .volumes
        .find(By::Claim, &key.to_string())
        .find(|volume| {
            DataCopy::from(*volume).is_last_in_trash() && !volume.spec.was_deleted_on_purpose()
        });
    let (action, note) = if newest.spec.claim_deleted {
        (Action::LeaveOut, "it had been deleted on purpose".into())
    } else if has_rival(newest, all) {
        (Action::Blocked, RIVALS.into())
    } else if let Some(volume) = in_trash {
        let note = format!(
            "volume {} in the trash may be newer; see `kubectl holdfast trash restore`",
            volume.name()
        );
        (Action::Choose, note)
    } else {
        match (restore(world, newest, &key, class), claim) {
            (Ok(_), None) => (Action::Create, String::new()),
            (Ok(_), Some(_)) => (Action::Fill, String::new()),
            (Err(why), Some(_)) if catalog::is_whole(world, newest) => (Action::Choose, why.into()),
            (Err(why), _) => (Action::Blocked, why.into()),
        }
    };
    Some(Item {
        claim: key,
        backup: newest,
        action,
        note,
    })
}

/// Another cluster went on backing up its own claim after this one's first backup.
fn has_rival(newest: &Backup, all: &[&Backup]) -> bool {
    let (own, others): (Vec<&Backup>, Vec<&Backup>) = all
        .iter()
        .partition(|it| it.record().cluster == newest.record().cluster);
    let began = own.into_iter().map(Backup::taken_at).min();
    others.into_iter().map(Backup::taken_at).max() > began
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rest_of_a_group_is_renamed_as_its_first_claim_was() {
        for (former, wanted, other) in [
            (["data", "wal"], "data", "wal"),
            (["data", "wal"], "old-data-2", "old-wal-2"),
            (["data", "wal"], "copy", "copy-wal"),
            (["pg-data-db-0", "wal-db-0"], "pg-data-test-3", "wal-test-3"),
        ] {
            assert_eq!(new_names(&former, Some(wanted)).unwrap(), [wanted, other]);
        }
        assert!(new_names(&["data", "wal"], Some(&"a".repeat(253))).is_err());
    }
}

//! `kubectl holdfast trash restore --all`: which copy each claim that the disks know of is to get.

use super::restore::entries;
use crate::base::object::Key;
use crate::base::text::some_of;
use crate::model::{View, Volume, World};
use crate::rules::lineage::{self, DataCopy};
pub use crate::rules::rebuild::Action;
use std::collections::BTreeMap;

pub struct Item<'a> {
    pub claim: Key,
    /// The copy that it is to get, or else one of those that it has.
    pub volume: &'a Volume,
    pub action: Action,
    pub note: String,
}

/// One item for each claim that has copies in the trash, unless they are only what it has left behind.
pub fn plan<'a>(world: &'a World, namespace: Option<&str>) -> Vec<Item<'a>> {
    let mut by_claim: BTreeMap<Key, Vec<&Volume>> = BTreeMap::new();
    for volume in entries(world, namespace) {
        let is_free = volume.spec.snapshot().is_none() && world.pv_naming(volume).is_none();
        if let Some(claim) = DataCopy::from(volume).claim_key()
            && is_free
        {
            by_claim.entry(claim).or_default().push(volume);
        }
    }
    by_claim
        .into_iter()
        .filter_map(|(claim, copies)| judge(world, claim, &copies))
        .collect()
}

fn judge<'a>(world: &'a World, key: Key, copies: &[&'a Volume]) -> Option<Item<'a>> {
    let claim = world.claims.get(&key);
    let present = claim.and_then(|claim| world.pv_of(claim));
    let item = |volume, action, note: String| {
        Some(Item {
            claim: key.clone(),
            volume,
            action,
            note,
        })
    };

    if let Some(unread) = copies
        .iter()
        .find(|copy| copy.spec.lineage().unread || copy.is_ahead())
    {
        let note = format!(
            "the agent on {} has yet to read its record; try again",
            unread.spec.node
        );
        return item(unread, Action::Blocked, note);
    }
    let candidates = candidates(copies, present.is_some());
    let Some(newest) = lineage::newest(&candidates) else {
        if let Some(first) = candidates.first() {
            let ids: Vec<&str> = candidates.iter().map(|copy| copy.id).collect();
            let note = format!(
                "none of {} descends from the others; restore one by its id",
                some_of(&ids)
            );
            return item(world.volumes.named(first.id)?, Action::Blocked, note);
        }
        let (volume, action, note) = why_none(world, copies)?;
        return item(volume, action, note).filter(|_| present.is_none());
    };
    let volume = world.volumes.named(newest.id)?;
    if !newest.is_whole() {
        return item(
            volume,
            Action::Blocked,
            format!("its newest copy cannot be used: {}", volume.message()),
        );
    }
    match present {
        Some(pv) => {
            let note = format!(
                "the claim has another volume, PV {}, made at {:.0}",
                pv.name(),
                pv.meta.created
            );
            item(volume, Action::Choose, note)
        }
        None if claim.is_some() => item(volume, Action::Fill, String::new()),
        None => item(volume, Action::Create, String::new()),
    }
}

/// The copies that nothing has replaced and nobody has deleted. A blank one counts only if there is no other.
fn candidates<'a>(copies: &[&'a Volume], has_volume: bool) -> Vec<DataCopy<'a>> {
    let mut wanted: Vec<DataCopy> = copies.iter().map(|copy| DataCopy::from(*copy)).collect();
    let has_data = has_volume
        || wanted
            .iter()
            .any(|copy| copy.holds_data() && !is_unwanted(*copy));
    wanted.retain(|copy| copy.is_current() && !is_unwanted(*copy));
    if has_data {
        wanted.retain(|copy| copy.holds_data());
    } else {
        wanted.truncate(1);
    }
    wanted
}

fn is_ephemeral(copy: DataCopy) -> bool {
    copy.spec
        .claim_details
        .as_ref()
        .is_some_and(|details| details.ephemeral)
}

fn is_unwanted(copy: DataCopy) -> bool {
    copy.spec.was_deleted_on_purpose() || copy.spec.fate().has_erase_order() || is_ephemeral(copy)
}

fn why_none<'a>(world: &'a World, copies: &[&'a Volume]) -> Option<(&'a Volume, Action, String)> {
    let find =
        |test: fn(DataCopy) -> bool| copies.iter().copied().find(|copy| test((*copy).into()));
    let is_missed = |copy: DataCopy| {
        !is_unwanted(copy)
            && copy
                .spec
                .fate()
                .trash()
                .is_some_and(|trash| !trash.unexplained)
    };
    if let Some(volume) = find(is_missed)
        && !was_deleted_since(world, volume)
    {
        let whereabouts =
            lineage::whereabouts(volume.into(), &lineage::newer_copies(world, volume));
        let note = format!(
            "only an old or unfinished copy is here: {whereabouts}; restore it by its id if you want it"
        );
        return Some((volume, Action::Blocked, note));
    }
    let (volume, note) = if let Some(volume) = find(is_ephemeral) {
        (volume, "it was made for one pod, and ended with it")
    } else if let Some(volume) = find(is_unwanted) {
        (volume, "it had been deleted on purpose")
    } else {
        (
            *copies.first()?,
            "an earlier release had put it in the trash; restore it by its id if you want it",
        )
    };
    Some((volume, Action::LeaveOut, note.into()))
}

/// The copy that took this one's place is here too, and nobody wants that.
fn was_deleted_since(world: &World, old: &Volume) -> bool {
    let mut others = lineage::siblings(world, old)
        .into_iter()
        .map(DataCopy::from);
    others.any(|other| is_unwanted(other) && !other.spec.is_superseded())
}

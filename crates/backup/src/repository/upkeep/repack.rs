//! Choosing the packs that stay, and moving what is needed out of the others.

use super::copier::Copier;
use super::survey::{Packs, Survey};
use crate::error::{Error, Result};
use crate::id::Id;
use crate::repository::format::blob::{Blob, BlobKind};
use crate::repository::format::pack;
use crate::repository::index::Standing;
use crate::repository::table::Entry;
use std::collections::HashSet;

/// Each small backup leaves small packs. They are merged once there are many.
const SMALL_PACK: u64 = 1 << 20;
const MOST_SMALL_PACKS: usize = 32;

/// Retires every pack but those that are sound and well used. Returns the packs in which a needed blob was bad.
pub fn repack(survey: &mut Survey) -> Result<Packs> {
    let used = used_bytes(survey);
    for number in survey.numbers() {
        let state = survey.index.pack(number);
        let is_gone = state.standing == Standing::Unlisted && state.size.is_none();
        if used[number as usize] == 0 && !is_gone {
            survey.retire(number);
        }
    }
    let sources = worth_repacking(survey, &used);
    let bad = match copy_needed(survey, &sources) {
        // Deleting the unused packs may make the room.
        Err(Error::Full(_)) => return Ok(Packs::new()),
        other => other?,
    };
    (&sources - &bad)
        .into_iter()
        .for_each(|number| survey.retire(number));
    Ok(bad)
}

/// For each pack. A blob with several sound copies counts only in the pack that has most that is needed.
fn used_bytes(survey: &Survey) -> Vec<u64> {
    let is_candidate = |entry: &&Entry| entry.is_needed && survey.is_sound(entry.pack);
    let candidates = || survey.index.table.iter().filter(is_candidate);
    let mut needed = vec![0; survey.index.packs.len()];
    for entry in candidates() {
        needed[entry.pack as usize] += pack::share(&entry.blob());
    }
    let rank = |entry: &&Entry| {
        let state = survey.index.pack(entry.pack);
        let bytes = needed[entry.pack as usize];
        (
            100 * bytes / state.indexed_size,
            bytes,
            state.id,
            entry.blob().offset,
        )
    };
    let mut used = vec![0; needed.len()];
    for entry in candidates() {
        let copies = survey.index.table.copies(entry.kind, entry.id);
        if copies.filter(is_candidate).max_by_key(rank) == Some(entry) {
            used[entry.pack as usize] += pack::share(&entry.blob());
        }
    }
    used
}

fn worth_repacking(survey: &Survey, used: &[u64]) -> Packs {
    let size = |number: &u32| survey.index.pack(*number).indexed_size;
    let sound = || survey.numbers().filter(|number| survey.is_sound(*number));
    let is_mostly_unused =
        |number: &u32| 2 * used[*number as usize] < size(number) - pack::EMPTY_SIZE;
    let mut sources: Packs = sound().filter(is_mostly_unused).collect();
    let mut blobs = vec![0; used.len()];
    for entry in survey.index.table.iter() {
        blobs[entry.pack as usize] += 1;
    }
    let has_room = |number: &u32| blobs[*number as usize] < pack::FULL_BLOBS / 2;
    let is_small = |number: &u32| size(number) < SMALL_PACK && has_room(number);
    let small: Packs = sound().filter(is_small).collect();
    if small.len() > MOST_SMALL_PACKS {
        sources.extend(small);
    }
    sources
}

fn copy_needed(survey: &mut Survey, sources: &Packs) -> Result<Packs> {
    let mut copier = Copier::default();
    let mut copied: HashSet<(BlobKind, Id)> = HashSet::new();
    let mut bad = Packs::new();
    survey.for_each_pack(sources, |survey, number, mut blobs| {
        blobs.retain(|blob| must_move(survey, blob, sources));
        let bytes = survey.read_pack(number)?;
        for blob in &blobs {
            if copied.contains(&(blob.kind, blob.id)) {
                continue;
            }
            if !copier.copy(survey, blob, &bytes)? {
                bad.insert(number);
            } else if survey.index.table.copies(blob.kind, blob.id).count() > 1 {
                copied.insert((blob.kind, blob.id));
            }
        }
        Ok(())
    })?;
    copier.finish(survey)?;
    Ok(bad)
}

fn must_move(survey: &Survey, blob: &Blob, sources: &Packs) -> bool {
    let copies = || survey.index.table.copies(blob.kind, blob.id);
    let stays = |copy: &Entry| survey.is_sound(copy.pack) && !sources.contains(&copy.pack);
    copies().any(|copy| copy.is_needed) && !copies().any(stays)
}

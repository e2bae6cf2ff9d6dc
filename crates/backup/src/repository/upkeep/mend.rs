//! Reading packs in full, and making the index agree with what is found.

use super::copier::{Copier, good_bytes};
use super::save::save;
use super::survey::{Packs, Survey};
use crate::error::Result;
use crate::id::Id;
use crate::repository::format::blob::Blob;
use crate::repository::format::pack;
use crate::repository::index::Standing;

/// Examines the packs, and then any others that may have a needed blob that no sound pack has.
///
/// A good pack becomes live. A bad one waits for deletion, and its good blobs go into a new one.
pub fn mend(survey: &mut Survey, packs: &Packs) -> Result<()> {
    let mut has_changed = examine_all(survey, packs)?;
    has_changed |= examine_all(survey, &survey.last_resorts())?;
    if has_changed {
        save(survey)?;
        survey.mark()?;
    }
    Ok(())
}

fn examine_all(survey: &mut Survey, packs: &Packs) -> Result<bool> {
    let mut has_changed = false;
    survey.for_each_pack(&(packs - &survey.examined), |survey, number, blobs| {
        has_changed |= examine(survey, number, &blobs)?;
        Ok(())
    })?;
    Ok(has_changed)
}

/// Returns whether the index changed.
fn examine(survey: &mut Survey, number: u32, listed: &[Blob]) -> Result<bool> {
    let before = *survey.index.pack(number);
    let bytes = survey.read_pack(number)?;
    survey.examined.insert(number);
    let header = pack::header_in(&survey.key, &bytes)
        .filter(|header| header == listed || survey.index.has_room_for(header));
    let is_corrected = header.as_ref().is_some_and(|header| header != listed);
    let blobs = header.as_deref().unwrap_or(listed);
    if is_corrected {
        correct(survey, number, blobs);
    }
    let is_good = header.is_some()
        && Id::of(&bytes) == before.id
        && blobs
            .iter()
            .all(|blob| good_bytes(survey, blob, &bytes).is_some());
    if is_good {
        survey.index.packs[number as usize].standing = Standing::Live;
        return Ok(is_corrected || !before.is_sound());
    }
    survey.retire(number);
    let mut has_copied = false;
    let mut copier = Copier::default();
    for blob in blobs {
        // Another copy does not excuse a pack that was relied on, as that one may be bad too.
        if before.is_sound() || !survey.index.has(blob.kind, blob.id) {
            has_copied |= copier.copy(survey, blob, &bytes)?;
        }
    }
    copier.finish(survey)?;
    Ok(is_corrected || has_copied || survey.index.pack(number).standing != before.standing)
}

/// The pack's own header outranks the index files.
fn correct(survey: &mut Survey, number: u32, blobs: &[Blob]) {
    survey.index.replace_blobs(number, blobs);
    survey.corrected.insert(number);
}

//! Copying blobs into new packs, as they are sealed.

use super::survey::Survey;
use crate::error::{Error, Result};
use crate::repository::format::blob::Blob;
use crate::repository::format::layout::Folder;
use crate::repository::format::pack::Pack;
use std::mem;

#[derive(Default)]
pub struct Copier {
    /// One for each kind.
    filling: [Pack; 2],
}

impl Copier {
    /// Copies the blob out of its pack's bytes. Returns false if it is bad there.
    pub fn copy(&mut self, survey: &mut Survey, blob: &Blob, from: &[u8]) -> Result<bool> {
        let Some(sealed) = good_bytes(survey, blob, from) else {
            return Ok(false);
        };
        let pack = &mut self.filling[blob.kind as usize];
        pack.push(*blob, sealed);
        if pack.is_full() {
            send(survey, mem::take(pack))?;
        }
        Ok(true)
    }

    pub fn finish(self, survey: &mut Survey) -> Result<()> {
        let mut started = self
            .filling
            .into_iter()
            .filter(|pack| !pack.blobs.is_empty());
        started.try_for_each(|pack| send(survey, pack))
    }
}

pub fn good_bytes<'a>(survey: &Survey, blob: &Blob, pack: &'a [u8]) -> Option<&'a [u8]> {
    let sealed = blob.within(pack, 0)?;
    blob.open(&survey.key, sealed).map(|_| sealed)
}

fn send(survey: &mut Survey, mut pack: Pack) -> Result<()> {
    if !survey.index.has_room_for(&pack.blobs) {
        return Err(Error::Full(
            "the repository's index is full. Delete some of its backups, and wait for a prune"
                .into(),
        ));
    }
    pack.finish(&survey.key)?;
    let id = Folder::Data.write(&*survey.store, &pack.bytes)?;
    survey.index.add_pack(id, &pack.blobs);
    let table = &mut survey.index.table;
    for blob in &pack.blobs {
        if table.copies(blob.kind, blob.id).any(|copy| copy.is_needed) {
            table.mark(blob.kind, blob.id);
        }
    }
    Ok(())
}

//! Reading a backup back.

use super::mend::mend;
use super::survey::Survey;
use crate::error::Result;
use crate::repository::format::layout::Folder;
use crate::repository::index::Standing;

/// Returns the bytes that were read.
pub fn verify(mut survey: Survey) -> Result<u64> {
    let damaged_files = std::mem::take(&mut survey.index.damaged_files);
    if !damaged_files.is_empty() {
        // Other snapshots may need what those files listed.
        let unlisted = survey.packs_where(Standing::Unlisted);
        mend(&mut survey, &unlisted)?;
    }
    // Mending may uncover more of the tree. No pack is examined twice, so this ends.
    loop {
        let before = survey.examined.len();
        let live =
            survey.packs_holding(|entry| survey.index.pack(entry.pack).standing == Standing::Live);
        mend(&mut survey, &live)?;
        if survey.examined.len() == before {
            break;
        }
    }
    for (id, _) in damaged_files {
        survey.store.delete(&Folder::Index.path(id))?;
    }
    let damage = survey.unreadable_tree.or(survey.lack);
    damage.map_or(Ok(survey.read_bytes), Err)
}

//! Bringing the index files in line with the index in memory.

use super::survey::{Packs, Survey};
use crate::error::Result;
use crate::repository::format::document;
use crate::repository::format::index_file::{IndexFile, ListedPack};
use crate::repository::format::layout::Folder;
use crate::repository::index::{FileState, Standing};
use std::mem;

/// Files with fewer lines are merged.
const SMALL_FILE: usize = 10_000;

/// Afterwards each pack is in one file, or in none if it is unlisted.
pub fn save(survey: &mut Survey) -> Result<()> {
    let mut to_list: Packs = survey.numbers().collect();
    to_list = &to_list - &survey.packs_where(Standing::Unlisted);
    let mut replaced = Vec::new();
    let mut small = Vec::new();
    for file in mem::take(&mut survey.index.files) {
        if !is_true(survey, &file, &to_list) {
            replaced.push(file);
            continue;
        }
        for (number, _) in &file.packs {
            to_list.remove(number);
        }
        if file.lines < SMALL_FILE {
            small.push(file);
        } else {
            survey.index.files.push(file);
        }
    }
    if small.len() == 1 && to_list.is_empty() {
        survey.index.files.append(&mut small);
    }
    for file in small {
        to_list.extend(file.packs.iter().map(|(number, _)| number));
        replaced.push(file);
    }
    write_files(survey, &to_list)?;
    survey.corrected.clear();
    for file in replaced {
        survey.store.delete(&Folder::Index.path(file.id))?;
    }
    Ok(())
}

/// All that the file says still holds, and no file that stays says any of it.
fn is_true(survey: &Survey, file: &FileState, to_list: &Packs) -> bool {
    file.packs.iter().all(|(number, standing)| {
        to_list.contains(number)
            && survey.index.pack(*number).standing == *standing
            && !survey.corrected.contains(number)
    })
}

fn write_files(survey: &mut Survey, packs: &Packs) -> Result<()> {
    let mut draft = Draft::default();
    survey.for_each_pack(packs, |survey, number, blobs| {
        let state = survey.index.pack(number);
        let (list, time) = match state.standing {
            Standing::Waiting(since) => (&mut draft.file.packs_to_delete, Some(since)),
            _ => (&mut draft.file.packs, None),
        };
        let id = state.id;
        list.push(ListedPack { id, blobs, time });
        draft.packs.push((number, state.standing));
        if draft.file.is_full() {
            mem::take(&mut draft).write(survey)?;
        }
        Ok(())
    })?;
    draft.write(survey)
}

#[derive(Default)]
struct Draft {
    file: IndexFile,
    packs: Vec<(u32, Standing)>,
}

impl Draft {
    fn write(self, survey: &mut Survey) -> Result<()> {
        if self.packs.is_empty() {
            return Ok(());
        }
        let bytes = document::encode(&survey.key, &self.file)?;
        let id = Folder::Index.write(&*survey.store, &bytes)?;
        survey.index.files.push(FileState {
            id,
            packs: self.packs,
            lines: self.file.lines(),
        });
        Ok(())
    }
}

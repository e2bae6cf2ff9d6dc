//! Freeing the space of what no snapshot needs.

use super::mend::mend;
use super::repack::repack;
use super::save::save;
use super::survey::{Packs, Survey};
use crate::error::{Error, Result};
use crate::id::Id;
use crate::repository::format::layout::Folder;
use crate::repository::format::pack;
use crate::repository::index::Standing;
use crate::store::path::{self, TEMPORARY};
use jiff::Timestamp;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pruned {
    /// By how much the repository shrank.
    pub freed_bytes: u64,
    /// When the first of the packs that wait may be deleted.
    pub next_due: Option<Timestamp>,
}

/// The survey's roots are the trees of `snapshots`, which are all there are.
pub fn prune(survey: Survey, snapshots: &[Id], delay: Duration) -> Result<Pruned> {
    if let Some((id, _)) = survey.index.damaged_files.first() {
        return Err(Error::Failed(format!(
            "{} is damaged, so nothing was pruned. Verify a backup of this volume, which replaces that file",
            Folder::Index.path(*id)
        )));
    }
    let mut prune = Prune {
        survey,
        snapshots,
        delay,
    };
    prune.check_trees()?;
    let before = prune.delete_leftovers()?;
    // This comes before any write, so that it works on a full store.
    prune.delete_due()?;
    let bad = repack(&mut prune.survey)?;
    mend(&mut prune.survey, &bad)?;
    save(&mut prune.survey)?;
    prune.delete_due()?;
    save(&mut prune.survey)?;
    let after = prune.survey.store.list("")?;
    Ok(Pruned {
        freed_bytes: before.saturating_sub(after.iter().map(|object| object.size).sum()),
        next_due: prune.deletable().into_iter().map(|(_, due)| due).min(),
    })
}

struct Prune<'a> {
    survey: Survey,
    snapshots: &'a [Id],
    delay: Duration,
}

impl Prune<'_> {
    fn check_trees(&self) -> Result<()> {
        self.survey.unreadable_tree.clone().map_or(Ok(()), Err)
    }

    /// Removes half-written files. Returns the repository's size with them.
    fn delete_leftovers(&self) -> Result<u64> {
        let objects = self.survey.store.list("")?;
        for object in &objects {
            if path::split(&object.path).1.starts_with(TEMPORARY) {
                self.survey.store.delete(&object.path)?;
            }
        }
        Ok(objects.iter().map(|object| object.size).sum())
    }

    /// Each pack that waits must do so in the index files too, and be live in none.
    fn delete_due(&mut self) -> Result<()> {
        let due = self.due();
        let successors = self.successors(&due);
        mend(&mut self.survey, &successors)?;
        self.check_trees()?;
        let due = &due & &self.due();
        if !due.is_empty() {
            self.check_no_new_snapshot()?;
        }
        for number in &due {
            let state = &mut self.survey.index.packs[*number as usize];
            self.survey.store.delete(&state.path())?;
            state.size = None;
            state.standing = Standing::Unlisted;
        }
        let table = self.survey.index.table.settle();
        table.retain(|entry| !due.contains(&entry.pack));
        Ok(())
    }

    /// The sound packs with needed blobs that are also in `due`. They must read back before those copies go.
    fn successors(&self, due: &Packs) -> Packs {
        let survey = &self.survey;
        survey.packs_holding(|entry| {
            let mut copies = survey.index.table.copies(entry.kind, entry.id);
            survey.is_sound(entry.pack) && copies.any(|copy| due.contains(&copy.pack))
        })
    }

    fn due(&self) -> Packs {
        let deletable = self.deletable().into_iter();
        let due = deletable.filter(|(_, due)| *due <= self.survey.now);
        due.map(|(number, _)| number).collect()
    }

    /// The packs that wait, each with its time. One that may hold the last trace of a needed blob stays.
    fn deletable(&self) -> Vec<(u32, Timestamp)> {
        let last_resorts = self.survey.last_resorts();
        let due = |number: u32| {
            let state = self.survey.index.pack(number);
            let Standing::Waiting(since) = state.standing else {
                return None;
            };
            let is_unknown = state.indexed_size == pack::EMPTY_SIZE;
            if last_resorts.contains(&number) || (is_unknown && self.survey.lack.is_some()) {
                return None;
            }
            Some((number, since.checked_add(self.delay).ok()?))
        };
        self.survey.numbers().filter_map(due).collect()
    }

    /// Another cluster may use the same target by mistake.
    fn check_no_new_snapshot(&self) -> Result<()> {
        let listed = Folder::Snapshots.list(&*self.survey.store)?;
        match listed.iter().find(|(id, _)| !self.snapshots.contains(id)) {
            None => Ok(()),
            Some((id, _)) => Err(Error::Unavailable(format!(
                "snapshot {} appeared during a prune, which stopped. Check that no other program writes to this repository",
                id.short()
            ))),
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::repository::format::blob::Blob;
    use crate::repository::format::document;
    use crate::repository::format::index_file::{IndexFile, ListedPack};
    use crate::repository::format::layout::Folder;
    use crate::repository::format::pack::Pack;
    use crate::repository::upkeep::Survey;
    use crate::repository::{BlobKind, Blobs};
    use crate::testing::empty_repository;
    use jiff::Timestamp;
    use std::time::Duration;

    #[test]
    fn a_padded_copy_does_not_displace_the_real_one() {
        let (_folder, store, key) = empty_repository();
        let plain = vec![7; 1000];
        let blobs = Blobs::open(store.clone(), &key).unwrap();
        let id = blobs.add(BlobKind::Data, plain.clone()).unwrap();
        let tree = serde_json::json!({"nodes": [{"content": [id]}]});
        let tree = blobs.add(BlobKind::Tree, tree.to_string().into()).unwrap();
        blobs.flush().unwrap();

        let padding = BlobKind::Data.largest();
        let mut padded = zstd::bulk::compress(&plain, 0).unwrap();
        padded.extend(zstd::zstd_safe::MAGIC_SKIPPABLE_START.to_le_bytes());
        padded.extend((padding as u32).to_le_bytes());
        padded.resize(padded.len() + padding, 0);
        let sealed = key.seal(&padded).unwrap();
        let blob = Blob {
            id,
            kind: BlobKind::Data,
            offset: 0,
            length: sealed.len() as u32,
            uncompressed_length: plain.len() as u32,
        };
        assert!(blob.open(&key, &sealed).is_none());
        let mut pack = Pack::default();
        pack.push(blob, &sealed);
        pack.finish(&key).unwrap();
        let pack = Folder::Data.write(&*store, &pack.bytes).unwrap();
        let file = IndexFile {
            packs: vec![ListedPack {
                id: pack,
                blobs: vec![blob],
                time: None,
            }],
            ..IndexFile::default()
        };
        Folder::Index
            .write(&*store, &document::encode(&key, &file).unwrap())
            .unwrap();

        let survey = Survey::take(store.clone(), key.clone(), vec![tree], Timestamp::now());
        super::prune(survey.unwrap(), &[], Duration::ZERO).unwrap();
        assert!(Folder::Data.read(&*store, pack).is_err());
        let blobs = Blobs::open(store, &key).unwrap();
        assert_eq!(blobs.read(BlobKind::Data, id), Ok(plain));
    }
}

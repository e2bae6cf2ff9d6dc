//! A repository as the controller sees it. Only the controller commits, forgets and prunes.

use super::blobs::Blobs;
use super::format::document;
use super::format::key::MasterKey;
use super::format::layout::Folder;
use super::format::snapshot::{Snapshot, SnapshotFile};
use super::index::MOST_FOR_NODES;
use super::index_quota::IndexQuota;
use super::node_store::{Access, NodeStore};
use super::upkeep::{self, Pruned, Survey};
use crate::error::{Error, Result};
use crate::id::Id;
use crate::store::Store;
use jiff::Timestamp;
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone)]
pub struct Repository {
    name: String,
    store: Arc<dyn Store>,
    key: MasterKey,
}

impl Repository {
    pub(crate) fn new(name: &str, store: Arc<dyn Store>, key: MasterKey) -> Self {
        Self {
            name: name.into(),
            store,
            key,
        }
    }

    /// Its folder in the target.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn master_key(&self) -> &MasterKey {
        &self.key
    }

    pub fn store_for_node(&self, access: Access) -> Arc<dyn Store> {
        let store = self.store.clone();
        let quota = IndexQuota::new(self.key.clone(), MOST_FOR_NODES);
        Arc::new(NodeStore {
            store,
            access,
            quota,
        })
    }

    /// In the order of the ids.
    pub fn snapshot_ids(&self) -> Result<Vec<Id>> {
        let files = Folder::Snapshots.list(&*self.store)?;
        Ok(files.into_iter().map(|(id, _)| id).collect())
    }

    pub fn snapshot(&self, id: Id) -> Result<Snapshot> {
        let file: SnapshotFile = document::read(&*self.store, &self.key, Folder::Snapshots, id)?;
        Ok(file.into())
    }

    /// Writes the snapshot, if the store shows its tree to be whole. Each call makes another id.
    pub fn commit(&self, snapshot: &Snapshot) -> Result<Id> {
        Blobs::open(self.store.clone(), &self.key)?.check_whole(snapshot.tree)?;
        let bytes = document::encode(&self.key, &SnapshotFile::from(snapshot.clone()))?;
        Folder::Snapshots.write(&*self.store, &bytes)
    }

    /// Its data stays until a prune.
    pub fn forget(&self, id: Id) -> Result<()> {
        self.store.delete(&Folder::Snapshots.path(id))
    }

    /// Reads every pack that the snapshot needs, and returns their size. It succeeds if the snapshot can be restored.
    ///
    /// A bad pack is set aside and its good blobs are copied, so that the next backup sends the others again. A damaged
    /// index file is replaced. A backup may run beside it, but not a prune or another verify.
    pub fn verify(&self, id: Id) -> Result<u64> {
        let tree = self.snapshot(id)?.tree;
        upkeep::verify(self.survey(vec![tree], Timestamp::now())?)
    }

    /// Frees what no snapshot needs. A pack is deleted only `delay` after it was found unused.
    ///
    /// Nothing else may run on this repository meanwhile. It changes nothing if one of `known` is not in the store, or
    /// if a snapshot, an index file or a tree is unreadable.
    pub fn prune(&self, known: &[Id], delay: Duration, now: Timestamp) -> Result<Pruned> {
        let snapshots = self.snapshot_ids()?;
        if let Some(absent) = known.iter().find(|id| !snapshots.contains(id)) {
            let path = Folder::Snapshots.path(*absent);
            return Err(Error::Absent(format!("{}/{path}", self.name)));
        }
        let trees = snapshots.iter().map(|id| Ok(self.snapshot(*id)?.tree));
        let survey = self.survey(trees.collect::<Result<_>>()?, now)?;
        upkeep::prune(survey, &snapshots, delay)
    }

    fn survey(&self, roots: Vec<Id>, now: Timestamp) -> Result<Survey> {
        Survey::take(self.store.clone(), self.key.clone(), roots, now)
    }
}

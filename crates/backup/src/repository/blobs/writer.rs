//! The threads that seal blobs, and send packs and index files.

use super::backlog::{Backlog, Held, Job, MOST_UPLOADS};
use crate::error::{Error, Result};
use crate::id::Id;
use crate::repository::format::blob::{Blob, BlobKind};
use crate::repository::format::document;
use crate::repository::format::key::MasterKey;
use crate::repository::format::layout::Folder;
use crate::repository::index::Index;
use crate::store::Store;
use parking_lot::{Condvar, Mutex, MutexGuard, RwLock};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

const MOST_SEALERS: usize = 4;

pub struct Writer {
    shared: Arc<Shared>,
    /// Empty until the first blob, as a restore needs none.
    threads: Mutex<Vec<JoinHandle<()>>>,
}

struct Shared {
    store: Arc<dyn Store>,
    key: MasterKey,
    /// Never locked before the backlog.
    index: Arc<RwLock<Index>>,
    backlog: Mutex<Backlog>,
    /// Wakes a thread. One that finds a job wakes the next.
    work: Condvar,
    /// Wakes the callers.
    progress: Condvar,
}

impl Writer {
    pub fn new(store: Arc<dyn Store>, key: MasterKey, index: Arc<RwLock<Index>>) -> Self {
        let shared = Shared {
            store,
            key,
            index,
            backlog: Mutex::default(),
            work: Condvar::new(),
            progress: Condvar::new(),
        };
        Self {
            shared: Arc::new(shared),
            threads: Mutex::default(),
        }
    }

    pub fn holds(&self, kind: BlobKind, id: Id) -> bool {
        self.shared.backlog.lock().holds((kind, id))
    }

    pub fn read(&self, kind: BlobKind, id: Id) -> Option<Vec<u8>> {
        let held = self.shared.backlog.lock().get((kind, id))?;
        match held {
            Held::Plain(plain) => Some(plain.to_vec()),
            Held::Sealed(blob, sealed) => blob.open(&self.shared.key, &sealed),
        }
    }

    pub fn add(&self, kind: BlobKind, id: Id, plain: Vec<u8>) -> Result<()> {
        self.start()?;
        let mut backlog = self.shared.backlog.lock();
        loop {
            backlog.check()?;
            if backlog.holds((kind, id)) || self.shared.index.read().has(kind, id) {
                return Ok(());
            }
            if backlog.has_room() {
                backlog.push((kind, id), plain);
                self.shared.work.notify_one();
                return Ok(());
            }
            self.shared.progress.wait(&mut backlog);
        }
    }

    pub fn flush(&self) -> Result<()> {
        let mut backlog = self.shared.backlog.lock();
        backlog.flushes += 1;
        self.shared.work.notify_one();
        while backlog.failure.is_none() && !backlog.is_empty() {
            self.shared.progress.wait(&mut backlog);
        }
        backlog.flushes -= 1;
        backlog.check()
    }

    pub fn sent_bytes(&self) -> u64 {
        self.shared.backlog.lock().sent_bytes
    }

    fn start(&self) -> Result<()> {
        let mut threads = self.threads.lock();
        if !threads.is_empty() {
            return Ok(());
        }
        let cores = thread::available_parallelism().map_or(1, usize::from);
        for _ in 0..cores.min(MOST_SEALERS) + MOST_UPLOADS {
            let shared = self.shared.clone();
            let builder = thread::Builder::new().name("backup-writer".into());
            threads.push(builder.spawn(move || shared.serve()).map_err(no_thread)?);
        }
        Ok(())
    }
}

impl Drop for Writer {
    /// Waits for the uploads that are under way, and lists the packs that were sent, so that the next run has them.
    fn drop(&mut self) {
        self.shared
            .fail(&mut self.shared.backlog.lock(), Error::Cancelled);
        for thread in self.threads.get_mut().drain(..) {
            thread.join().ok();
        }
        let mut backlog = self.shared.backlog.lock();
        if matches!(backlog.failure, Some(Error::Unavailable(_))) {
            return;
        }
        let unlisted = backlog.take_unlisted();
        drop(backlog);
        if let Some(file) = unlisted {
            self.shared.run(Job::SendIndex(file)).ok();
        }
    }
}

impl Shared {
    fn serve(&self) {
        let mut backlog = self.backlog.lock();
        while backlog.failure.is_none() {
            let outcome = backlog.next_job(&self.key).and_then(|job| {
                let Some(job) = job else {
                    self.work.wait(&mut backlog);
                    return Ok(());
                };
                self.work.notify_one();
                MutexGuard::unlocked(&mut backlog, || self.run(job))?;
                self.progress.notify_all();
                Ok(())
            });
            if let Err(error) = outcome {
                self.fail(&mut backlog, error);
            }
        }
    }

    fn run(&self, job: Job) -> Result<()> {
        match job {
            Job::Seal((kind, id), plain) => {
                let (blob, sealed) = Blob::seal(&self.key, kind, id, &plain)?;
                self.backlog.lock().sealed(blob, &sealed);
            }
            Job::SendPack(pack) => {
                let id = Folder::Data.write(&*self.store, &pack.bytes)?;
                self.index.write().add_pack(id, &pack.blobs);
                self.backlog.lock().pack_sent(id, &pack);
            }
            Job::SendIndex(file) => {
                let bytes = document::encode(&self.key, &file)?;
                Folder::Index.write(&*self.store, &bytes)?;
                self.backlog.lock().index_sent(bytes.len() as u64);
            }
        }
        Ok(())
    }

    /// Ends every thread.
    fn fail(&self, backlog: &mut Backlog, error: Error) {
        backlog.failure.get_or_insert(error);
        self.work.notify_all();
        self.progress.notify_all();
    }
}

pub fn no_thread(cause: std::io::Error) -> Error {
    Error::Unavailable(format!(
        "cannot start a thread: {cause}. Raise the pod's limit on processes or memory"
    ))
}

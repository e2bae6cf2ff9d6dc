//! Finding, making and replacing the key files of one repository.

use super::format::key::MasterKey;
use super::format::key_file::{Derivation, KeyFile};
use super::format::layout::{CONFIG, Folder};
use super::format::{config, text};
use super::keyring::{Keyring, Password};
use crate::error::{Error, Result};
use crate::id::Id;
use crate::store::Store;

/// restic gives up after as many.
const MOST_KEYS: usize = 20;

pub struct Keys<'a> {
    pub store: &'a dyn Store,
    pub keyring: &'a Keyring,
    /// For new key files.
    pub derivation: &'a Derivation,
}

struct Unlocked {
    file: Id,
    password: Password,
    key: MasterKey,
}

impl Keys<'_> {
    /// The master key of a complete repository, which from then on opens with the current password alone.
    pub fn open(&self) -> Result<MasterKey> {
        let (key, files) = self.find()?;
        if files.iter().all(|file| file.password == Password::Previous) {
            self.add(&key)?;
        }
        for old in files
            .iter()
            .filter(|file| file.password == Password::Previous)
        {
            self.store.delete(&Folder::Keys.path(old.file))?;
        }
        Ok(key)
    }

    /// Whether a password opens the repository. It changes nothing.
    pub fn check(&self) -> Result<()> {
        self.find().map(drop)
    }

    /// For a repository without a config. That is written last, so nothing can have used a key before it.
    pub fn create(&self) -> Result<MasterKey> {
        for folder in [Folder::Snapshots, Folder::Index, Folder::Data] {
            if !folder.list(self.store)?.is_empty() {
                let problem = "it is missing from a repository that holds data";
                return Err(Error::damaged(CONFIG, problem));
            }
        }
        // restic takes the first key file that opens, so one that a crash left must stay the right one.
        let key = match self.unlock_all()?.0.pop() {
            Some(left) => left.key,
            None => self.add(&MasterKey::generate()?)?,
        };
        self.store.write(CONFIG, &config::generate(&key)?)?;
        self.open()
    }

    /// The master key, and the files that hold it under one of our passwords.
    fn find(&self) -> Result<(MasterKey, Vec<Unlocked>)> {
        let sealed = self.store.read(CONFIG)?;
        let (mut files, mut failure) = self.unlock_all()?;
        files.retain(|file| {
            let checked = config::check(&file.key, &sealed);
            checked.map_err(|error| failure = error).is_ok()
        });
        let key = files.first().ok_or(failure)?.key.clone();
        Ok((key, files))
    }

    /// The key files that open, and what to say if none does.
    fn unlock_all(&self) -> Result<(Vec<Unlocked>, Error)> {
        let listed = Folder::Keys.list(self.store)?;
        let mut failure = if listed.is_empty() {
            Error::damaged(Folder::Keys.name(), "it holds no key file")
        } else {
            Error::WrongPassword("the repository".into())
        };
        let mut files = Vec::new();
        for (id, _) in listed.into_iter().take(MOST_KEYS) {
            match self.unlock(id) {
                Ok(file) => files.extend(file),
                Err(damage @ Error::Damaged { .. }) => failure = damage,
                Err(Error::Absent(path)) => failure = replaced(&path),
                Err(other) => return Err(other),
            }
        }
        Ok((files, failure))
    }

    fn unlock(&self, id: Id) -> Result<Option<Unlocked>> {
        let path = Folder::Keys.path(id);
        let file: KeyFile = text::from_json(&path, &Folder::Keys.read(self.store, id)?)?;
        let Some((password, json)) = self.keyring.unlock(&path, &file)? else {
            return Ok(None);
        };
        Ok(Some(Unlocked {
            file: id,
            password,
            key: text::from_json(&path, &json)?,
        }))
    }

    /// Writes a key file, and returns the key as it reads back.
    fn add(&self, key: &MasterKey) -> Result<MasterKey> {
        let file = self.keyring.lock(self.derivation, &text::to_json(key)?)?;
        let id = Folder::Keys.write(self.store, &text::to_json(&file)?)?;
        let damaged = || Error::damaged(Folder::Keys.path(id), "it does not read back");
        Ok(self.unlock(id)?.ok_or_else(damaged)?.key)
    }
}

fn replaced(path: &str) -> Error {
    Error::Unavailable(format!(
        "{path} went away while it was being read, as it does in a change of password"
    ))
}

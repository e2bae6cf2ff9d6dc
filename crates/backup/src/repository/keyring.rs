//! A target's passwords, and the keys that scrypt has made of them.

use super::format::key::MasterKey;
use super::format::key_file::{self, Derivation, KeyFile};
use crate::error::{Error, Result};
use parking_lot::Mutex;
use std::collections::HashMap;

const MOST_CACHED: usize = 1024;

#[derive(Clone, PartialEq, Eq)]
pub struct Passwords {
    pub current: String,
    /// While the password is being changed.
    pub previous: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Password {
    Current,
    Previous,
}

pub struct Keyring {
    passwords: Passwords,
    /// Locked while scrypt runs, so that its memory is needed only once.
    derived: Mutex<HashMap<(Password, Derivation), MasterKey>>,
}

impl Keyring {
    pub fn new(mut passwords: Passwords) -> Result<Self> {
        if passwords.current.is_empty() {
            return Err(Error::Misconfigured(
                "the backup password is empty. Set RESTIC_PASSWORD in the target's Secret".into(),
            ));
        }
        passwords
            .previous
            .take_if(|previous| previous.is_empty() || *previous == passwords.current);
        Ok(Self {
            passwords,
            derived: Mutex::default(),
        })
    }

    /// The file's secret, and which password opened it.
    pub fn unlock(&self, path: &str, file: &KeyFile) -> Result<Option<(Password, Vec<u8>)>> {
        for password in [Password::Current, Password::Previous] {
            let key = self.key(path, password, &file.derivation)?;
            if let Some(secret) = key.and_then(|key| key.unseal(&file.data)) {
                return Ok(Some((password, secret)));
            }
        }
        Ok(None)
    }

    /// Under the current password.
    pub fn lock(&self, derivation: &Derivation, secret: &[u8]) -> Result<KeyFile> {
        const PATH: &str = "a new key";
        let key = self.key(PATH, Password::Current, derivation)?;
        let sealed = key.ok_or_else(|| key_file::unusable(PATH))?.seal(secret)?;
        Ok(KeyFile::new(derivation.clone(), sealed))
    }

    /// `None` if there is no such password.
    fn key(&self, path: &str, which: Password, how: &Derivation) -> Result<Option<MasterKey>> {
        let password = match (which, &self.passwords.previous) {
            (Password::Current, _) => &self.passwords.current,
            (Password::Previous, Some(previous)) => previous,
            (Password::Previous, None) => return Ok(None),
        };
        let mut derived = self.derived.lock();
        let name = (which, how.clone());
        if let Some(key) = derived.get(&name) {
            return Ok(Some(key.clone()));
        }
        let key = how
            .derive(password)
            .ok_or_else(|| key_file::unusable(path))?;
        if derived.len() >= MOST_CACHED {
            derived.clear();
        }
        derived.insert(name, key.clone());
        Ok(Some(key))
    }
}

//! A bucket's prefix or a folder, with a repository in each of its folders.

use crate::error::{Error, Result};
use crate::id::hex;
use crate::random::random;
use crate::repository::format::key_file::{Derivation, KeyFile};
use crate::repository::format::layout::CONFIG;
use crate::repository::format::text;
use crate::repository::keyring::{Keyring, Password};
use crate::repository::keys::Keys;
use crate::repository::{Passwords, Repository};
use crate::store::{Store, Within};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

const MARKER: &str = "holdfast-target";
const LONGEST_NAME: usize = 255;

/// It tells an empty or unmounted target from a new one, and a wrong password from a right one.
#[derive(Serialize, Deserialize)]
struct Marker {
    id: String,
    /// The id under the password. Every repository's key file has the same salt, so one scrypt opens them all.
    check: KeyFile,
}

pub struct Target {
    store: Arc<dyn Store>,
    id: String,
    keyring: Keyring,
    derivation: Derivation,
    /// Two creations of one repository would each make a master key.
    creating: Mutex<()>,
}

impl Target {
    /// With `known_id`, the store must be that target. Without, it is adopted, or set up if it is none yet.
    pub fn open(
        store: Arc<dyn Store>,
        passwords: Passwords,
        known_id: Option<&str>,
    ) -> Result<Self> {
        let mut target = Self {
            store,
            id: hex(&random::<16>()?),
            keyring: Keyring::new(passwords)?,
            derivation: Derivation::generate()?,
            creating: Mutex::default(),
        };
        if known_id.is_none() && read_marker(&*target.store)?.is_none() {
            target.check_password_on_repositories()?;
            target.write_marker()?;
        }
        let marker = require_marker(&*target.store, known_id)?;
        let (password, id) = target
            .keyring
            .unlock(MARKER, &marker.check)?
            .ok_or_else(|| Error::WrongPassword("the backup target".into()))?;
        if id != marker.id.as_bytes() {
            return Err(Error::damaged(MARKER, "its id was changed"));
        }
        target.id = marker.id;
        target.derivation = marker.check.derivation;
        if password == Password::Previous {
            target.write_marker()?;
        }
        Ok(target)
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    /// In order. A folder that holds no complete repository is among them, and opens as [`Error::Absent`].
    pub fn repositories(&self) -> Result<Vec<String>> {
        let names = self.folder_names()?;
        self.check_present()?;
        Ok(names)
    }

    /// One that opens with the previous password is moved to the current one.
    pub fn repository(&self, name: &str) -> Result<Repository> {
        let store = self.store_of(name)?;
        match self.keys(&*store).open() {
            Ok(key) => Ok(Repository::new(name, store, key)),
            Err(absent @ Error::Absent(_)) => self.check_present().and(Err(absent)),
            Err(other) => Err(in_repository(name, other)),
        }
    }

    /// Or opens it, if it exists.
    pub fn create_repository(&self, name: &str) -> Result<Repository> {
        let store = self.store_of(name)?;
        let _creating = self.creating.lock();
        self.check_present()?;
        let keys = self.keys(&*store);
        let key = match store.read(CONFIG) {
            Ok(_) => keys.open(),
            Err(Error::Absent(_)) => keys.create(),
            Err(other) => Err(other),
        };
        let key = key.map_err(|error| in_repository(name, error))?;
        Ok(Repository::new(name, store, key))
    }

    /// Fails if the store was emptied, unmounted or replaced since it was opened.
    pub fn check_present(&self) -> Result<()> {
        require_marker(&*self.store, Some(&self.id)).map(drop)
    }

    fn folder_names(&self) -> Result<Vec<String>> {
        let mut names = self.store.folders("")?;
        names.retain(|name| is_name(name));
        names.sort();
        Ok(names)
    }

    fn store_of(&self, name: &str) -> Result<Arc<dyn Store>> {
        if !is_name(name) {
            return Err(Error::Failed(format!(
                "\"{name:.200}\" cannot name a repository. Use up to {LONGEST_NAME} letters, digits, dots, dashes and underscores"
            )));
        }
        Ok(Arc::new(Within::new(self.store.clone(), name)))
    }

    fn keys<'a>(&'a self, store: &'a dyn Store) -> Keys<'a> {
        Keys {
            store,
            keyring: &self.keyring,
            derivation: &self.derivation,
        }
    }

    /// Repositories may have been copied here without the marker. A mistyped password must not become the target's.
    fn check_password_on_repositories(&self) -> Result<()> {
        let mut verdict = Ok(());
        for name in self.folder_names()? {
            match self.keys(&*self.store_of(&name)?).check() {
                Ok(()) => return Ok(()),
                Err(wrong @ Error::WrongPassword(_)) => verdict = Err(in_repository(&name, wrong)),
                Err(passing) if !passing.is_lasting() => return Err(passing),
                Err(_) => {}
            }
        }
        verdict
    }

    fn write_marker(&self) -> Result<()> {
        let marker = Marker {
            id: self.id.clone(),
            check: self.keyring.lock(&self.derivation, self.id.as_bytes())?,
        };
        self.store.write(MARKER, &text::to_json(&marker)?)
    }
}

fn is_name(name: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b".-_".contains(&byte);
    (1..=LONGEST_NAME).contains(&name.len())
        && name.bytes().all(is_plain)
        && !name.starts_with('.')
        && name != MARKER
}

fn read_marker(store: &dyn Store) -> Result<Option<Marker>> {
    match store.read(MARKER) {
        Ok(json) => text::from_json(MARKER, &json).map(Some),
        Err(Error::Absent(_)) => Ok(None),
        Err(other) => Err(other),
    }
}

fn require_marker(store: &dyn Store, known_id: Option<&str>) -> Result<Marker> {
    let problem = match (read_marker(store)?, known_id) {
        (None, _) => format!("has no file {MARKER}, so it is empty or not mounted"),
        (Some(Marker { id, .. }), Some(known)) if id != known => {
            format!("has the id {id:.64} and not {known}, so it is another one")
        }
        (Some(marker), _) => return Ok(marker),
    };
    Err(Error::Misconfigured(format!(
        "the backup target {problem}. Check its url, and that a shared folder is mounted"
    )))
}

fn in_repository(name: &str, error: Error) -> Error {
    match error {
        Error::WrongPassword(_) => Error::WrongPassword(format!("the repository {name}")),
        Error::Damaged { path, problem } if !path.starts_with(&format!("{name}/")) => {
            Error::damaged(format!("{name}/{path}"), problem)
        }
        other => other,
    }
}

//! Lets the controller in, for as long as the NodeInventory names its key.

use crate::agent::transfer::engine::new_key;
use holdfast_copy::tls::{Admission, Key};
use holdfast_copy::{Control, Error, Result};
use holdfast_plan::api::backup::BackupAccess;
use holdfast_plan::api::transfer::Offer;
use parking_lot::Mutex;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};

#[derive(Default)]
pub struct Door(Mutex<Option<Opening>>);

struct Opening {
    access: BackupAccess,
    key: Arc<Key>,
    sessions: Vec<Weak<Control>>,
}

impl Drop for Opening {
    fn drop(&mut self) {
        let running = self.sessions.iter().filter_map(Weak::upgrade);
        running.for_each(|session| session.cancel());
    }
}

impl Door {
    /// Whatever came in under an access that is withdrawn, in whole or in part, is stopped.
    pub fn align(&self, access: Option<BackupAccess>, address: SocketAddr) -> Option<Offer> {
        let mut opening = self.0.lock();
        opening.take_if(|open| !access.as_ref().is_some_and(|new| covers(new, &open.access)));
        let access = access?;
        let open = match &mut *opening {
            Some(open) => open,
            None => opening.insert(Opening {
                access: BackupAccess::default(),
                key: new_key()?,
                sessions: Vec::new(),
            }),
        };
        open.access = access;
        Some(Offer {
            target: open.access.fingerprint.clone(),
            address: address.to_string(),
            fingerprint: open.key.fingerprint(),
        })
    }

    pub fn is_open(&self) -> bool {
        self.0.lock().is_some()
    }

    pub fn admission<T>(&self, grant: impl FnOnce(Arc<Key>) -> T) -> Option<Admission<T>> {
        let opening = self.0.lock();
        let open = opening.as_ref()?;
        Some(Admission {
            key: open.key.clone(),
            peer_fingerprint: open.access.fingerprint.clone(),
            grant: grant(open.key.clone()),
        })
    }

    /// Fails if the access was withdrawn during the handshake.
    pub fn enter(&self, key: &Arc<Key>, session: &Arc<Control>) -> Result<()> {
        let mut opening = self.0.lock();
        let open = opening.as_mut().filter(|open| Arc::ptr_eq(&open.key, key));
        let sessions = &mut open.ok_or(Error::Cancelled)?.sessions;
        sessions.retain(|session| session.strong_count() > 0);
        sessions.push(Arc::downgrade(session));
        Ok(())
    }

    pub fn offers_folder(&self, path: &str) -> bool {
        let opening = self.0.lock();
        let mut folders = opening.iter().flat_map(|open| &open.access.folders);
        folders.any(|folder| folder == path)
    }
}

fn covers(new: &BackupAccess, old: &BackupAccess) -> bool {
    new.fingerprint == old.fingerprint && old.folders.iter().all(|it| new.folders.contains(it))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_controller_or_a_withdrawn_folder_stops_what_came_in_before() {
        let door = Door::default();
        let align = |fingerprint: &str, folders: &[&str]| {
            let access = BackupAccess {
                fingerprint: fingerprint.into(),
                folders: folders.iter().map(ToString::to_string).collect(),
            };
            door.align(Some(access), ([127, 0, 0, 1], 1).into())
        };
        let enter = || {
            let key = door.admission(|key| key).unwrap().grant;
            let session = Arc::default();
            door.enter(&key, &session).unwrap();
            (key, session)
        };
        let first = align("one", &["/a"]);
        let (key, session) = enter();
        assert_eq!(align("one", &["/a", "/b"]), first);
        assert!(!session.is_cancelled() && door.offers_folder("/b"));
        assert_ne!(align("one", &["/b"]), first);
        assert!(session.is_cancelled() && !door.offers_folder("/a"));
        assert!(door.enter(&key, &Arc::default()).is_err());

        let (_, session) = enter();
        assert_eq!(align("two", &["/b"]).unwrap().target, "two");
        assert!(session.is_cancelled());
        assert_eq!(door.align(None, ([127, 0, 0, 1], 1).into()), None);
        assert!(!door.is_open());
    }
}

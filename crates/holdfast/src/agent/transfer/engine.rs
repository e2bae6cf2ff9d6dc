//! What both ends need of the copy engine: its form of data and errors, and its keys.

use holdfast_copy::Party;
use holdfast_copy::tls::Key;
use holdfast_copy::{Error, Result, Root};
use holdfast_disk::{self as disk, Data};
use rustix::rand::{GetRandomFlags, getrandom};
use std::os::fd::AsFd;
use std::sync::Arc;

pub fn root_of(data: &Data) -> Root<'_> {
    match data {
        Data::Tree(folder) => Root::Tree(folder.as_fd()),
        Data::Image(file) => Root::Image(file.as_fd()),
    }
}

/// A disk's trouble, as the other end of a copy is told of it.
pub fn refusal(error: disk::Error) -> Error {
    Error::Refused {
        message: error.to_string(),
        lasting: !matches!(error, disk::Error::NotNow(_) | disk::Error::Offline(_)),
    }
}

pub fn not_now(message: impl Into<String>) -> Error {
    Error::Refused {
        message: message.into(),
        lasting: false,
    }
}

/// A pass that was told to come back later is not counted as an operation.
pub fn was_put_off<T>(outcome: &Result<T>) -> bool {
    matches!(outcome, Err(Error::Refused { lasting: false, .. }))
}

pub fn new_party(members: usize) -> Result<Party> {
    let mut number = [0; 8];
    getrandom(&mut number, GetRandomFlags::empty()).map_err(|cause| Error::Link(cause.into()))?;
    Ok(Party {
        number: u64::from_le_bytes(number),
        members: members as u64,
    })
}

pub fn new_key() -> Option<Arc<Key>> {
    let key = Key::generate().inspect_err(|error| tracing::error!(%error, "cannot make a key"));
    key.ok().map(Arc::new)
}

//! Errors, sorted by what the caller can do about them. Each message gives the cause, and the remedy if there is one.

use std::io;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {step}: {cause}")]
    Io { step: String, cause: io::Error },
    /// The request is wrong, and repeating it will not help.
    #[error("{0}")]
    Invalid(String),
    /// Something else is already there.
    #[error("{0}")]
    Conflict(String),
    /// The pool is not where it was.
    #[error("{0}")]
    Offline(String),
    /// The pool is there and the volume is not.
    #[error("{0}")]
    Missing(String),
    /// Data or a record is there, cannot be used, and is left untouched.
    #[error("{0}")]
    Damaged(String),
    #[error("{0}")]
    NoRoom(String),
    /// The volume's state forbids this for now.
    #[error("{0}")]
    NotNow(String),
}

impl Error {
    pub fn is(&self, errno: rustix::io::Errno) -> bool {
        matches!(self, Self::Io { cause, .. } if cause.raw_os_error() == Some(errno.raw_os_error()))
    }
}

/// Names the step that a system call was for, in words that follow "cannot".
pub trait IoContext<T> {
    fn io_context<S: Into<String>>(self, step: impl FnOnce() -> S) -> Result<T>;
}

impl<T, E: Into<io::Error>> IoContext<T> for Result<T, E> {
    fn io_context<S: Into<String>>(self, step: impl FnOnce() -> S) -> Result<T> {
        self.map_err(|cause| {
            let step: String = step().into();
            let cause: io::Error = cause.into();
            match cause.kind() {
                io::ErrorKind::StorageFull
                | io::ErrorKind::QuotaExceeded
                | io::ErrorKind::FileTooLarge => Error::NoRoom(format!(
                    "cannot {step}: {cause}; free some room on that disk, or ask for less"
                )),
                _ => Error::Io { step, cause },
            }
        })
    }
}

/// Turns "no such file" into nothing.
pub(crate) fn found<T>(result: rustix::io::Result<T>) -> rustix::io::Result<Option<T>> {
    match result {
        Err(rustix::io::Errno::NOENT) => Ok(None),
        other => other.map(Some),
    }
}

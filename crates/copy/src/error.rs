//! Why a pass ended early. Whatever the cause, another pass carries on from what the target holds.

use std::io;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {step} {path:?}: {cause}")]
    Disk {
        step: &'static str,
        path: String,
        cause: io::Error,
    },
    #[error("the connection between the agents failed: {0}")]
    Link(io::Error),
    #[error("the other agent sent {0}")]
    Protocol(&'static str),
    /// The sender's own words.
    #[error("{message}")]
    Refused { message: String, lasting: bool },
    #[error("the copy was stopped")]
    Cancelled,
}

impl Error {
    /// Trying again will not help until someone acts.
    pub fn is_lasting(&self) -> bool {
        matches!(
            self,
            Self::Disk { .. } | Self::Refused { lasting: true, .. }
        )
    }

    /// For frames that go to a file or come from one, where no connection can have failed.
    pub(crate) fn on_disk(self, step: &'static str) -> Self {
        match self {
            Self::Link(cause) => Self::Disk {
                step,
                path: ".".into(),
                cause,
            },
            other => other,
        }
    }

    /// Adds the entry in which a disk error happened, as the error rises through the tree.
    pub(crate) fn within(mut self, name: &[u8]) -> Self {
        const LONGEST: usize = 300;
        if let Self::Disk { path, .. } = &mut self
            && path.len() < LONGEST
        {
            let name = String::from_utf8_lossy(name);
            *path = if path == "." {
                name.into()
            } else {
                format!("{name}/{path}")
            };
        }
        self
    }
}

pub(crate) trait IoContext<T> {
    fn io_context(self, step: &'static str) -> Result<T>;
}

impl<T, E: Into<io::Error>> IoContext<T> for Result<T, E> {
    fn io_context(self, step: &'static str) -> Result<T> {
        self.map_err(|cause| Error::Disk {
            step,
            path: ".".into(),
            cause: cause.into(),
        })
    }
}

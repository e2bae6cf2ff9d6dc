//! Why work on a backup ended early. No message holds a secret, so any may go into an Event or cross a link.

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The variants that hold only a message give the cause and the remedy in it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Error {
    #[error(
        "{0} is missing from the backup target. Check that no expiry rule or other program removes objects there"
    )]
    Absent(String),
    #[error("the work was stopped")]
    Cancelled,
    /// A store or a peer is down, slow or throttling.
    #[error("{0}")]
    Unavailable(String),
    /// The store takes nothing more until room is made.
    #[error("{0}")]
    Full(String),
    /// A wrong access key, or a lack of permission.
    #[error("{0}")]
    Denied(String),
    /// A wrong bucket, endpoint, region, certificate or folder.
    #[error("{0}")]
    Misconfigured(String),
    #[error(
        "the password does not open {0}. Set RESTIC_PASSWORD to the one that it was written with. To change the \
         password, give the old one as the previous password too"
    )]
    WrongPassword(String),
    #[error(
        "{path} in the backup target is damaged: {problem}. Use another backup, or take a new one"
    )]
    Damaged { path: String, problem: String },
    /// Any other cause that stays until someone acts.
    #[error("{0}")]
    Failed(String),
}

impl Error {
    /// Trying again will not help until someone acts.
    pub fn is_lasting(&self) -> bool {
        !matches!(self, Self::Cancelled | Self::Unavailable(_) | Self::Full(_))
    }

    pub fn damaged(path: impl Into<String>, problem: impl Into<String>) -> Self {
        Self::Damaged {
            path: path.into(),
            problem: problem.into(),
        }
    }

    /// The store answered, and what it holds is wrong or gone.
    pub fn is_damage(&self) -> bool {
        matches!(self, Self::Absent(_) | Self::Damaged { .. })
    }
}

//! The copy engine's errors as those of a backup.

use crate::error::Error;
use rustix::io::Errno;

pub fn from_engine(error: holdfast_copy::Error) -> Error {
    use holdfast_copy::Error::{Cancelled, Disk};
    match &error {
        Cancelled => Error::Cancelled,
        Disk { cause, .. }
            if matches!(
                Errno::from_io_error(cause),
                Some(Errno::NOSPC | Errno::DQUOT)
            ) =>
        {
            Error::Failed(format!(
                "{error}; free some room on the node, or ask for a larger volume"
            ))
        }
        _ if error.is_lasting() => Error::Failed(error.to_string()),
        _ => Error::Unavailable(error.to_string()),
    }
}

//! The rules for an object's path.

use super::interface::LARGEST_OBJECT;
use crate::error::{Error, Result};

/// Starts the name of a file that is still being written, or that a crash left behind.
pub const TEMPORARY: &str = ".holdfast-tmp-";

/// S3's own limit.
const LONGEST: usize = 1024;

pub fn is_valid(path: &str) -> bool {
    let is_name = |name: &str| !matches!(name, "" | "." | "..") && !name.contains('\0');
    path.len() <= LONGEST && path.split('/').all(is_name)
}

pub fn check(path: &str) -> Result<()> {
    if is_valid(path) {
        return Ok(());
    }
    let shown: String = path.chars().take(200).collect();
    Err(Error::Denied(format!(
        "{shown:?} is not a path inside the backup target"
    )))
}

pub fn check_folder(folder: &str) -> Result<()> {
    if folder.is_empty() {
        return Ok(());
    }
    check(folder)
}

pub fn check_size(path: &str, size: u64) -> Result<()> {
    if size > LARGEST_OBJECT {
        let problem = format!("{size} bytes are more than the limit of {LARGEST_OBJECT}");
        return Err(Error::damaged(path, problem));
    }
    Ok(())
}

pub fn cut_short(path: &str) -> Error {
    Error::damaged(path, "it is shorter than it should be")
}

pub fn join(folder: &str, name: &str) -> String {
    if folder.is_empty() || name.is_empty() {
        return format!("{folder}{name}");
    }
    format!("{folder}/{name}")
}

/// The folder and the last name.
pub fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}
